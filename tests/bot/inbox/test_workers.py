import asyncio
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pytest
from redis import exceptions
from structlog.testing import capture_logs

from bot.inbox import Inbox, workers
from memory.clock import utc_now
from tests.support.inbox import ANA, PARTITION
from tests.support.waiting import wait_until


class BlockingHandler:
    """A handler that runs until it is cancelled."""

    def __init__(self):
        self.claims = []
        self.stopped_claims = []

    async def __call__(self, claim):
        self.claims.append(claim)
        try:
            await asyncio.Event().wait()
        finally:
            self.stopped_claims.append(claim)


@pytest.fixture
def blocking_handler():
    return BlockingHandler()


@pytest.fixture
def polling_disabled(monkeypatch):
    monkeypatch.setattr(workers, "_POLL_INTERVAL_SECONDS", 3600)


async def wait_until_pool_is_blocked(redis):
    async def is_blocked():
        return (await redis.info("clients"))["blocked_clients"]

    await wait_until(is_blocked)


async def wait_until_empty(inbox):
    async def is_empty():
        return not (await inbox.get_stats()).partition_count

    await wait_until(is_empty)


async def test_each_partition_keeps_its_order_across_two_processes(inbox, redis, start_pool):
    processed = defaultdict(list)
    active_partitions = set()
    rng = random.Random(1)

    async def handle_claim(claim):
        assert claim.partition not in active_partitions
        active_partitions.add(claim.partition)
        jobs = await claim.take_batch(rng.randint(1, 3))
        processed[claim.partition] += [int(job.payload) for job in jobs]
        active_partitions.remove(claim.partition)

    async def put_jobs(partition):
        for number in range(15):
            await inbox.put(f"slack:{partition}", f"{partition}/{number}", str(number), owner=f"slack:T1:{partition}")

    start_pool(inbox, handle_claim, concurrency=4)
    start_pool(Inbox(redis), handle_claim, concurrency=4)
    await asyncio.gather(*map(put_jobs, range(20)))
    await wait_until_empty(inbox)
    assert list(processed.values()) == [list(range(15))] * 20


@pytest.mark.parametrize("pool_location", ["local", "remote"])
@pytest.mark.parametrize("delay_seconds", [0, 0.05])
async def test_a_put_wakes_workers_without_polling(
    inbox, redis, start_pool, blocking_handler, polling_disabled, pool_location, delay_seconds
):
    start_pool(inbox if pool_location == "local" else Inbox(redis), blocking_handler)
    await wait_until_pool_is_blocked(redis)
    due = utc_now() + timedelta(seconds=delay_seconds)
    await inbox.put(PARTITION, "1", "", owner=ANA, due=due)
    await wait_until(lambda: blocking_handler.claims)
    assert utc_now() >= due


async def test_a_pool_claims_only_from_its_own_queues(inbox, redis, start_pool, blocking_handler):
    await inbox.put(PARTITION, "1", "", owner=ANA)
    start_pool(inbox, blocking_handler, queues=["terminal"])
    await wait_until_pool_is_blocked(redis)
    await inbox.put("slack:C2", "2", "", owner=ANA)
    await inbox.put("terminal:dm", "3", "", owner=ANA)
    await wait_until(lambda: blocking_handler.claims)
    assert (await inbox.get_stats("slack")).depth == 2
    assert [claim.partition for claim in blocking_handler.claims] == ["terminal:dm"]


async def test_a_dead_workers_partition_is_resumed_when_its_lease_expires(
    inbox, claim_partition, start_pool, blocking_handler
):
    await inbox.put(PARTITION, "1", "", owner=ANA)
    await (await claim_partition(lease_seconds=0.1)).save_progress(reply="42")
    start_pool(inbox, blocking_handler)
    [next_claim] = await wait_until(lambda: blocking_handler.claims)
    assert (next_claim.attempt, next_claim.progress) == (2, {"reply": "42"})


async def test_a_lease_is_renewed_while_its_handler_runs(inbox, redis, start_pool, blocking_handler):
    start_pool(inbox, blocking_handler, lease_ttl=timedelta(seconds=1))
    await inbox.put(PARTITION, "1", "", owner=ANA)
    await wait_until(lambda: blocking_handler.claims)
    initial_expiry = await redis.zscore("tactful:{inbox}:due:slack", PARTITION)

    async def is_extended():
        return await redis.zscore("tactful:{inbox}:due:slack", PARTITION) > initial_expiry

    await wait_until(is_extended)
    assert (len(blocking_handler.claims), blocking_handler.stopped_claims) == (1, [])


async def test_a_handler_that_loses_its_lease_is_cancelled(inbox, redis, start_pool, blocking_handler):
    start_pool(inbox, blocking_handler)
    await inbox.put(PARTITION, "1", "", owner=ANA)
    await wait_until(lambda: blocking_handler.claims)
    await redis.hset(f"tactful:{{inbox}}:state:{PARTITION}", "token", "another worker's")
    assert await wait_until(lambda: blocking_handler.stopped_claims) == blocking_handler.claims
    assert (await inbox.get_stats()).partition_count == 1


async def test_a_cancellation_reaches_a_local_claim_immediately_and_a_remote_claim_on_renewal(
    inbox, redis, start_pool, blocking_handler
):
    start_pool(inbox, blocking_handler)
    for partition in (PARTITION, "slack:C2"):
        await inbox.put(partition, partition, "", owner=ANA)
    await wait_until(lambda: len(blocking_handler.claims) == 2)
    local_claim, remote_claim = blocking_handler.claims
    await inbox.cancel_jobs(local_claim.partition)
    assert (local_claim.cancelled.is_set(), remote_claim.cancelled.is_set()) == (True, False)
    await Inbox(redis).cancel_jobs(remote_claim.partition)
    await wait_until(remote_claim.cancelled.is_set)


async def test_a_failing_job_is_retried_then_dropped_and_the_next_job_runs(inbox, start_pool, monkeypatch):
    monkeypatch.setattr(workers, "MAX_ATTEMPTS_PER_JOB", 2)
    attempts = []

    async def handle_claim(claim):
        attempts.append((claim.jobs[0].id, claim.attempt))
        if claim.jobs[0].id == "poison":
            raise ValueError

    with capture_logs() as logs:
        start_pool(inbox, handle_claim)
        await inbox.put(PARTITION, "poison", "", owner=ANA)
        await inbox.put(PARTITION, "fine", "", owner=ANA)
        await wait_until_empty(inbox)
    assert attempts == [("poison", 1), ("poison", 2), ("fine", 1)]
    assert [entry["event"] for entry in logs] == ["job_failed", "job_failed", "job_dropped"]


async def test_drain_waits_for_running_jobs_and_starts_no_new_ones(inbox, start_pool):
    finish_allowed = asyncio.Event()
    started_job_ids = []

    async def handle_claim(claim):
        started_job_ids.append(claim.jobs[0].id)
        await finish_allowed.wait()

    pool = start_pool(inbox, handle_claim)
    await inbox.put(PARTITION, "1", "", owner=ANA)
    await inbox.put(PARTITION, "2", "", owner=ANA)
    # The partition can be scheduled twice, and a second claim still in flight would lease job 2 and release it.
    await wait_until(lambda: started_job_ids and len(pool._tasks) == 1)
    asyncio.get_running_loop().call_soon(finish_allowed.set)
    await pool.drain(60)
    assert started_job_ids == ["1"]
    assert not await inbox.replace_payload(PARTITION, "1", "")
    assert await inbox.replace_payload(PARTITION, "2", "")


async def test_drain_releases_unfinished_jobs_immediately_without_counting_the_attempt(
    inbox, redis, start_pool, blocking_handler
):
    pool = start_pool(inbox, blocking_handler, lease_ttl=timedelta(hours=1))
    await inbox.put(PARTITION, "1", "", owner=ANA)
    await wait_until(lambda: blocking_handler.claims)
    start_pool(Inbox(redis), blocking_handler)
    await pool.drain(0)
    await wait_until(lambda: len(blocking_handler.claims) == 2)
    assert [claim.attempt for claim in blocking_handler.claims] == [1, 1]
    assert blocking_handler.stopped_claims == blocking_handler.claims[:1]


async def test_a_handler_that_unwinds_from_its_own_timeout_keeps_its_lease_and_is_drained(
    inbox, start_pool, blocking_handler
):
    async def handle_claim(claim):
        async with asyncio.timeout(0):
            try:
                await asyncio.Event().wait()
            finally:
                await blocking_handler(claim)

    pool = start_pool(inbox, handle_claim)
    await inbox.put(PARTITION, "1", "", owner=ANA)
    [claim] = await wait_until(lambda: blocking_handler.claims)
    first_expiry = claim._lease_expires_at
    await wait_until(lambda: claim._lease_expires_at > first_expiry, timeout=5)
    await pool.drain(0)
    assert blocking_handler.stopped_claims == [claim]


async def test_a_busy_owner_or_workspace_leaves_slots_for_others(inbox, start_pool, blocking_handler):
    for number in range(30):
        await inbox.put(f"slack:ana{number}", f"a{number}", "", owner=ANA)
        await inbox.put(f"slack:crowd{number}", f"c{number}", "", owner=f"slack:T1:U{number}")
    start_pool(inbox, blocking_handler, concurrency=20)
    await wait_until(lambda: len(blocking_handler.claims) == 18)
    await inbox.put("slack:quiet", "q", "", owner="slack:T2:U1")
    await wait_until(lambda: len(blocking_handler.claims) == 19)
    assert blocking_handler.claims[-1].partition == "slack:quiet"
    assert Counter(claim.jobs[0].owner for claim in blocking_handler.claims)[ANA] <= 5


async def test_a_thousand_concurrent_claims_are_all_released_on_drain(inbox, redis, start_pool, blocking_handler):
    for number in range(1000):
        await inbox.put(f"slack:{number}", str(number), "", owner=f"slack:T{number % 7}:U{number}")
    pool = start_pool(inbox, blocking_handler, concurrency=1000)
    await wait_until(lambda: len(blocking_handler.claims) == 1000)
    await Inbox(redis).cancel_jobs(blocking_handler.claims[-1].partition)
    await wait_until(blocking_handler.claims[-1].cancelled.is_set)
    await pool.drain(0)

    async def are_all_due():
        return (await inbox.get_stats()).depth == 1000

    await wait_until(are_all_due, timeout=8)


@pytest.mark.parametrize("error_class", [exceptions.ConnectionError, exceptions.OutOfMemoryError])
async def test_a_redis_outage_does_not_count_as_an_attempt(inbox, start_pool, monkeypatch, error_class):
    monkeypatch.setattr(workers, "_OUTAGE_RETRY_DELAY", timedelta(0))
    attempts = []

    async def handle_claim(claim):
        attempts.append(claim.attempt)
        if len(attempts) < 3:
            raise error_class

    await inbox.put(PARTITION, "1", "", owner=ANA)
    start_pool(inbox, handle_claim)
    await wait_until_empty(inbox)
    assert attempts == [1, 1, 1]
