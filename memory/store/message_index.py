"""Metadata for messages that remain on the platform: each one's author and partition, and the last erasure time."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched, product
from typing import Any, NamedTuple

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from memory.clock import utc_now
from memory.domain.ids import FILE_ID_PREFIX
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.stored_model import StoredModel
from memory.store.channel_index import (
    ChannelEntry,
    ChannelIndex,
    queue_channel_entries,
    queue_entry_removals,
    queue_recent_entries,
)
from memory.store.forced_write import force_write
from memory.store.keys import build_last_erasure_key, build_message_key, build_owner_messages_key

MAX_MESSAGES_PER_BATCH = 200
_LAST_EDIT_TTL = timedelta(minutes=10)
"""Longer than a platform retries an event."""
_COMPLETION_MARKER_TTL = timedelta(days=365)


def get_history_owner(workspace_id: WorkspaceId) -> Owner:
    """Return the placeholder owner of the thread history in `workspace_id`.

    It is in the provenance of every answer whose prompt held thread history, which keeps that answer out of each
    user's own memory.
    """
    return Owner.parse(f"{workspace_id}:*overheard")


class MessageLocation(NamedTuple):
    """Where a message is on its platform, and the inbox partition in which its edits and its deletion are processed."""

    channel: str
    thread: str
    partition: str


class IndexedPost(StoredModel):
    """One of the platform messages that show an answer."""

    owner: str
    """The owner who asked."""
    partition: str
    answer_id: str
    conversation_id: str
    provenance: tuple[str, ...] = ()
    """The other owners whose messages or memory were in the answer's prompt."""


class MessageIndex:
    """Maps a turn id to its author and inbox partition, because a platform's deletion event names neither."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.channel_index = ChannelIndex(redis)

    async def register_messages(
        self, authors_by_turn_id: Mapping[str, Owner], location: MessageLocation, ttl: timedelta
    ) -> None:
        """Index each message for at least `ttl`. One that is already indexed keeps its author and partition."""
        entries = {
            turn_id: (author, f"{author} {location.partition}") for turn_id, author in authors_by_turn_id.items()
        }
        await self._write_entries(entries, location, ttl)

    async def register_posts(
        self, turn_ids: Sequence[str], post: IndexedPost, location: MessageLocation, ttl: timedelta
    ) -> None:
        """Index the platform messages `turn_ids` as the pages of `post`, for at least `ttl`."""
        asker = Owner.parse(post.owner)
        # The entry names these owners too, so clearing any of them must remove it.
        participants = [owner for owner in map(Owner.parse, post.provenance) if owner.workspace == asker.workspace]
        if participants:
            async with self._redis.pipeline(transaction=False) as pipeline:
                for participant, turn_id in product(participants, turn_ids):
                    _queue_owner_entry(pipeline, participant, turn_id, ttl)
                await pipeline.execute()
        await self._write_entries(dict.fromkeys(turn_ids, (asker, post.to_json())), location, ttl)

    async def _write_entries(
        self, entries: Mapping[str, tuple[Owner, str]], location: MessageLocation, ttl: timedelta
    ) -> None:
        """Store the owner and the value in `entries` under each turn id, unless that already has a value."""
        now = utc_now()  # The scores must match the keys' expiry, which an injected clock does not affect.
        async with self._redis.pipeline(transaction=False) as pipeline:
            for turn_id, (author, value) in entries.items():
                _queue_owner_entry(pipeline, author, turn_id, ttl)
                message_key = build_message_key(author.workspace_id, turn_id)
                pipeline.set(message_key, value, ex=ttl, nx=True)
                pipeline.expire(message_key, ttl, gt=True)
            if channel_entries := [
                ChannelEntry(location.channel, location.thread, turn_id) for turn_id in entries if not _is_file(turn_id)
            ]:
                workspace_id = next(iter(entries.values()))[0].workspace_id
                queue_channel_entries(pipeline, workspace_id, dict.fromkeys(channel_entries, now + ttl))
                queue_recent_entries(pipeline, workspace_id, channel_entries, ttl)
            await pipeline.execute()

    async def find_message(self, workspace_id: WorkspaceId, turn_id: str) -> tuple[Owner, str] | None:
        """Return the author and partition of `turn_id`, or None if it is not indexed. A post belongs to who asked."""
        return (await self.find_messages(workspace_id, [turn_id])).get(turn_id)

    async def find_messages(self, workspace_id: WorkspaceId, turn_ids: Sequence[str]) -> dict[str, tuple[Owner, str]]:
        """Return the result of `find_message` for those of `turn_ids` that are indexed, by turn id."""
        values = await self._load_values(workspace_id, turn_ids)
        return {turn_id: _parse_owner_and_partition(value) for turn_id, value in values.items()}

    async def find_posts(self, workspace_id: WorkspaceId, turn_ids: Sequence[str]) -> dict[str, IndexedPost]:
        """Return those of `turn_ids` that are indexed as posts, by turn id."""
        values = await self._load_values(workspace_id, turn_ids)
        return {turn_id: post for turn_id, value in values.items() if (post := _parse_post(value))}

    async def _load_values(self, workspace_id: WorkspaceId, turn_ids: Sequence[str]) -> dict[str, bytes]:
        values: dict[str, bytes | None] = {}
        for batch in batched(turn_ids, MAX_MESSAGES_PER_BATCH, strict=False):
            async with self._redis.pipeline(transaction=False) as pipeline:
                for turn_id in batch:
                    pipeline.get(build_message_key(workspace_id, turn_id))
                values.update(zip(batch, await pipeline.execute(), strict=True))
        return {turn_id: value for turn_id, value in values.items() if value}

    async def record_edit(self, workspace_id: WorkspaceId, turn_id: str, edited_at: datetime) -> bool:
        """Record an edit of `turn_id`, and return False if a later edit was recorded recently."""
        key = _build_last_edit_key(workspace_id, turn_id)
        async with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.zadd(key, {"at": edited_at.timestamp()}, gt=True)
            pipeline.expire(key, _LAST_EDIT_TTL)
            pipeline.zscore(key, "at")
            *_, last_edit_time = await pipeline.execute()
        return not last_edit_time or last_edit_time <= edited_at.timestamp()

    async def add_missing_channel_entries(self, owner: Owner, parse_channel: Callable[[str], str]) -> None:
        """Add those of `owner`'s messages that the channel index lacks. `parse_channel` receives their partition."""
        workspace_id = owner.workspace_id
        members: Any = await self._redis.zrangebyscore(
            build_owner_messages_key(owner), utc_now().timestamp(), "+inf", withscores=True
        )
        for batch in batched(members, MAX_MESSAGES_PER_BATCH, strict=False):
            expiries = {member.decode(): datetime.fromtimestamp(score, UTC) for member, score in batch}
            indexed_ids = {entry.turn_id for entry in await self.channel_index.load_entries(workspace_id, expiries)}
            missing_ids = [turn_id for turn_id in expiries if turn_id not in indexed_ids and not _is_file(turn_id)]
            expiry_by_entry = {
                ChannelEntry(parse_channel(partition), "", turn_id): expiries[turn_id]
                for turn_id, (_, partition) in (await self.find_messages(workspace_id, missing_ids)).items()
            }
            async with self._redis.pipeline(transaction=False) as pipeline:
                queue_channel_entries(pipeline, workspace_id, expiry_by_entry)
                await pipeline.execute()

    async def is_channel_index_complete(self, workspace_id: WorkspaceId) -> bool:
        return bool(await self._redis.exists(_build_completion_key(workspace_id)))

    async def mark_channel_index_complete(self, workspace_id: WorkspaceId) -> None:
        """Record that `add_missing_channel_entries` has run for every owner in `workspace_id`."""
        await self._redis.set(_build_completion_key(workspace_id), 1, ex=_COMPLETION_MARKER_TTL)

    async def remove_messages(self, owner: Owner, turn_ids: Sequence[str]) -> None:
        workspace_id = owner.workspace_id
        for batch in batched(turn_ids, MAX_MESSAGES_PER_BATCH, strict=False):
            channel_entries = await self.channel_index.load_entries(workspace_id, batch)
            async with self._redis.pipeline(transaction=False) as pipeline:
                queue_entry_removals(pipeline, workspace_id, channel_entries)
                for turn_id in batch:
                    # Not `unlink`: on a Cluster pipeline that is a coroutine, and queues nothing unless awaited.
                    pipeline.delete(build_message_key(workspace_id, turn_id))
                    pipeline.delete(_build_last_edit_key(workspace_id, turn_id))
                pipeline.zrem(build_owner_messages_key(owner), *batch)
                await pipeline.execute()

    async def remove_all_messages(self, owner: Owner) -> None:
        while True:
            turn_ids: Any = await self._redis.zrange(build_owner_messages_key(owner), 0, MAX_MESSAGES_PER_BATCH - 1)
            if not turn_ids:
                return
            await self.remove_messages(owner, [turn_id.decode() for turn_id in turn_ids])

    async def record_erasure(self, workspace_id: WorkspaceId, erased_at: datetime, ttl: timedelta) -> None:
        key = build_last_erasure_key(workspace_id)
        await force_write(self._redis, "SET", key, erased_at.timestamp(), "EX", int(ttl.total_seconds()))

    async def get_last_erasure_time(self, workspace_id: WorkspaceId) -> datetime | None:
        """Return when anyone in `workspace_id` last erased something. The bot's earlier posts may repeat it."""
        timestamp = await self._redis.get(build_last_erasure_key(workspace_id))
        return datetime.fromtimestamp(float(timestamp), UTC) if timestamp else None


def _queue_owner_entry(pipeline: Pipeline, owner: Owner, turn_id: str, ttl: timedelta) -> None:
    """Queue the commands that list `turn_id` among the indexed messages of `owner`."""
    now, key = utc_now(), build_owner_messages_key(owner)
    pipeline.zremrangebyscore(key, "-inf", now.timestamp())
    pipeline.zadd(key, {turn_id: (now + ttl).timestamp()}, gt=True)
    pipeline.expire(key, ttl, nx=True)
    pipeline.expire(key, ttl, gt=True)


def _is_file(turn_id: str) -> bool:
    """Return whether `turn_id` names a file. The channel index omits files, which are erased with their message."""
    return turn_id.startswith(FILE_ID_PREFIX)


def _build_last_edit_key(workspace_id: WorkspaceId, turn_id: str) -> str:
    """Return the key of a sorted set whose only score is the time of the message's latest edit."""
    return f"tactful:last-edit:{workspace_id}:{turn_id}"


def _build_completion_key(workspace_id: WorkspaceId) -> str:
    return f"tactful:{{{workspace_id}}}:channel-index-complete"


def _parse_owner_and_partition(value: bytes) -> tuple[Owner, str]:
    if post := _parse_post(value):
        return Owner.parse(post.owner), post.partition
    author, _, partition = value.decode().partition(" ")
    return Owner.parse(author), partition


def _parse_post(value: bytes) -> IndexedPost | None:
    # The value of any other message starts with an owner, which cannot contain a brace.
    return IndexedPost.model_validate_json(value) if value.startswith(b"{") else None
