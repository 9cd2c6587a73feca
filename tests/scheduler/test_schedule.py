"""Tests of when nightly runs start, and of how they resume, report and handle failures."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.triggers.interval import IntervalTrigger

from memory.domain.owner import Owner
from memory.domain.records import Episode
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from memory.nightly.job import MAX_REDIS_CONCURRENCY, NightlyJob
from memory.store.keys import DUE_OWNERS_KEY, OwnerKeys
from scheduler import schedule
from scheduler.lease import LEASE_KEY, hold_lease
from scheduler.report import load_last_report, load_unfinished_report
from scheduler.run import MAX_CONSECUTIVE_MODEL_FAILURES
from scheduler.schedule import Scheduler
from tests.support.factories import ANA, BEN, START_TIME, make_fact
from tests.support.nightly_harness import ECHO_SCRIPTS, NightlyHarness, make_findings
from tests.support.waiting import wait_until


@pytest.fixture
def harness(redis):
    return NightlyHarness(redis)


@pytest.fixture
def scheduler(harness):
    return Scheduler(harness.job, harness.redis, lease_ttl=timedelta(seconds=2))


async def seed_owners(harness, count):
    """Give `count` owners one turn each, advance the clock until their conversations are idle, and return them."""
    owners = [Owner("slack", "T1", f"u{number}") for number in range(count)]
    for owner in owners:
        await harness.add_turn("hello", owner=owner)
    harness.clock.advance(hours=7)
    return owners


async def list_due_owners(harness):
    return {owner for owner, _ in await harness.store.owner_index.list_due_owners(harness.clock())}


async def get_write_count(redis):
    return (await redis.info("persistence"))["rdb_changes_since_last_save"]


async def block_until_cancelled(blocked_event):
    blocked_event.set()
    await asyncio.Event().wait()


async def cancel_task(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_only_owners_whose_memory_changed_are_processed(harness, scheduler):
    owners = await seed_owners(harness, 5)
    assert (await scheduler.run_if_due()).visited == 5
    await harness.add_turn("again", owner=owners[2])
    harness.model.calls.clear()
    harness.clock.advance(days=1)

    report = await scheduler.run_if_due()

    assert (report.visited, report.calls, report.changes) == (1, 2, {"episodes": 1})
    assert {call.owner for call in harness.model.calls} == {owners[2]}
    assert await load_last_report(harness.redis) == report


async def test_concurrent_schedulers_perform_one_run(harness, scheduler):
    await seed_owners(harness, 3)
    reports = await asyncio.gather(*(scheduler.run_if_due() for _ in range(3)))
    assert [report.visited for report in reports if report] == [3]
    assert len(harness.model.list_inputs("episodes")) == 3


async def test_the_next_run_is_due_at_the_configured_utc_hour(harness, scheduler):
    await scheduler.run_if_due()
    harness.clock.now = datetime(2027, 3, 2, 2, 59, tzinfo=UTC)
    assert await scheduler.run_if_due() is None
    harness.clock.advance(minutes=1)
    assert await scheduler.run_if_due() is not None


async def test_a_missed_run_starts_immediately_and_the_trigger_starts_the_next(harness, scheduler, monkeypatch):
    monkeypatch.setattr(schedule, "CronTrigger", lambda **_: IntervalTrigger(seconds=0.02))
    await seed_owners(harness, 1)
    scheduler_task = asyncio.create_task(scheduler.run_forever())
    assert (await wait_until(lambda: load_last_report(harness.redis))).visited == 1

    await harness.add_turn("later")
    harness.clock.advance(days=1)
    await wait_until(lambda: harness.list_records(Episode))
    await cancel_task(scheduler_task)


async def test_cancellation_during_a_maintenance_task_stops_the_scheduler(scheduler):
    blocked_event = asyncio.Event()
    scheduler_task = asyncio.create_task(
        replace(scheduler, maintenance_tasks={"": lambda: block_until_cancelled(blocked_event)}).run_forever()
    )
    await blocked_event.wait()

    scheduler_task.cancel()

    await wait_until(scheduler_task.cancelled)


async def test_cancellation_while_processing_an_owner_processes_no_other(harness, scheduler):
    await seed_owners(harness, 3)
    blocked_event = asyncio.Event()
    harness.model.scripts["episodes"] = lambda _: block_until_cancelled(blocked_event)
    scheduler_task = asyncio.create_task(replace(scheduler, concurrency=1).run_if_due())
    await blocked_event.wait()
    await cancel_task(scheduler_task)

    assert len(harness.model.list_inputs("episodes")) == 1


async def test_the_lease_is_released_when_the_block_ends_during_a_renewal(redis):
    blocked_event = asyncio.Event()

    async def hold_until_renewal():
        async with hold_lease(redis, timedelta(seconds=2), lambda: block_until_cancelled(blocked_event)):
            await blocked_event.wait()

    await wait_until(asyncio.create_task(hold_until_renewal()).done)
    assert not await redis.exists(LEASE_KEY)


async def test_an_interrupted_run_resumes_with_its_report(harness, scheduler):
    await seed_owners(harness, 6)
    unset_event = asyncio.Event()

    async def hang_after_two_calls(data):
        if len(harness.model.list_inputs("episodes")) > 2:
            await unset_event.wait()
        return ECHO_SCRIPTS["episodes"](data)

    async def is_progress_saved():
        report = await load_unfinished_report(harness.redis)
        return report and report.visited == 2

    harness.model.scripts["episodes"] = hang_after_two_calls
    scheduler_task = asyncio.create_task(replace(scheduler, concurrency=1).run_if_due())
    await wait_until(is_progress_saved)
    await cancel_task(scheduler_task)
    await harness.redis.set(LEASE_KEY, "a killed process", px=100)
    harness.model.scripts, harness.model.calls = ECHO_SCRIPTS, []
    harness.clock.advance(minutes=5)

    report = await scheduler.run_if_due()

    assert (report.visited, report.due, report.changes["episodes"]) == (6, 6, 6)
    assert len(harness.model.list_inputs("episodes")) == 4
    assert await load_unfinished_report(harness.redis) is None


async def test_a_scheduler_that_loses_its_lease_stops_and_retries(harness, scheduler):
    (owner,) = await seed_owners(harness, 1)

    async def lose_lease_on_first_call(data):
        if len(harness.model.list_inputs("episodes")) == 1:
            await harness.redis.delete(LEASE_KEY)
            await asyncio.Event().wait()
        return ECHO_SCRIPTS["episodes"](data)

    harness.model.scripts["episodes"] = lose_lease_on_first_call
    scheduler_task = asyncio.create_task(replace(scheduler, lease_ttl=timedelta(seconds=0.3)).run_forever())
    await wait_until(lambda: load_last_report(harness.redis))
    await cancel_task(scheduler_task)
    assert len(await harness.list_records(Episode, owner)) == 1


async def test_model_calls_run_concurrently_up_to_the_limit(harness, scheduler):
    await seed_owners(harness, 9)
    barrier = asyncio.Barrier(3)
    active_calls = set()
    concurrency_samples = []

    async def wait_at_barrier(data):
        active_calls.add(id(data))
        concurrency_samples.append(len(active_calls))
        await barrier.wait()
        active_calls.remove(id(data))
        return ECHO_SCRIPTS["episodes"](data)

    harness.model.scripts["episodes"] = wait_at_barrier
    await replace(scheduler, concurrency=3).run_now()
    assert max(concurrency_samples) == 3


async def test_the_job_limits_its_redis_connections(harness):
    owners = await seed_owners(harness, 8)
    connection_count = (await harness.redis.info("stats"))["total_connections_received"]
    await asyncio.gather(*map(harness.run_nightly, owners))
    assert (await harness.redis.info("stats"))["total_connections_received"] - connection_count < MAX_REDIS_CONCURRENCY


async def test_an_exception_for_one_owner_or_task_does_not_abort_the_run(harness, scheduler):
    corrupt_owner, valid_owner = await seed_owners(harness, 2)
    await harness.redis.hset(OwnerKeys.for_owner(corrupt_owner).episode, "x", "private words")
    await harness.redis.expire(OwnerKeys.for_owner(corrupt_owner).episode, 60)
    completions = []

    async def raise_error():
        raise RuntimeError("private words")

    async def record_completion():
        completions.append(True)

    report = await replace(
        scheduler, maintenance_tasks={"failing": raise_error, "working": record_completion}
    ).run_now()

    assert report.problems == [
        f"ValidationError while processing owner {corrupt_owner}",
        'RuntimeError while running the maintenance task "failing"',
    ]
    assert (completions, len(await harness.list_records(Episode, valid_owner)), await list_due_owners(harness)) == (
        [True],
        1,
        {corrupt_owner},
    )


async def test_a_write_during_processing_keeps_the_owner_due(harness, scheduler):
    await harness.add_turn("hello")
    process_owner = harness.job.process_owner

    async def process_then_add_turn(owner, **options):
        result = await process_owner(owner, **options)
        await harness.add_turn("late")
        return result

    harness.job.process_owner = process_then_add_turn
    await scheduler.run_now()
    assert await list_due_owners(harness) == {ANA}


async def test_an_owner_erased_during_processing_is_not_rescheduled(harness, scheduler):
    await harness.add_turn("hello")

    async def remove_owner_during_call(data):
        await harness.store.owner_index.remove_owner(ANA)
        return ECHO_SCRIPTS["episodes"](data)

    harness.model.scripts["episodes"] = remove_owner_during_call
    assert (await scheduler.run_now()).errors == 0
    assert await harness.redis.exists(DUE_OWNERS_KEY) == 0


async def test_an_idle_owner_expires_and_leaves_no_key(harness, scheduler):
    await harness.add_turn("hello")
    await scheduler.run_now()
    run_counts = []
    for days in (89, 2, 200, 100):
        harness.clock.advance(days=days)
        report = await scheduler.run_if_due()
        run_counts.append((report.visited, report.calls))

    assert run_counts == [(0, 0), (1, 0), (0, 0), (1, 0)]
    assert await harness.redis.keys() == [b"tactful:night:finished"]


async def test_output_that_is_always_invalid_costs_a_bounded_number_of_calls(harness, scheduler):
    await harness.put_records(make_fact("one"), make_fact("two"))
    harness.model.scripts["reconciliation"] = InvalidOutputError("refused")
    for _ in range(200):
        harness.clock.advance(days=2)
        await scheduler.run_if_due()
    assert 4 < len(harness.model.calls) < 30


async def test_without_a_model_records_expire_and_other_work_stays_pending(harness, scheduler):
    await harness.add_turn("old")
    harness.clock.advance(days=91)
    await harness.add_turn("new")

    report = await Scheduler(NightlyJob(harness.store, harness.retriever, None), harness.redis).run_now()

    assert (report.changes, report.waiting, report.failed) == ({"turns expired": 1}, {"no model": 1}, 0)
    assert (await scheduler.run_now()).changes == {"episodes": 1}


@pytest.mark.parametrize(
    ("retry_at", "expected_call_count"),
    [(None, MAX_CONSECUTIVE_MODEL_FAILURES), (START_TIME, MAX_CONSECUTIVE_MODEL_FAILURES + 4)],
)
async def test_an_outage_stops_model_calls_but_a_spending_cap_does_not(
    harness, scheduler, retry_at, expected_call_count
):
    owners = await seed_owners(harness, MAX_CONSECUTIVE_MODEL_FAILURES + 4)
    harness.model.scripts["learning"] = ModelUnavailableError("not now", retry_at)
    await replace(scheduler, concurrency=1).run_now()
    assert (len(harness.model.calls), await list_due_owners(harness)) == (expected_call_count, set(owners))


async def test_the_report_contains_only_the_cost_of_this_run(harness, scheduler):
    await seed_owners(harness, 2)
    report = await replace(scheduler, get_dollars_spent=lambda: 7 + len(harness.model.calls) / 4).run_now()
    assert (report.calls, report.dollars) == (4, 1)


async def test_a_dry_run_shows_the_diff_and_writes_nothing(harness, scheduler):
    await harness.add_turn("hello")
    pair = await harness.put_records(make_fact("Lives in Paris"), make_fact("Lives in London", at=harness.clock()))
    await harness.put_records(make_fact("one"), make_fact("two"), owner=BEN)
    harness.model.scripts["reconciliation"] = make_findings(contradictions=[pair])  # This output is invalid for Ben.
    write_count = await get_write_count(harness.redis)
    due_scores = await harness.redis.zrange(DUE_OWNERS_KEY, 0, -1, withscores=True)
    diffs = {}

    report = await scheduler.run_now(
        dry_run=True, on_owner_processed=lambda _, owner, result: diffs.update({owner: result.diff})
    )

    assert diffs[ANA] == [f"- replaced {pair[0].id}  Lives in Paris", f"  kept     {pair[1].id}  Lives in London"]
    assert (report.changes, report.failed) == ({"turns to learn from": 1, "episodes": 1, "facts replaced": 1}, 1)
    assert await get_write_count(harness.redis) == write_count
    assert await harness.redis.zrange(DUE_OWNERS_KEY, 0, -1, withscores=True) == due_scores
