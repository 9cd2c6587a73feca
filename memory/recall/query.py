"""The input and output types of `Retriever.recall_records`."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime

from memory.domain.audience import Audience
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER, Record


@dataclass(frozen=True, slots=True)
class RecallScope:
    """The records of `owner` that may be recalled in a reply to `reply_audience`."""

    owner: Owner
    reply_audience: Audience


@dataclass(frozen=True, slots=True)
class Query:
    """The text to search for, with its filters and budgets."""

    text: str
    timezone: str = "UTC"
    """The IANA time zone of `date_range` and of any dates in `text`."""
    budget_chars: int = 4000
    """The maximum total text length of `RecallResult.hits`. 0 skips the search."""
    recent_messages: Sequence[str] = ()
    """The latest messages of the conversation, oldest first. A short follow-up is expanded with their terms."""
    excluded_turn_ids: Set[str] = frozenset()
    """Ids of turns that the prompt already contains."""
    date_range: tuple[date, date] | None = None
    """The first and last day to search."""
    tiers: Set[str] = frozenset(RECORD_TYPES_BY_TIER)
    applies_threshold: bool = True
    """Whether to omit results below the relevance threshold, even if they fit the budget."""
    core_chars: int = 0
    """The budget of `RecallResult.core_facts`."""
    summary_chars: int = 0
    """The budget of `RecallResult.summaries`."""


@dataclass(frozen=True, slots=True)
class Hit:
    """One recalled record."""

    owner: Owner
    record: Record
    text: str
    """The display text, which the budget counts. A turn has a speaker prefix, and a long record is an excerpt."""
    superseded_at: datetime | None = None
    """When the record was superseded, if it is a fact that is no longer current."""
    plan_order: tuple[datetime, int] | None = None
    """For a task or a step, the result of `FactView.get_plan_order`."""


@dataclass(frozen=True, slots=True)
class RecallResult:
    """The hits for one query. `core_facts` and `summaries` do not depend on the query text."""

    core_facts: tuple[Hit, ...] = ()
    """Highest priority first."""
    summaries: tuple[Hit, ...] = ()
    """Newest first."""
    hits: tuple[Hit, ...] = ()
    """Highest score first, without the records in `core_facts` or `summaries`."""
