"""Runs `tactful chat` in tmux, without an API key, and renders the screen to docs/chat.svg.

Run it with `.venv/bin/python -m scripts.render_chat_screenshot`. It needs tmux and redis-server.
"""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

from scripts.settings_reference import ROOT

OUTPUT_PATH = ROOT / "docs" / "chat.svg"
INPUT_LINES = (
    "My birthday is on 3 June",
    "/in #general",
    "I work on the billing service",
    "/in #random",
    "When is my birthday, and which service do I work on?",
    "/memory",
)
SCREEN_COLUMNS = 110
SCREEN_ROWS = 200
TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.2

_PROMPT_PATTERN = re.compile(r"^you in \S+>", re.MULTILINE)
# The default template downloads a web font, which GitHub does not allow in an image.
_SVG_TEMPLATE = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)


class ChatTerminal:
    """A private tmux server that runs `tactful chat` with its data in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # Only these variables are passed, so that no API key or REDIS_URL reaches the chat.
        self._environment = {name: os.environ[name] for name in ("PATH", "HOME", "HF_HOME") if name in os.environ}
        self._environment["TACTFUL_DATA_DIR"] = str(directory)

    def start(self) -> None:
        command = shlex.join([str(Path(sys.executable).with_name("tactful")), "chat"])
        self._run_tmux("new-session", "-d", "-x", str(SCREEN_COLUMNS), "-y", str(SCREEN_ROWS), command)
        self._wait_until(lambda: self._count_prompts() == 1)

    def send_line(self, line: str) -> None:
        """Type `line`, and wait for the next prompt."""
        prompt_count = self._count_prompts()
        self._run_tmux("send-keys", "-l", f"{line}\r")
        self._wait_until(lambda: self._count_prompts() > prompt_count)

    def capture_screen(self) -> Text:
        return Text.from_ansi(self._run_tmux("capture-pane", "-p", "-e").rstrip())

    def close(self) -> None:
        self._run_tmux("kill-server")

    def _count_prompts(self) -> int:
        return len(_PROMPT_PATTERN.findall(self.capture_screen().plain))

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"No prompt appeared in {TIMEOUT_SECONDS} seconds:\n{self.capture_screen().plain}")
            time.sleep(POLL_INTERVAL_SECONDS)

    def _run_tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self._directory / "tmux.sock"), *arguments]
        return subprocess.check_output(command, cwd=self._directory, env=self._environment, encoding="utf-8")


def record_chat() -> Text:
    """Return the screen after a chat that starts with empty memory and receives `INPUT_LINES`."""
    # The private Redis server may still be shutting down when the directory is removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        terminal = ChatTerminal(Path(directory))
        try:
            terminal.start()
            for line in INPUT_LINES:
                terminal.send_line(line)
            return terminal.capture_screen()
        finally:
            terminal.close()


def render_svg(screen: Text) -> str:
    console = Console(file=io.StringIO(), width=SCREEN_COLUMNS, record=True)
    console.print(screen)
    return console.export_svg(title="tactful chat", code_format=_SVG_TEMPLATE, unique_id="chat")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_svg(record_chat()), encoding="utf-8")
