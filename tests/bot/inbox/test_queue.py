from datetime import timedelta

import pytest
from redis.exceptions import OutOfMemoryError

from bot.inbox import Inbox, Job, LeaseLostError, PartitionFullError, queue
from memory.clock import utc_now
from tests.support.inbox import ANA, BEN, PARTITION
from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


async def put_jobs(inbox, *owners, partition=PARTITION):
    for number, owner in enumerate(owners, 1):
        assert await inbox.put(partition, f"{partition}/{number}", f"text {number}", owner=owner)


def get_payloads(jobs):
    return [job.payload for job in jobs]


async def dump_hashes_and_lists(redis):
    hashes = [await redis.hgetall(key) async for key in redis.scan_iter(_type="hash")]
    return repr(hashes + [await redis.lrange(key, 0, -1) async for key in redis.scan_iter(_type="list")])


async def get_due_delay(redis, partition=PARTITION):
    return timedelta(seconds=await redis.zscore("tactful:{inbox}:due:slack", partition) / 1000 - utc_now().timestamp())


async def test_a_claimed_job_equals_the_job_that_was_put(inbox, claim_partition):
    partition = "slack:{odd}\nname"
    text = '{"id": 1234567890123456789, "x": []} \x00 日本語 🙂'
    await inbox.put(partition, 'id "1" /é', text, owner=ANA)
    assert (await claim_partition(partition)).jobs == (Job('id "1" /é', text, ANA),)
    assert await inbox.list_partitions(ANA) == [partition]


async def test_a_job_id_is_deduplicated_across_partitions_and_after_finishing(inbox, claim_partition):
    assert not await inbox.has_seen_job("m")
    assert await inbox.put(PARTITION, "m", "hi", owner=ANA)
    await (await claim_partition()).finish_jobs()
    assert await inbox.has_seen_job("m")
    assert not await inbox.put(PARTITION, "m", "hi", owner=ANA)
    assert not await inbox.put("slack:C2", "m", "hi", owner=ANA)


async def test_without_dedupe_a_job_id_is_a_duplicate_only_while_it_waits(inbox, claim_partition):
    async def put_learn_job():
        return await inbox.put(PARTITION, "learn", "", owner=ANA, dedupe=False)

    assert [await put_learn_job(), await put_learn_job()] == [True, False]
    first_claim = await claim_partition()
    assert [await put_learn_job(), await put_learn_job()] == [True, False]
    await first_claim.finish_jobs()
    assert not await put_learn_job()
    assert (await claim_partition()).jobs == (Job("learn", "", ANA),)


async def test_a_leased_partition_cannot_be_claimed_again(inbox, claim_partition):
    await put_jobs(inbox, ANA)
    assert await claim_partition()
    await inbox.put(PARTITION, "more", "", owner=ANA)
    assert await claim_partition() is None


async def test_the_next_claim_gets_the_progress_and_the_expired_claim_cannot_write(inbox, claim_partition):
    await put_jobs(inbox, ANA, ANA, ANA)
    first_claim = await claim_partition(lease_seconds=0)
    await first_claim.take_batch(2)
    await first_claim.save_progress(reply="42")
    second_claim = await claim_partition()
    assert (second_claim.attempt, second_claim.batch_size, second_claim.progress) == (
        2,
        2,
        {"taken": "2", "reply": "42"},
    )
    for write in (
        first_claim.save_progress(reply="43"),
        first_claim.take_batch(1),
        first_claim.finish_jobs(),
        first_claim.schedule_retry(utc_now()),
    ):
        with pytest.raises(LeaseLostError):
            await write
    await second_claim.finish_jobs()
    third_claim = await claim_partition()
    assert (third_claim.attempt, third_claim.progress, get_payloads(third_claim.jobs)) == (1, {}, ["text 3"])


async def test_a_finished_partition_leaves_no_owner_data(inbox, claim_partition, redis):
    await put_jobs(inbox, ANA)
    claim = await claim_partition()
    await claim.save_progress(draft="words")
    await claim.finish_jobs()
    assert {key.decode().split(":")[2] for key in await redis.keys()} == {"seen", "queues", "bell"}


async def test_take_batch_reflects_changes_since_the_claim_and_excludes_newer_jobs(inbox, claim_partition):
    await put_jobs(inbox, ANA, BEN, ANA)
    claim = await claim_partition()
    await inbox.cancel_jobs(PARTITION, owner=BEN)
    assert await inbox.replace_payload(PARTITION, f"{PARTITION}/3", "edited")
    await inbox.put(PARTITION, "late", "late", owner=ANA)
    assert get_payloads(await claim.take_batch(3)) == ["text 1", "edited"]
    assert not await inbox.replace_payload(PARTITION, f"{PARTITION}/3", "too late")
    await claim.finish_jobs()
    assert get_payloads((await claim_partition()).jobs) == ["late"]


async def test_an_uncounted_retry_keeps_the_attempt_number(inbox, claim_partition):
    await put_jobs(inbox, ANA)
    await (await claim_partition()).schedule_retry(utc_now(), counts_as_attempt=False)
    next_claim = await claim_partition()
    assert next_claim.attempt == 1
    await next_claim.schedule_retry(utc_now() + HOUR)
    assert await claim_partition() is None


async def test_keys_outlive_a_job_due_in_a_year_that_is_not_the_head(inbox, claim_partition, redis):
    year = timedelta(days=365)
    await put_jobs(inbox, ANA)
    await inbox.put(PARTITION, "reminder", "", owner=ANA, due=utc_now() + year)
    await (await claim_partition()).finish_jobs()
    await put_jobs(inbox, BEN, partition="slack:C2")
    assert await claim_partition() is None
    for name in (f"jobs:{PARTITION}", f"state:{PARTITION}", "due:slack", "heads:slack", "index"):
        assert await redis.ttl(f"tactful:{{inbox}}:{name}") > year.total_seconds()


async def test_due_times_use_the_callers_clock(redis):
    skewed_now = utc_now() - 100 * HOUR
    await Inbox(redis, clock=lambda: skewed_now).put(PARTITION, "1", "", owner=ANA, due=skewed_now + HOUR)
    assert 0.9 * HOUR < await get_due_delay(redis) < 1.1 * HOUR


async def test_postponing_is_bounded_by_max_delay_and_never_moves_the_due_time_earlier(inbox, redis):
    await inbox.put(PARTITION, "1", "", owner=ANA, due=utc_now() + HOUR)
    assert await inbox.postpone_partition(PARTITION, utc_now() + 2 * HOUR, max_delay=3 * HOUR)
    assert not await inbox.postpone_partition(PARTITION, utc_now() + HOUR, max_delay=3 * HOUR)
    assert await inbox.postpone_partition(PARTITION, utc_now() + 9 * HOUR, max_delay=3 * HOUR)
    assert 2.9 * HOUR < await get_due_delay(redis) <= 3 * HOUR


async def test_an_empty_or_leased_partition_is_not_postponed(inbox, claim_partition):
    assert not await inbox.postpone_partition(PARTITION, utc_now() + HOUR, max_delay=HOUR)
    await put_jobs(inbox, ANA)
    await claim_partition()
    assert not await inbox.postpone_partition(PARTITION, utc_now() + HOUR, max_delay=HOUR)


async def test_a_full_partition_rejects_a_job_without_marking_it_seen(inbox, monkeypatch):
    monkeypatch.setattr(queue, "MAX_JOBS_PER_PARTITION", 2)
    await put_jobs(inbox, ANA, ANA)
    with pytest.raises(PartitionFullError, match="2 messages are already waiting"):
        await inbox.put(PARTITION, "third", "", owner=ANA)
    assert not await inbox.has_seen_job("third")


async def test_cancelling_a_future_head_lets_the_next_job_run(inbox, claim_partition):
    await inbox.put(PARTITION, "later", "", owner=ANA, due=utc_now() + HOUR)
    await put_jobs(inbox, BEN)
    assert await inbox.cancel_jobs(PARTITION, job_id="later") == 1
    assert get_payloads((await claim_partition()).jobs) == ["text 1"]


async def test_a_purge_deletes_only_the_owners_payloads_and_checkpoints(inbox, claim_partition, redis):
    await inbox.put(PARTITION, "1", "canary", owner=ANA)
    await inbox.put(PARTITION, "2", "kept", owner=ANA + "bel")
    await inbox.put("learn:ana", "3", "canary", owner=ANA, due=utc_now() + HOUR)
    claim = await claim_partition(lease_seconds=0)
    await claim.save_progress(draft="canary", reply="42")

    assert await inbox.purge_owner_jobs(ANA) == 2
    await claim.save_progress(draft="canary again", reply="43")

    assert claim.cancelled.is_set()
    assert "canary" not in await dump_hashes_and_lists(redis)
    next_claim = await claim_partition()
    assert next_claim.jobs == (Job("1", "", ANA, is_cancelled=True), Job("2", "kept", ANA + "bel"))
    assert next_claim.progress == {"reply": "43"}
    assert next_claim.cancelled.is_set()
    assert await inbox.purge_owner_jobs(ANA) == 0


async def test_the_next_claim_can_process_the_uncancelled_jobs_of_a_batch(inbox, claim_partition):
    await put_jobs(inbox, ANA, BEN)
    first_claim = await claim_partition()
    await first_claim.take_batch(2)
    await first_claim.schedule_retry(utc_now() + HOUR)
    await inbox.cancel_jobs(PARTITION, owner=ANA)
    second_claim = await claim_partition()
    await second_claim.save_progress(draft="for Ben")
    assert (second_claim.cancelled.is_set(), second_claim.progress["draft"]) == (False, "for Ben")


async def test_deleting_checkpoints_cancels_no_job(inbox, claim_partition):
    await put_jobs(inbox, ANA)
    await (await claim_partition(lease_seconds=0)).save_progress(draft="words", reply="42")
    await inbox.delete_checkpoints(ANA)
    next_claim = await claim_partition()
    assert (next_claim.progress, get_payloads(next_claim.jobs)) == ({"reply": "42"}, ["text 1"])


async def test_at_maxmemory_put_fails_and_purge_succeeds(inbox, claim_partition, redis):
    await put_jobs(inbox, ANA, ANA)
    await claim_partition()
    await redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(OutOfMemoryError):
            await inbox.put(PARTITION, "new", "", owner=ANA)
        assert await inbox.purge_owner_jobs(ANA) == 2
    finally:
        await redis.config_set("maxmemory", 0)
    assert not await inbox.has_seen_job("new")


async def test_depth_counts_only_due_partitions(inbox, claim_partition):
    for partition in (PARTITION, "slack:C2", "learn:ana"):
        await put_jobs(inbox, ANA, partition=partition)
    await inbox.put("slack:C3", "later", "", owner=ANA, due=utc_now() + HOUR)
    await claim_partition()

    async def has_nonzero_age():
        return (await inbox.get_stats()).oldest_age > timedelta(0)

    await wait_until(has_nonzero_age)
    total_stats = await inbox.get_stats()
    slack_stats = await inbox.get_stats("slack")
    assert (total_stats.partition_count, total_stats.depth) == (4, 2)
    assert (slack_stats.partition_count, slack_stats.depth) == (3, 1)
