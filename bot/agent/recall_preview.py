"""The reply when no API key is set: a list of what Claude would have been given from memory."""

import re
from datetime import date
from zoneinfo import ZoneInfo

from adapters.contract.protocols import Reply
from bot.context.builder import PromptContext
from bot.context.checkpoint import Checkpoint
from bot.context.prompt import build_memory_sections
from bot.context.request import AgentRequest
from bot.formatting import format_count, format_date


class RecallPreviewGenerator:
    """A `ReplyGenerator` that calls no model. Its text is not marked final, so it is never stored as an answer."""

    async def generate_reply(
        self, request: AgentRequest, context: PromptContext, checkpoint: Checkpoint, reply: Reply
    ) -> PromptContext:
        checkpoint.text, checkpoint.is_final = _render_recall_preview(context), False
        return context


def _render_recall_preview(context: PromptContext) -> str:
    sections = build_memory_sections(context.recall_result, ZoneInfo(context.profile.effective_timezone))
    rows = [
        f"- {_escape_markdown(item['text'])} ({format_date(date.fromisoformat(item['date']))})"
        for items in sections.values()
        for item in items
    ]
    heading = f"In {_escape_markdown(context.room_context.label)}, Claude would be given"
    message_count = format_count(len(context.messages), "earlier message")
    history = f", besides this conversation's {message_count}" if context.messages else ""
    if not rows:
        return f"{heading} nothing from memory{history}."
    return "\n".join((f"{heading} this from memory{history}:", "", *rows))


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*<\[]|(?<!\w)_)", r"\\\1", " ".join(text.split()))
