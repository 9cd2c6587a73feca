"""Writes and parses the export format: JSON Lines, in which each object names its owner and tier."""

import json
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from itertools import batched
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel

from memory.domain.format1 import JsonObject, convert_fact, convert_team_entry
from memory.domain.owner import Owner
from memory.domain.records import (
    MAX_FACT_CHARS,
    RECORD_TYPES_BY_TIER,
    Episode,
    Fact,
    MemoryRecord,
    Profile,
    Record,
    Summary,
    Turn,
)
from memory.portability.items import (
    PROFILE_TIER,
    ErasedTurn,
    ImportContext,
    ImportItem,
    ItemContent,
    PendingStep,
    get_tier,
    validate_time,
)
from memory.portability.json_reader import quote_value
from memory.portability.provenance import validate_sources, validate_withheld_by
from memory.store.memory_store import MemoryStore

EXPORT_FORMAT_VERSION = 2
CONTENT_TYPES_BY_TIER: dict[str, type[ItemContent]] = {
    PROFILE_TIER: Profile,
    **RECORD_TYPES_BY_TIER,
    ErasedTurn.tier: ErasedTurn,
}
"""In write order. A tier derives only from earlier ones. Erased ids are last, so they block no record of the file."""
_RECORDS_PER_READ = 500
_REDACTED_FIELDS = ("text", "quote", "goal", "outcome")
_MAX_DISPLAY_ID_CHARS = 50
"""The id of a fact or an episode must fit in the command line of a button."""


class _Envelope(BaseModel):
    """The fields of an export line that are not part of its record."""

    owner: object = None
    tier: str
    version: int = 1
    """Version 1 had this field only on the profile's line."""
    waits_for: tuple[PendingStep, ...] = ()


async def export_lines(store: MemoryStore, owner: Owner) -> AsyncIterator[str]:
    """Yield all of `owner`'s memory as newline-terminated lines, oldest first in each tier.

    Nothing is yielded for an unknown owner.
    """
    if not await store.has_stored_data(owner):
        return
    yield _format_line(owner, (await store.load_state(owner)).profile)

    pending_ids_by_step = {
        "learning": set(await store.list_pending_learning_ids(owner)),
        "episode": set(await store.list_pending_episode_ids(owner)),
    }
    for record_type in RECORD_TYPES_BY_TIER.values():
        async for record in _iter_records_chronologically(store, owner, record_type):
            steps = [step for step, ids in pending_ids_by_step.items() if record_type is Turn and record.id in ids]
            yield _format_line(owner, record, waits_for=steps)

    for turn_id in sorted(await store.list_erased_turn_ids(owner)):
        yield _format_line(owner, ErasedTurn(id=turn_id))


def parse_export_line(line: Mapping[str, Any], owner: Owner, context: ImportContext) -> ImportItem:
    """Return the item that `owner`'s export line `line` describes. Raises `ValueError` if it is invalid."""
    envelope = _Envelope.model_validate(line)
    if envelope.version > EXPORT_FORMAT_VERSION:
        raise ValueError(
            f"field 'version' is {envelope.version}, but this release reads versions up to {EXPORT_FORMAT_VERSION}; "
            "upgrade tactful to import the file"
        )
    if envelope.tier not in CONTENT_TYPES_BY_TIER:
        tiers = ", ".join(CONTENT_TYPES_BY_TIER)
        raise ValueError(f"field 'tier' must be one of {tiers}, not {quote_value(envelope.tier)}")
    fields = {name: value for name, value in line.items() if name not in _Envelope.model_fields}
    if envelope.version < EXPORT_FORMAT_VERSION and envelope.tier == Fact.tier:
        fields = _convert_version1_fact(fields, owner)
    content = CONTENT_TYPES_BY_TIER[envelope.tier].model_validate(fields, by_name=False)
    _validate_content(content)
    redacted: dict[str, object] = {
        name: context.redact_text(fields[name]) for name in _REDACTED_FIELDS if name in fields
    }
    if "key_facts" in fields:
        redacted["key_facts"] = tuple(map(context.redact_text, fields["key_facts"]))
    return ImportItem(content.model_copy(update=redacted), envelope.waits_for)


def _convert_version1_fact(fields: JsonObject, owner: Owner) -> JsonObject:
    if not owner.is_team:
        return convert_fact(fields)
    # An export has no room state, and an epoch alone does not show that the channel was open at the time.
    return convert_team_entry(fields, was_room_open=False)


async def _iter_records_chronologically(
    store: MemoryStore, owner: Owner, record_type: type[Record]
) -> AsyncIterator[Record]:
    """Yield the records of one tier, oldest first.

    They are read twice in batches, so that only their sort keys stay in memory and the event loop is never blocked.
    """
    sort_keys: dict[str, tuple[float, int, str]] = {}
    async for page in store.scan_records(owner, record_type):
        # Floats are several times faster to compare than datetimes.
        for record in page.values():
            sort_keys[record.id] = (record.at.timestamp(), getattr(record, "position", 0), record.id)
    ids = sorted(sort_keys, key=sort_keys.pop)  # `pop` frees the sort keys, so that only the ids remain in memory.
    for batch_ids in batched(ids, _RECORDS_PER_READ, strict=False):
        for record in (await store.load_records(owner, record_type, batch_ids)).values():
            yield record


def _format_line(owner: Owner, content: ItemContent, **optional_fields: object) -> str:
    envelope: dict[str, object] = {"owner": str(owner), "tier": get_tier(content), "version": EXPORT_FORMAT_VERSION}
    envelope |= {name: value for name, value in optional_fields.items() if value}
    return json.dumps(envelope | content.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False) + "\n"


def _validate_content(content: ItemContent) -> None:
    """Raise `ValueError` if `content` breaks a rule that its model does not enforce."""
    for name, value in content:
        if isinstance(value, datetime):
            validate_time(value, name)
    if isinstance(content, MemoryRecord):
        validate_withheld_by(content.withheld_by)
    if isinstance(content, Turn | Fact) and content.sources:
        validate_sources(content.sources)
    if isinstance(content, Fact) and len(content.text) > MAX_FACT_CHARS:
        raise ValueError(
            f"field 'text' has {len(content.text):,} characters, but a fact may have {MAX_FACT_CHARS}; "
            "split it into several facts"
        )
    if isinstance(content, Fact | Episode) and len(content.id) > _MAX_DISPLAY_ID_CHARS:
        raise ValueError(
            f"field 'id' has {len(content.id):,} characters, but the id of a fact or an episode may have "
            f"{_MAX_DISPLAY_ID_CHARS}; shorten it"
        )
    if isinstance(content, Summary) and content.id != content.audience:
        raise ValueError(
            f"field 'id' of a summary must equal its audience {quote_value(content.audience)}, "
            f"not {quote_value(content.id)}"
        )
    if isinstance(content, Profile):
        try:
            ZoneInfo(content.effective_timezone)
        except ZoneInfoNotFoundError, OSError, ValueError:
            name = "timezone" if content.timezone else "platform_timezone"
            raise ValueError(
                f"field '{name}' must be an IANA time zone such as Europe/Lisbon, "
                f"not {quote_value(content.effective_timezone)}"
            ) from None
