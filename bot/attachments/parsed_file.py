"""What every file reader takes, returns and raises."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

UNSUPPORTED_TYPE_REASON = "I read only images, PDFs and UTF-8 text files"

type Redactor = Callable[[str], str]
type FileReader = Callable[[str, bytes, Redactor], ParsedFile]
"""Takes a file's title, its content and a secret redactor. Runs on a worker thread. Raises `UnreadableFileError`."""


class UnreadableFileError(Exception):
    """The file cannot be sent to Claude. The message is the reason, and is shown to the user."""


@dataclass(frozen=True, slots=True)
class ParsedFile:
    block: dict[str, Any]
    """An `image` or `document` content block for a user message."""
    token_count: int
    """An upper estimate."""
    is_truncated: bool = False


def build_base64_source(media_type: str, content: bytes) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
