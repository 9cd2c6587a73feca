"""Typed wrappers for the Lua scripts of this package. Each script's header lists its keys and arguments."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import ClassVar, NamedTuple

from pydantic_core import to_json
from redis.asyncio import Redis

from memory.domain.ids import ConversationId, format_record_ref
from memory.resources import read_resource
from memory.store.changes import Preconditions
from memory.store.keys import DUE_OWNERS_KEY, OWNERS_BY_USER_KEY, OWNERS_BY_WORKSPACE_KEY, OwnerKeys, RoomKeys

type Argument = str | bytes | float
type Command = tuple[str, str, Sequence[Argument]]
"""A Redis command's name, key and remaining arguments."""

MAX_ARGUMENTS_PER_COMMAND = 2000
"""Lua's `unpack` fails on many more. The number is even, so that splitting a command keeps pairs together."""

_OWNER_INDEX_KEYS = (DUE_OWNERS_KEY, OWNERS_BY_WORKSPACE_KEY, OWNERS_BY_USER_KEY)


class _Script:
    file_name: ClassVar[str]

    def __init__(self, redis: Redis) -> None:
        self._script = redis.register_script(read_resource(__file__, self.file_name))


class CommitScript(_Script):
    file_name = "commit.lua"

    async def run(
        self,
        *,
        keys: OwnerKeys,
        commands: Iterable[Command],
        preconditions: Preconditions,
        ttls_by_key: Mapping[str, timedelta],
        renews_ttl: bool,
        now: datetime,
    ) -> bool:
        """Run `commands` and apply `ttls_by_key`, or return False and write nothing if `preconditions` fail."""
        key_indices = {key: index for index, key in enumerate(keys, start=1)}
        counters = {"erasures": preconditions.erasure_count, "fact_revision": preconditions.fact_revision}
        not_cleared_since = preconditions.not_cleared_since
        # Timestamps are sent as strings, because Lua's JSON library keeps only 14 digits.
        options = {
            "state_index": key_indices[keys.state],
            "turn_index": key_indices[keys.turn],
            "erased_index": key_indices[keys.erased_turn_ids],
            "pending_episode_index": key_indices[keys.pending_episode],
            "now": str(now.timestamp()),
            "ttl_seconds": [key in ttls_by_key and ttls_by_key[key].total_seconds() for key in keys],
            "renews_ttl": renews_ttl,
            "counters": {name: str(value) for name, value in counters.items() if value is not None},
            "not_cleared_since": str(not_cleared_since.timestamp()) if not_cleared_since else False,
            "unerased_ids": list(preconditions.unerased_turn_ids),
            "unstored_ids": list(preconditions.unstored_turn_ids),
            "pending_episode_ids": list(preconditions.pending_episode_turn_ids),
        }
        script_arguments: list[Argument] = [json.dumps(options)]
        for name, key, arguments in commands:
            if name == "UNLINK":  # Any other command that has no arguments is skipped.
                script_arguments += (0, name, key_indices[key])
            for start in range(0, len(arguments), MAX_ARGUMENTS_PER_COMMAND):
                batch = arguments[start : start + MAX_ARGUMENTS_PER_COMMAND]
                script_arguments += (len(batch), name, key_indices[key], *batch)
        return bool(await self._script(keys=keys, args=script_arguments))


class RecordActivityScript(_Script):
    file_name = "record_activity.lua"

    async def run(
        self,
        *,
        keys: OwnerKeys,
        conversation_id: ConversationId,
        now: datetime,
        timezone: str,
        idle_timeout: timedelta,
        profile_ttl: timedelta,
        max_ttl: timedelta,
    ) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
        """Record a message in `conversation_id`, and return the owner's state hash and profile hash."""
        seconds = [int(duration.total_seconds()) for duration in (idle_timeout, profile_ttl, max_ttl)]
        state, profile = await self._script(
            keys=[keys.state, keys.profile, keys.recent_conversations],
            args=[str(conversation_id), now.timestamp(), to_json(now), to_json(timezone), *seconds],
        )
        return parse_hash_reply(state), parse_hash_reply(profile)


class EntryReplacement(NamedTuple):
    record_id: str
    record_sha1: str
    """The hex digest of the record's JSON as it was read."""
    entry: bytes


class RebuildScript(_Script):
    file_name = "rebuild.lua"

    async def run(
        self, *, keys: OwnerKeys, tier: str, replacements: Iterable[EntryReplacement], max_change_log_entries: int
    ) -> None:
        """Replace the index entries of the records of `tier` that are unchanged since they were read."""
        arguments: list[Argument] = [max_change_log_entries]
        for record_id, record_sha1, entry in replacements:
            arguments += (record_id, format_record_ref(tier, record_id), record_sha1, entry)
        await self._script(keys=[keys.get_tier_key(tier), keys.search_index, keys.change_log], args=arguments)


class MarkDueScript(_Script):
    file_name = "mark_due.lua"

    async def run(self, *, owner: str, user_member: str, due_at: datetime, min_ttl: timedelta) -> None:
        """Add `owner` to the owner index. `user_member` is their member of `OWNERS_BY_USER_KEY`."""
        arguments: list[Argument] = [owner, user_member, due_at.timestamp(), int(min_ttl.total_seconds())]
        await self._script(keys=_OWNER_INDEX_KEYS, args=arguments)


class RescheduleScript(_Script):
    file_name = "reschedule.lua"

    async def run(self, *, owner: str, user_member: str, expected_score: float, due_at: datetime | None) -> None:
        """Set `owner`'s due time, or remove them if `due_at` is None, provided their score is `expected_score`."""
        arguments: list[Argument] = [owner, user_member, expected_score, due_at.timestamp() if due_at else ""]
        await self._script(keys=_OWNER_INDEX_KEYS, args=arguments)


class RoomObservation(NamedTuple):
    readers_json: str
    initial_epoch: str
    """The epoch to use if the room has none."""
    next_epoch: str
    """The epoch to use if the room has gained a reader."""


class ObserveRoomScript(_Script):
    file_name = "observe_room.lua"

    async def run(
        self, *, keys: RoomKeys, observation: RoomObservation | None, ttl_seconds: int, announcement_ttl_seconds: int
    ) -> tuple[str, bool]:
        """Return the room's epoch, and whether `observation` was accepted as current."""
        arguments: list[Argument] = [ttl_seconds, announcement_ttl_seconds, *(observation or ())]
        epoch, is_accepted = await self._script(keys=keys, args=arguments)
        return epoch.decode(), bool(is_accepted)


def parse_hash_reply(reply: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the hash that a script read with HGETALL, which it returns as alternating fields and values."""
    return dict(zip(reply[::2], reply[1::2], strict=True))
