"""The `leave_thread` and `read_result` tools."""

import re

from pydantic import BaseModel, Field

from bot.tools.definition import ToolContext, ToolError, tool
from bot.tools.paging import format_result_page

MATCH_CONTEXT_CHARS = 300
"""How much of the text before a match `read_result` includes."""


class LeaveThreadArgs(BaseModel):
    pass


@tool(
    name="leave_thread",
    description="Stop answering follow-ups in this thread or group until mentioned again. "
    "For when you are asked to be quiet.",
    args_model=LeaveThreadArgs,
    activity="Leaving",
)
async def leave_thread(context: ToolContext, _: LeaveThreadArgs) -> str:
    """Unsubscribe from the current thread or group DM."""
    room_context = context.prompt_context.room_context
    if room_context.is_dm:
        raise ToolError("This is a DM, where you answer only when written to.")
    await context.deps.thread_store.unsubscribe_thread(room_context.channel_ref)
    return "You will stay quiet here until mentioned."


class ReadResultArgs(BaseModel):
    id: str = Field(description="The id that the cut result gave.")
    start: int = Field(0, ge=0, description="The character to start at.")
    find: str = Field("", max_length=200, description="Skip ahead from there to this text.")


@tool(
    name="read_result",
    description="Read on in a tool result that was cut for length.",
    args_model=ReadResultArgs,
    activity="Reading",
)
async def read_result(context: ToolContext, args: ReadResultArgs) -> str:
    """Return the page of a truncated result at `args.start`, or at the next match of `args.find`."""
    if args.id not in context.checkpoint.long_results:
        raise ToolError("No cut result has that id.")
    text = context.checkpoint.long_results[args.id]
    match = re.compile(re.escape(args.find), re.IGNORECASE).search(text, args.start)
    if match is None or args.start >= len(text):
        raise ToolError(f"There is no such text from there on. The result has {len(text)} characters.")
    return format_result_page(text, args.id, max(args.start, match.start() - MATCH_CONTEXT_CHARS))
