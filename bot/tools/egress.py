"""Decides whether a tool call that leaves the chat could disclose data that the whole workspace may not read."""

from bot.context.builder import PromptContext
from bot.tools.definition import ToolContext
from memory.domain.audience import is_open

PRIVATE_DATA_APPROVAL_REASON = (
    "This sends text outside the chat, and that text could include private memory or messages that I have read."
)
MEMORY_READING_TOOL_NAMES = frozenset({"search_memory"})
"""The tools whose results may hold any memory that the room may read."""


def has_private_prompt_data(prompt_context: PromptContext) -> bool:
    """Return whether the prompt, apart from the user's new text, holds data with a non-open audience."""
    if is_open(prompt_context.room_context.audience):
        return False
    # Earlier messages and files have this room's audience, and an earlier answer may repeat any memory.
    if (
        prompt_context.messages
        or prompt_context.conversation.summary
        or prompt_context.attachments.blocks_by_message_id
    ):
        return True
    recall_result = prompt_context.recall_result
    hits = (*recall_result.core_facts, *recall_result.summaries, *recall_result.hits)
    return not all(is_open(hit.record.audience) for hit in hits)


def has_private_context(context: ToolContext) -> bool:
    """Return whether Claude may have read private data during this reply, in the prompt or in a tool result."""
    if context.checkpoint.has_private_data:
        return True
    has_read_memory = any(name in MEMORY_READING_TOOL_NAMES for name, _ in context.checkpoint.call_summaries)
    return has_read_memory and not is_open(context.prompt_context.room_context.audience)
