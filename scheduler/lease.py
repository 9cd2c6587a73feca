"""The lease that lets only one scheduler run at a time. It expires soon after its holder dies."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import structlog
from redis.asyncio import Redis
from redis.asyncio.lock import Lock
from redis.exceptions import RedisError

LEASE_KEY = "tactful:night:lease"
LEASE_TTL = timedelta(seconds=20)
_RENEWALS_PER_TTL = 5
_POLLS_PER_TTL = 40

log = structlog.get_logger()


@asynccontextmanager
async def hold_lease(redis: Redis, ttl: timedelta, on_renewal: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Wait for the lease, and hold it during the block. `on_renewal` is awaited after each renewal.

    If the lease is lost, the block is cancelled and an `ExceptionGroup` with the cause is raised.
    """
    ttl_seconds = ttl.total_seconds()
    lock = redis.lock(LEASE_KEY, timeout=ttl_seconds, sleep=ttl_seconds / _POLLS_PER_TTL, thread_local=False)
    if not await lock.acquire(blocking=False):
        log.info("waiting_for_scheduler_lease")
        await lock.acquire()

    async def renew_forever() -> None:
        while True:
            await asyncio.sleep(ttl_seconds / _RENEWALS_PER_TTL)
            await lock.reacquire()
            await on_renewal()

    try:
        async with asyncio.TaskGroup() as task_group:
            renewal_task = task_group.create_task(renew_forever())
            yield
            renewal_task.cancel()
    finally:
        await _release_shielded(lock)


async def _release_shielded(lock: Lock) -> None:
    """Release `lock`, deferring cancellation until it is done. Otherwise the next scheduler must wait for its TTL."""

    async def release_lock() -> None:
        with suppress(RedisError):  # The lease has expired, or will soon.
            await lock.release()

    release_task = asyncio.create_task(release_lock())
    was_cancelled = False
    while not release_task.done():
        try:
            await asyncio.shield(release_task)
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled:
        raise asyncio.CancelledError
