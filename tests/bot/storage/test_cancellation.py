"""The background loops end only by cancellation, so no Redis call may swallow one."""

import asyncio
import itertools

import pytest
from redis.asyncio import Redis

from bot.storage.autopipeline import AutoPipelineRedis

CALLS = {
    "command": lambda client: client.get("key"),
    "transaction": lambda client: client.pipeline().get("key").execute(),
}


@pytest.mark.parametrize("client_class", [Redis, AutoPipelineRedis])
@pytest.mark.parametrize("call_name", CALLS)
async def test_a_cancellation_at_any_event_loop_iteration_propagates(redis_url, client_class, call_name):
    for iteration_count in itertools.count():
        # With socket_timeout, redis-py writes under asyncio.wait_for.
        async with client_class.from_url(redis_url, socket_timeout=5) as client:
            task = asyncio.create_task(CALLS[call_name](client))
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            if not task.cancel():
                task.result()
                break
            await asyncio.wait([task])
            assert task.cancelled(), f"cancellation swallowed after {iteration_count} iterations"
    assert iteration_count > 1
