"""The index of all owners and of when each is due for the nightly job, which makes key scans unnecessary."""

from datetime import datetime, timedelta
from typing import Any

from redis.asyncio import Redis

from memory.domain.owner import Owner, WorkspaceId
from memory.store.keys import DUE_OWNERS_KEY, OWNERS_BY_USER_KEY, OWNERS_BY_WORKSPACE_KEY
from memory.store.scripts import MarkDueScript, RescheduleScript


class OwnerIndex:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._mark_due_script = MarkDueScript(redis)
        self._reschedule_script = RescheduleScript(redis)

    async def mark_due(self, owner: Owner, due_at: datetime, *, ttl: timedelta) -> None:
        """Add `owner` to the index as due at `due_at`, and keep the index for at least `ttl`."""
        user_member = _format_user_member(owner)
        await self._mark_due_script.run(owner=str(owner), user_member=user_member, due_at=due_at, min_ttl=ttl)

    async def list_due_owners(self, until: datetime) -> list[tuple[Owner, float]]:
        """Return the owners due at or before `until`, earliest first, each with the score for `reschedule_owner`."""
        members: Any = await self._redis.zrangebyscore(DUE_OWNERS_KEY, "-inf", until.timestamp(), withscores=True)
        return [(Owner.parse(member.decode()), score) for member, score in members]

    async def reschedule_owner(self, owner: Owner, expected_score: float, due_at: datetime | None) -> None:
        """Set `owner`'s due time to `due_at`, or remove an expired owner if it is None.

        Does nothing if they were marked due again after `list_due_owners` returned `expected_score`.
        """
        await self._reschedule_script.run(
            owner=str(owner), user_member=_format_user_member(owner), expected_score=expected_score, due_at=due_at
        )

    async def remove_owner(self, owner: Owner) -> None:
        async with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zrem(DUE_OWNERS_KEY, str(owner))
            pipeline.zrem(OWNERS_BY_WORKSPACE_KEY, str(owner))
            pipeline.zrem(OWNERS_BY_USER_KEY, _format_user_member(owner))
            await pipeline.execute()

    async def list_owners(self, workspace_id: WorkspaceId | None = None) -> list[Owner]:
        """Return the owners in `workspace_id`, or in all workspaces if it is None."""
        prefix = f"{workspace_id}:" if workspace_id else ""
        return [Owner.parse(member) for member in await self._list_members(OWNERS_BY_WORKSPACE_KEY, prefix)]

    async def list_user_owners(self, owner: Owner) -> list[Owner]:
        """Return the owners with the same platform and user id as `owner`, one per workspace that has memory."""
        members = await self._list_members(OWNERS_BY_USER_KEY, f"{owner.platform}:{owner.user}:")
        return [Owner(owner.platform, member.rpartition(":")[2], owner.user) for member in members]

    async def _list_members(self, key: str, prefix: str) -> list[str]:
        lower_bound = b"[" + prefix.encode()
        members: Any = await self._redis.zrangebylex(key, lower_bound, lower_bound + b"\xff")
        return [member.decode() for member in members]


def _format_user_member(owner: Owner) -> str:
    return f"{owner.platform}:{owner.user}:{owner.workspace}"
