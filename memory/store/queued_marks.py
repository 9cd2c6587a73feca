"""The `withheld_by` of messages that an erasure found in the inbox, which applies once they are stored."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from redis.asyncio import Redis

from memory.domain.owner import Owner
from memory.store.forced_write import force_write

MARK_TTL = timedelta(days=7)
"""As long as the inbox keeps a message that no process has claimed."""


class QueuedMarkStore:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def set_mark(self, owner: Owner, turn_id: str, withheld_by: Sequence[str]) -> None:
        key = _build_marks_key(owner)
        await force_write(self._redis, "HSET", key, turn_id, " ".join(withheld_by))
        await self._redis.expire(key, MARK_TTL)

    async def load_marks(self, owner: Owner) -> dict[str, tuple[str, ...]]:
        """Return the `withheld_by` of each of `owner`'s marked messages, by turn id."""
        marks: Any = await self._redis.hgetall(_build_marks_key(owner))
        return {turn_id.decode(): tuple(value.decode().split()) for turn_id, value in marks.items()}

    async def delete_marks(self, owner: Owner) -> None:
        await self._redis.unlink(_build_marks_key(owner))


def _build_marks_key(owner: Owner) -> str:
    return f"tactful:{{{owner}}}:withheld-queued"
