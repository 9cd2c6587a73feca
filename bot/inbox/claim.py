"""One worker's lease on one partition."""

import asyncio
import math
import time
from collections.abc import Awaitable, Mapping, Sequence
from datetime import datetime

from bot.inbox.local_pools import LocalPoolRegistry
from bot.inbox.results import Job, LeaseStatus, PartitionSchedule
from bot.inbox.scripts import InboxScripts


class Claim:
    """Gives a handler the jobs at the head of a partition. The ones that it processes together are its batch.

    Every method that writes to Redis raises `LeaseLostError` if another worker holds the lease or it was released.
    """

    def __init__(
        self,
        *,
        scripts: InboxScripts,
        local_pools: LocalPoolRegistry,
        partition: str,
        token: str,
        attempt: int,
        is_first_attempt: bool,
        jobs_by_number: dict[int, Job],
        progress: dict[str, str],
        lease_expires_at: float,
    ) -> None:
        self.partition = partition
        self.token = token
        self.attempt = attempt
        """The number of this attempt at the batch, from 1. An attempt that ended in a crash counts."""
        self.is_first_attempt = is_first_attempt
        """False after any earlier attempt at the batch, even one that did not count and saved nothing."""
        self.cancelled = asyncio.Event()
        """Set when a job in the batch is cancelled during this attempt, or initially if all were cancelled before."""
        self._scripts = scripts
        self._local_pools = local_pools
        self._progress = progress
        self._is_open = True
        self._lease_expires_at = lease_expires_at
        """The earliest `time.monotonic()` value at which the lease can expire. Infinite once it is released."""
        self._set_jobs(jobs_by_number)

    @property
    def is_open(self) -> bool:
        """False once `finish_jobs`, `schedule_retry` or `mark_lease_lost` has been called."""
        return self._is_open

    @property
    def jobs(self) -> Sequence[Job]:
        """The partition's first 25 jobs in order, as of the claim or the last `take_batch`. Never empty."""
        return tuple(self._jobs_by_number.values())

    @property
    def progress(self) -> Mapping[str, str]:
        """The fields that this and earlier attempts saved. It contains `taken` once one called `take_batch`."""
        return self._progress

    @property
    def batch_size(self) -> int:
        """How many of `jobs` are in the batch."""
        return int(self._progress.get("taken", 1))

    def is_lease_expired(self) -> bool:
        """Return whether another worker may hold the lease by now. A renewal can still show that none does."""
        return time.monotonic() > self._lease_expires_at

    def record_renewal(self, lease_expires_at: float) -> None:
        """Record the new expiry time, unless the lease was released while the renewal was in flight."""
        if self._is_open:
            self._lease_expires_at = lease_expires_at

    def mark_lease_lost(self) -> None:
        self._is_open = False

    async def take_batch(self, count: int) -> Sequence[Job]:
        """Make the first `count` of `jobs` the batch, and return it. Jobs removed by a cancellation are omitted."""
        job_numbers = list(self._jobs_by_number)[: max(count, 1)]
        result = await self._scripts.take_batch(
            partition=self.partition, token=self.token, last_job_number=job_numbers[-1]
        )
        self._progress["taken"] = str(result.batch_size)
        self._set_jobs(result.jobs_by_number)
        return self.jobs[: result.batch_size]

    async def save_progress(self, **fields: str) -> None:
        """Save `fields` for the next attempt. Once this claim is cancelled, every field except `draft` is saved."""
        status = await self._scripts.save_progress(partition=self.partition, token=self.token, fields=fields)
        self._progress |= fields
        if status is LeaseStatus.CANCELLED:
            self._progress.pop("draft", None)
            self.cancelled.set()

    async def finish_jobs(self) -> None:
        """Remove the batch and its progress, and release the lease so that the next job can run."""
        await self._release_lease(
            self._scripts.finish_jobs(partition=self.partition, token=self.token, needs_wakeup=self._needs_wakeup())
        )

    async def schedule_retry(self, due_at: datetime, *, counts_as_attempt: bool = True) -> None:
        """Release the lease, and keep the batch and its progress for another attempt at `due_at`.

        If `counts_as_attempt` is false, the next attempt has the same number as this one.
        """
        await self._release_lease(
            self._scripts.schedule_retry(
                partition=self.partition,
                token=self.token,
                needs_wakeup=self._needs_wakeup(),
                due_at=due_at,
                counts_as_attempt=counts_as_attempt,
            )
        )

    async def _release_lease(self, script_call: Awaitable[PartitionSchedule | None]) -> None:
        # Close the claim first, so that a concurrent renewal does not treat the released lease as lost.
        was_open = self._is_open
        self._is_open = False
        try:
            schedule = await script_call
        except BaseException:
            self._is_open = was_open
            raise
        self._lease_expires_at = math.inf
        if schedule:
            self._local_pools.notify_scheduled(self.partition, schedule)

    def _needs_wakeup(self) -> bool:
        return self._local_pools.needs_remote_wakeup(self.partition, self.jobs[-1].owner)

    def _set_jobs(self, jobs_by_number: dict[int, Job]) -> None:
        self._jobs_by_number = jobs_by_number
        if all(job.is_cancelled for job in self.jobs[: self.batch_size]):
            self.cancelled.set()
