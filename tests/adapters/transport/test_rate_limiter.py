import asyncio
import heapq
import itertools
import weakref

from adapters.transport.rate_limiter import RateLimit, RateLimiter


class VirtualClock:
    """A clock that advances to the next wakeup time whenever all tasks are waiting."""

    def __init__(self):
        self.now = 0.0
        self._sleepers = []
        self._order = itertools.count()

    def create_limiter(self, max_calls, window_seconds):
        return RateLimiter(RateLimit(max_calls, window_seconds), clock=lambda: self.now, sleep=self.sleep)

    async def sleep(self, seconds):
        wakeup = asyncio.Event()
        heapq.heappush(self._sleepers, (self.now + seconds + 1e-9, next(self._order), wakeup))
        await wakeup.wait()

    async def run(self, *jobs):
        all_jobs = asyncio.gather(*jobs)
        while not all_jobs.done():
            for _ in range(5):
                await asyncio.sleep(0)
            if self._sleepers and not all_jobs.done():
                self.now, _, wakeup = heapq.heappop(self._sleepers)
                wakeup.set()
        return await all_jobs


async def test_a_hundred_replies_stay_within_the_limit_and_all_finish():
    clock = VirtualClock()
    call_times = []
    limiter = clock.create_limiter(50, 60)

    async def send_reply():
        for acquire in (limiter.acquire_preview, limiter.acquire_preview, limiter.acquire):
            await acquire("workspace")
            call_times.append(clock.now)

    await clock.run(*(send_reply() for _ in range(100)))
    assert len(call_times) == 300
    assert all(later - earlier >= 60 for earlier, later in zip(call_times, call_times[50:], strict=False))


async def test_a_final_text_does_not_wait_behind_previews():
    clock = VirtualClock()
    limiter = clock.create_limiter(50, 60)

    async def send_final_text():
        await clock.sleep(100)
        requested_at = clock.now
        await limiter.acquire("workspace")
        return clock.now - requested_at

    *_, wait_seconds = await clock.run(*(limiter.acquire_preview("workspace") for _ in range(100)), send_final_text())
    assert wait_seconds == 0


async def test_a_waiting_final_text_gets_the_next_permit():
    clock = VirtualClock()
    order = []
    limiter = clock.create_limiter(1, 1)

    async def make_call(acquire, name):
        await acquire("channel")
        order.append(name)

    await clock.run(
        make_call(limiter.acquire, "first"),
        make_call(limiter.acquire_preview, "preview"),
        make_call(limiter.acquire, "final"),
    )
    assert order == ["first", "final", "preview"]


def test_keys_are_limited_separately_and_a_retry_after_expires():
    clock = VirtualClock()
    limiter = clock.create_limiter(2, 60)
    limiter.apply_retry_after("held", 30)
    assert [limiter.try_acquire(key) for key in ("a", "a", "a", "b", "held")] == [True, True, False, True, False]
    clock.now = 31
    assert limiter.try_acquire("held")


def test_a_rejected_call_consumes_no_permit():
    clock = VirtualClock()
    limiter = clock.create_limiter(2, 60)
    assert [limiter.try_acquire("a") for _ in range(2)] == [True, True]
    limiter.apply_retry_after("a", 1)
    clock.now = 2
    assert [limiter.try_acquire("a") for _ in range(2)] == [True, False]


async def test_previews_get_only_their_fraction_of_each_keys_limit():
    clock = VirtualClock()
    limiter = clock.create_limiter(2, 60)
    await clock.run(limiter.acquire_preview("a"), limiter.acquire_preview("b"))
    assert clock.now == 0
    await clock.run(limiter.acquire_preview("a"))
    assert clock.now >= 60


async def test_previews_back_off_for_longer_than_the_retry_after():
    clock = VirtualClock()
    limiter = clock.create_limiter(50, 60)
    assert limiter.try_acquire("a")
    limiter.apply_retry_after("a", 1)
    clock.now = 2
    assert limiter.try_acquire("a")
    await clock.run(limiter.acquire_preview("a"))
    assert 2 < clock.now <= 20


def test_idle_keys_are_evicted():
    clock = VirtualClock()
    limiter = clock.create_limiter(5, 5)
    key = frozenset({"channel"})
    reference = weakref.ref(key)
    limiter.try_acquire(key)
    del key
    assert reference() is not None
    clock.now = 6
    limiter.try_acquire("another")
    assert reference() is None
