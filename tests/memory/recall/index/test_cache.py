import asyncio
import gc
import random
import weakref

import pytest

from memory.domain.audience import DM, OPEN
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Episode
from memory.recall import retriever
from memory.recall.index import segment, snapshot
from memory.recall.index.segment import Segment
from memory.recall.index.view import VIEW_BYTES_PER_ROW
from memory.recall.query import Query, RecallScope
from memory.recall.ranking import priors
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from memory.store.search_index import MAX_CHANGE_LOG_ENTRIES
from tests.support.factories import ANA, BEN, START_TIME, make_fact, make_turn

FERRY_TURN = make_turn("The ferry was cancelled")
WORDS = ["ferry", "lunch", "cat", "invoice", "router", "noon", "late", "green", "Porto", "violin"]


async def get_call_count(redis, command):
    return (await redis.info("commandstats")).get(f"cmdstat_{command}", {"calls": 0})["calls"]


@pytest.fixture
def get_live_refs(monkeypatch):
    """Return a function that gets the refs in every segment that has not been garbage-collected."""
    live_segments = weakref.WeakSet()
    original_init = Segment.__init__

    def init_and_track(self, **fields):
        original_init(self, **fields)
        live_segments.add(self)

    def collect_refs():
        gc.collect()
        return {RecordRef.parse(ref.decode()) for live_segment in live_segments for ref in live_segment.refs}

    monkeypatch.setattr(Segment, "__init__", init_and_track)
    return collect_refs


async def test_next_recall_sees_writes_and_erasures_of_another_process(create_harness):
    reader, writer = create_harness(), create_harness()
    assert await reader.find_records("ferry") == []
    await writer.put_records(FERRY_TURN)
    assert await reader.find_records("ferry") == [FERRY_TURN]
    await writer.put_records(fact := make_fact("Ana takes the ferry", is_core=True))
    assert set(await reader.find_records("ferry")) == {FERRY_TURN, fact}
    await writer.remove_records(fact)
    result = await reader.run_query("ferry", core_chars=100)
    assert (result.core_facts, len(result.hits)) == ((), 1)


async def test_owner_is_reloaded_after_clearing_and_writing_again(create_harness):
    reader, writer = create_harness(), create_harness()
    await writer.put_records(make_fact("Ana takes the ferry"))
    await reader.find_records("ferry")
    await writer.store.commit(ANA, ChangeSet(clears_all=True))
    await writer.put_records(record := make_fact("Ana missed the ferry"))
    assert await reader.find_records("ferry") == [record]


async def test_snapshot_older_than_the_change_log_is_reloaded(create_harness):
    harness = create_harness()
    await harness.put_records(
        removed := make_fact("Ana takes the ferry"), remaining := make_fact("Ana missed the ferry")
    )
    await harness.find_records("ferry")
    await harness.remove_records(removed)
    for _ in range(MAX_CHANGE_LOG_ENTRIES):
        await harness.put_records(make_turn("Lunch is at noon"))
    assert await harness.find_records("ferry") == [remaining]


async def test_facts_are_evicted_when_their_key_expires(create_harness, redis):
    harness = create_harness()
    await harness.put_records(make_fact("Ana takes the ferry", is_core=True))
    assert (await harness.run_query("ferry", core_chars=100)).core_facts
    await redis.pexpire(OwnerKeys.for_owner(ANA).fact, 0)
    result = await harness.run_query("ferry", core_chars=100)
    assert result.core_facts == result.hits == ()


async def test_episodes_are_evicted_when_their_key_expires(create_harness, redis):
    harness = create_harness()
    timestamps = {"at": START_TIME, "started_at": START_TIME}
    episode = Episode(id="e", audience=DM, conversation="c", goal="A ferry.", outcome="Late.", **timestamps)
    await harness.put_records(episode)
    assert await harness.find_records("ferry") == [episode]
    await redis.pexpire(OwnerKeys.for_owner(ANA).episode, 0)
    assert await harness.find_records("ferry") == []


async def test_concurrent_recalls_share_one_load_and_later_refreshes_are_incremental(create_harness, redis):
    harness = create_harness()
    await harness.put_records(FERRY_TURN)
    count_before = await get_call_count(redis, "xrevrange")
    assert await asyncio.gather(*(harness.find_records("ferry") for _ in range(20))) == [[FERRY_TURN]] * 20
    await harness.put_records(new_record := make_turn("The ferry runs again"))
    await harness.retriever.evict_stale()
    assert new_record in await harness.find_records("ferry")
    assert await get_call_count(redis, "xrevrange") == count_before + 1


async def test_validating_an_owner_and_an_empty_team_takes_one_round_trip(create_harness, redis):
    harness = create_harness()
    scopes = [RecallScope(ANA, DM), RecallScope(BEN, OPEN)]
    await harness.put_records(fact := make_fact("Ana takes the ferry"))
    await harness.retriever.recall_records(scopes, Query("ferry"))
    count_before = (await redis.info("stats"))["total_reads_processed"]
    assert (await harness.retriever.recall_records(scopes, Query("ferry"))).hits[0].record == fact
    assert (await redis.info("stats"))["total_reads_processed"] == count_before + 2  # One is this INFO.


async def test_turns_are_cached_for_a_small_owner_and_loaded_on_demand_for_a_large_one(
    create_harness, redis, monkeypatch
):
    monkeypatch.setattr(snapshot, "MAX_ROWS_WITH_TEXT", 1)
    harness = create_harness()

    async def count_reads_per_recall():
        await harness.find_records("ferry")
        count_before = await get_call_count(redis, "hmget")
        assert await harness.find_records("ferry") == [FERRY_TURN]
        return await get_call_count(redis, "hmget") - count_before

    await harness.put_records(FERRY_TURN)
    assert await count_reads_per_recall() == 0
    await harness.put_records(make_turn("Lunch is at noon", conversation="another"))
    assert await count_reads_per_recall() == 1


async def test_cache_stays_within_its_limit_by_evicting_the_least_recently_used_owner(create_harness, redis):
    harness = create_harness(cache_bytes=20_000)
    owners = [Owner("slack", "T1", f"u{number}") for number in range(10)]
    for owner in owners:
        await harness.put_records(FERRY_TURN, owner=owner)
        assert await harness.find_records("ferry", owner=owner) == [FERRY_TURN]
        assert await harness.find_records("ferry", owner=owners[0]) == [FERRY_TURN]
        assert 0 < harness.retriever.cached_bytes <= 20_000
    count_before = await get_call_count(redis, "xrevrange")
    await harness.find_records("ferry", owner=owners[0])
    assert await get_call_count(redis, "xrevrange") == count_before
    await harness.find_records("ferry", owner=owners[1])
    assert await get_call_count(redis, "xrevrange") == count_before + 1


async def test_evict_stale_frees_records_erased_by_another_process(create_harness, get_live_refs):
    reader, writer = create_harness(), create_harness()
    await writer.put_records(FERRY_TURN, remaining := make_turn("Lunch is at noon"))
    await reader.find_records("ferry")
    assert get_live_refs() == {FERRY_TURN.ref, remaining.ref}
    await writer.remove_records(FERRY_TURN)
    await reader.retriever.evict_stale()
    assert get_live_refs() == {remaining.ref}
    await writer.store.commit(ANA, ChangeSet(clears_all=True))
    await reader.retriever.evict_stale()
    assert (get_live_refs(), reader.retriever.cached_bytes) == (set(), 0)


async def test_evicting_a_team_frees_its_rows_in_member_views(create_harness, get_live_refs):
    harness = create_harness()
    scopes = [RecallScope(ANA, DM), RecallScope(ANA.team_owner, OPEN)]
    await harness.put_records(FERRY_TURN)
    await harness.put_records(team_fact := make_fact("The ferry leaves at noon", audience=OPEN), owner=ANA.team_owner)
    result = await harness.retriever.recall_records(scopes, Query("ferry"))
    assert {hit.record for hit in result.hits} == {FERRY_TURN, team_fact}
    harness.retriever.evict_owner(ANA.team_owner)
    assert get_live_refs() == {FERRY_TURN.ref}


async def test_team_rows_count_against_the_limit_once_for_each_member_view(create_harness):
    harness = create_harness()
    members = [Owner("slack", "T1", f"u{number}") for number in range(5)]
    await harness.put_records(
        *(make_fact(f"Ferry {number} is late", audience=OPEN) for number in range(200)), owner=ANA.team_owner
    )
    for member in members:
        await harness.put_records(FERRY_TURN, owner=member)
        await harness.run_query("ferry", owner=member)
    for _ in range(2):  # The fact view that one recall builds is counted only by the next.
        await harness.run_query("ferry", owner=ANA.team_owner, reply_audience=OPEN)
    separate_bytes = harness.retriever.cached_bytes
    for member in members:
        await harness.retriever.recall_records(
            [RecallScope(member, DM), RecallScope(ANA.team_owner, OPEN)], Query("ferry")
        )
    assert harness.retriever.cached_bytes - separate_bytes == 5 * 200 * VIEW_BYTES_PER_ROW


async def test_recall_after_warm_cache_loads_no_records_and_builds_no_view(create_harness, redis, monkeypatch):
    harness = create_harness()
    scopes = [RecallScope(ANA, DM), RecallScope(ANA.team_owner, OPEN)]
    await harness.put_records(make_fact("The ferry leaves at noon", audience=OPEN), owner=ANA.team_owner)
    await harness.put_records(make_fact("Ana takes the ferry"))
    await harness.retriever.warm_cache(ANA, scopes)
    assert harness.retriever.cached_bytes == 0

    await harness.retriever.recall_records(scopes, Query("ferry"))
    await harness.retriever.warm_cache(ANA, scopes)
    await harness.put_records(new_record := make_fact("Ana missed the ferry"))
    await harness.retriever.warm_cache(ANA)
    count_before = await get_call_count(redis, "hmget")
    monkeypatch.delattr(priors, "IndexView")
    result = await harness.retriever.recall_records(scopes, Query("ferry"))
    assert new_record in [hit.record for hit in result.hits]
    assert await get_call_count(redis, "hmget") == count_before


async def test_owner_evicted_during_a_load_is_not_cached(create_harness, get_live_refs, monkeypatch):
    harness = create_harness()
    await harness.put_records(FERRY_TURN)
    load_all_records = harness.store.load_all_records

    def evict_then_load(*arguments):
        harness.retriever.evict_owner(ANA)
        return load_all_records(*arguments)

    monkeypatch.setattr(harness.store, "load_all_records", evict_then_load)
    await harness.find_records("ferry")
    assert (get_live_refs(), harness.retriever.cached_bytes) == (set(), 0)


async def test_removing_a_record_gives_the_same_segment_as_never_adding_it(create_harness, embedder, redis):
    secret = make_turn("A zebra secret. " * 60, speaker="Zed", audience=OPEN)
    await create_harness(embedder).put_records(secret, FERRY_TURN, make_fact("Tea"))
    entries = await redis.hgetall(OwnerKeys.for_owner(ANA).search_index)
    model_arguments = embedder.encoder.model_tag, embedder.encoder.dimensions
    filtered = Segment.parse(entries, *model_arguments).remove_records(segment.hash_refs([str(secret.ref)]))
    expected = Segment.parse(
        {ref: entry for ref, entry in entries.items() if ref != str(secret.ref).encode()}, *model_arguments
    )
    assert filtered.labels == expected.labels
    assert all(
        getattr(filtered, name).tolist() == array.tolist() for name, array in vars(expected).items() if name != "labels"
    )


async def test_incrementally_refreshed_cache_returns_the_same_results_as_a_new_one(
    harness, create_harness, monkeypatch
):
    for module in (segment, snapshot):
        monkeypatch.setattr(module, "MAX_ROWS_PER_SEGMENT", 20)
    monkeypatch.setattr(retriever, "MAX_ROWS_ON_EVENT_LOOP", 50)
    rng = random.Random(4)
    stored = {}
    for step in range(25):
        for _ in range(rng.randint(1, 6)):
            text = " ".join(rng.choices(WORDS, k=rng.choice([2, 4, 6, 100])))
            fields = {"id": str(rng.randrange(80)), "audience": rng.choice([DM, OPEN])}
            record = make_turn(text, conversation=rng.choice("ab"), position=step, **fields)
            stored[record.id] = record
            await harness.put_records(record)
        await harness.remove_records(stored.pop(rng.choice(sorted(stored))))
        message = " ".join(rng.sample(WORDS, 2))
        options = {"reply_audience": rng.choice([DM, OPEN])}
        fresh = create_harness(harness.indexer.encoder_loader)
        assert await harness.run_query(message, **options) == await fresh.run_query(message, **options)
        assert set(await harness.find_records(message, budget_chars=10**5, applies_threshold=False)) == set(
            stored.values()
        )
