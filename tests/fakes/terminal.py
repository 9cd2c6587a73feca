"""A `PlatformDriver` for the terminal adapter on a pipe. It has no threads, edits, deletions or attachments."""

import io
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from adapters.terminal.adapter import TerminalAdapter
from tests.fakes.driver import SentMessage
from tests.support.waiting import wait_until

_ROOM_NAMES = {"dm": "dm", "general": "#general", "random": "#random", "secret": "!secret"}
_CONTROL_PATTERN = re.compile(r"^ *(.+): /(.+)$", re.MULTILINE)
_PRIVATE_PREFIX = re.compile(r"To (\S+), privately: ")


def _get_terminal_name(user):
    return "you" if user == "root" else user


class _RecordingOutput(io.StringIO):
    """Records each write together with the last message that was sent before it."""

    def __init__(self):
        super().__init__()
        self.last_sent = None
        self.writes = []

    def write(self, text):
        self.writes.append((self.last_sent, text.removesuffix("\n")))
        return super().write(text)


@dataclass
class TerminalCommandResponse:
    driver: TerminalDriver
    text: str
    user: str
    room: str

    @property
    def labels(self):
        return [label for label, _ in _CONTROL_PATTERN.findall(self.text)]

    async def click_control(self, label, *, user=None, input_text=None, selection=None):
        line = next(line for control_label, line in _CONTROL_PATTERN.findall(self.text) if control_label == label)
        if selection:
            line = f"{line.rpartition(' ')[0]} {selection}"
        return await self.driver.run_command(f"{line} {input_text or ''}", user=user or self.user, room=self.room)


class TerminalDriver:
    platform = "terminal"

    async def __aenter__(self):
        read_fd, write_fd = os.pipe()
        self._stdin = os.fdopen(read_fd)
        self._input_pipe = os.fdopen(write_fd, "w")
        self._data_directory = tempfile.TemporaryDirectory()
        self._stdout = _RecordingOutput()
        self._sent_count = 0
        self.env = {}
        return self

    async def __aexit__(self, *_):
        self._input_pipe.close()
        self._stdin.close()
        self._data_directory.cleanup()
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", self._stdout.getvalue())

    def create_adapter(self, commands):
        data_dir = Path(self._data_directory.name)
        self._adapter = TerminalAdapter(commands, data_dir=data_dir, stdin=self._stdin, stdout=self._stdout)
        return self._adapter

    def get_owner(self, user, room="general"):
        return f"terminal:local:{_get_terminal_name(user)}"

    async def wait_until_connected(self, count=1):
        await wait_until(lambda: self._adapter.is_ready)

    async def send_message(self, text, *, user="ana", room="dm"):
        self._sent_count += 1
        sent = self._stdout.last_sent = SentMessage(str(self._sent_count), user, room)
        self._input_pipe.write(f"/as {_get_terminal_name(user)}\n/in {_ROOM_NAMES[room]}\n{text}\n")
        self._input_pipe.flush()
        return sent

    def list_replies(self, sent):
        return [
            text for preceding, text in self._stdout.writes if preceding == sent and not _PRIVATE_PREFIX.match(text)
        ]

    async def run_command(self, line, *, user="ana", room="dm"):
        sent = await self.send_message(f"/{line}", user=user, room=room)
        [text] = await wait_until(lambda: self.list_replies(sent))
        return TerminalCommandResponse(self, text, user, room)

    def list_private_texts(self, user):
        matches = (_PRIVATE_PREFIX.match(text) for _, text in self._stdout.writes)
        return [match.string[match.end() :] for match in matches if match and match[1] == _get_terminal_name(user)]

    def list_sent_files(self, user):
        paths = map(Path, re.findall(r"^Saved as (.+)$", self._stdout.getvalue(), re.MULTILINE))
        return [(path.name, path.read_bytes()) for path in paths]
