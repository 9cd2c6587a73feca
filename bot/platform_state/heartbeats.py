"""Records when each platform was last connected, and its recent DM channels, so that its adapter can backfill."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from redis.asyncio import Redis

from adapters.contract.events import ChannelRef
from adapters.contract.protocols import Adapter
from bot.storage.connection import REDIS_ERRORS
from memory.clock import Clock

HEARTBEAT_TTL = timedelta(days=30)
MAX_DM_CHANNELS_PER_PLATFORM = 200
HEARTBEAT_SECONDS = 2
_SUSPENSION_THRESHOLD_SECONDS = 10
"""A longer gap between two heartbeats means that the process was suspended."""
_STALE_SOCKET_SECONDS = 120
"""After a suspension, a socket that the platform has closed can still appear connected for this long."""


class HeartbeatStore:
    def __init__(self, redis: Redis, clock: Clock) -> None:
        self._redis = redis
        self._clock = clock

    async def get_last_heartbeat(self, platform: str) -> datetime | None:
        timestamp = await self._redis.get(_build_heartbeat_key(platform))
        return datetime.fromtimestamp(float(timestamp), UTC) if timestamp else None

    async def run_heartbeat(self, adapters: Sequence[Adapter]) -> None:
        """Write a heartbeat for each ready adapter every `HEARTBEAT_SECONDS`, until cancelled.

        An existing timestamp is not overwritten until one interval after backfill ends, so the next process repeats an
        unfinished backfill.
        """
        previously_ready: set[str] = set()
        previous_time = resume_time = self._clock().timestamp()
        while True:
            now = self._clock().timestamp()
            if now - previous_time > _SUSPENSION_THRESHOLD_SECONDS:
                resume_time = now + _STALE_SOCKET_SECONDS
            ready: set[str] = set()
            if now >= resume_time:
                ready = {adapter.platform for adapter in adapters if adapter.is_ready and adapter.is_backfill_complete}
            with suppress(*REDIS_ERRORS):
                for platform in ready:
                    key = _build_heartbeat_key(platform)
                    await self._redis.set(key, now, ex=HEARTBEAT_TTL, nx=platform not in previously_ready)
            previously_ready = ready
            previous_time = now
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def record_dm_channel(self, channel_ref: ChannelRef) -> None:
        """Record activity in a DM channel, for a platform whose API cannot list a bot's DMs."""
        key = _build_dm_channels_key(channel_ref.platform)
        async with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zadd(key, {channel_ref.channel: self._clock().timestamp()})
            pipeline.zremrangebyrank(key, 0, -MAX_DM_CHANNELS_PER_PLATFORM - 1)
            pipeline.expire(key, HEARTBEAT_TTL)
            await pipeline.execute()

    async def list_dm_channels(self, platform: str) -> tuple[str, ...]:
        """Return the ids of the recorded DM channels, most recently active first."""
        channels: Any = await self._redis.zrange(_build_dm_channels_key(platform), 0, -1, desc=True)
        return tuple(channel.decode() for channel in channels)


def _build_heartbeat_key(platform: str) -> str:
    return f"tactful:heard:{platform}"


def _build_dm_channels_key(platform: str) -> str:
    return f"tactful:heard:{platform}:dms"
