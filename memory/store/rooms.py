"""Derives a room's current audience. Only enough is stored to detect that a room has opened or gained outsiders."""

import hashlib
import json
import secrets
from collections.abc import Set
from dataclasses import dataclass

from redis.asyncio import Redis

from memory.domain.audience import OPEN_EPOCH, Audience, build_open_audience, build_room_audience
from memory.domain.owner import WorkspaceId
from memory.domain.retention import RetentionPolicy
from memory.store.keys import RoomKeys
from memory.store.scripts import ObserveRoomScript, RoomObservation

MEMBERSHIP_EVENT_TTL_SECONDS = 600
"""Longer than an adapter caches a room of up to 30,000 members."""
_EPOCH_BYTES = 4


@dataclass(frozen=True, slots=True)
class RoomReaders:
    """Who can read a room."""

    is_open: bool
    outsiders: Set[str] = frozenset()
    grid_team_id: str = ""
    """On Enterprise Grid, the one workspace that the room belongs to."""


@dataclass(frozen=True, slots=True)
class RoomAudiences:
    messages: Audience
    """The audience of messages sent in the room."""
    team_memory: Audience
    """The audience for which team memory is recalled here. It differs from `messages` in an open channel."""
    open_team_memory: Audience | None = None
    """In an open channel, the audience of a new entry for this room. It outlasts any visit by outsiders."""


class RoomAudienceStore:
    def __init__(self, redis: Redis, retention: RetentionPolicy) -> None:
        self._observe_room_script = ObserveRoomScript(redis)
        self._ttl_seconds = int(retention.max_ttl.total_seconds())

    async def observe_room(
        self, workspace_id: WorkspaceId, room_id: str, readers: RoomReaders | None, *, is_change_event: bool = False
    ) -> RoomAudiences:
        """Record the `readers` of `room_id`, and return its audiences.

        The room is treated as having outsiders if `readers` is None, because it could not be fetched, or if `readers`
        lacks someone whom a recent call with `is_change_event` reported.
        """
        epoch, is_accepted = await self._observe_room_script.run(
            keys=RoomKeys.for_room(workspace_id, room_id),
            observation=_build_observation(readers) if readers else None,
            ttl_seconds=self._ttl_seconds,
            announcement_ttl_seconds=MEMBERSHIP_EVENT_TTL_SECONDS if is_change_event else 0,
        )
        if not (readers and is_accepted):
            unknown_audience = build_room_audience(room_id, epoch=epoch + "?", has_outsiders=True)
            return RoomAudiences(unknown_audience, unknown_audience)
        room_audience = build_room_audience(
            room_id, epoch=epoch, has_outsiders=bool(readers.outsiders), grid_team_id=readers.grid_team_id
        )
        if readers.is_open and not readers.outsiders:
            entry_audience = build_room_audience(room_id, epoch=OPEN_EPOCH, grid_team_id=readers.grid_team_id)
            return RoomAudiences(build_open_audience(readers.grid_team_id), room_audience, entry_audience)
        return RoomAudiences(room_audience, room_audience)


def create_isolated_audiences(room_id: str) -> RoomAudiences:
    """Return single-use audiences for a message whose room changed before it was answered.

    No memory can be recalled to them, and what is stored under them can be recalled only in DMs.
    """
    audience = build_room_audience(room_id, epoch=secrets.token_hex(_EPOCH_BYTES), has_outsiders=True)
    return RoomAudiences(audience, audience)


def _build_observation(readers: RoomReaders) -> RoomObservation:
    extra_readers = set(readers.outsiders)
    if readers.is_open:
        # The whole workspace counts as one more reader, so one test detects both opening and gaining outsiders.
        extra_readers.add(f"@{readers.grid_team_id}")
    readers_json = json.dumps(sorted(extra_readers))
    # The initial epoch depends only on the readers, so an export matches the same room in a new Redis.
    digest = hashlib.blake2b(readers_json.encode(), digest_size=_EPOCH_BYTES).hexdigest() if extra_readers else ""
    return RoomObservation(readers_json, initial_epoch=digest, next_epoch=secrets.token_hex(_EPOCH_BYTES))
