"""The `Console` for pipes and files: plain lines in and out. Only final replies are printed."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

from adapters.terminal.console import Span, strip_control_characters

MAX_LINE_BYTES = 1_000_000
"""Far above the core's message limit, so a line that is truncated to this is still rejected as too long."""


class PipedConsole:
    def __init__(self, stdin: TextIO, stdout: TextIO) -> None:
        self._input_fd = stdin.fileno()
        self._stdout = stdout
        self._lines: deque[bytes] = deque()
        self._partial_line = bytearray()
        self._is_at_eof = False

    async def read_line(self, prompt: str) -> str | None:
        while not self._lines and not self._is_at_eof:
            await self._wait_until_readable()
            data = os.read(self._input_fd, 65_536)
            self._partial_line += data
            self._is_at_eof = not data
            if b"\n" in data:
                *lines, self._partial_line = self._partial_line.split(b"\n")
                self._lines.extend(map(bytes, lines))
            elif self._is_at_eof and self._partial_line:
                self._lines.append(bytes(self._partial_line))
            del self._partial_line[MAX_LINE_BYTES:]
        return self._lines.popleft().decode("utf-8-sig", "replace").removesuffix("\r") if self._lines else None

    def open_preview(self, on_interrupt: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def append_preview(self, text: str) -> None:
        """Do nothing: output to a pipe cannot be replaced later."""

    def show_activity(self, activity: str) -> None:
        pass

    def clear_preview(self) -> None:
        pass

    async def show_reply(self, markdown: str, *, heading: str, footer: str) -> None:
        await self.show_spans([("\n".join(filter(None, (heading, markdown.rstrip(), footer))), "")])

    async def show_spans(self, spans: Sequence[Span]) -> None:
        self._stdout.write(strip_control_characters("".join(text for text, _ in spans)) + "\n")
        self._stdout.flush()

    async def _wait_until_readable(self) -> None:
        """Wait on the event loop, because a thread that is blocked in a read could not be cancelled."""
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        try:
            loop.add_reader(self._input_fd, ready.set)
        except OSError:
            return  # A regular file cannot be polled, and never blocks.
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._input_fd)
