import asyncio
from datetime import timedelta

from bot.spending.rate_limit import MessageRateLimiter, NoticeDeduplicator
from memory.domain.owner import Owner
from tests.support.claude_calls import ANA, MIDNIGHT, NOON

BEN = Owner("slack", "T1", "ben")


async def test_a_burst_is_limited_per_member_for_one_minute(redis):
    now = NOON
    limiter = MessageRateLimiter(redis, 20, clock=lambda: now)
    assert sum(await asyncio.gather(*(limiter.try_acquire(ANA, str(index)) for index in range(50)))) == 20
    assert await limiter.try_acquire(BEN, "0")
    now += timedelta(seconds=59)
    assert not await limiter.try_acquire(ANA, "later")
    now += timedelta(seconds=1)
    assert await limiter.try_acquire(ANA, "later")


async def test_a_retried_message_counts_once(redis):
    limiter = MessageRateLimiter(redis, 2)
    assert [await limiter.try_acquire(ANA, message_id) for message_id in "aabac"] == [True, True, True, True, False]


async def test_each_notice_is_claimed_by_one_message_which_keeps_it_on_retry(redis):
    deduplicator = NoticeDeduplicator(redis, clock=lambda: NOON)
    attempts = [(ANA, "cap", "1"), (ANA, "cap", "2"), (ANA, "cap", "1"), (ANA, "rate", "2"), (BEN, "cap", "3")]
    results = [await deduplicator.claim_notice(*args, until=MIDNIGHT) for args in attempts]
    assert results == [True, False, True, True, True]
    assert 43_000 < await redis.ttl("tactful:told:slack:T1:ana:cap") <= 43_200
