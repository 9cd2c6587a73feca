import asyncio

from adapters.transport.cache import TtlCache
from adapters.transport.tasks import BackgroundTasks
from tests.support.waiting import wait_until


def make_loader(value, gate=None):
    async def load():
        if gate:
            await gate.wait()
        return value

    return load


async def test_a_load_started_before_invalidation_is_not_cached():
    cache = TtlCache(60, lambda: 0, BackgroundTasks())
    gate = asyncio.Event()
    stale_load = cache.refresh_entry("room", make_loader("open", gate))
    cache.invalidate("room")
    assert await cache.get("room", make_loader("closed")) == "closed"
    gate.set()
    await stale_load
    assert cache.peek("room") == "closed"


async def test_an_entry_in_use_is_refreshed_before_it_expires_and_is_never_served_expired():
    now = 0
    cache = TtlCache(60, lambda: now, BackgroundTasks())
    cache.put("room", "old")
    now = 50
    assert await cache.get("room", make_loader("renewed")) == "old"
    await wait_until(lambda: cache.peek("room") == "renewed")
    now = 110
    assert await cache.get("room", make_loader("new")) == "new"


def test_the_oldest_entry_is_evicted_when_the_cache_is_full():
    cache = TtlCache(60, lambda: 0, BackgroundTasks(), max_entries=2)
    for key in "abc":
        cache.put(key, key)
    assert cache.list_values() == ["b", "c"]
