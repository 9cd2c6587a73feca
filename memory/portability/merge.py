"""Adds one owner's staged items to their memory. A stored record is never overwritten."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence, Set
from datetime import datetime
from itertools import batched
from typing import Any

from memory.domain.owner import Owner
from memory.domain.records import MAX_TURNS_PER_OWNER, Episode, Fact, MemoryRecord, Profile, Record, Summary, Turn
from memory.portability.export import CONTENT_TYPES_BY_TIER
from memory.portability.items import PROFILE_TIER, ErasedTurn, ImportContext, ImportItem
from memory.portability.staging import StagingDatabase
from memory.portability.transcripts import link_transcript_turns
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.memory_store import MemoryStore

MAX_ITEMS_PER_BATCH = 200
_MERGE_FUNCTIONS_BY_PROFILE_FIELD: dict[str, Any] = {"first_seen": min, "last_seen": max, "conversations": max}


class OwnerMerger:
    def __init__(self, store: MemoryStore, staging: StagingDatabase, owner: Owner, context: ImportContext) -> None:
        self._store = store
        self._staging = staging
        self._owner = owner
        self._context = context
        self._multi_speaker_conversations = staging.find_multi_speaker_conversations(owner)
        self._erased_episode_ids: set[str] = set()

    async def run(self) -> AsyncIterator[Counter[str]]:
        """Commit the owner's items in batches, and yield the number of records that each batch added, by tier."""
        for tier in CONTENT_TYPES_BY_TIER:
            for batch in batched(self._iter_staged_items(tier), MAX_ITEMS_PER_BATCH, strict=False):
                yield await self._commit_batch(batch, tier)

    def _iter_staged_items(self, tier: str) -> Iterator[ImportItem]:
        if tier != Turn.tier:
            return self._staging.iter_items(self._owner, tier)
        excess_count = max(0, self._staging.count_items(self._owner, tier) - MAX_TURNS_PER_OWNER)
        for _ in range(excess_count):
            self._context.add_warning(f"Oldest turns skipped to stay within {MAX_TURNS_PER_OWNER:,} turns per owner")
        items = self._staging.iter_items(self._owner, tier, offset=excess_count)
        return link_transcript_turns(items, self._is_spoken_by_owner)

    def _is_spoken_by_owner(self, turn: Turn) -> bool:
        """Return whether the owner wrote the user turn `turn`, and add a warning if not."""
        if turn.conversation not in self._multi_speaker_conversations:
            return True
        if turn.speaker.casefold() == (self._context.options.speaker or self._owner.user).casefold():
            return True
        self._context.add_warning(
            "Turns by other speakers, which are searchable but not learned from (name the owner with --speaker)"
        )
        return False

    async def _commit_batch(self, batch: Sequence[ImportItem], tier: str) -> Counter[str]:
        while True:  # It repeats only after a concurrent erasure by the owner.
            state = await self._store.load_state(self._owner)
            if state.cleared_at and state.cleared_at > self._context.now:
                for _ in batch:
                    self._context.add_warning(
                        "Records skipped because the owner cleared their memory during the import"
                    )
                return Counter()
            changes, warnings = await self._build_changes(batch, tier, state)
            preconditions = Preconditions(erasure_count=state.erasure_count)
            if _is_empty(changes) or await self._store.commit(self._owner, changes, preconditions):
                for warning in warnings:
                    self._context.add_warning(warning)
                return Counter(record.tier for record in changes.upserts)

    async def _build_changes(
        self, batch: Sequence[ImportItem], tier: str, state: OwnerState
    ) -> tuple[ChangeSet, list[str]]:
        """Return the write that adds `batch`, and a warning for each record that it skips."""
        if tier == PROFILE_TIER:
            return ChangeSet(profile_updates=_build_profile_updates(state.profile, batch), renews_ttl=True), []
        if tier == ErasedTurn.tier:
            turn_ids = [item.content.id for item in batch if isinstance(item.content, ErasedTurn)]
            new_ids = set(turn_ids) - await self._store.find_erased_turn_ids(self._owner, turn_ids)
            return ChangeSet(erased_turn_ids=sorted(new_ids), renews_ttl=True), []
        return await self._build_record_changes(batch)

    async def _build_record_changes(self, batch: Sequence[ImportItem]) -> tuple[ChangeSet, list[str]]:
        entries = [(item.content, item.pending_steps) for item in batch if isinstance(item.content, MemoryRecord)]
        records = [record for record, _ in entries]
        record_ids = [record.id for record in records]
        stored_records = await self._store.load_records(self._owner, type(records[0]), record_ids)
        source_turn_ids = [turn_id for record in records for turn_id in _get_source_turn_ids(record)]
        erased_turn_ids = await self._store.find_erased_turn_ids(self._owner, source_turn_ids)
        expiry_cutoff = self._context.now - (await self._store.get_retention(self._owner.workspace_id)).turn

        upserts: list[Record] = []
        warnings: list[str] = []
        pending_learning: dict[str, datetime] = {}
        pending_episode: dict[str, datetime] = {}
        for record, pending_steps in entries:
            if record.id in stored_records:
                warnings.append(_describe_id_conflict(stored_records[record.id], record))
                # An earlier import may not have known which speaker is the owner.
                if "learning" in pending_steps and self._is_attributed_by_speaker_option(record):
                    pending_learning[record.id] = record.at
            elif self._is_derived_from_erased(record, erased_turn_ids):
                warnings.append("Records skipped because the owner erased their source")
                if isinstance(record, Episode):
                    self._erased_episode_ids.add(record.id)
            elif isinstance(record, Turn) and record.stored_at <= expiry_cutoff:
                warnings.append("Exported turns skipped because their retention period has ended")
            else:
                upserts.append(record)
                if isinstance(record, Turn) and "learning" in pending_steps:
                    pending_learning[record.id] = record.at
                if isinstance(record, Turn) and "episode" in pending_steps:
                    pending_episode[record.id] = record.at
        changes = ChangeSet(
            upserts=upserts, pending_learning=pending_learning, pending_episode=pending_episode, renews_ttl=True
        )
        return changes, warnings

    def _is_attributed_by_speaker_option(self, record: Record) -> bool:
        return (
            bool(self._context.options.speaker)
            and isinstance(record, Turn)
            and record.conversation in self._multi_speaker_conversations
        )

    def _is_derived_from_erased(self, record: Record, erased_turn_ids: Set[str]) -> bool:
        if isinstance(record, Summary):
            return not self._erased_episode_ids.isdisjoint(record.episodes)
        return not erased_turn_ids.isdisjoint(_get_source_turn_ids(record))


def _is_empty(changes: ChangeSet) -> bool:
    return not (changes.upserts or changes.profile_updates or changes.erased_turn_ids or changes.pending_learning)


def _get_source_turn_ids(record: Record) -> Sequence[str]:
    """Return the ids of the turns whose erasure also erases `record`."""
    match record:
        case Turn():
            return (record.id,)
        case Fact() if record.turn:
            return (record.turn,)
        case Episode():
            return record.turns
    return ()


def _describe_id_conflict(stored: Record, imported: Record) -> str:
    if stored.text == imported.text:
        return "Records skipped because they are already stored"
    return "Records skipped because their id is already stored with different text"


def _build_profile_updates(stored: Profile, batch: Sequence[ImportItem]) -> dict[str, Any]:
    """Return the profile fields to set: those that are unset in `stored`, and activity that extends beyond it."""
    stored_fields = stored.model_dump(exclude_defaults=True)
    merged_fields = dict(stored_fields)
    for item in batch:
        for name, value in item.content.model_dump(exclude_defaults=True).items():
            merged_fields.setdefault(name, value)
            if merge := _MERGE_FUNCTIONS_BY_PROFILE_FIELD.get(name):
                merged_fields[name] = merge(merged_fields[name], value)
    return {name: value for name, value in merged_fields.items() if stored_fields.get(name) != value}
