import asyncio
from datetime import timedelta

import pytest

from bot.inbox import Inbox, WorkerPool
from tests.support.inbox import PARTITION


@pytest.fixture
def inbox(redis):
    return Inbox(redis)


@pytest.fixture
def claim_partition(inbox):
    """Return a function that claims a partition directly, without a worker pool."""

    async def claim_partition(partition=PARTITION, lease_seconds=60):
        return await inbox.claim_partition(partition, timedelta(seconds=lease_seconds))

    return claim_partition


@pytest.fixture
async def start_pool(redis):
    """Return a function that runs a pool until the test ends. A pool on its own `Inbox` simulates another process."""
    tasks = []

    def start_pool(inbox, handler, *, queues=("slack",), **options):
        pool = WorkerPool(inbox, handler, queues=queues, **options)
        tasks.append(asyncio.create_task(pool.run()))
        return pool

    yield start_pool
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        assert not isinstance(result, Exception)
