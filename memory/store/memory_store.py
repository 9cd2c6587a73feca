"""Reads of an owner's memory, and the conditional commit through which it is written."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

from redis.asyncio import Redis

from memory.clock import Clock, utc_now
from memory.domain.ids import SHORT_TURN_ID_PATTERN, ConversationId, get_short_turn_id
from memory.domain.owner import Owner
from memory.domain.records import MAX_FACTS_PER_OWNER, RECORD_TYPES_BY_TIER, Fact, MemoryRecord, Profile, Record, Turn
from memory.domain.retention import CONVERSATION_IDLE_TIMEOUT, RetentionGetter
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.commands import build_commands, build_key_ttls
from memory.store.keys import OwnerKeys
from memory.store.owner_index import OwnerIndex
from memory.store.scripts import CommitScript, RecordActivityScript
from memory.store.search_index import SearchIndexStore

RECORDS_PER_PAGE = 1000
FACT_CAPACITY_FACTOR = 1.1
"""The nightly job trims superseded facts back to `MAX_FACTS_PER_OWNER`, so a day's new facts may exceed it."""


class IndexEntryBuilder(Protocol):
    async def build_entries(self, records: Sequence[Record]) -> Sequence[bytes | None]:
        """Return the index entry of each of `records`, or None for a record that is not searchable."""


class MemoryStore:
    """Stores every owner's records, profile and work queues. Reads do not filter by audience."""

    def __init__(
        self,
        redis: Redis,
        indexer: IndexEntryBuilder,
        get_retention: RetentionGetter,
        clock: Clock = utc_now,
        *,
        has_global_user_ids: Callable[[str], bool] = lambda _platform: False,
    ) -> None:
        self.get_retention = get_retention
        self.clock = clock
        self.has_global_user_ids = has_global_user_ids
        """Takes a platform name, and returns whether a user id identifies one person in all of its workspaces."""
        self.owner_index = OwnerIndex(redis)
        self.search_index = SearchIndexStore(redis)
        self._redis = redis
        self._indexer = indexer
        self._commit_script = CommitScript(redis)
        self._record_activity_script = RecordActivityScript(redis)

    # Writes

    async def commit(self, owner: Owner, changes: ChangeSet, preconditions: Preconditions | None = None) -> bool:
        """Apply `changes` atomically, or return False and write nothing if `preconditions` do not hold.

        It is safe to repeat a commit whose reply was lost.
        """
        keys = OwnerKeys.for_owner(owner)
        now = self.clock()
        retention = await self.get_retention(owner.workspace_id)
        entries = await self._prepare_entries(owner, changes) if changes.upserts else ()
        is_applied = await self._commit_script.run(
            keys=keys,
            commands=build_commands(keys, changes, entries, now=now, retention=retention),
            preconditions=preconditions or Preconditions(),
            ttls_by_key=build_key_ttls(keys, retention),
            renews_ttl=changes.renews_ttl,
            now=now,
        )
        # This must follow the write. Otherwise a nightly job in between could reschedule the owner without seeing it.
        if is_applied and changes.marks_due:
            await self.owner_index.mark_due(owner, now, ttl=retention.max_ttl)
        return is_applied

    async def _prepare_entries(self, owner: Owner, changes: ChangeSet) -> list[bytes | None]:
        """Return the index entry of each of `changes.upserts`."""
        stored_entries = await self.search_index.load_any_entries(owner, list(changes.reused_entry_refs))
        unindexed_records = [record for record in changes.upserts if record.ref not in stored_entries]
        new_entries = iter(await self._indexer.build_entries(unindexed_records))
        return [stored_entries.get(record.ref) or next(new_entries) for record in changes.upserts]

    async def record_activity(self, owner: Owner, conversation_id: ConversationId, *, timezone: str = "") -> OwnerState:
        """Record that `owner` sent a message in `conversation_id`, and return their state. Call it before recall."""
        now = self.clock()
        retention = await self.get_retention(owner.workspace_id)
        state_hash, profile_hash = await self._record_activity_script.run(
            keys=OwnerKeys.for_owner(owner),
            conversation_id=conversation_id,
            now=now,
            timezone=timezone,
            idle_timeout=CONVERSATION_IDLE_TIMEOUT,
            profile_ttl=retention.profile,
            max_ttl=retention.max_ttl,
        )
        return _parse_state(state_hash, profile_hash)

    async def remove_activity(self, owner: Owner, *, until: datetime) -> None:
        """Remove the conversations that `record_activity` last recorded for `owner` at or before `until`."""
        await self._redis.zremrangebyscore(OwnerKeys.for_owner(owner).recent_conversations, "-inf", until.timestamp())

    # Owners

    async def load_state(self, owner: Owner) -> OwnerState:
        keys = OwnerKeys.for_owner(owner)
        async with self._redis.pipeline(transaction=False) as pipeline:
            pipeline.hgetall(keys.state)
            pipeline.hgetall(keys.profile)
            return _parse_state(*await pipeline.execute())

    async def has_profile(self, owner: Owner) -> bool:
        return bool(await self._redis.exists(OwnerKeys.for_owner(owner).profile))

    async def has_stored_data(self, owner: Owner) -> bool:
        """Return whether `owner` has anything to export. The counters that remain after a clear do not count."""
        keys = OwnerKeys.for_owner(owner)
        tier_keys = map(keys.get_tier_key, RECORD_TYPES_BY_TIER)
        return bool(await self._redis.exists(keys.profile, keys.erased_turn_ids, *tier_keys))

    async def find_turn(self, owner: Owner, short_id: str) -> Turn | None:
        """Return the turn whose `get_short_turn_id` is `short_id`. That is a hash, so this scans the owner's turns."""
        if not SHORT_TURN_ID_PATTERN.fullmatch(short_id):
            return None
        async for turns in self.scan_records(owner, Turn):
            if turn := next((turn for turn in turns.values() if get_short_turn_id(turn.id) == short_id), None):
                return turn
        return None

    async def list_linked_owners(self, owner: Owner) -> list[Owner]:
        """Return the owners whose memory `owner` may use: `owner` first, then for a DM owner the user's others."""
        user_owners = await self.owner_index.list_user_owners(owner) if owner.is_dm_owner else []
        return [owner, *(other for other in user_owners if other != owner)]

    async def load_serialized_failures(self, owner: Owner) -> list[bytes]:
        """Return the stored values of `ChangeSet.failure_json`, newest first."""
        failures: Any = await self._redis.lrange(OwnerKeys.for_owner(owner).failures, 0, -1)
        return list(failures)

    # Records, without expired turns

    async def load_records[RecordT: MemoryRecord](
        self, owner: Owner, record_type: type[RecordT], ids: Sequence[str]
    ) -> dict[str, RecordT]:
        """Return those of `ids` that exist and have not expired, by id and in the same order."""
        serialized_records = await self.load_serialized_records(owner, record_type.tier, ids)
        return await self._parse_unexpired_records(owner, record_type, filter(None, serialized_records))

    async def load_all_records[RecordT: MemoryRecord](
        self, owner: Owner, record_type: type[RecordT]
    ) -> dict[str, RecordT]:
        """Return every unexpired record of `record_type`, by id."""
        records: dict[str, RecordT] = {}
        async for page in self.scan_records(owner, record_type):
            records |= page
        return records

    async def scan_records[RecordT: MemoryRecord](
        self, owner: Owner, record_type: type[RecordT]
    ) -> AsyncIterator[dict[str, RecordT]]:
        """Yield every unexpired record of `record_type`, in pages that block neither Redis nor the event loop.

        A record may appear in more than one page.
        """
        async for page in self.scan_serialized_records(owner, record_type.tier, page_size=RECORDS_PER_PAGE):
            yield await self._parse_unexpired_records(owner, record_type, page)

    async def _parse_unexpired_records[RecordT: MemoryRecord](
        self, owner: Owner, record_type: type[RecordT], serialized_records: Iterable[bytes]
    ) -> dict[str, RecordT]:
        cutoff = self.clock() - (await self.get_retention(owner.workspace_id)).turn
        records = map(record_type.model_validate_json, serialized_records)
        return {record.id: record for record in records if not isinstance(record, Turn) or record.stored_at > cutoff}

    # Records as stored, including expired turns that the nightly job has not removed yet

    async def load_serialized_records(self, owner: Owner, tier: str, ids: Sequence[str]) -> list[bytes | None]:
        """Return the JSON of each of `ids`, or None for an id that is not stored."""
        if not ids:
            return []
        records: Any = await self._redis.hmget(OwnerKeys.for_owner(owner).get_tier_key(tier), list(ids))
        return list(records)

    async def scan_serialized_records(
        self, owner: Owner, tier: str, *, page_size: int
    ) -> AsyncIterator[Iterable[bytes]]:
        """Yield the JSON of every record of `tier`, in pages of about `page_size`. A record may appear twice."""
        key = OwnerKeys.for_owner(owner).get_tier_key(tier)
        cursor = None
        page: Any
        while cursor != 0:
            cursor, page = await self._redis.hscan(key, cursor or 0, count=page_size)
            yield page.values()

    async def list_record_ids(self, owner: Owner, record_type: type[MemoryRecord]) -> list[str]:
        return _decode_ids(await self._redis.hkeys(OwnerKeys.for_owner(owner).get_tier_key(record_type.tier)))

    async def count_records(self, owner: Owner, record_type: type[MemoryRecord]) -> int:
        """Return how many records of one tier are stored, including turns that have expired but are not removed."""
        return await self._redis.hlen(OwnerKeys.for_owner(owner).get_tier_key(record_type.tier))

    async def has_capacity(self, owner: Owner, *, fact_count: int) -> bool:
        """Return whether `fact_count` more facts may be stored for `owner`."""
        if not fact_count:
            return True
        return await self.count_records(owner, Fact) + fact_count <= MAX_FACTS_PER_OWNER * FACT_CAPACITY_FACTOR

    # The index of turns by `stored_at`

    async def list_turn_ids(
        self, owner: Owner, *, stored_since: datetime | None = None, stored_until: datetime | None = None
    ) -> list[str]:
        """Return the ids of the turns stored between `stored_since` and `stored_until` inclusive, oldest first."""
        min_score = stored_since.timestamp() if stored_since else "-inf"
        max_score = stored_until.timestamp() if stored_until else "+inf"
        key = OwnerKeys.for_owner(owner).turns_by_stored_at
        return _decode_ids(await self._redis.zrangebyscore(key, min_score, max_score))

    async def count_turn_ids(self, owner: Owner) -> int:
        """Return the size of the index, which still lists the turns of a hash that has expired as a whole."""
        return await self._redis.zcard(OwnerKeys.for_owner(owner).turns_by_stored_at)

    async def get_oldest_turn_time(self, owner: Owner) -> datetime | None:
        """Return the earliest `stored_at` of `owner`'s turns, or None if they have none."""
        oldest: Any = await self._redis.zrange(OwnerKeys.for_owner(owner).turns_by_stored_at, 0, 0, withscores=True)
        if not oldest:
            return None
        [(_, timestamp)] = oldest
        return datetime.fromtimestamp(timestamp, UTC)

    # Erased turns

    async def list_erased_turn_ids(self, owner: Owner) -> list[str]:
        return _decode_ids(await self._redis.smembers(OwnerKeys.for_owner(owner).erased_turn_ids))

    async def find_erased_turn_ids(self, owner: Owner, turn_ids: Sequence[str]) -> set[str]:
        """Return those of `turn_ids` that `owner` has erased."""
        if not turn_ids:
            return set()
        flags = await self._redis.smismember(OwnerKeys.for_owner(owner).erased_turn_ids, list(turn_ids))
        return {turn_id for turn_id, is_erased in zip(turn_ids, flags, strict=True) if is_erased}

    async def load_serialized_erased_links(self, owner: Owner, *, since: datetime) -> list[bytes]:
        """Return the values of `ChangeSet.erased_links_json` that were stored at or after `since`."""
        links: Any = await self._redis.zrangebyscore(OwnerKeys.for_owner(owner).erased_links, since.timestamp(), "+inf")
        return list(links)

    # Work queues

    async def has_pending_work(self, owner: Owner) -> bool:
        """Return whether anything of `owner`'s awaits learning, an episode or reconciliation."""
        keys = OwnerKeys.for_owner(owner)
        return bool(await self._redis.exists(keys.pending_learning, keys.pending_episode, keys.pending_reconciliation))

    async def list_pending_learning_ids(self, owner: Owner, *, limit: int = 0) -> list[str]:
        """Return the ids of the latest `limit` turns that await learning, or all if it is 0, oldest first."""
        return _decode_ids(await self._redis.zrange(OwnerKeys.for_owner(owner).pending_learning, -limit, -1))

    async def list_pending_episode_ids(self, owner: Owner) -> list[str]:
        """Return the ids of the turns that await an episode, oldest first."""
        return _decode_ids(await self._redis.zrange(OwnerKeys.for_owner(owner).pending_episode, 0, -1))

    async def list_pending_reconciliation_ids(self, owner: Owner) -> list[str]:
        """Return the ids of the facts that await reconciliation."""
        return _decode_ids(await self._redis.smembers(OwnerKeys.for_owner(owner).pending_reconciliation))

    async def load_unlearned_turns(self, owner: Owner, *, limit: int) -> list[Turn]:
        """Return the latest `limit` turns that await learning, or all if it is 0, oldest first."""
        return await self.load_usable_turns(owner, await self.list_pending_learning_ids(owner, limit=limit))

    async def load_unlearned_turns_by_id(self, owner: Owner, ids: Sequence[str]) -> list[Turn]:
        """Return the turns among `ids` that still await learning."""
        scores: Any = await self._redis.zmscore(OwnerKeys.for_owner(owner).pending_learning, list(ids))
        pending_ids = [turn_id for turn_id, score in zip(ids, scores, strict=True) if score is not None]
        return await self.load_usable_turns(owner, pending_ids)

    async def load_usable_turns(self, owner: Owner, ids: Sequence[str]) -> list[Turn]:
        """Return the turns among `ids` that may be sent to a model: those that are neither expired nor withheld."""
        return [turn for turn in (await self.load_records(owner, Turn, ids)).values() if not turn.withheld_by]


def _decode_ids(reply: Any) -> list[str]:
    return list(map(bytes.decode, reply))


def _parse_state(state_hash: Mapping[bytes, bytes], profile_hash: Mapping[bytes, bytes]) -> OwnerState:
    def parse_time(field: bytes) -> datetime | None:
        return datetime.fromtimestamp(float(state_hash[field]), UTC) if field in state_hash else None

    return OwnerState(
        Profile.model_validate({name.decode(): json.loads(value) for name, value in profile_hash.items()}),
        erasure_count=int(state_hash.get(b"erasures", 0)),
        fact_revision=int(state_hash.get(b"fact_revision", 0)),
        cleared_at=parse_time(b"cleared_at"),
        erased_at=parse_time(b"erased_at"),
        renewed_at=parse_time(b"renewed_at"),
    )
