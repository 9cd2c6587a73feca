"""Measures warm and cold recall, and recall after a write or an erasure, up to the maximum turns per owner."""

import asyncio
import time
from statistics import median

from redis.asyncio import Redis

from benchmarks.support.history import build_history, load_indexer, store_histories
from benchmarks.support.report import print_table
from memory.domain.audience import DM
from memory.domain.owner import Owner
from memory.domain.records import MAX_TURNS_PER_OWNER
from memory.recall.query import Query, RecallScope
from memory.recall.retriever import Retriever
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from memory.store.memory_store import MemoryStore
from tests.fakes.redis_servers import RedisServer
from tests.support.factories import get_default_retention
from tests.support.labelled_chats import load_workplace_chat

TURN_COUNTS = (600, 6000, MAX_TURNS_PER_OWNER)
POLL_SECONDS = 0.001
HEADINGS = (
    "Turns",
    "Warm, ms",
    "After a write, ms",
    "After an erasure, ms",
    "Cold, ms",
    "Event loop lag when cold, ms",
    "Cache, MB",
    "Index bytes per turn",
)


async def run_benchmark(options):
    turn_counts = (100,) if options.is_quick else TURN_COUNTS
    indexer = await load_indexer()
    with RedisServer(options.directory) as server:
        async with Redis.from_url(server.url) as redis:
            print_table(HEADINGS, [await _measure_owner(redis, indexer, turn_count) for turn_count in turn_counts])


async def _measure_owner(redis, indexer, turn_count):
    """Return the table row for an owner with `turn_count` turns."""
    owner = Owner("slack", "benchmark", f"turns-{turn_count}")
    queries = [question.text for question in load_workplace_chat().questions]
    turns = build_history(turn_count)
    # The first turns are written during the measurement, one before each query.
    await store_histories(redis, {owner: turns[len(queries) :]})
    store = MemoryStore(redis, indexer, get_default_retention)
    retriever = Retriever(store, indexer)

    async def time_recall(query):
        start_time = time.perf_counter()
        await retriever.recall_records([RecallScope(owner, DM)], Query(query))
        return (time.perf_counter() - start_time) * 1000

    cold_ms, lag_ms = await _measure_loop_lag(time_recall(queries[0]))
    after_write_ms = []
    for turn, query in zip(turns, queries, strict=False):
        await store.commit(owner, ChangeSet(upserts=[turn], renews_ttl=True))
        after_write_ms.append(await time_recall(query))
    warm_ms = [await time_recall(query) for query in queries]
    await store.commit(owner, ChangeSet(removed_refs=[turn.ref for turn in turns[::50]]))
    after_erasure_ms = await time_recall(queries[0])
    index_bytes = await redis.memory_usage(OwnerKeys.for_owner(owner).search_index, samples=0)
    return (
        f"{turn_count:,}",
        f"{median(warm_ms):.1f}",
        f"{median(after_write_ms):.1f}",
        f"{after_erasure_ms:.0f}",
        f"{cold_ms:.0f}",
        f"{lag_ms:.0f}",
        f"{retriever.cached_bytes / 10**6:.1f}",
        f"{index_bytes / turn_count:,.0f}",
    )


async def _measure_loop_lag(coroutine):
    """Return the result of `coroutine`, and the longest time in milliseconds for which it blocked the event loop."""
    task = asyncio.create_task(coroutine)
    max_lag_seconds = 0
    while not task.done():
        start_time = time.perf_counter()
        await asyncio.sleep(POLL_SECONDS)
        max_lag_seconds = max(max_lag_seconds, time.perf_counter() - start_time - POLL_SECONDS)
    return task.result(), max_lag_seconds * 1000
