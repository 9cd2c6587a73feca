"""Tests of the scheduler's lease."""

import asyncio

import pytest

from scheduler.lease import LEASE_KEY, LEASE_TTL, hold_lease


async def test_cancellation_during_the_release_still_frees_the_lease(redis, monkeypatch):
    execute_command = redis.execute_command

    async def cancel_during_release(name, *arguments, **options):
        if name == "EVALSHA":
            holder_task.cancel()
            await asyncio.sleep(0)
        return await execute_command(name, *arguments, **options)

    async def acquire_and_release():
        async with hold_lease(redis, LEASE_TTL, redis.ping):
            monkeypatch.setattr(redis, "execute_command", cancel_during_release)

    holder_task = asyncio.create_task(acquire_and_release())
    with pytest.raises(asyncio.CancelledError):
        await holder_task
    assert not await redis.exists(LEASE_KEY)
