"""An in-process copy of one owner's index at one revision, with its full and incremental loading from Redis."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from memory.domain.audience import Audience
from memory.domain.fact_view import FactView
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, MemoryRecord, Record, Summary, Turn
from memory.recall.index.passages import MAX_PASSAGE_CHARS
from memory.recall.index.segment import MAX_ROWS_PER_SEGMENT, Segment, append_segment, hash_refs
from memory.recall.index.view import VIEW_BYTES_PER_ROW
from memory.store.memory_store import MemoryStore
from memory.store.search_index import ChangeLogEntry

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

MAX_ENTRIES_PER_READ = 500
"""Small enough that one read blocks neither Redis nor the event loop for long."""
MAX_ROWS_WITH_TEXT = 2000
"""Up to this size, turns and episodes are cached too: one round trip fewer, for two or three times the memory."""

# Estimates of Python object overhead, for the cache's size limit.
_BYTES_PER_RECORD = 1500
_BYTES_PER_FACT_IN_VIEW = 150
_BYTES_PER_OWNER = 5000


class FactCache:
    """An owner's facts and summaries, with memoized views. Snapshots share it until a fact or summary changes."""

    def __init__(self, facts: Mapping[str, Fact], summaries: Mapping[str, Summary]) -> None:
        self.facts = facts
        self.summaries = summaries
        self._fact_views: dict[Audience, FactView] = {}
        self._core_facts: dict[Audience, tuple[date, list[Fact]]] = {}

    def get_fact_view(self, reply_audience: Audience) -> FactView:
        if reply_audience not in self._fact_views:
            self._fact_views[reply_audience] = FactView(self.facts, reply_audience)
        return self._fact_views[reply_audience]

    def list_core_facts(self, reply_audience: Audience, today: date) -> list[Fact]:
        if reply_audience not in self._core_facts or self._core_facts[reply_audience][0] != today:
            self._core_facts[reply_audience] = today, self.get_fact_view(reply_audience).list_core_facts(today)
        return self._core_facts[reply_audience][1]

    @property
    def size_bytes(self) -> int:
        return self._record_bytes + _BYTES_PER_FACT_IN_VIEW * len(self.facts) * len(self._fact_views)

    @cached_property
    def _record_bytes(self) -> int:
        records: list[Fact | Summary] = [*self.facts.values(), *self.summaries.values()]
        return sum(_BYTES_PER_RECORD + 2 * len(record.text) for record in records)


class CachedRecords(NamedTuple):
    turns: Mapping[str, Turn]
    episodes: Mapping[str, Episode]


@dataclass(frozen=True, eq=False)
class Snapshot:
    revision: ChangeLogEntry
    """The last write that the snapshot is guaranteed to include."""
    encoder: Encoder | None
    segments: Sequence[Segment]
    fact_cache: FactCache
    cached_records: CachedRecords | None
    """None above `MAX_ROWS_WITH_TEXT` rows. Each recall then loads only the records that it selects."""

    @cached_property
    def row_count(self) -> int:
        return sum(map(len, self.segments))

    @cached_property
    def has_missing_vectors(self) -> bool:
        return self.encoder is not None and not all(segment.has_vector.all() for segment in self.segments)

    def get_records(self, tier: str) -> Mapping[str, Record]:
        """Return all records of `tier` by id, or none if they are not cached. Facts are read from `fact_cache`."""
        if tier == Summary.tier:
            return self.fact_cache.summaries
        if self.cached_records is None:
            return {}
        return self.cached_records.turns if tier == Turn.tier else self.cached_records.episodes

    @property
    def size_bytes(self) -> int:
        """The estimated memory use, including one `IndexView` of it."""
        index_bytes = sum(segment.size_bytes for segment in self.segments) + len(self.revision.refs_json)
        bytes_per_row = VIEW_BYTES_PER_ROW + (_BYTES_PER_RECORD + MAX_PASSAGE_CHARS if self.cached_records else 0)
        return _BYTES_PER_OWNER + index_bytes + bytes_per_row * self.row_count + self.fact_cache.size_bytes


async def load_snapshot(store: MemoryStore, owner: Owner, encoder: Encoder | None) -> Snapshot | None:
    """Load the whole index of `owner`, or return None if nothing is stored.

    A concurrent write may be partly included. It is later than the revision, so the next refresh applies it in full.
    """
    revision = await store.search_index.get_revision(owner)
    if revision is None:
        return None
    segments: list[Segment] = []
    page_segments: list[Segment] = []
    seen_refs: set[bytes] = set()
    async for page in store.search_index.scan_entries(owner, page_size=MAX_ENTRIES_PER_READ):
        # HSCAN may return a field twice.
        if entries := {ref: entry for ref, entry in page.items() if ref not in seen_refs}:
            seen_refs.update(entries)
            page_segments.append(_parse_entries(entries, encoder))
        if sum(map(len, page_segments)) >= MAX_ROWS_PER_SEGMENT:
            segments.append(Segment.merge_segments(page_segments))
            page_segments = []
    if page_segments:
        segments.append(Segment.merge_segments(page_segments))
    fact_cache = FactCache(await store.load_all_records(owner, Fact), await store.load_all_records(owner, Summary))
    cached_records = None
    if _may_cache_records(segments):
        turns = await store.load_all_records(owner, Turn)
        cached_records = CachedRecords(turns, await store.load_all_records(owner, Episode))
    return Snapshot(revision, encoder, segments, fact_cache, cached_records)


async def refresh_snapshot(
    store: MemoryStore, owner: Owner, previous: Snapshot, writes: Sequence[ChangeLogEntry]
) -> Snapshot:
    """Return a copy of `previous` with `writes` applied, reloading only the records that they stored or removed."""
    refs = list(dict.fromkeys(ref for write in writes for ref in write.parse_refs()))
    changed_keys = hash_refs(map(str, refs))
    segments = []
    for segment in previous.segments:
        if remaining := segment.remove_records(changed_keys):
            segments.append(remaining)
        if remaining is not segment:
            await asyncio.sleep(0)  # Copying every segment without yielding would block the event loop.
    for batch in batched(refs, MAX_ENTRIES_PER_READ, strict=False):
        if entries := await store.search_index.load_entries(owner, batch):
            segments = append_segment(segments, _parse_entries(entries, previous.encoder))
    fact_cache = previous.fact_cache
    facts = await _refresh_records(store, owner, Fact, fact_cache.facts, refs)
    summaries = await _refresh_records(store, owner, Summary, fact_cache.summaries, refs)
    if facts is not fact_cache.facts or summaries is not fact_cache.summaries:
        fact_cache = FactCache(facts, summaries)
    cached_records = None
    if previous.cached_records and _may_cache_records(segments):
        turns = await _refresh_records(store, owner, Turn, previous.cached_records.turns, refs)
        episodes = await _refresh_records(store, owner, Episode, previous.cached_records.episodes, refs)
        cached_records = CachedRecords(turns, episodes)
    return Snapshot(writes[-1], previous.encoder, segments, fact_cache, cached_records)


def _may_cache_records(segments: Sequence[Segment]) -> bool:
    return sum(map(len, segments)) <= MAX_ROWS_WITH_TEXT


async def _refresh_records[RecordType: MemoryRecord](
    store: MemoryStore,
    owner: Owner,
    record_type: type[RecordType],
    previous: Mapping[str, RecordType],
    refs: Sequence[RecordRef],
) -> Mapping[str, RecordType]:
    """Return `previous` with the records in `refs` reloaded, or the same object if none is of `record_type`."""
    ids = {ref.id for ref in refs if ref.tier == record_type.tier}
    if not ids:
        return previous
    unchanged = {record_id: record for record_id, record in previous.items() if record_id not in ids}
    return unchanged | await store.load_records(owner, record_type, [*ids])


def _parse_entries(entries: Mapping[bytes, bytes], encoder: Encoder | None) -> Segment:
    return Segment.parse(entries, encoder.model_tag, encoder.dimensions) if encoder else Segment.parse(entries, 0, 0)
