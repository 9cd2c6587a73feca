"""Tests of the nightly step that removes expired and excess records."""

from datetime import timedelta

from memory.domain.audience import DM, OPEN
from memory.domain.records import Fact, Turn
from memory.domain.retention import RetentionPolicy
from memory.nightly import expiry
from memory.store.keys import OwnerKeys
from tests.support.factories import ANA, START_TIME, make_fact, make_turn

KEYS = OwnerKeys.for_owner(ANA)


async def test_expired_turns_are_removed_without_a_model_call(harness):
    await harness.add_turn("old")
    harness.clock.advance(days=10)
    await harness.store.record_activity(ANA, "c1")
    recent_turn = await harness.add_turn("young")
    await harness.run_nightly()
    harness.clock.advance(days=81)

    result = await harness.run_nightly()

    assert (
        await harness.redis.hkeys(KEYS.turn)
        == await harness.redis.zrange(KEYS.turns_by_stored_at, 0, -1)
        == [recent_turn.id.encode()]
    )
    assert await harness.redis.zcard(KEYS.recent_conversations) == 0
    assert (result.call_count, result.change_counts["turns expired"]) == (0, 1)
    assert result.next_due_at == recent_turn.stored_at + timedelta(days=90)


async def test_turns_over_the_limit_are_removed_in_order_of_message_time(harness, monkeypatch):
    monkeypatch.setattr(expiry, "MAX_TURNS_PER_OWNER", 2)
    await harness.put_records(
        *(make_turn(f"{days}", at=START_TIME - timedelta(days=days), stored_at=START_TIME) for days in (1, 9, 2, 8, 7))
    )
    await harness.run_nightly()
    assert [turn.text for turn in await harness.list_records(Turn)] == ["2", "1"]


async def test_trimming_facts_removes_only_superseded_ones_and_restores_none(harness, monkeypatch):
    monkeypatch.setattr(expiry, "MAX_FACTS_PER_OWNER", 1)
    ended, public, first = make_fact("ended"), make_fact("public", audience=OPEN), make_fact("first")
    second = make_fact("second", replaces=(first.id, public.id))
    tombstone = make_fact("no more", replaces=(ended.id,), is_tombstone=True)
    await harness.put_records(ended, tombstone, public, first, second, make_fact("third", replaces=(second.id,)))

    await harness.run_nightly()

    assert {fact.text for fact in await harness.list_records(Fact)} == {"public", "third"}
    assert (await harness.list_current_facts(DM), await harness.list_current_facts(OPEN)) == (["third"], ["public"])


async def test_a_shortened_ttl_removes_a_tier_and_its_index_entries(harness):
    kept_turn, expired_fact = await harness.put_records(make_turn("kept"), make_fact("gone"))
    await harness.redis.hset(KEYS.search_index, mapping={str(kept_turn.ref): "entry", str(expired_fact.ref): "entry"})
    harness.retention = RetentionPolicy(fact=timedelta(days=2))
    harness.clock.advance(days=3)

    await harness.run_nightly()

    assert await harness.list_records(Fact) == []
    assert await harness.redis.hkeys(KEYS.search_index) == [str(kept_turn.ref).encode()]
