"""Measures the nightly job as the numbers of changed and idle owners grow. The scripted model responds immediately."""

import time

from benchmarks.support.report import print_table
from bot.settings import Settings
from bot.storage.connection import connect_redis
from memory.domain.owner import Owner
from memory.store.changes import ChangeSet
from scheduler.schedule import Scheduler
from tests.fakes.redis_servers import RedisServer
from tests.support.factories import make_fact
from tests.support.nightly_harness import NightlyHarness, make_add_proposal

ROUNDS = ((1000, 1000), (100_000, 0), (100_000, 1000), (100_000, 10_000))
"""The total number of owners in each round, and the number that have new turns."""
QUICK_ROUNDS = ((10, 10), (100, 0), (100, 10))
HEADINGS = (
    "Owners",
    "Changed",
    "Visited",
    "Model calls",
    "Redis commands",
    "CPU, s",
    "Wall time, s",
    "Failures",
    "Visits / calls on the next night",
)


async def run_benchmark(options):
    rows = []
    with RedisServer(options.directory) as server:
        async with connect_redis(Settings(redis_url=server.url).redis_config) as redis:
            harness = NightlyHarness(redis)
            harness.model.scripts["learning"] = {"changes": [make_add_proposal("I row on Sundays")], "style": []}
            scheduler = Scheduler(harness.job, redis)
            seeded_count = 0
            first_unchanged = 0
            for owner_count, changed_count in QUICK_ROUNDS if options.is_quick else ROUNDS:
                await _seed_idle_owners(harness, map(_build_owner, range(seeded_count, owner_count)))
                seeded_count = owner_count
                for owner in map(_build_owner, range(first_unchanged, first_unchanged + changed_count)):
                    await harness.add_turn("I row on Sundays.", owner=owner)
                    await harness.add_turn("Enjoy the river.", owner=owner, role="assistant")
                first_unchanged += changed_count
                cells = await _measure_nightly_run(scheduler, harness, redis)
                rows.append((f"{owner_count:,}", f"{changed_count:,}", *cells))
    print_table(HEADINGS, rows)


async def _measure_nightly_run(scheduler, harness, redis):
    """Return the table cells for the next nightly run."""
    harness.clock.advance(days=1)
    start_command_count = await _count_commands(redis)
    start_cpu = time.process_time()
    start_time = time.perf_counter()
    report = await scheduler.run_if_due()
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu
    command_count = await _count_commands(redis) - start_command_count
    # A fact that the run learns makes its owner due once more, which would inflate the next round's counts.
    harness.clock.advance(days=1)
    next_report = await scheduler.run_if_due()
    harness.model.calls.clear()
    return (
        f"{report.visited:,}",
        f"{report.calls:,}",
        f"{command_count:,}",
        f"{cpu_seconds:.3f}",
        f"{wall_seconds:.3f}",
        report.failed + report.errors,
        f"{next_report.visited:,} / {next_report.calls:,}",
    )


async def _seed_idle_owners(harness, owners):
    """Store `owners` as a nightly run leaves them: with facts, and not due until those expire."""
    facts = [make_fact("Keeps bees"), make_fact("Plays chess")]
    ttl = harness.retention.max_ttl
    for owner in owners:
        await harness.store.commit(owner, ChangeSet(upserts=facts, renews_ttl=True, marks_due=False))
        await harness.store.owner_index.mark_due(owner, harness.clock() + ttl, ttl=ttl)


def _build_owner(index):
    return Owner("slack", f"T{index % 100}", f"U{index}")


async def _count_commands(redis):
    return (await redis.info("stats"))["total_commands_processed"]
