import asyncio
from types import SimpleNamespace

from bot.platform_state import heartbeats
from tests.support.factories import FakeClock
from tests.support.waiting import wait_until


async def test_heartbeat_is_not_advanced_until_stale_sockets_time_out_after_suspension(redis, monkeypatch):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_SECONDS", 0.001)
    clock = FakeClock()
    readings = []

    def read_and_record_time():
        readings.append(clock())
        return clock()

    async def get_heartbeat_after(seconds):
        clock.advance(seconds=seconds)
        await wait_until(lambda: readings.count(clock()) > 2)
        return await store.get_last_heartbeat("slack")

    store = heartbeats.HeartbeatStore(redis, read_and_record_time)
    adapter = SimpleNamespace(platform="slack", is_ready=True, is_backfill_complete=True)
    heartbeat_task = asyncio.create_task(store.run_heartbeat([adapter]))
    try:
        await get_heartbeat_after(0)
        assert (before_suspension := await get_heartbeat_after(2)) == clock()
        assert await get_heartbeat_after(3600) == before_suspension
        assert [await get_heartbeat_after(10) for _ in range(12)][-2:] == [before_suspension, clock()]
    finally:
        heartbeat_task.cancel()


async def test_heartbeat_is_not_written_until_backfill_completes(redis, monkeypatch):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_SECONDS", 0.001)
    backfilling_adapter = SimpleNamespace(platform="a", is_ready=True, is_backfill_complete=False)
    ready_adapter = SimpleNamespace(platform="b", is_ready=True, is_backfill_complete=True)
    store = heartbeats.HeartbeatStore(redis, FakeClock())
    heartbeat_task = asyncio.create_task(store.run_heartbeat([backfilling_adapter, ready_adapter]))
    try:
        await wait_until(lambda: store.get_last_heartbeat("b"))
        assert await store.get_last_heartbeat("a") is None
        backfilling_adapter.is_backfill_complete = True
        await wait_until(lambda: store.get_last_heartbeat("a"))
    finally:
        heartbeat_task.cancel()
