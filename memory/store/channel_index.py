"""The part of the message index that finds messages by where they are: in one channel, or recent in one workspace."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from memory.clock import utc_now
from memory.domain.owner import WorkspaceId

MAX_MESSAGES_PER_CHANNEL = 100_000
MAX_RECENT_MESSAGES = 1000
MAX_RECENT_MESSAGE_AGE = timedelta(days=7)
_SCAN_COUNT = 1000


class ChannelEntry(NamedTuple):
    """One indexed message. `str()` gives the stored form."""

    channel: str
    thread: str
    turn_id: str

    @classmethod
    def parse(cls, stored: bytes) -> ChannelEntry:
        return cls(*map(unquote, stored.decode().split(" ")))

    def __str__(self) -> str:
        return " ".join(map(_escape_id, self))


class ChannelIndex:
    """Holds only ids. `MessageIndex` writes it in its own pipelines, so a registration takes one round trip."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def list_turn_ids(self, workspace_id: WorkspaceId, channel: str, thread: str = "") -> set[str]:
        """Return the turn ids in `thread` of `channel` or, if `thread` is empty, in `channel` and all its threads."""
        pattern = f"{_escape_id(channel)} {_escape_id(thread)} *" if thread else None
        members = self._redis.zscan_iter(_build_channel_key(workspace_id, channel), match=pattern, count=_SCAN_COUNT)
        return {ChannelEntry.parse(member).turn_id async for member, _ in members}

    async def list_recent_entries(self, workspace_id: WorkspaceId) -> list[ChannelEntry]:
        """Return up to `MAX_RECENT_MESSAGES` entries that were added within `MAX_RECENT_MESSAGE_AGE`."""
        members: Any = await self._redis.zrangebyscore(_build_recent_key(workspace_id), utc_now().timestamp(), "+inf")
        return list(map(ChannelEntry.parse, members))

    async def load_entries(self, workspace_id: WorkspaceId, turn_ids: Iterable[str]) -> list[ChannelEntry]:
        """Return the entries of `turn_ids`. A thread's root can have two: one in its channel and one in the thread."""
        async with self._redis.pipeline(transaction=False) as pipeline:
            for turn_id in turn_ids:
                pipeline.smembers(_build_entries_key(workspace_id, turn_id))
            return [ChannelEntry.parse(member) for members in await pipeline.execute() for member in members]


def queue_channel_entries(
    pipeline: Pipeline, workspace_id: WorkspaceId, expiry_by_entry: Mapping[ChannelEntry, datetime]
) -> None:
    """Add to `pipeline` the commands that keep each entry under its channel until at least its expiry."""
    now = utc_now()
    scores_by_channel: dict[str, dict[str, float]] = {}
    for entry, expires_at in expiry_by_entry.items():
        scores_by_channel.setdefault(entry.channel, {})[str(entry)] = expires_at.timestamp()
        entries_key = _build_entries_key(workspace_id, entry.turn_id)
        pipeline.sadd(entries_key, str(entry))
        _queue_ttl_extension(pipeline, entries_key, (expires_at - now).total_seconds())
    for channel, scores in scores_by_channel.items():
        _queue_bounded_add(pipeline, _build_channel_key(workspace_id, channel), scores, MAX_MESSAGES_PER_CHANNEL)


def queue_recent_entries(
    pipeline: Pipeline, workspace_id: WorkspaceId, entries: Iterable[ChannelEntry], ttl: timedelta
) -> None:
    """Add to `pipeline` the commands that list `entries`, which must not be empty, as recent for at most `ttl`."""
    expiry = (utc_now() + min(ttl, MAX_RECENT_MESSAGE_AGE)).timestamp()
    scores = dict.fromkeys(map(str, entries), expiry)
    _queue_bounded_add(pipeline, _build_recent_key(workspace_id), scores, MAX_RECENT_MESSAGES)


def queue_entry_removals(pipeline: Pipeline, workspace_id: WorkspaceId, entries: Sequence[ChannelEntry]) -> None:
    """Add to `pipeline` the commands that remove `entries`, and any expired entries that share a key with them."""
    members_by_key = defaultdict(list)
    for entry in entries:
        for key in (_build_channel_key(workspace_id, entry.channel), _build_recent_key(workspace_id)):
            members_by_key[key].append(str(entry))
    for key, members in members_by_key.items():
        pipeline.zrem(key, *members)
        pipeline.zremrangebyscore(key, "-inf", utc_now().timestamp())
    for entry in entries:
        pipeline.delete(_build_entries_key(workspace_id, entry.turn_id))


def _queue_bounded_add(pipeline: Pipeline, key: str, scores: dict[str, float], max_count: int) -> None:
    """Add members, scored by expiry time, to the sorted set `key`, and keep the `max_count` that expire last."""
    now = utc_now().timestamp()
    pipeline.zadd(key, scores, gt=True)
    _queue_ttl_extension(pipeline, key, max(scores.values()) - now)
    pipeline.zremrangebyscore(key, "-inf", now)
    pipeline.zremrangebyrank(key, 0, -max_count - 1)


def _queue_ttl_extension(pipeline: Pipeline, key: str, ttl_seconds: float) -> None:
    pipeline.expire(key, round(ttl_seconds), nx=True)
    pipeline.expire(key, round(ttl_seconds), gt=True)


def _escape_id(value: str) -> str:
    """Percent-encode spaces, braces and the special characters of a ZSCAN pattern."""
    return quote(value, safe=":")


def _build_channel_key(workspace_id: WorkspaceId, channel: str) -> str:
    """Return the key of the sorted set of the entries in `channel` and its threads, by expiry time."""
    return f"tactful:channel-messages:{workspace_id}:{_escape_id(channel)}"


def _build_recent_key(workspace_id: WorkspaceId) -> str:
    """Return the key of the sorted set of a workspace's recent entries, by expiry time."""
    return f"tactful:recent-messages:{workspace_id}"


def _build_entries_key(workspace_id: WorkspaceId, turn_id: str) -> str:
    """Return the key of the set of a message's entries, from which a removal finds the other keys."""
    return f"tactful:location:{workspace_id}:{turn_id}"
