"""Drives a `tactful chat` process through a pipe, as its admin."""

import re
from contextlib import AbstractAsyncContextManager
from typing import override

from tests.fakes.terminal import TerminalCommandResponse

ROOM_NAMES = {"dm": "dm", "general": "#general"}


class ChatProcessDriver(AbstractAsyncContextManager):
    """Implements the part of `PlatformDriver` that the benchmarks use. A sent message is an offset in the output."""

    platform = "terminal"

    def __init__(self):
        self._process = None

    async def __aexit__(self, *_):
        pass

    async def start_process(self, manager, **settings):
        self._process = await manager.start("chat", **settings)
        return self._process

    def get_owner(self, _user, _room="dm"):
        return "terminal:local:you"

    def resolve_id(self, name):
        return name

    def list_sent_files(self, _user):
        return re.findall(r"^Saved as (.+)$", self._process.stdout, re.MULTILINE)

    def list_private_texts(self, _user):
        return self._process.stdout.split("To you, privately: ")[1:]

    def list_private_panels(self, user):
        return [_ChatResponse(self, text, user, "") for text in self.list_private_texts(user)]

    async def send_message(self, text, *, user, room):
        return self._write_line(f"/in {ROOM_NAMES[room]}\n{text}")

    def list_replies(self, offset):
        return [self._process.stdout[offset:]]

    async def run_command(self, line, *, user, room):
        """Run `line` in the room of the last message, or in the DM before any message. `room` has no effect."""
        offset = self._write_line(f"/{line.strip()}")
        return _ChatResponse(self, await self._process.wait_until(lambda: self._process.stdout[offset:]), user, room)

    def _write_line(self, text):
        """Write `text` to the process, and return the output offset at which the response will start."""
        offset = len(self._process.stdout)
        self._process.write_stdin(f"{text}\n")
        return offset


class _ChatResponse(TerminalCommandResponse):
    @override
    async def click_control(self, label, *, input_text=None, selection=None):
        if label not in self.labels:
            # A menu is printed as one `LABEL: /COMMAND` line for each option, without the menu's own label.
            option_line = next(line for line in self.text.split("\n") if line.endswith(selection))
            label = option_line.strip().rpartition(": /")[0]
        return await super().click_control(label, input_text=input_text, selection=selection)
