"""Translates a `ChangeSet` into the Redis commands that the commit script runs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from pydantic_core import to_json

from memory.domain.records import Fact, Turn
from memory.domain.retention import RetentionPolicy
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from memory.store.scripts import Command
from memory.store.search_index import MAX_CHANGE_LOG_ENTRIES

MAX_FAILURES_PER_OWNER = 10


def build_commands(
    keys: OwnerKeys, changes: ChangeSet, entries: Sequence[bytes | None], *, now: datetime, retention: RetentionPolicy
) -> Iterator[Command]:
    """Yield the commands that apply `changes`. `entries` holds the index entry, if any, of each upserted record."""
    removed_refs = [str(ref) for ref in changes.removed_refs]
    upserted_refs = [str(record.ref) for record in changes.upserts]
    # Removals come first. A Redis that is out of memory lets a script continue once it has written, so erasure works.
    yield from _build_removals(keys, changes, removed_refs)
    for record, ref, entry in zip(changes.upserts, upserted_refs, entries, strict=True):
        yield "HSET", keys.get_tier_key(record.tier), (record.id, record.to_json())
        if entry is not None:
            yield "HSET", keys.withheld_index if record.withheld_by else keys.search_index, (ref, entry)
    yield from _build_additions(keys, changes, now, retention)
    if refs := [*removed_refs, *upserted_refs]:
        yield "XADD", keys.change_log, ("MAXLEN", MAX_CHANGE_LOG_ENTRIES, "*", "refs", json.dumps(refs))
    yield from _build_state_updates(keys, changes, now)


def build_key_ttls(keys: OwnerKeys, retention: RetentionPolicy) -> dict[str, timedelta]:
    """Return the TTL of each key that expires relative to the owner's `renewed_at`."""
    ttls = dict.fromkeys(keys, retention.max_ttl) | {
        keys.turn: retention.turn,
        keys.fact: retention.fact,
        keys.episode: retention.episode,
        keys.summary: retention.summary,
        keys.profile: retention.profile,
    }
    # Failures expire relative to the latest one. Otherwise an idle owner's would expire before anyone read them.
    del ttls[keys.failures]
    return ttls


def _build_removals(keys: OwnerKeys, changes: ChangeSet, removed_refs: Sequence[str]) -> Iterator[Command]:
    if changes.clears_all:
        yield from (("UNLINK", key, ()) for key in keys if key != keys.state)
    if changes.is_erasure or changes.ends_review:
        yield "UNLINK", keys.failures, ()
    ids_by_tier: dict[str, list[str]] = {}
    for tier, record_id in changes.removed_refs:
        ids_by_tier.setdefault(tier, []).append(record_id)
    for tier, record_ids in ids_by_tier.items():
        yield "HDEL", keys.get_tier_key(tier), record_ids
    turn_ids = ids_by_tier.get(Turn.tier, [])
    fact_ids = ids_by_tier.get(Fact.tier, [])
    withheld_refs = [str(record.ref) for record in changes.upserts if record.withheld_by]
    yield "HDEL", keys.search_index, [*removed_refs, *withheld_refs]
    if changes.removed_refs or changes.is_erasure or changes.ends_review:
        yield "HDEL", keys.withheld_index, [*removed_refs, *(str(record.ref) for record in changes.upserts)]
    yield "ZREM", keys.turns_by_stored_at, turn_ids
    yield "ZREM", keys.pending_learning, [*turn_ids, *changes.learned_turn_ids]
    yield "ZREM", keys.pending_episode, [*turn_ids, *changes.summarized_turn_ids]
    yield "SREM", keys.pending_reconciliation, [*fact_ids, *changes.reconciled_fact_ids]


def _build_additions(
    keys: OwnerKeys, changes: ChangeSet, now: datetime, retention: RetentionPolicy
) -> Iterator[Command]:
    stored_times = {turn.id: turn.stored_at for turn in changes.upserts if isinstance(turn, Turn)}
    yield "ZADD", keys.turns_by_stored_at, _build_zadd_arguments(stored_times)
    yield "ZADD", keys.pending_learning, _build_zadd_arguments(changes.pending_learning)
    yield "ZADD", keys.pending_episode, _build_zadd_arguments(changes.pending_episode)
    if changes.marks_due:
        yield "SADD", keys.pending_reconciliation, [fact.id for fact in changes.upserts if isinstance(fact, Fact)]
    yield "SADD", keys.erased_turn_ids, changes.erased_turn_ids
    if changes.erased_links_json:
        # Every answer that was shown a record which was erased before this cutoff has expired.
        yield "ZREMRANGEBYSCORE", keys.erased_links, ("-inf", (now - retention.turn).timestamp())
        yield "ZADD", keys.erased_links, _build_zadd_arguments(dict.fromkeys(changes.erased_links_json, now))
    for name, value in changes.profile_updates.items():
        yield "HSET", keys.profile, (name, to_json(value))
    if changes.failure_json:
        yield "LPUSH", keys.failures, (changes.failure_json,)
        yield "LTRIM", keys.failures, (0, MAX_FAILURES_PER_OWNER - 1)
        yield "EXPIRE", keys.failures, (int(retention.conversation.total_seconds()),)


def _build_state_updates(keys: OwnerKeys, changes: ChangeSet, now: datetime) -> Iterator[Command]:
    changed_tiers = {ref.tier for ref in changes.removed_refs} | {record.tier for record in changes.upserts}
    if Fact.tier in changed_tiers or changes.ends_review:
        yield "HINCRBY", keys.state, ("fact_revision", 1)
    if changes.clears_all:
        yield "HSET", keys.state, ("cleared_at", now.timestamp())
    if changes.is_erasure or changes.clears_all:
        yield "HINCRBY", keys.state, ("erasures", 1)
        yield "HSET", keys.state, ("erased_at", now.timestamp())


def _build_zadd_arguments(times_by_member: Mapping[str, datetime]) -> list[str | float]:
    return [argument for member, time in times_by_member.items() for argument in (time.timestamp(), member)]
