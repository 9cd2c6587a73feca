"""The records and profile of an owner. Changing a field changes the stored format (`STORAGE_FORMAT_VERSION`)."""

from datetime import date
from enum import StrEnum
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, AwareDatetime, Field

from memory.domain.audience import Audience, validate_audience
from memory.domain.ids import RecordRef, get_source_id
from memory.domain.sources import Sources
from memory.domain.stored_model import StoredModel

MAX_TURN_CHARS = 40_000
MAX_FACT_CHARS = 500
MAX_TURNS_PER_OWNER = 50_000
"""Above this limit, the oldest turns are removed."""
MAX_FACTS_PER_OWNER = 10_000
"""Includes superseded facts. Above this limit the oldest of those are removed, and then new facts are rejected."""


class MemoryRecord(StoredModel):
    """The base of every record that can be recalled into a prompt."""

    tier: ClassVar[str]

    id: str
    audience: Annotated[Audience, AfterValidator(validate_audience)]
    at: AwareDatetime
    """When the message was sent. For an episode or summary, the time of the last message that it covers."""
    source_workspaces: Annotated[tuple[str, ...], Field(alias="built_on")] = ()
    """The user's other workspaces whose memory was in the prompt that produced it. Clearing any of them erases it."""
    withheld_by: tuple[str, ...] = ()
    """The ids of the erasures whose content it may reveal. It enters no prompt until each of them has released it."""

    @property
    def ref(self) -> RecordRef:
        return RecordRef(self.tier, self.id)

    @property
    def source_id(self) -> str:
        return get_source_id(self.tier, self.id)


class Turn(MemoryRecord):
    """One side of an exchange, verbatim."""

    tier = "turn"

    conversation: str
    role: Literal["user", "assistant"]
    text: str
    stored_at: AwareDatetime
    """The start of the turn's TTL. For an imported turn it differs from `at`."""
    speaker: str = ""
    position: int = 0
    """Orders turns that have the same `at`."""
    source: str = ""
    """Where the message was sent, as shown to members: "#general", "a DM", "an import"."""
    answers: tuple[str, ...] = ()
    """For an answer, the ids of the turns that it answers."""
    sources: Sources | None = None
    """For an answer, the rest of its prompt. An imported or migrated answer has none, which means unknown."""
    is_untrusted: bool = False
    """For an answer, whether its prompt held untrusted text, which the answer may repeat."""
    is_answered: bool = False
    """For a user's turn, whether it got an answer that is kept only in its conversation."""
    given_id: str = ""
    """The turn's id in an imported transcript, which need only be unique within its conversation."""
    learning_failures: int = 0


class FactKind(StrEnum):
    FACT = "fact"
    PREFERENCE = "preference"
    NOTE = "note"
    TASK = "task"
    STEP = "step"


class TaskStatus(StrEnum):
    OPEN = "open"
    DONE = "done"
    DROPPED = "dropped"


class Fact(MemoryRecord):
    """One atomic statement. Its text never changes: a correction is a new fact that replaces it (see `FactView`)."""

    tier = "fact"

    text: str
    kind: FactKind = FactKind.FACT
    status: TaskStatus | None = None
    """For tasks and steps."""
    is_core: bool = False
    """A name, goal or hard constraint, which belongs in every prompt that its audience allows."""
    is_dictated: bool = False
    """The owner entered it with a command, so no model has decided whether it is a core fact."""
    holds_from: date | None = None
    holds_until: date | None = None
    """The last day of a temporary event or state."""
    turn: str = ""
    """The id of the turn that it was learned from, if any."""
    sources: Sources | None = None
    """The rest of the prompt in which a model wrote `text`. None if `text` is the owner's own words."""
    position: int = 0
    """Orders facts that have the same `at`, such as the steps of a plan."""
    quote: str = ""
    source: str = ""
    replaces: tuple[str, ...] = ()
    """Ids of the facts that it corrects."""
    duplicate_ids: Annotated[tuple[str, ...], Field(alias="repeats")] = ()
    """Ids of the equivalent facts that were merged into it."""
    is_tombstone: Annotated[bool, Field(alias="is_ending")] = False
    """It only records that the facts in `replaces` no longer hold, so it appears in history and is never current."""
    author: str = ""
    """In team memory, the user id of the member who stored the fact."""
    author_name: str = ""
    is_by_admin: bool = False
    """In team memory, whether the author was an admin when they stored it."""
    is_pinned: bool = False
    """In team memory, whether an admin has made it part of every prompt that its audience allows."""


class Episode(MemoryRecord):
    """The summary of one span of a conversation."""

    tier = "episode"

    conversation: str
    started_at: AwareDatetime
    goal: str
    outcome: str
    key_facts: tuple[str, ...] = ()
    turns: tuple[str, ...] = ()
    source: str = ""
    is_untrusted: bool = False
    """Whether one of its turns is."""

    @property
    def text(self) -> str:
        return " ".join((self.goal, self.outcome, *self.key_facts))


class Summary(MemoryRecord):
    """A narrative of the older episodes of one audience. Its id is that audience."""

    tier = "summary"

    text: str
    episodes: tuple[str, ...] = ()
    sources: Sources | None = None
    """The facts whose corrections end `text`."""


Record = Turn | Fact | Episode | Summary
RECORD_TYPES_BY_TIER: dict[str, type[Record]] = {
    record_type.tier: record_type for record_type in (Turn, Fact, Episode, Summary)
}

Language = Literal[
    "af", "ar", "bg", "bn", "ca", "cs", "cy", "da", "de", "el", "en", "es", "et", "eu", "fa", "fi", "fr", "ga",
    "gu", "he", "hi", "hr", "hu", "hy", "id", "is", "it", "ja", "ka", "kk", "kn", "ko", "lt", "lv", "ml", "mr",
    "ms", "nl", "no", "pa", "pl", "pt", "ro", "ru", "sk", "sl", "sq", "sr", "sv", "sw", "ta", "te", "th", "tl",
    "tr", "uk", "ur", "vi", "zh",
]  # fmt: skip


class Style(StoredModel):
    """How replies are written. It applies in every room, because a closed set of values cannot carry a secret."""

    language: Language | None = None
    units: Literal["metric", "imperial"] | None = None
    length: Literal["short", "medium", "long"] | None = None
    format: Literal["prose", "bullets", "steps", "tables"] | None = None


class Profile(Style):
    timezone: str = ""
    """The IANA time zone name that the owner chose."""
    platform_timezone: str = ""
    first_seen: AwareDatetime | None = None
    last_seen: AwareDatetime | None = None
    conversations: int = 0
    is_paused: bool = False
    is_greeted: bool = False
    pruned_at: AwareDatetime | None = None
    """When the nightly job last checked for stale notes."""

    @property
    def effective_timezone(self) -> str:
        return self.timezone or self.platform_timezone or "UTC"
