"""The `Console` for a TTY: line editing, and Markdown that is rendered as it streams."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.text import Text

from adapters.streaming.splitter import MarkdownSplitter
from adapters.terminal.console import Span, strip_control_characters
from adapters.terminal.rendering import ChatMarkdown

_FRAME_INTERVAL_SECONDS = 0.08
_PREVIEW_PAGE_CHARS = 3000
_DEFAULT_ACTIVITY = "Thinking"


class InteractiveConsole:
    """Previews only the last screen of a reply, so the cost of a frame does not depend on the reply's length."""

    def __init__(self, stdin: TextIO, stdout: TextIO) -> None:
        self._input = create_input(stdin)
        # History stays in memory: a file would outlive `/memory clear`.
        self._session: PromptSession[str] = PromptSession(input=self._input, output=create_output(stdout))
        self._screen = Console(file=stdout)
        self._live: Live | None = None
        self._splitter = MarkdownSplitter(_PREVIEW_PAGE_CHARS)
        self._activity = _DEFAULT_ACTIVITY
        self._preview_changed = asyncio.Event()

    async def read_line(self, prompt: str) -> str | None:
        while True:
            try:
                return await self._session.prompt_async(
                    [("bold", f"{prompt}> ")], handle_sigint=False, set_exception_handler=False
                )
            except EOFError:
                return None
            except KeyboardInterrupt:
                if not self._session.default_buffer.text:
                    await self.show_spans([("Press Ctrl-D or type /quit to leave.", "dim")])

    @contextmanager
    def open_preview(self, on_interrupt: Callable[[], None]) -> Iterator[None]:
        def read_keys() -> None:
            for key_press in self._input.read_keys():
                if key_press.key == Keys.ControlC:
                    on_interrupt()
                else:
                    store_typeahead(self._input, [key_press])

        self.clear_preview()
        live = Live(self._render_frame(), console=self._screen, auto_refresh=False, transient=True)
        # In raw mode Ctrl-C is a key, not a signal that would end the process.
        with self._input.raw_mode(), self._input.attach(read_keys), live:
            self._live = live
            redraw_task = asyncio.create_task(self._redraw_on_change(live))
            try:
                yield
            finally:
                redraw_task.cancel()
                self._live = None

    def append_preview(self, text: str) -> None:
        self._splitter.append_text(text)
        self._activity = ""
        self._preview_changed.set()

    def show_activity(self, activity: str) -> None:
        self._activity = activity
        self._preview_changed.set()

    def clear_preview(self) -> None:
        self._splitter = MarkdownSplitter(_PREVIEW_PAGE_CHARS)
        self._activity = _DEFAULT_ACTIVITY
        if self._live:
            self._live.update(self._render_frame(), refresh=True)

    async def show_reply(self, markdown: str, *, heading: str, footer: str) -> None:
        reply = Group(*_render_dim_line(heading), ChatMarkdown(markdown), *_render_dim_line(footer), Text())
        await self._print_above_prompt(reply)

    async def show_spans(self, spans: Sequence[Span]) -> None:
        safe_spans = [(strip_control_characters(text), style) for text, style in spans]
        await self._print_above_prompt(Text.assemble(*safe_spans))

    async def _print_above_prompt(self, renderable: RenderableType) -> None:
        # A reminder or a late reply can come while a line is being typed.
        async with in_terminal():
            self._screen.print(renderable)

    async def _redraw_on_change(self, live: Live) -> None:
        while True:
            await self._preview_changed.wait()
            self._preview_changed.clear()
            live.update(self._render_frame(), refresh=True)
            if not self._activity:  # Showing an activity must not delay the first text.
                await asyncio.sleep(_FRAME_INTERVAL_SECONDS)

    def _render_frame(self) -> RenderableType:
        pages = self._splitter.build_pages()[-2:]
        tail = pages[0].prefix + "".join(page.body for page in pages) if pages else ""
        status = _render_dim_line(self._activity and f"{self._activity}…")
        lines = self._screen.render_lines(Group(ChatMarkdown(tail), *status), pad=False)
        return SegmentLines(lines[-max(1, self._screen.height - 2) :], new_lines=True)


def _render_dim_line(text: str) -> list[Text]:
    return [Text(strip_control_characters(text), style="dim")] if text else []
