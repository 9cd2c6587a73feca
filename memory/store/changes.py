"""One atomic write to an owner's memory, and the preconditions under which it is applied."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime

from memory.domain.ids import RecordRef
from memory.domain.records import Profile, Record


@dataclass(frozen=True, slots=True)
class OwnerState:
    """An owner's profile and counters. Load it before the data on which a write will be based."""

    profile: Profile
    erasure_count: int = 0
    """Incremented by every forget, retraction and clear."""
    fact_revision: int = 0
    """Incremented by every commit that writes or removes a fact, and by every commit that ends a review."""
    cleared_at: datetime | None = None
    erased_at: datetime | None = None
    renewed_at: datetime | None = None
    """When the TTLs of facts, episodes, summaries and the profile last started. None if nothing is stored."""

    def is_cleared_since(self, timestamp: datetime) -> bool:
        """Return whether the owner cleared their memory at or after `timestamp`."""
        return self.cleared_at is not None and self.cleared_at >= timestamp


@dataclass(frozen=True, slots=True)
class Preconditions:
    """The conditions of a commit. If any that is set does not hold, nothing is written."""

    erasure_count: int | None = None
    fact_revision: int | None = None
    not_cleared_since: datetime | None = None
    """The owner has not cleared their memory at or after this time."""
    unerased_turn_ids: Sequence[str] = ()
    """None of these turns has been erased."""
    unstored_turn_ids: Sequence[str] = ()
    """None of these turns is already stored."""
    pending_episode_turn_ids: Sequence[str] = ()
    """All of these turns still await an episode."""

    @classmethod
    def from_state(cls, state: OwnerState) -> Preconditions:
        """Require that no fact has changed and nothing has been erased since `state` was loaded."""
        return cls(erasure_count=state.erasure_count, fact_revision=state.fact_revision)

    def with_unstored_turns(self, turn_ids: Sequence[str]) -> Preconditions:
        return replace(self, unstored_turn_ids=turn_ids)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeSet:
    """Everything that one commit writes. Removals are applied before additions."""

    upserts: Sequence[Record] = ()
    reused_entry_refs: Set[RecordRef] = frozenset()
    """Those of `upserts` whose stored index entry is still correct, which saves embedding them again."""
    removed_refs: Sequence[RecordRef] = ()
    profile_updates: Mapping[str, object] = field(default_factory=dict)
    """New values by `Profile` field name."""
    pending_learning: Mapping[str, datetime] = field(default_factory=dict)
    """The turns to queue for learning, as id to `Turn.at`."""
    pending_episode: Mapping[str, datetime] = field(default_factory=dict)
    """The turns to queue for an episode, as id to `Turn.at`."""
    learned_turn_ids: Sequence[str] = ()
    summarized_turn_ids: Sequence[str] = ()
    reconciled_fact_ids: Sequence[str] = ()
    """The facts to dequeue from reconciliation. Every upserted fact is queued for it if `marks_due` is set."""
    erased_turn_ids: Sequence[str] = ()
    """The turns that must never be stored again or read back from the platform."""
    erased_links_json: Sequence[str] = ()
    """The links of the removed records, through which a later erasure can still trace their descendants."""
    failure_json: str = ""
    """Invalid model output to store for an operator."""
    is_erasure: bool = False
    """Fail the preconditions of work in progress, and delete stored model failures, which may quote erased text."""
    ends_review: bool = False
    """Fail the preconditions of a concurrent erasure, but not of a reply: no reply has read a withheld record."""
    clears_all: bool = False
    """Erase everything stored so far, and fail `not_cleared_since` for every message sent until now."""
    renews_ttl: bool = False
    """Restart the TTLs, because the owner acted. Without it, nothing is written for an owner who has expired."""
    marks_due: bool = True
    """Make the owner due for the nightly job. The job's own commits turn this off."""
