"""The terminal adapter's input and output interface, which a TTY or a pair of pipes can implement."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Literal, Protocol

type Style = Literal["", "bold", "dim", "cyan"]
type Span = tuple[str, Style]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def strip_control_characters(text: str) -> str:
    """Return `text` with terminal control characters and lone surrogates replaced by U+FFFD."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


class Console(Protocol):
    """Reads lines and shows replies. An implementation must pass all output through `strip_control_characters`."""

    async def read_line(self, prompt: str) -> str | None:
        """Return the next line, or None at the end of input."""

    def open_preview(self, on_interrupt: Callable[[], None]) -> AbstractContextManager[None]:
        """Return a context manager within which the preview is visible and Ctrl-C calls `on_interrupt`."""

    def append_preview(self, text: str) -> None:
        """Append the Markdown `text` to the preview."""

    def show_activity(self, activity: str) -> None: ...

    def clear_preview(self) -> None: ...

    async def show_reply(self, markdown: str, *, heading: str, footer: str) -> None: ...

    async def show_spans(self, spans: Sequence[Span]) -> None:
        """Print `spans` literally, followed by a newline."""
