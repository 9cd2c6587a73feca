"""Thread subscriptions: the bot answers without a mention in a thread where it is talking with exactly one user.

A thread's key holds that user's id or one of the two markers below.
"""

import time
from typing import Any

from redis.asyncio import Redis

from adapters.contract.events import ChannelRef
from bot.ids import build_owner, build_workspace_id
from memory.domain.owner import Owner
from memory.domain.retention import RetentionPolicy

_MULTIPLE_USERS = b"*"
_UNSUBSCRIBED = b"-"


class ThreadSubscriptionStore:
    def __init__(self, redis: Redis, retention: RetentionPolicy) -> None:
        self._redis = redis
        self._subscription_ttl = retention.conversation
        # Longer than the conversation, because in a group DM the bot resumes answering when the marker expires.
        self._unsubscribed_ttl = retention.max_ttl

    async def subscribe_thread(self, channel_ref: ChannelRef, user: str) -> None:
        """Record that `user` addressed the bot in the thread."""
        thread_key = _build_thread_key(channel_ref)
        index_key = _build_owner_index_key(build_owner(channel_ref, user))
        now = time.time()
        async with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zremrangebyscore(index_key, "-inf", now - self._subscription_ttl.total_seconds())
            pipeline.zadd(index_key, {thread_key: now})
            pipeline.expire(index_key, self._subscription_ttl)
            pipeline.set(thread_key, user, ex=self._subscription_ttl, get=True)
            *_, previous_value = await pipeline.execute()
        if previous_value not in (None, _UNSUBSCRIBED, user.encode()):
            await self._redis.set(thread_key, _MULTIPLE_USERS, ex=self._subscription_ttl)

    async def unsubscribe_owner(self, owner: Owner) -> None:
        """Delete every key that names `owner`: the threads in which they are the only user, and their index."""
        index_key = _build_owner_index_key(owner)
        thread_keys: Any = await self._redis.zrange(index_key, 0, -1)
        for thread_key in thread_keys:
            if await self._redis.get(thread_key) == owner.user.encode():
                await self._redis.unlink(thread_key)
        await self._redis.unlink(index_key)

    async def unsubscribe_thread(self, channel_ref: ChannelRef) -> None:
        """Stop answering in the thread until the bot is addressed there again."""
        await self._redis.set(_build_thread_key(channel_ref), _UNSUBSCRIBED, ex=self._unsubscribed_ttl)

    async def is_subscribed(self, channel_ref: ChannelRef, user: str, *, is_group_dm: bool) -> bool:
        """Return whether to answer a message from `user` that does not mention the bot.

        A message from a second user ends the subscription. The bot was invited to a group DM, so there it answers
        everyone until it is told to leave.
        """
        thread_key = _build_thread_key(channel_ref)
        value = await self._redis.get(thread_key)
        if is_group_dm:
            return value != _UNSUBSCRIBED
        if value not in (None, _UNSUBSCRIBED, _MULTIPLE_USERS, user.encode()):
            await self._redis.set(thread_key, _MULTIPLE_USERS, xx=True, keepttl=True)
        return value == user.encode()


def _build_owner_index_key(owner: Owner) -> str:
    return f"tactful:{{{owner}}}:threads"


def _build_thread_key(channel_ref: ChannelRef) -> str:
    return f"tactful:thread:{build_workspace_id(channel_ref)}:{channel_ref.channel}:{channel_ref.thread}"
