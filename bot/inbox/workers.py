"""Claims partitions as they become due, runs a handler on each, and renews their leases."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta

import structlog
from redis import exceptions

from bot.inbox.claim import Claim
from bot.inbox.fair_share import FairShareQueue
from bot.inbox.keys import get_queue_name
from bot.inbox.queue import Inbox
from bot.inbox.results import LeaseLostError, LeaseStatus, PartitionSchedule
from bot.storage.connection import REDIS_ERRORS

log = structlog.get_logger()

MAX_ATTEMPTS_PER_JOB = 20
"""About an hour of retries. A batch that still fails is dropped, so that it does not block its partition forever."""
_MAX_BACKOFF_SECONDS = 300
_REDIS_OUTAGE_ERRORS = (exceptions.ConnectionError, exceptions.OutOfMemoryError)
"""These do not count as attempts. If they did, a job's backoff would outlast the outage by minutes."""
_OUTAGE_RETRY_DELAY = timedelta(seconds=2)
_POLL_INTERVAL_SECONDS = 1.0
"""Polling finds the partitions of a process that died before it could send a wakeup."""
_RENEWAL_INTERVAL_SECONDS = 0.5
"""Much shorter than a lease requires, because a renewal also reports cancellations made by other processes."""
_REDIS_FAILURE_PAUSE_SECONDS = 0.25
_CANCELLATION_TIMEOUT_SECONDS = 2
"""How long `drain` waits for cancelled handlers to release their leases."""


@dataclass(slots=True)
class _ActiveClaim:
    claim: Claim
    task: asyncio.Task[None]
    is_aborted: bool = False
    """Not `task.cancelling()`, which is also true while a handler unwinds from a timeout or cancellation of its own."""

    def abort_handler(self) -> None:
        if not self.is_aborted:
            self.is_aborted = True
            self.task.cancel()

    def abort_after_lease_loss(self) -> None:
        if self.claim.is_open:
            log.warning("lease_lost", partition=self.claim.partition)
            self.claim.mark_lease_lost()
            self.abort_handler()


class WorkerPool:
    """Runs `handler` on the partitions of `queues`, at most `concurrency` at a time.

    If the handler returns with its claim still open, the batch is finished. If it raises, the batch is retried: with
    exponential backoff, or after a fixed delay if Redis was unreachable or full. If its lease is lost, it is cancelled.
    """

    def __init__(
        self,
        inbox: Inbox,
        handler: Callable[[Claim], Awaitable[None]],
        *,
        queues: Iterable[str],
        concurrency: int = 200,
        lease_ttl: timedelta = timedelta(seconds=10),
    ) -> None:
        self._inbox = inbox
        self._clock = inbox.clock
        self._handler = handler
        self._queues = tuple(dict.fromkeys(queues))
        self._lease_ttl = lease_ttl
        self._slots = FairShareQueue(concurrency)
        self._tasks: set[asyncio.Task[None]] = set()
        self._active_claims_by_token: dict[str, _ActiveClaim] = {}
        self._last_poll_ms = 0
        """On Redis's clock."""
        self._next_poll_at = 0.0
        """A `time.monotonic()` value."""
        self._poll_rescheduled = asyncio.Event()
        self._slot_released = asyncio.Event()
        self._drained = asyncio.Event()
        self._is_draining = False
        self._is_redis_down = False

    async def run(self) -> None:
        """Process jobs until `drain` completes, surviving Redis failures. Cancelling this call is like `drain(0)`."""
        self._inbox.local_pools.add(self)
        try:
            async with asyncio.TaskGroup() as group:
                steps = (self._poll_partitions, self._wait_for_wakeup, self._renew_leases)
                loop_tasks = [group.create_task(self._run_forever(step)) for step in steps]
                await self._drained.wait()
                for task in loop_tasks:
                    task.cancel()
        finally:
            self._inbox.local_pools.remove(self)
            await self.drain(0)

    async def drain(self, timeout: float) -> None:
        """Stop claiming and wait up to `timeout` seconds, then cancel the remaining handlers and release the leases."""
        self._is_draining = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        for active in self._active_claims_by_token.values():
            active.abort_handler()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CANCELLATION_TIMEOUT_SECONDS)
        self._drained.set()

    # The `LocalWorkerPool` protocol

    def has_capacity(self, partition: str, owner: str) -> bool:
        return get_queue_name(partition) in self._queues and not self._is_draining and self._slots.has_capacity(owner)

    def notify_scheduled(self, partition: str, schedule: PartitionSchedule) -> None:
        if get_queue_name(partition) not in self._queues:
            return
        if schedule.delay_seconds:
            self._schedule_poll(schedule.delay_seconds)
        else:
            self._slots.add(partition, schedule.head_owner)
            self._start_workers()

    def notify_cancelled(self, claim_token: str) -> None:
        if active := self._active_claims_by_token.get(claim_token):
            active.claim.cancelled.set()

    # Background loops

    async def _run_forever(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except REDIS_ERRORS:
                self._record_redis_failure()
                await asyncio.sleep(_REDIS_FAILURE_PAUSE_SECONDS)

    def _record_redis_failure(self) -> None:
        self._last_poll_ms = 0  # The next poll must return any partition whose claim failed.
        if not self._is_redis_down:
            log.warning("inbox_redis_unavailable", exc_info=True)
        self._is_redis_down = True

    def _schedule_poll(self, delay_seconds: float) -> None:
        """Make the next poll happen within `delay_seconds`."""
        poll_at = time.monotonic() + delay_seconds
        if poll_at < self._next_poll_at:
            self._next_poll_at = poll_at
            self._poll_rescheduled.set()

    async def _wait_for_poll_time(self) -> None:
        while (remaining_seconds := self._next_poll_at - time.monotonic()) > 0:
            self._poll_rescheduled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining_seconds):
                    await self._poll_rescheduled.wait()

    async def _poll_partitions(self) -> None:
        await self._wait_for_poll_time()
        self._next_poll_at = time.monotonic() + _POLL_INTERVAL_SECONDS
        # A backlog is read once and kept in `_slots`. Reading it on every poll would take quadratic time.
        since_ms = self._last_poll_ms if self._slots.has_waiting_partitions else 0
        result = await self._inbox.scripts.poll_partitions(queues=self._queues, since_ms=since_ms)
        self._last_poll_ms = result.polled_at_ms
        if self._is_redis_down:
            log.info("inbox_redis_recovered")
        self._is_redis_down = False
        if result.next_delay_seconds is not None:
            self._schedule_poll(result.next_delay_seconds)
        if result.head_owners:
            # Skip this pool's own leases, which can expire during an outage. Renewal decides whether they are lost.
            claims = (active.claim for active in self._active_claims_by_token.values())
            leased_partitions = {claim.partition for claim in claims if claim.is_open}
            for partition, owner in result.head_owners.items():
                if partition not in leased_partitions:
                    self._slots.add(partition, owner)
        self._start_workers()

    async def _wait_for_wakeup(self) -> None:
        # A wakeup reaches only one process, so leave it for a process that has a free slot.
        while self._slots.is_full or self._is_draining:
            self._slot_released.clear()
            await self._slot_released.wait()
        if await self._inbox.wait_for_wakeup(self._queues):
            self._schedule_poll(0)

    async def _renew_leases(self) -> None:
        lease_seconds = self._lease_ttl.total_seconds()
        await asyncio.sleep(min(_RENEWAL_INTERVAL_SECONDS, lease_seconds / 4))
        renewable = [
            active for active in self._active_claims_by_token.values() if active.claim.is_open and not active.is_aborted
        ]
        if not renewable:
            return
        requested_at = time.monotonic()
        leases = [(active.claim.partition, active.claim.token) for active in renewable]
        try:
            statuses = await self._inbox.scripts.renew_leases(leases=leases, lease_ttl=self._lease_ttl)
        except REDIS_ERRORS:
            # Another process may still reach Redis, and will claim the partitions whose leases have expired.
            for active in renewable:
                if active.claim.is_lease_expired():
                    active.abort_after_lease_loss()
            raise
        for active, status in zip(renewable, statuses, strict=True):
            if status is LeaseStatus.LOST:
                active.abort_after_lease_loss()
            else:
                active.claim.record_renewal(requested_at + lease_seconds)
            if status is LeaseStatus.CANCELLED:
                active.claim.cancelled.set()

    # Workers

    def _start_workers(self) -> None:
        while not self._is_draining and (assignment := self._slots.acquire_slot()):
            task = asyncio.create_task(self._run_worker(*assignment), context=Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run_worker(self, partition: str, owner: str) -> None:
        try:
            if claim := await self._inbox.claim_partition(partition, self._lease_ttl):
                await self._process_claim(claim)
        except LeaseLostError:
            log.warning("lease_lost", partition=partition)
        except REDIS_ERRORS:
            self._record_redis_failure()
        finally:
            self._slots.release_slot(owner)
            self._slot_released.set()
            self._start_workers()

    async def _process_claim(self, claim: Claim) -> None:
        """Run the handler with `claim` registered for renewal, and release the lease if this task is cancelled."""
        if self._is_draining:
            await claim.schedule_retry(self._clock(), counts_as_attempt=False)
            return
        task = asyncio.current_task()
        assert task is not None
        self._active_claims_by_token[claim.token] = _ActiveClaim(claim, task)
        try:
            await self._run_handler(claim)
        except asyncio.CancelledError:
            if claim.is_open:
                await claim.schedule_retry(self._clock(), counts_as_attempt=not self._is_draining)
            raise
        finally:
            del self._active_claims_by_token[claim.token]

    async def _run_handler(self, claim: Claim) -> None:
        try:
            await self._handler(claim)
        except LeaseLostError:
            raise
        except _REDIS_OUTAGE_ERRORS:
            self._record_redis_failure()
            if claim.is_open:
                await claim.schedule_retry(self._clock() + _OUTAGE_RETRY_DELAY, counts_as_attempt=False)
        except Exception:
            log.exception("job_failed", partition=claim.partition, job_id=claim.jobs[0].id, attempt=claim.attempt)
            if claim.is_open and claim.attempt < MAX_ATTEMPTS_PER_JOB:
                backoff = timedelta(seconds=min(2**claim.attempt / 4, _MAX_BACKOFF_SECONDS))
                await claim.schedule_retry(self._clock() + backoff)
            elif claim.is_open:
                log.error("job_dropped", partition=claim.partition, job_id=claim.jobs[0].id)
        if claim.is_open:
            await claim.finish_jobs()
