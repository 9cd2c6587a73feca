"""The result of one call to Claude."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

type Json = dict[str, Any]


class StopReason(StrEnum):
    END_TURN = "done"
    """The text may be empty."""
    TOOL_USE = "tools"
    """Run every tool call, and send the results after `content`."""
    PAUSE_TURN = "paused"
    """Send `content` back unchanged to let Claude continue."""
    TRUNCATED = "truncated"
    """The response reached its length limit."""
    CONTEXT_OVERFLOW = "overflowed"
    """The response was truncated because the context window is full, so the history should be shortened."""
    REFUSED = "refused"
    """Discard any text that was shown. Retrying rarely helps."""
    MALFORMED = "malformed"
    """The output violates its schema, so none of it may be parsed or executed."""


@dataclass(frozen=True, slots=True)
class ModelResponse:
    content: list[Json]
    """The assistant message, thinking included, as plain JSON to send back verbatim within a tool loop."""
    text: str
    stop_reason: StopReason
