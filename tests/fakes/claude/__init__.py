"""A strict Messages API on loopback. `python -m tests.fakes.claude` runs it as its own process.

    async with FakeClaude() as claude:
        claude.on_chat = lambda request: "Hello"
        claude.on_chat = respond_in_order(HttpError(529), ["Looking.", ToolUse("search_memory", {"query": "cat"})])
        claude.on_structured = lambda request: {"changes": []} if request.schema_title == "Proposals" else None

`on_chat` and `on_structured` are handlers, sync or async. A handler returns one response part or a list of them, as
described in `parts`, or None for the default response.
"""

from tests.fakes.claude.parts import (
    ContentBlock,
    Disconnect,
    HttpError,
    Pause,
    SetStopReason,
    Stall,
    StreamError,
    ToolUse,
    respond_in_order,
)
from tests.fakes.claude.request import MessagesRequest
from tests.fakes.claude.server import API_KEY, FakeClaude

__all__ = [
    "API_KEY",
    "ContentBlock",
    "Disconnect",
    "FakeClaude",
    "HttpError",
    "MessagesRequest",
    "Pause",
    "SetStopReason",
    "Stall",
    "StreamError",
    "ToolUse",
    "respond_in_order",
]
