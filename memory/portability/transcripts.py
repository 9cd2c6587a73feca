"""Parses the transcript format, which has one turn per line."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from memory.domain.audience import DM, Audience, validate_audience
from memory.domain.records import MAX_TURN_CHARS, Turn
from memory.portability.items import IMPORT_SOURCE, ImportContext, ImportItem

_ROLES_BY_ALIAS = {"human": "user", "ai": "assistant", "bot": "assistant"}
_SKIPPED_ROLES = {"system", "tool"}
_MAX_ANSWERED_TURNS = 20
_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
_ShortString = Annotated[str, Field(max_length=200), AfterValidator(str.strip)]


def _normalize_role(role: object) -> str:
    name = str(role).strip().lower()
    return _ROLES_BY_ALIAS.get(name, name)


def _join_text_blocks(content: object) -> object:
    """Return the text of `content` if it is a list of Messages API content blocks, or else `content` unchanged."""
    if isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content):
        return "\n".join(str(block.get("text", "")) for block in content if block["type"] == "text")
    return content


def _reject_compact_date(timestamp: object) -> object:
    """Raise `ValueError` for a date such as 20230520, which pydantic would read as a Unix time in 1970."""
    if _COMPACT_DATE_PATTERN.fullmatch(str(timestamp)):
        raise ValueError(f"{timestamp} is ambiguous; write it in ISO 8601 format, such as 2026-05-08T13:56:00Z")
    return timestamp


class _TranscriptLine(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: _ShortString = ""
    conversation: _ShortString = ""
    speaker: _ShortString = ""
    audience: Annotated[Audience, AfterValidator(validate_audience)] = DM
    at: Annotated[datetime, BeforeValidator(_reject_compact_date)] = Field(
        validation_alias=AliasChoices("at", "timestamp")
    )
    role: Annotated[Literal["user", "assistant"], BeforeValidator(_normalize_role)]
    text: Annotated[str, BeforeValidator(_join_text_blocks)] = Field(validation_alias=AliasChoices("text", "content"))


def parse_transcript_line(
    fields: Mapping[str, Any],
    context: ImportContext,
    *,
    positions: Iterator[int],
    count_occurrence: Callable[[str], int],
) -> Iterator[ImportItem]:
    """Yield the turn of one line: none for a system, tool or empty line, and several if it exceeds `MAX_TURN_CHARS`.

    `count_occurrence` returns how often the file has contained a digest, which distinguishes equal lines without ids.
    Raises `ValueError` if the line is invalid.
    """
    if _normalize_role(fields.get("role")) in _SKIPPED_ROLES:
        context.add_warning("Lines skipped because their role is system or tool")
        return
    line = _TranscriptLine.model_validate({name: value for name, value in fields.items() if value is not None})
    if not line.text.strip():
        context.add_warning("Turns skipped because they have no text")
        return
    sent_at = context.normalize_time(line.at, "at")
    text = context.redact_text(line.text)
    # The digest includes the time, because two files may both number their turns from 1.
    digest = _compute_digest(line.conversation, line.id, sent_at.isoformat(), line.role)
    if not line.id:
        digest = _compute_digest(digest, line.speaker, text)
        digest = _compute_digest(digest, count_occurrence(digest))
    if len(text) > MAX_TURN_CHARS:
        context.add_warning(f"Turns split into parts because they exceed {MAX_TURN_CHARS:,} characters")
    for offset in range(0, len(text), MAX_TURN_CHARS):
        turn = Turn(
            id=f"import-{_compute_digest(digest, offset) if offset else digest}",
            given_id=line.id,
            audience=line.audience,
            conversation=line.conversation or "import",
            at=sent_at,
            stored_at=context.now,
            position=next(positions),
            role=line.role,
            speaker=line.speaker,
            text=text[offset : offset + MAX_TURN_CHARS],
            source=IMPORT_SOURCE,
        )
        yield ImportItem(turn, is_from_transcript=True)


def link_transcript_turns(
    items: Iterable[ImportItem], is_spoken_by_owner: Callable[[Turn], bool]
) -> Iterator[ImportItem]:
    """Yield one owner's chronological `items`, setting `pending_steps` and `answers` on those from a transcript."""
    unanswered_ids: defaultdict[str, list[str]] = defaultdict(list)
    last_answered_ids: dict[str, tuple[str, ...]] = {}
    for item in items:
        turn = item.content
        if not (item.is_from_transcript and isinstance(turn, Turn)):
            yield item
        elif turn.role == "user":
            unanswered_ids[turn.conversation].append(turn.id)
            yield replace(item, pending_steps=("learning", "episode") if is_spoken_by_owner(turn) else ("episode",))
        else:
            if question_ids := unanswered_ids.pop(turn.conversation, None):
                last_answered_ids[turn.conversation] = tuple(question_ids[-_MAX_ANSWERED_TURNS:])
            linked_turn = turn.model_copy(update={"answers": last_answered_ids.get(turn.conversation, ())})
            yield replace(item, content=linked_turn, pending_steps=("episode",))


def _compute_digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).hexdigest()
