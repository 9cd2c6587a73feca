"""The response parts that a handler can return.

Besides these classes, a `str` is text, and a `dict` is JSON text merged over the minimal value of the request's schema.
"""

import asyncio
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ToolUse:
    """A tool call. The stop reason becomes `tool_use`."""

    name: str
    input: dict = field(default_factory=dict)


@dataclass(frozen=True)
class ContentBlock:
    """Any content block, such as a server tool's call or result, or text with citations."""

    content: dict


@dataclass(frozen=True)
class SetStopReason:
    reason: str


@dataclass(frozen=True)
class HttpError:
    """An HTTP error in place of the whole response."""

    code: int
    message: str = "Simulated error."
    retry_after: float | None = 0


@dataclass(frozen=True)
class Pause:
    """Send nothing more until the event is set."""

    until: asyncio.Event


@dataclass(frozen=True)
class Stall:
    """Send nothing more, and keep the connection open."""


@dataclass(frozen=True)
class Disconnect:
    """End the stream early by closing the socket or, with `is_graceful`, by ending the HTTP response normally."""

    is_graceful: bool = False


@dataclass(frozen=True)
class StreamError:
    """An `error` event inside a 200 response."""

    type: str = "overloaded_error"


def respond_in_order(*responses):
    """Return a handler that returns `responses` in order, and then repeats the last one."""
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]
