"""The index from a team entry to the owners who were shown it. Removing the entry must reach their answers."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from redis.asyncio import Redis

from memory.domain.owner import Owner
from memory.store.keys import build_entry_readers_key


class EntryReaderStore:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def add_reader(self, reader: Owner, entry_ids: Iterable[str], ttl: timedelta) -> None:
        """Record that `reader` was shown each of `entry_ids` from their workspace's team memory."""
        async with self._redis.pipeline(transaction=False) as pipeline:
            for entry_id in entry_ids:
                key = build_entry_readers_key(reader.team_owner, entry_id)
                pipeline.sadd(key, str(reader))
                pipeline.expire(key, ttl)
            await pipeline.execute()

    async def list_readers(self, team_owner: Owner, entry_id: str) -> list[Owner]:
        members: Any = await self._redis.smembers(build_entry_readers_key(team_owner, entry_id))
        return [Owner.parse(member.decode()) for member in members]

    async def remove_reader(self, reader: Owner, entry_ids: Iterable[str]) -> None:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for entry_id in entry_ids:
                pipeline.srem(build_entry_readers_key(reader.team_owner, entry_id), str(reader))
            await pipeline.execute()

    async def remove_entries(self, team_owner: Owner, entry_ids: Iterable[str]) -> None:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for entry_id in entry_ids:
                pipeline.delete(build_entry_readers_key(team_owner, entry_id))  # A Cluster pipeline ignores UNLINK.
            await pipeline.execute()
