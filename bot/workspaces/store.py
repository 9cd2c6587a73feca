"""Stores each workspace's settings in Redis, with a short in-process cache."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from cachetools import LRUCache
from redis.asyncio import Redis

from adapters.contract.events import ChannelRef, Member, Room
from bot.spending.caps import DailyCaps
from bot.workspaces.access import Admission, DenialReason, decide_admission, list_candidate_workspaces
from bot.workspaces.settings import OperatorDefaults, WorkspaceSettings
from memory.clock import Clock, utc_now
from memory.domain.owner import WorkspaceId
from memory.domain.retention import RetentionPolicy
from memory.resources import read_resource
from memory.store.owner_index import OwnerIndex

CACHE_TTL = timedelta(seconds=1)
"""How long a process reuses settings, and so how late it may see a change made by another process."""
MAX_CACHED_WORKSPACES = 10_000


class _CacheEntry(NamedTuple):
    created_at: datetime
    load_task: asyncio.Task[WorkspaceSettings]
    """The task is cached instead of its result, so that concurrent callers share one round trip."""


class WorkspaceSettingsStore:
    def __init__(self, redis: Redis, defaults: OperatorDefaults, *, clock: Clock = utc_now) -> None:
        self.defaults = defaults
        self._redis = redis
        self._clock = clock
        self._owner_index = OwnerIndex(redis)
        self._swap_script = _SwapScript(redis)
        self._cache: LRUCache[WorkspaceId, _CacheEntry] = LRUCache(MAX_CACHED_WORKSPACES)

    async def get(self, workspace_id: WorkspaceId) -> WorkspaceSettings:
        """Return the settings of `workspace_id`, which may be up to `CACHE_TTL` old."""
        now = self._clock()
        entry = self._cache.get(workspace_id)
        if entry is None or not entry.created_at <= now < entry.created_at + CACHE_TTL:
            entry = self._cache[workspace_id] = _CacheEntry(now, asyncio.create_task(self._load_settings(workspace_id)))
        return await asyncio.shield(entry.load_task)

    async def update_settings(
        self, workspace_id: WorkspaceId, change: Callable[[WorkspaceSettings], WorkspaceSettings]
    ) -> WorkspaceSettings:
        """Store and return the result of `change` on the latest settings.

        `change` is called again after a concurrent update. If it raises, nothing is stored.
        """
        key = _build_settings_key(workspace_id)
        while True:
            stored = await self._redis.get(key)
            old_settings = _parse_settings(stored)
            new_settings = change(old_settings)
            new_json = new_settings.model_dump_json(exclude_defaults=True)
            if await self._swap_script.run(settings_key=key, expected_json=stored or "", new_json=new_json):
                break
        self._cache.pop(workspace_id, None)
        if new_settings.retention_days != old_settings.retention_days:
            # Otherwise the nightly job would not process an idle owner until the old retention period ends.
            for owner in await self._owner_index.list_owners(workspace_id):
                await self._owner_index.mark_due(owner, self._clock(), ttl=self.defaults.retention.max_ttl)
        return new_settings

    async def delete_settings(self, workspace_id: WorkspaceId) -> None:
        await self._redis.delete(_build_settings_key(workspace_id))
        self._cache.pop(workspace_id, None)

    async def check_access(self, channel_ref: ChannelRef, room: Room, member: Member) -> Admission | DenialReason:
        settings_by_workspace = {
            workspace: await self.get(WorkspaceId(channel_ref.platform, workspace))
            for workspace in list_candidate_workspaces(channel_ref, member)
        }
        return decide_admission(settings_by_workspace, channel_ref, room, member)

    async def get_retention(self, workspace_id: WorkspaceId) -> RetentionPolicy:
        return self.defaults.resolve_retention(await self.get(workspace_id))

    async def get_caps(self, workspace_id: WorkspaceId) -> DailyCaps:
        return self.defaults.resolve_caps(await self.get(workspace_id))

    async def _load_settings(self, workspace_id: WorkspaceId) -> WorkspaceSettings:
        try:
            return _parse_settings(await self._redis.get(_build_settings_key(workspace_id)))
        except BaseException:
            self._cache.pop(workspace_id, None)  # A failure is not cached.
            raise


class _SwapScript:
    """A typed wrapper for `swap.lua`."""

    def __init__(self, redis: Redis) -> None:
        self._script = redis.register_script(read_resource(__file__, "swap.lua"))

    async def run(self, *, settings_key: str, expected_json: bytes | str, new_json: str) -> bool:
        return bool(await self._script(keys=[settings_key], args=[expected_json, new_json]))


def _build_settings_key(workspace_id: WorkspaceId) -> str:
    return f"tactful:{{{workspace_id}}}:settings"


def _parse_settings(stored: bytes | str | None) -> WorkspaceSettings:
    return WorkspaceSettings.model_validate_json(stored or "{}")
