"""The common representation into which every import format is parsed, and the options of an import."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import ClassVar, Literal

from memory.domain.owner import Owner
from memory.domain.records import Profile, Record
from memory.domain.stored_model import StoredModel
from memory.text.redaction import redact_secrets

PendingStep = Literal["learning", "episode"]
IMPORT_SOURCE = "an import"
PROFILE_TIER = "profile"
VALID_YEARS = range(1900, 3000)
"""Near the limits of `datetime`, converting to a time zone or adding a TTL would overflow."""


class ErasedTurn(StoredModel):
    """A turn that must never be stored again."""

    tier: ClassVar[str] = "erased"

    id: str


ItemContent = Record | Profile | ErasedTurn


@dataclass(frozen=True, slots=True)
class ImportItem:
    content: ItemContent
    pending_steps: tuple[PendingStep, ...] = ()
    """The nightly steps for which a turn must be queued."""
    is_from_transcript: bool = False
    """If set, `link_transcript_turns` derives the turn's `answers` and `pending_steps` from the turns around it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportOptions:
    owner: Owner | None = None
    """The owner of entries that do not name one."""
    speaker: str = ""
    """The owner's speaker name, for conversations in which several speakers have the role `user`."""
    timezone: tzinfo | None = None
    """The time zone of timestamps that have no offset."""
    redacts_secrets: bool = True


@dataclass(frozen=True, slots=True)
class ImportContext:
    """The state of one import that every parser needs."""

    options: ImportOptions
    now: datetime
    add_warning: Callable[[str], None]
    """Counts one occurrence of a warning for the operator. It is printed as "WARNING_TEXT: COUNT"."""

    def redact_text(self, text: str) -> str:
        return redact_secrets(text) if self.options.redacts_secrets else text

    def normalize_time(self, timestamp: datetime, field_name: str) -> datetime:
        """Return `timestamp` in UTC. Raises `ValueError`, naming `field_name`, if its year is not in `VALID_YEARS`."""
        if timestamp.tzinfo is None and self.options.timezone is None:
            self.add_warning("Timestamps without a time zone that were read as UTC (set one with --timezone)")
        timezone = timestamp.tzinfo or self.options.timezone or UTC
        return validate_time(timestamp, field_name).replace(tzinfo=timezone).astimezone(UTC)


def get_tier(content: ItemContent) -> str:
    return PROFILE_TIER if isinstance(content, Profile) else content.tier


def validate_time(timestamp: datetime, field_name: str) -> datetime:
    """Return `timestamp`. Raises `ValueError`, naming `field_name`, if its year is not in `VALID_YEARS`."""
    if timestamp.year not in VALID_YEARS:
        raise ValueError(
            f"field '{field_name}' has the time {timestamp.isoformat()}, which is out of range; "
            f"give a year from {VALID_YEARS[0]} to {VALID_YEARS[-1]}"
        )
    return timestamp
