"""The in-memory copy of an owner's records on which an erasure works. It is read once, then refreshed incrementally."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import batched
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter

from memory.domain.audience import Audience
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER, Episode, Fact, Record, Summary, Turn
from memory.domain.sources import Sources
from memory.store.changes import OwnerState
from memory.store.memory_store import MemoryStore
from memory.store.search_index import ChangeLogEntry

_RECORDS_PER_READ = 500
"""Parsing this many blocks the event loop for a few milliseconds."""
_MAX_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(slots=True)
class PartialTurn:
    """The fields of a `Turn` that an erasure tests. 50,000 full turns are slow to garbage-collect and to free."""

    id: str
    role: Literal["user", "assistant"]
    text: str
    at: datetime
    stored_at: datetime
    audience: Audience
    conversation: str
    sources: Sources | None = None
    withheld_by: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    source_workspaces: Annotated[tuple[str, ...], Field(alias="built_on")] = ()

    @property
    def ref(self) -> RecordRef:
        return RecordRef(Turn.tier, self.id)


LoadedTurn = Turn | PartialTurn
LoadedRecord = Record | PartialTurn
type _Parser = Callable[[bytes | str], LoadedRecord]
_PARSERS_BY_TIER: dict[str, _Parser] = {
    Turn.tier: TypeAdapter(PartialTurn).validate_json,
    Fact.tier: Fact.model_validate_json,
    Episode.tier: Episode.model_validate_json,
    Summary.tier: Summary.model_validate_json,
}


@dataclass(slots=True)
class WorkingSet:
    """One owner's records by id. It includes expired turns that are still stored, because their text must be erased."""

    owner: Owner
    state: OwnerState
    since: datetime | None = None
    """Turns stored well before this time are omitted unless they are withheld: they cannot repeat a later message."""
    turns: dict[str, LoadedTurn] = field(default_factory=dict)
    facts: dict[str, Fact] = field(default_factory=dict)
    episodes: dict[str, Episode] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    _revision: ChangeLogEntry | None = None

    @classmethod
    async def load(cls, store: MemoryStore, owner: Owner, *, since: datetime | None = None) -> Self:
        working_set = cls(owner, await store.load_state(owner), since)
        await working_set._reload_records(store)
        return working_set

    async def refresh_records(self, store: MemoryStore) -> None:
        """Apply the writes since the last read."""
        self.state = await store.load_state(self.owner)
        changes = await store.search_index.list_changes_since(self.owner, self._revision) if self._revision else None
        if changes is None:
            await self._reload_records(store)
            return
        if changes:
            self._revision = changes[-1]
        changed_refs = {ref for change in changes for ref in change.parse_refs()}
        for tier in RECORD_TYPES_BY_TIER:
            ids = (ref.id for ref in changed_refs if ref.tier == tier)
            await self._load_records(store, tier, ids, _PARSERS_BY_TIER[tier])

    async def load_full_turns(self, store: MemoryStore, ids: Iterable[str]) -> None:
        """Load each of `ids` as a `Turn`, in place of its `PartialTurn`."""
        await self._load_records(store, Turn.tier, ids, Turn.model_validate_json)

    def find_record(self, ref: RecordRef) -> LoadedRecord | None:
        return self._get_tier_records(ref.tier).get(ref.id) if ref.tier in RECORD_TYPES_BY_TIER else None

    def iter_records(self) -> Iterator[LoadedRecord]:
        for tier in RECORD_TYPES_BY_TIER:
            yield from self._get_tier_records(tier).values()

    async def _reload_records(self, store: MemoryStore) -> None:
        self._revision = await store.search_index.get_revision(self.owner)
        for tier in RECORD_TYPES_BY_TIER:
            self._get_tier_records(tier).clear()
            if not (self.since and tier == Turn.tier):
                await self._scan_tier(store, tier)
        if self.since:
            await self._load_turns_since(store, self.since - _MAX_CLOCK_SKEW)

    async def _load_turns_since(self, store: MemoryStore, since: datetime) -> None:
        turn_ids = set(await store.list_turn_ids(self.owner, stored_since=since))
        withheld_refs = await store.search_index.list_withheld_refs(self.owner)
        turn_ids.update(ref.id for ref in withheld_refs if ref.tier == Turn.tier)
        # Rebuilding an erased episode also requires its earlier turns.
        for episode in self.episodes.values():
            if episode.at >= since:
                turn_ids.update(episode.turns)
        await self._load_records(store, Turn.tier, turn_ids, _PARSERS_BY_TIER[Turn.tier])

    async def _scan_tier(self, store: MemoryStore, tier: str) -> None:
        async for page in store.scan_serialized_records(self.owner, tier, page_size=_RECORDS_PER_READ):
            self._add_records(tier, map(_PARSERS_BY_TIER[tier], page))

    async def _load_records(self, store: MemoryStore, tier: str, ids: Iterable[str], parse: _Parser) -> None:
        """Replace the records with `ids` by their stored versions, and drop those that are no longer stored."""
        records = self._get_tier_records(tier)
        for batch_ids in batched(list(ids), _RECORDS_PER_READ, strict=False):
            serialized_records = await store.load_serialized_records(self.owner, tier, batch_ids)
            for record_id in batch_ids:
                records.pop(record_id, None)
            self._add_records(tier, map(parse, filter(None, serialized_records)))

    def _add_records(self, tier: str, records: Iterable[LoadedRecord]) -> None:
        self._get_tier_records(tier).update((record.id, record) for record in records)

    def _get_tier_records(self, tier: str) -> dict[str, Any]:
        records_by_tier: dict[str, dict[str, Any]] = {
            Turn.tier: self.turns,
            Fact.tier: self.facts,
            Episode.tier: self.episodes,
            Summary.tier: self.summaries,
        }
        return records_by_tier[tier]
