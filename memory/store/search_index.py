"""Access to an owner's search index, and to the change log by which an in-process copy is kept current."""

import hashlib
import json
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from redis.asyncio import Redis
from redis.exceptions import RedisClusterException, RedisError

from memory.domain.ids import RecordRef, format_record_ref
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER
from memory.store.keys import OwnerKeys
from memory.store.scripts import EntryReplacement, RebuildScript

MAX_CHANGE_LOG_ENTRIES = 200
"""A copy that is more commits behind than this must be reloaded in full."""

STORAGE_ERRORS = (RedisError, RedisClusterException)
"""What a store raises when Redis is unreachable or rejects a command."""


class ChangeLogEntry(NamedTuple):
    """One write to an owner's records. It also identifies the revision that the write produced."""

    id: bytes
    refs_json: bytes

    def parse_refs(self) -> list[RecordRef]:
        """Return the refs of the records that were upserted or removed."""
        return [RecordRef.parse(ref) for ref in json.loads(self.refs_json)]


class CachedRevision(NamedTuple):
    """Describes an in-process copy of one owner's records."""

    owner: Owner
    revision: ChangeLogEntry | None = None
    """The last write that the copy includes. None if there is no copy."""
    tiers: Sequence[str] = ()
    """The tiers whose keys must still exist. A key can expire before the change log, which does not record that."""


class SearchIndexStore:
    """Reads and rebuilds index entries, which `MemoryStore.commit` writes. Entries are keyed by their encoded ref."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._rebuild_script = RebuildScript(redis)

    async def get_revision(self, owner: Owner) -> ChangeLogEntry | None:
        """Return the latest entry of `owner`'s change log, or None if they have no records."""
        reply: Any = await self._redis.xrevrange(OwnerKeys.for_owner(owner).change_log, count=1)
        return _parse_change_log(reply)[0] if reply else None

    async def list_changes_since(self, owner: Owner, revision: ChangeLogEntry) -> list[ChangeLogEntry] | None:
        """Return the writes after `revision`, oldest first, or None if the change log no longer contains it."""
        reply = await self._redis.xrange(OwnerKeys.for_owner(owner).change_log, min=revision.id)
        return _parse_changes_since(reply, revision)

    async def check_revisions(self, copies: Sequence[CachedRevision]) -> list[list[ChangeLogEntry] | None]:
        """Return the writes that each of `copies` lacks, or None for one that must be loaded in full.

        An owner with neither a copy nor any records lacks no writes. The check takes one round trip.
        """
        async with self._redis.pipeline(transaction=False) as pipeline:
            for owner, revision, tiers in copies:
                keys = OwnerKeys.for_owner(owner)
                if revision is None:
                    pipeline.exists(keys.change_log)
                    continue
                pipeline.xrange(keys.change_log, min=revision.id)
                if tiers:
                    pipeline.exists(*map(keys.get_tier_key, tiers))
            replies = iter(await pipeline.execute())
        results: list[list[ChangeLogEntry] | None] = []
        for _, revision, tiers in copies:
            if revision is None:
                has_records = next(replies)
                results.append(None if has_records else [])
                continue
            changes = _parse_changes_since(next(replies), revision)
            has_expired_tier = bool(tiers) and next(replies) < len(tiers)
            results.append(None if has_expired_tier else changes)
        return results

    async def scan_entries(self, owner: Owner, *, page_size: int) -> AsyncIterator[dict[bytes, bytes]]:
        """Yield all of `owner`'s entries in pages of about `page_size`. An entry may appear in more than one page."""
        key = OwnerKeys.for_owner(owner).search_index
        cursor = None
        page: Any
        while cursor != 0:
            cursor, page = await self._redis.hscan(key, cursor or 0, count=page_size)
            yield page

    async def load_entries(self, owner: Owner, refs: Iterable[RecordRef]) -> dict[bytes, bytes]:
        """Return the entries of those of `refs` that have one. `refs` must not be empty."""
        fields = [str(ref).encode() for ref in refs]
        entries: Any = await self._redis.hmget(OwnerKeys.for_owner(owner).search_index, fields)
        return {field: entry for field, entry in zip(fields, entries, strict=True) if entry}

    async def load_any_entries(self, owner: Owner, refs: Sequence[RecordRef]) -> dict[RecordRef, bytes]:
        """Return the entries of those of `refs` that have one, whether or not they are withheld."""
        if not refs:
            return {}
        keys = OwnerKeys.for_owner(owner)
        async with self._redis.pipeline(transaction=False) as pipeline:
            for key in (keys.search_index, keys.withheld_index):
                pipeline.hmget(key, [str(ref) for ref in refs])
            replies = await pipeline.execute()
        return {ref: entry for entries in replies for ref, entry in zip(refs, entries, strict=True) if entry}

    async def list_withheld_refs(self, owner: Owner) -> list[RecordRef]:
        refs: Any = await self._redis.hkeys(OwnerKeys.for_owner(owner).withheld_index)
        return [RecordRef.parse(ref.decode()) for ref in refs]

    async def replace_entries(
        self, owner: Owner, tier: str, replacements: Iterable[tuple[str, bytes | None, bytes]]
    ) -> None:
        """Store new entries for records of `tier`, each passed as its id, its JSON as it was read, and its entry.

        A record that has changed since it was read is skipped. One that no longer exists loses its entry.
        """
        await self._rebuild_script.run(
            keys=OwnerKeys.for_owner(owner),
            tier=tier,
            replacements=[
                EntryReplacement(record_id, hashlib.sha1(record_json or b"", usedforsecurity=False).hexdigest(), entry)
                for record_id, record_json, entry in replacements
            ],
            max_change_log_entries=MAX_CHANGE_LOG_ENTRIES,
        )

    async def find_orphaned_refs(self, owner: Owner) -> list[RecordRef]:
        """Return the refs that have an entry but no record.

        A tier with a shorter TTL than the index expires as a whole key, which leaves its entries behind.
        """
        keys = OwnerKeys.for_owner(owner)
        async with self._redis.pipeline() as pipeline:
            for key in (keys.search_index, keys.withheld_index, *map(keys.get_tier_key, RECORD_TYPES_BY_TIER)):
                pipeline.hkeys(key)
            indexed_refs, withheld_refs, *ids_per_tier = await pipeline.execute()
        stored_refs = {
            format_record_ref(tier, record_id.decode())
            for tier, record_ids in zip(RECORD_TYPES_BY_TIER, ids_per_tier, strict=True)
            for record_id in record_ids
        }
        orphaned_refs = {ref.decode() for ref in (*indexed_refs, *withheld_refs)} - stored_refs
        return [RecordRef.parse(ref) for ref in sorted(orphaned_refs)]


def _parse_change_log(reply: Any) -> list[ChangeLogEntry]:
    return [ChangeLogEntry(entry_id, fields[b"refs"]) for entry_id, fields in reply]


def _parse_changes_since(reply: Any, revision: ChangeLogEntry) -> list[ChangeLogEntry] | None:
    entries = _parse_change_log(reply)
    # If `revision` is not the first entry, the stream was trimmed past it, or was deleted and started again.
    return entries[1:] if entries and entries[0] == revision else None
