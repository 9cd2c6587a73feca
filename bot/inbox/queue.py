"""Adds, changes, cancels, claims and lists jobs."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from redis.asyncio import Redis

from bot.inbox.claim import Claim
from bot.inbox.keys import OWNER_INDEX_KEY, QUEUE_NAMES_KEY, PartitionKeys, QueueKeys, build_deduplication_key
from bot.inbox.local_pools import LocalPoolRegistry
from bot.inbox.results import PutRejection
from bot.inbox.scripts import InboxScripts
from memory.clock import Clock, utc_now

DEDUPLICATION_TTL = timedelta(hours=26)
"""Slack redelivers an event for up to 24 hours."""
MAX_JOBS_PER_PARTITION = 1000
_WAKEUP_TIMEOUT_SECONDS = 2
"""Well below the client's socket timeout."""


class PartitionFullError(Exception):
    """The job was not queued, and its id was not marked as seen. The message is shown to the member."""


@dataclass(frozen=True, slots=True)
class QueueStats:
    partition_count: int
    """Partitions that contain a job, whether due, leased or scheduled for later."""
    depth: int
    """Partitions that are due and have no worker."""
    oldest_age: timedelta
    """How long the oldest of those has been due."""


class Inbox:
    """The job queue in Redis, as producers and operators use it.

    The attributes `clock`, `scripts` and `local_pools` are for `WorkerPool`, not for use outside this package.
    """

    def __init__(self, redis: Redis, clock: Clock = utc_now) -> None:
        self._redis = redis
        self.clock = clock
        self.scripts = InboxScripts(redis, clock)
        self.local_pools = LocalPoolRegistry()

    async def put(
        self, partition: str, job_id: str, payload: str, *, owner: str, due: datetime | None = None, dedupe: bool = True
    ) -> bool:
        """Append a job that starts no earlier than `due`, after the jobs ahead of it. Return False for a duplicate.

        With `dedupe`, `job_id` is accepted once per `DEDUPLICATION_TTL` across all partitions. Without it, `job_id` is
        a duplicate only while it waits in `partition`: a job in progress is queued again, because its worker may have
        missed the new work. Raises `PartitionFullError` if the partition already has `MAX_JOBS_PER_PARTITION` jobs.
        """
        result = await self.scripts.put_job(
            partition=partition,
            job_id=job_id,
            payload=payload,
            owner=owner,
            due_at=due,
            deduplication_ttl=DEDUPLICATION_TTL if dedupe else None,
            max_job_count=MAX_JOBS_PER_PARTITION,
            needs_wakeup=self.local_pools.needs_remote_wakeup(partition, owner),
        )
        if result is PutRejection.PARTITION_FULL:
            raise PartitionFullError(
                f"{MAX_JOBS_PER_PARTITION:,} messages are already waiting here; try again once they are answered."
            )
        if result is PutRejection.DUPLICATE:
            return False
        if result:
            self.local_pools.notify_scheduled(partition, result)
        return True

    async def has_seen_job(self, job_id: str) -> bool:
        """Return whether `job_id` was put with `dedupe` within the last `DEDUPLICATION_TTL`."""
        return bool(await self._redis.exists(build_deduplication_key(job_id)))

    async def postpone_partition(self, partition: str, until: datetime, *, max_delay: timedelta) -> bool:
        """Delay `partition` to `until`, but no more than `max_delay` after its head job was put.

        Return False if that is no later than its current due time, if it is empty, or if a worker has started on it.
        """
        return await self.scripts.postpone_partition(partition=partition, due_at=until, max_delay=max_delay)

    async def replace_payload(self, partition: str, job_id: str, payload: str) -> bool:
        """Replace the payload of a waiting job. Return False if the job is in progress or does not exist."""
        return await self.scripts.replace_payload(partition=partition, job_id=job_id, payload=payload)

    async def cancel_jobs(self, partition: str, *, job_id: str | None = None, owner: str | None = None) -> int:
        """Cancel the jobs that match both `job_id` and `owner`, where None matches any, and return their count.

        A waiting job is removed. A job in progress loses its payload and the progress field `draft`, and its claim's
        `cancelled` event is set: immediately in this process, and within a second in another.
        """
        result = await self.scripts.cancel_jobs(partition=partition, job_id=job_id, owner=owner)
        if result.claim_token:
            self.local_pools.notify_cancelled(result.claim_token)
        return result.cancelled_count

    async def purge_owner_jobs(self, owner: str) -> int:
        """Cancel every job of `owner`, delete the checkpoints of their partitions, and return the job count."""
        cancelled_count = 0
        for partition in await self.list_partitions(owner):
            cancelled_count += await self.cancel_jobs(partition, owner=owner)
            await self._delete_checkpoint(partition)
        return cancelled_count

    async def delete_checkpoints(self, owner: str) -> None:
        """Delete the progress field `draft` wherever `owner` has a job. A running worker may save another."""
        for partition in await self.list_partitions(owner):
            await self._delete_checkpoint(partition)

    async def claim_partition(self, partition: str, lease_ttl: timedelta) -> Claim | None:
        """Lease `partition` for `lease_ttl`. Return None if it is not due or another worker claimed it first."""
        token = secrets.token_hex(8)
        requested_at = time.monotonic()
        result = await self.scripts.claim_partition(partition=partition, token=token, lease_ttl=lease_ttl)
        if result is None:
            return None
        return Claim(
            scripts=self.scripts,
            local_pools=self.local_pools,
            partition=partition,
            token=token,
            attempt=result.attempt,
            is_first_attempt=result.is_first_attempt,
            jobs_by_number=result.jobs_by_number,
            progress=result.progress,
            lease_expires_at=requested_at + lease_ttl.total_seconds(),
        )

    async def wait_for_wakeup(self, queues: Iterable[str]) -> bool:
        """Block until a script signals new work in one of `queues`. Return False after `_WAKEUP_TIMEOUT_SECONDS`."""
        keys = [QueueKeys.from_queue(queue).wakeup_list for queue in queues]
        return bool(await self._redis.blpop(keys, _WAKEUP_TIMEOUT_SECONDS))

    async def list_partitions(self, owner: str, *, prefix: str = "") -> list[str]:
        """Return the partitions that start with `prefix` and contain a job of `owner`."""
        return sorted({partition for partition, _ in await self._list_job_locations(owner, prefix)})

    async def list_payloads(self, owner: str) -> list[str]:
        """Return the payloads of the jobs of `owner` that are waiting or in progress."""
        async with self._redis.pipeline(transaction=False) as pipeline:
            for partition, job_number in await self._list_job_locations(owner):
                pipeline.hget(PartitionKeys.from_partition(partition).state, f"payload:{job_number}")
            return [payload.decode() for payload in await pipeline.execute() if payload]

    async def list_queues(self) -> list[str]:
        names: Any = await self._redis.smembers(QUEUE_NAMES_KEY)
        return sorted(name.decode() for name in names)

    async def get_stats(self, *queues: str) -> QueueStats:
        """Return the combined statistics of `queues`, or of all queues if none is passed."""
        seconds, microseconds = await self._redis.time()
        now_ms = seconds * 1000 + microseconds // 1000
        partition_count = depth = 0
        oldest_due_ms = now_ms
        for queue in queues or await self.list_queues():
            due_key = QueueKeys.from_queue(queue).due
            async with self._redis.pipeline(transaction=False) as pipeline:
                pipeline.zcard(due_key)
                pipeline.zcount(due_key, "-inf", now_ms)
                pipeline.zrange(due_key, 0, 0, withscores=True)
                total_count, due_count, earliest_entries = await pipeline.execute()
            partition_count += total_count
            depth += due_count
            for _, due_ms in earliest_entries:
                oldest_due_ms = min(oldest_due_ms, due_ms)
        return QueueStats(partition_count, depth, timedelta(milliseconds=now_ms - oldest_due_ms))

    async def _delete_checkpoint(self, partition: str) -> None:
        await self._redis.hdel(PartitionKeys.from_partition(partition).progress, "draft")

    async def _list_job_locations(self, owner: str, partition_prefix: str = "") -> list[tuple[str, str]]:
        """Return (partition, job number) for each job of `owner`."""
        start = f"{owner}\n{partition_prefix}".encode()
        entries: Any = await self._redis.zrangebylex(OWNER_INDEX_KEY, b"[" + start, b"(" + start + b"\xff")
        return [_parse_index_entry(entry) for entry in entries]


def _parse_index_entry(entry: bytes) -> tuple[str, str]:
    # The partition name may itself contain newlines.
    _owner, _, location = entry.decode().partition("\n")
    partition, _, job_number = location.rpartition("\n")
    return partition, job_number
