"""Parses the per-user JSON state files that custom Claude agents commonly keep."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from memory.domain.audience import DM
from memory.domain.ids import build_short_id
from memory.domain.records import MAX_FACT_CHARS, Episode, Fact, FactKind, Profile, Style, TaskStatus
from memory.portability.items import IMPORT_SOURCE, ImportContext, ImportItem

_FACT_KINDS_BY_FIELD = {
    "preferences": FactKind.PREFERENCE,
    "user_preferences": FactKind.PREFERENCE,
    "facts": FactKind.FACT,
    "known_facts": FactKind.FACT,
    "agent_notes": FactKind.NOTE,
    "completed_steps": FactKind.STEP,
    "task_history": FactKind.TASK,
}
_SUMMARY_FIELDS = ("conversation_summary", "conversation_summaries")
_TEXT_FIELDS = ("text", "content", "fact", "note", "summary", "task", "step", "description")
_TIME_FIELDS = ("at", "timestamp", "date", "completed_at", "created_at")
_STATUSES_BY_NAME = {
    **dict.fromkeys(("open", "pending", "todo", "to do", "not started"), TaskStatus.OPEN),
    **dict.fromkeys(("active", "started", "in progress", "blocked"), TaskStatus.OPEN),
    **dict.fromkeys(("dropped", "cancelled", "canceled", "abandoned", "failed"), TaskStatus.DROPPED),
    **dict.fromkeys(
        ("done", "complete", "completed", "finished", "success", "succeeded", "resolved", "closed"), TaskStatus.DONE
    ),
}
_MAX_EPISODE_CHARS = 2000
_DATETIME_ADAPTER = TypeAdapter(datetime)


class _Activity(BaseModel):
    session_count: NonNegativeInt = 0
    last_seen: datetime | None = None


AGENT_STATE_FIELDS = frozenset((*_FACT_KINDS_BY_FIELD, *_SUMMARY_FIELDS, *_Activity.model_fields))


@dataclass(frozen=True, slots=True)
class _Entry:
    text: str
    at: datetime | None = None
    status: TaskStatus | None = None


def parse_agent_state(state: Mapping[str, Any], context: ImportContext) -> Iterator[ImportItem]:
    """Yield the profile, facts and episodes in `state`. They get the DM audience, because the file names none."""
    state = {name: value for name, value in state.items() if _has_content(value)}
    for name in sorted(state.keys() - AGENT_STATE_FIELDS - {"owner"}):
        context.add_warning(f"Values skipped because the field {name[:40]!r} is unknown")
    activity = _Activity.model_validate(state)
    last_seen = context.normalize_time(activity.last_seen, "last_seen") if activity.last_seen else None
    yield ImportItem(Profile(conversations=activity.session_count, last_seen=last_seen, **_extract_style(state)))

    seen_identities: set[tuple[str, ...]] = set()
    record_ids: set[str] = set()
    for name in (*_FACT_KINDS_BY_FIELD, *_SUMMARY_FIELDS):
        kind = _FACT_KINDS_BY_FIELD.get(name)
        max_chars = MAX_FACT_CHARS if kind else _MAX_EPISODE_CHARS
        for entry in _parse_entries(state.get(name), context, has_status=kind in (FactKind.TASK, FactKind.STEP)):
            entry_time = context.normalize_time(entry.at, name) if entry.at else None
            for text in _split_text(context.redact_text(entry.text), max_chars):
                # The id does not depend on a fallback time, so that a later import of the same entry adds nothing.
                identity = (kind or "episode", text, str(entry_time), str(entry.status))
                if identity in seen_identities:
                    continue
                seen_identities.add(identity)
                record_id = build_short_id(*identity, existing_ids=record_ids)
                record_ids.add(record_id)
                timestamp = entry_time or last_seen or context.now
                yield ImportItem(_build_record(record_id, kind, text, timestamp, entry.status))


def _build_record(
    record_id: str, kind: FactKind | None, text: str, timestamp: datetime, status: TaskStatus | None
) -> Fact | Episode:
    """Return a fact of `kind`, or an episode if `kind` is None."""
    fields: dict[str, Any] = {"id": record_id, "audience": DM, "at": timestamp, "source": IMPORT_SOURCE}
    # No such turn is stored, but an erasure records its id, which stops a second import from restoring the record.
    turn_id = f"import-{record_id}"
    if kind is None:
        # The nightly job adds an episode to the summary, and an episode survives a rebuild of the summary.
        return Episode(**fields, conversation="import", started_at=timestamp, goal="", outcome=text, turns=(turn_id,))
    return Fact(**fields, text=text, kind=kind, status=status, is_core=kind is FactKind.PREFERENCE, turn=turn_id)


def _extract_style(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the preferences that are valid `Style` values. Like all preferences, they also become facts."""
    style: dict[str, Any] = {}
    for name, kind in _FACT_KINDS_BY_FIELD.items():
        preferences = state.get(name)
        if kind is not FactKind.PREFERENCE or not isinstance(preferences, dict):
            continue
        for setting in preferences.keys() & Style.model_fields:
            with suppress(ValidationError):
                value = str(preferences[setting]).strip().lower()
                style |= Style.model_validate({setting: value}).model_dump(exclude_none=True)
    return style


def _parse_entries(value: Any, context: ImportContext, *, has_status: bool) -> Iterator[_Entry]:
    """Yield an entry for each member of `value`, which is an object, an array or a scalar."""
    if isinstance(value, dict):
        labeled_members = [(f"{name}: ", member) for name, member in value.items()]
    else:
        labeled_members = [("", member) for member in (value if isinstance(value, list) else [value])]
    for label, member in labeled_members:
        if not _has_content(member):
            continue
        fields = dict(member) if isinstance(member, dict) else {"text": member}
        timestamp = _pop_time(fields)
        if timestamp is None and any(_has_content(fields.get(name)) for name in _TIME_FIELDS):
            context.add_warning("Dates kept only as text because they are not in ISO 8601 format")
        status = _pop_status(fields, context) if has_status else None
        parts = [_format_value(fields.pop(name)) for name in _TEXT_FIELDS if _has_content(fields.get(name))]
        parts.append(_format_value(fields))
        yield _Entry(label + "; ".join(filter(None, parts)), timestamp, status)


def _pop_time(fields: dict[str, Any]) -> datetime | None:
    """Remove and return the first valid time in `fields`. An invalid one stays, and so becomes part of the text."""
    for name in _TIME_FIELDS:
        with suppress(ValidationError):
            timestamp = _DATETIME_ADAPTER.validate_python(fields.get(name))
            del fields[name]
            return timestamp
    return None


def _pop_status(fields: dict[str, Any], context: ImportContext) -> TaskStatus:
    """Remove and return the status in `fields`, which is DONE if there is none. An unknown one stays, and is OPEN."""
    if not _has_content(fields.get("status")):
        return TaskStatus.DONE
    status = _STATUSES_BY_NAME.get(str(fields["status"]).strip().lower().replace("_", " ").replace("-", " "))
    if status is None:
        context.add_warning("Tasks and steps imported as open because their status is unknown")
        return TaskStatus.OPEN
    del fields["status"]
    return status


def _format_value(value: Any) -> str:
    """Return the JSON value `value` as flat text."""
    if isinstance(value, dict):
        members = sorted(value.items())
        return ", ".join(f"{name}: {_format_value(member)}" for name, member in members if _has_content(member))
    if isinstance(value, list):
        return ", ".join(_format_value(member) for member in value if _has_content(member))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).strip()


def _split_text(text: str, max_chars: int) -> list[str]:
    return textwrap.wrap(text, max_chars, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False)


def _has_content(value: Any) -> bool:
    return value not in (None, "", [], {})
