"""An LRU cache of index snapshots by owner, bounded in bytes and validated against Redis on every use."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import TYPE_CHECKING

from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Summary
from memory.recall.index.snapshot import Snapshot, load_snapshot, refresh_snapshot
from memory.recall.index.view import VIEW_BYTES_PER_ROW
from memory.recall.query import RecallScope
from memory.store.memory_store import MemoryStore
from memory.store.search_index import CachedRevision, ChangeLogEntry

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

MAX_OWNERS_PER_CHECK = 200


@dataclass(slots=True, eq=False)
class _CacheSlot:
    """One owner's cache entry. Eviction detaches it, so a load that is still in progress caches nothing."""

    snapshot: Snapshot | None = None
    size_bytes: int = 0
    joined_row_count: int = 0
    """The largest number of other owners' rows, such as the team's, that this owner's view has included."""
    warmup_scopes: Sequence[RecallScope] = ()
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True, slots=True)
class _RevisionCheck:
    """The result of comparing a cached snapshot, or its absence, with the change log in Redis."""

    snapshot: Snapshot | None
    missing_writes: Sequence[ChangeLogEntry] | None
    """The writes that `snapshot` lacks, or None if a full load is required."""

    @property
    def is_current(self) -> bool:
        return self.missing_writes is not None and not self.missing_writes


class SnapshotCache:
    """Keeps the snapshots of the most recently queried owners within `max_bytes`.

    `cachetools.LRUCache` does not fit: it rejects a value larger than the limit, which would reload a large owner on
    every recall, and it counts every lookup as a use, including those of `evict_stale`.
    """

    def __init__(self, store: MemoryStore, max_bytes: int) -> None:
        self.size_bytes = 0
        """The estimated total size. It exceeds `max_bytes` only while a single owner does."""
        self._store = store
        self._max_bytes = max_bytes
        self._slots: OrderedDict[Owner, _CacheSlot] = OrderedDict()

    async def load_snapshots(
        self, scopes: Sequence[RecallScope], encoder: Encoder | None
    ) -> dict[RecallScope, Snapshot]:
        """Return a snapshot for each of `scopes` that has records, with every write that finished before this call.

        If nothing has changed, this takes one round trip.
        """
        snapshots = {}
        checks = await self._check_revisions([scope.owner for scope in scopes])
        for scope, check in zip(scopes, checks, strict=True):
            owner = scope.owner
            if owner in self._slots:
                self._slots.move_to_end(owner)
            is_usable = check.is_current and (check.snapshot is None or check.snapshot.encoder is encoder)
            try:
                snapshot = check.snapshot if is_usable else await self._refresh_slot(owner, check, encoder)
                if snapshot:
                    snapshots[scope] = snapshot
            finally:
                self._update_size(owner)
        if len(snapshots) > 1:
            # The combined view is cached under the first owner, so its size is charged to that owner.
            (first_scope, _), *others = snapshots.items()
            if slot := self._slots.get(first_scope.owner):
                slot.joined_row_count = max(slot.joined_row_count, sum(snapshot.row_count for _, snapshot in others))
                self._update_size(first_scope.owner)
        return snapshots

    def resolve_warmup_scopes(self, owner: Owner, scopes: Sequence[RecallScope]) -> Sequence[RecallScope]:
        """Remember and return `scopes`, or the last ones if it is empty. Return none if `owner` is not cached."""
        slot = self._slots.get(owner, _CacheSlot())
        slot.warmup_scopes = scopes or slot.warmup_scopes
        return slot.warmup_scopes if slot.snapshot else ()

    async def evict_stale(self) -> None:
        """Refresh each outdated snapshot incrementally, or evict it if that is not possible.

        Evicting them all would cause a cache miss for every owner who was just answered.
        """
        owners = list(self._slots)
        for batch in batched(owners, MAX_OWNERS_PER_CHECK, strict=False):
            for owner, check in zip(batch, await self._check_revisions(batch), strict=True):
                if not check.snapshot or check.is_current or self._get_snapshot(owner) is not check.snapshot:
                    continue
                if check.missing_writes:
                    await self._refresh_slot(owner, check, check.snapshot.encoder)
                    self._update_size(owner)
                else:
                    self.evict_owner(owner)

    def evict_owner(self, owner: Owner) -> None:
        if slot := self._slots.pop(owner, None):
            self.size_bytes -= slot.size_bytes

    def _get_snapshot(self, owner: Owner) -> Snapshot | None:
        return self._slots[owner].snapshot if owner in self._slots else None

    async def _check_revisions(self, owners: Sequence[Owner]) -> list[_RevisionCheck]:
        snapshots = [self._get_snapshot(owner) for owner in owners]
        copies = [_describe_snapshot(owner, snapshot) for owner, snapshot in zip(owners, snapshots, strict=True)]
        writes_per_owner = await self._store.search_index.check_revisions(copies)
        return [
            _RevisionCheck(snapshot, missing_writes)
            for snapshot, missing_writes in zip(snapshots, writes_per_owner, strict=True)
        ]

    async def _refresh_slot(self, owner: Owner, check: _RevisionCheck, encoder: Encoder | None) -> Snapshot | None:
        slot = self._slots.setdefault(owner, _CacheSlot())
        async with slot.lock:
            if slot.snapshot is not check.snapshot:  # Another task loaded it, perhaps before our caller's write.
                [check] = await self._check_revisions([owner])
            if check.snapshot is None or check.missing_writes is None or check.snapshot.encoder is not encoder:
                slot.snapshot = None  # Free it before loading, and leave it freed if the load fails.
                slot.snapshot = await load_snapshot(self._store, owner, encoder)
            elif check.missing_writes:
                slot.snapshot = await refresh_snapshot(self._store, owner, check.snapshot, check.missing_writes)
            else:
                slot.snapshot = check.snapshot
            return slot.snapshot

    def _update_size(self, owner: Owner) -> None:
        """Recompute the size of the slot of `owner`, then evict least recently used owners until the cache fits."""
        slot = self._slots.get(owner)
        if slot is None or slot.lock.locked():
            return
        if slot.snapshot is None:
            self.evict_owner(owner)
            return
        size_bytes = slot.snapshot.size_bytes + VIEW_BYTES_PER_ROW * slot.joined_row_count
        self.size_bytes += size_bytes - slot.size_bytes
        slot.size_bytes = size_bytes
        while self.size_bytes > self._max_bytes and len(self._slots) > 1:
            self.evict_owner(next(iter(self._slots)))


def _describe_snapshot(owner: Owner, snapshot: Snapshot | None) -> CachedRevision:
    """Return the revision of `snapshot`, and the tiers whose expiry would make it stale."""
    if snapshot is None:
        return CachedRevision(owner)
    # Turns are left out, because each one's `stored_at` determines when it expires.
    records_by_tier = {
        Fact.tier: snapshot.fact_cache.facts,
        Summary.tier: snapshot.fact_cache.summaries,
        Episode.tier: snapshot.cached_records and snapshot.cached_records.episodes,
    }
    return CachedRevision(owner, snapshot.revision, [tier for tier, records in records_by_tier.items() if records])
