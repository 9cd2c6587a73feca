"""Renders the prompt in three parts: the system text, the conversation history, and the new messages with recall.

The first two parts each end in a cache breakpoint, so a stored message must always be rendered the same way.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from adapters.contract.events import RoomKind
from bot.context.builder import PromptContext
from bot.context.room import RoomContext
from bot.llm.responses import Json
from memory.conversation.model import ConversationMessage
from memory.domain.ids import get_short_turn_id
from memory.domain.records import Fact, Style, Turn
from memory.recall.query import Hit, RecallResult
from memory.resources import read_resource

CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_encode_json = json.JSONEncoder(ensure_ascii=False).encode
_PROMPT_TAG_PATTERN = re.compile(r"<(?=\s{0,9}/?\s{0,9}t\s{0,9}:)", re.IGNORECASE)


def build_system_blocks(persona: str) -> list[Json]:
    blocks = [_build_text_block(read_resource(__file__, "system.md")) | CACHE_BREAKPOINT]
    if persona:
        heading = "# Persona\n\nAn admin chose this manner and focus for you. The rules above come first.\n\n"
        blocks.append(_build_text_block(heading + escape_prompt_tags(persona)))
    return blocks


def build_history_messages(
    summary: str, history: Sequence[ConversationMessage], file_blocks: Mapping[str, Sequence[Json]]
) -> list[Json]:
    """Return `summary` and `history` as API messages. `file_blocks` has their attachments, by message id."""
    api_messages: list[Json] = []

    def append_blocks(role: str, *blocks: Json) -> None:
        if not api_messages or api_messages[-1]["role"] != role:
            api_messages.append({"role": role, "content": []})
        api_messages[-1]["content"] += blocks

    if summary:
        append_blocks("user", _build_text_block(_wrap_in_tag("earlier", summary)))
    elif history and history[0].role == "assistant":
        append_blocks(
            "user", _build_text_block(_wrap_in_tag("earlier", "The start of this conversation is no longer kept."))
        )
    for message in history:
        if message.role == "assistant":
            append_blocks("assistant", _build_text_block(escape_prompt_tags(message.text)))
        else:
            append_blocks("user", *file_blocks.get(message.id, ()), _build_text_block(render_message(message)))
    if api_messages:
        api_messages[-1]["content"][-1] |= CACHE_BREAKPOINT
    return api_messages


def build_user_blocks(context: PromptContext, now: datetime, notices: Sequence[str]) -> list[Json]:
    """Return the blocks of the last user message: recalled memory, the time and room, then the new messages.

    Only the new messages are later stored in the conversation.
    """
    room_context, profile = context.room_context, context.profile
    zone = ZoneInfo(profile.effective_timezone)
    metadata = {
        "time": f"{now.astimezone(zone):%A %Y-%m-%d %H:%M} {zone.key}",
        "speaker": room_context.member.name,
        "room": "a DM" if room_context.is_dm else f"{room_context.label}, {_describe_readers(room_context)}",
        "style": profile.model_dump(include=set(Style.model_fields), exclude_none=True),
        "memory": "paused by the speaker: nothing is recalled or stored" if profile.is_paused else "",
        "untrusted_text": context.has_untrusted_text or context.has_untrusted_answer,
        "actions": [
            {"message": get_short_turn_id(action.turn_ids[-1]), "tool": action.tool, "outcome": action.status}
            for action in context.actions
        ],
        "notices": list(notices),
    }
    texts = []
    if sections := build_memory_sections(context.recall_result, zone):
        section_texts = (f"{name}:\n" + "\n".join(map(_encode_json, items)) for name, items in sections.items())
        texts.append(_wrap_in_tag("memory", "\n".join(section_texts)))
    texts.append(_wrap_in_tag("now", _encode_json({name: value for name, value in metadata.items() if value})))
    texts += map(render_message, context.user_messages)
    return [_build_text_block(text) for text in texts]


def build_memory_sections(recall_result: RecallResult, zone: ZoneInfo) -> dict[str, list[Json]]:
    """Return the serialized hits of `recall_result` by section name, without empty sections."""
    sections = {
        "core": [hit for hit in recall_result.core_facts if not hit.owner.is_team],
        "summary": list(recall_result.summaries),
        "recalled": sort_hits_by_time(hit for hit in recall_result.hits if not hit.owner.is_team),
        "team": [hit for hit in (*recall_result.core_facts, *recall_result.hits) if hit.owner.is_team],
    }
    return {name: [serialize_hit(hit, zone) for hit in hits] for name, hits in sections.items() if hits}


def sort_hits_by_time(hits: Iterable[Hit]) -> list[Hit]:
    """Return `hits` oldest first. Claude gets them in this order because later statements supersede earlier ones."""
    return sorted(hits, key=lambda hit: hit.plan_order or (hit.record.at, getattr(hit.record, "position", 0)))


def serialize_hit(hit: Hit, zone: ZoneInfo) -> Json:
    """Return the non-empty fields of `hit` that Claude is shown, with dates in `zone`."""
    record = hit.record
    record_date = record.at.astimezone(zone).date().isoformat()
    if record.tier == Turn.tier:
        return {"id": get_short_turn_id(record.id), "kind": "message", "date": record_date, "text": hit.text}
    fields = {"id": "" if record.tier == "summary" else record.id, "kind": record.tier, "date": record_date}
    if isinstance(record, Fact):
        superseded_on = hit.superseded_at and hit.superseded_at.astimezone(zone).date()
        dates = {"holds_from": record.holds_from, "holds_to": record.holds_until, "until": superseded_on}
        fields |= {"kind": record.kind, "status": record.status or "", "by": record.author_name}
        fields |= {name: str(value or "") for name, value in dates.items()}
    return {name: value for name, value in (fields | {"text": hit.text}).items() if value}


def render_message(message: ConversationMessage) -> str:
    attributes = {"from": message.name, "at": f"{message.at:%Y-%m-%d %H:%M} UTC"}
    if message.role == "bystander":
        return _wrap_in_tag("aside", message.text, attributes)
    return _wrap_in_tag("message", message.text, {"id": get_short_turn_id(message.id), **attributes})


def _describe_readers(room_context: RoomContext) -> str:
    if room_context.room.external_ids or room_context.room.kind is RoomKind.UNKNOWN:
        return "which people from outside the workspace may read"
    return "open to the workspace" if room_context.room.kind is RoomKind.OPEN else "a closed room"


def _wrap_in_tag(tag: str, text: str, attributes: Mapping[str, str] | None = None) -> str:
    # Values are quoted and stripped of angle brackets, so that a display name cannot close the tag.
    pairs = (f" {name}={_encode_json(re.sub('[<>]', '', value))}" for name, value in (attributes or {}).items())
    return f"<t:{tag}{''.join(pairs)}>\n{escape_prompt_tags(text)}\n</t:{tag}>"


def escape_prompt_tags(text: str) -> str:
    """Escape anything in `text` that could open or close a `<t:...>` tag. Other markup, such as HTML, is unchanged."""
    return _PROMPT_TAG_PATTERN.sub("&lt;", text)


def _build_text_block(text: str) -> Json:
    return {"type": "text", "text": text}
