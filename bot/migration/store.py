"""The Redis access of the migration steps: reads in pages, and conditional writes that work at `maxmemory`.

A write replaces a value only if it is unchanged since it was read under the lease. So it never creates a key or
changes a TTL, and a process that was suspended beyond its lease cannot overwrite newer data.
"""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from itertools import batched, chain, count
from typing import Any, NamedTuple

import structlog
from redis.asyncio import Redis

from bot.migration.lease import MigrationLease
from memory.domain.format1 import JsonObject
from memory.resources import read_resource
from memory.store.keys import build_entry_readers_key
from memory.store.search_index import MAX_CHANGE_LOG_ENTRIES

PAGE_SIZE = 200
_KEYS_PER_SCAN = 1000

log = structlog.get_logger()


class Replacement(NamedTuple):
    field: bytes | int
    """The field of a hash, or the index in a list."""
    old_value: bytes
    new_value: bytes


class MigrationStore:
    """Every method raises `LeaseLostError` if another process has taken over the migration."""

    def __init__(self, redis: Redis, lease: MigrationLease) -> None:
        self.redis = redis
        """For single reads. Writes go through the methods."""
        self._lease = lease
        self._replace_values_script = redis.register_script(read_resource(__file__, "replace_values.lua"))
        self._replace_facts_script = redis.register_script(read_resource(__file__, "replace_facts.lua"))
        self._add_readers_script = redis.register_script(read_resource(__file__, "add_readers.lua"))

    async def scan_keys(self) -> AsyncIterator[str]:
        # Without MATCH, which could skip another application's keys for longer than the lease lasts.
        async for key in self.redis.scan_iter(count=_KEYS_PER_SCAN):
            await self._lease.renew_if_due()
            yield key.decode(errors="replace")

    async def scan_hash(self, key: str) -> AsyncIterator[dict[bytes, bytes]]:
        """Yield the fields of the hash `key` in pages. A field may appear in more than one page."""
        cursor = None
        page: Any
        while cursor != 0:
            await self._lease.renew_if_due()
            cursor, page = await self.redis.hscan(key, cursor or 0, count=PAGE_SIZE)
            yield page

    async def scan_list(self, key: str) -> AsyncIterator[dict[int, bytes]]:
        """Yield the items of the list `key` by index, in pages."""
        for start in count(step=PAGE_SIZE):
            await self._lease.renew_if_due()
            items: Any = await self.redis.lrange(key, start, start + PAGE_SIZE - 1)
            yield dict(enumerate(items, start))
            if len(items) < PAGE_SIZE:
                return

    async def replace_values(self, key: str, replacements: Sequence[Replacement]) -> None:
        """Apply `replacements` to the hash or list `key`."""
        if replacements:
            await self._lease.renew_if_due()
            await self._replace_values_script(keys=[key], args=list(chain.from_iterable(replacements)))

    async def replace_facts(self, owner: str, replacements: Sequence[tuple[Replacement, bytes]]) -> None:
        """Apply each replacement to a fact of `owner`, together with its new index entry unless that is empty."""
        if replacements:
            await self._lease.renew_if_due()
            keys = [build_owner_key(owner, suffix) for suffix in ("fact", "search", "changes", "state")]
            values = [value for replacement, entry in replacements for value in (*replacement, entry)]
            await self._replace_facts_script(keys=keys, args=[MAX_CHANGE_LOG_ENTRIES, *values])

    async def add_entry_readers(self, team_owner: str, entry_ids: Sequence[str], readers: Sequence[str]) -> None:
        """Add `readers` to the reader set of each of `entry_ids`. The sets expire with the facts of `team_owner`."""
        for reader_batch in batched(readers, PAGE_SIZE, strict=False):
            for id_batch in batched(entry_ids, PAGE_SIZE, strict=False):
                await self._lease.renew_if_due()
                readers_keys = [build_entry_readers_key(team_owner, entry_id) for entry_id in id_batch]
                keys = [build_owner_key(team_owner, "fact"), *readers_keys]
                await self._add_readers_script(keys=keys, args=reader_batch)


def build_owner_key(owner: str, suffix: str) -> str:
    return f"tactful:{{{owner}}}:{suffix}"


def parse_object(value: bytes | None) -> JsonObject:
    """Return the JSON object `value`, or an empty one if it is missing or corrupt, which no step then changes."""
    try:
        fields = json.loads(value or b"{}")
    except ValueError:
        fields = None
    if isinstance(fields, dict):
        return fields
    log.warning("migration_skipped_invalid_json")
    return {}


def serialize_object(fields: JsonObject) -> bytes:
    """Return compact, unescaped UTF-8 JSON, as the models write it."""
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def build_replacements[Field: (bytes, int)](
    values: Mapping[Field, bytes], convert_object: Callable[[JsonObject], JsonObject]
) -> list[Replacement]:
    """Return a replacement for each of the JSON `values` that `convert_object` changes."""
    replacements = []
    for field, value in values.items():
        fields = parse_object(value)
        if (converted := convert_object(fields)) != fields:
            replacements.append(Replacement(field, value, serialize_object(converted)))
    return replacements
