"""The index from a shared conversation to the owners who stored a model-written fact or reminder from it.

Such a record outlives the conversation, and a colleague's erasure must still reach it.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from redis.asyncio import Redis

from memory.domain.ids import ConversationId
from memory.domain.owner import Owner
from memory.store.keys import build_conversation_readers_key, build_read_conversations_key


class ConversationReaderStore:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def add_reader(self, reader: Owner, conversation_id: ConversationId, ttl: timedelta) -> None:
        members_by_key = {
            build_read_conversations_key(reader): str(conversation_id),
            build_conversation_readers_key(str(conversation_id)): str(reader),
        }
        async with self._redis.pipeline(transaction=False) as pipeline:
            for key, member in members_by_key.items():
                pipeline.sadd(key, member)
                pipeline.expire(key, ttl)
            await pipeline.execute()

    async def list_readers(self, conversation_ids: Iterable[str]) -> set[Owner]:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for conversation_id in conversation_ids:
                pipeline.smembers(build_conversation_readers_key(conversation_id))
            return {Owner.parse(member.decode()) for members in await pipeline.execute() for member in members}

    async def remove_reader(self, reader: Owner) -> None:
        conversation_ids: Any = await self._redis.smembers(build_read_conversations_key(reader))
        async with self._redis.pipeline(transaction=False) as pipeline:
            for conversation_id in conversation_ids:
                pipeline.srem(build_conversation_readers_key(conversation_id.decode()), str(reader))
            pipeline.delete(build_read_conversations_key(reader))
            await pipeline.execute()
