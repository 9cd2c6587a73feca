"""Limits how often a member can send messages, and how often they are told that one was rejected."""

from datetime import datetime, timedelta

from redis.asyncio import Redis

from bot.formatting import format_count
from bot.spending.keys import build_notice_key
from bot.spending.scripts import SpendingScripts
from memory.clock import Clock, utc_now
from memory.domain.owner import Owner

RATE_LIMIT_WINDOW_SECONDS = 60


class MessageRateLimiter:
    def __init__(self, redis: Redis, per_minute: int, *, clock: Clock = utc_now) -> None:
        self._scripts = SpendingScripts(redis)
        self._per_minute = per_minute
        self._clock = clock

    @property
    def notice(self) -> str:
        limit = format_count(self._per_minute, "message")
        return f"You have reached my limit of {limit} a minute. Wait a minute, then send that again."

    async def try_acquire(self, owner: Owner, message_id: str) -> bool:
        """Return whether the message is admitted. It counts once however often it is retried, and never if rejected."""
        return await self._scripts.admit_message(
            owner=owner,
            message_id=message_id,
            now=self._clock(),
            window_seconds=RATE_LIMIT_WINDOW_SECONDS,
            max_messages=self._per_minute,
        )


class NoticeDeduplicator:
    def __init__(self, redis: Redis, *, clock: Clock = utc_now) -> None:
        self._redis = redis
        self._clock = clock

    async def claim_notice(self, owner: Owner, reason: str, message_id: str, *, until: datetime) -> bool:
        """Return whether to answer `message_id` with the notice for `reason`. No other message gets it before `until`.

        The result stays True for the same `message_id`, so the next attempt sends the notice if a worker dies first.
        """
        ttl = max(until - self._clock(), timedelta(seconds=1))
        claimant_id = await self._redis.set(build_notice_key(owner, reason), message_id, nx=True, get=True, px=ttl)
        return claimant_id in (None, message_id.encode())
