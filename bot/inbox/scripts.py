"""Typed wrappers for the scripts in `lua/`. Each script's header comment states what it does."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.commands.core import AsyncScript

from bot.inbox.keys import PartitionKeys, QueueKeys, build_deduplication_key, get_queue_name
from bot.inbox.results import (
    BatchResult,
    CancelResult,
    ClaimResult,
    Job,
    LeaseLostError,
    LeaseStatus,
    PartitionSchedule,
    PollResult,
    PutRejection,
)
from memory.clock import Clock

_LUA_DIRECTORY = Path(__file__).with_name("lua")


class InboxScripts:
    """Runs the inbox's Lua scripts and parses their replies.

    Every method that takes the `token` of an existing lease raises `LeaseLostError` if it is no longer valid.
    """

    def __init__(self, redis: Redis, clock: Clock) -> None:
        def register_with_prelude(filename: str) -> AsyncScript:
            return redis.register_script(_read_script("prelude.lua") + _read_script(filename))

        self._clock = clock
        self._put = register_with_prelude("put.lua")
        self._postpone = register_with_prelude("postpone.lua")
        self._replace = register_with_prelude("replace.lua")
        self._cancel = register_with_prelude("cancel.lua")
        self._claim = register_with_prelude("claim.lua")
        self._take = register_with_prelude("take.lua")
        self._save = register_with_prelude("save.lua")
        self._finish = register_with_prelude("finish.lua")
        self._retry = register_with_prelude("retry.lua")
        self._poll = redis.register_script(_read_script("poll.lua"))
        self._renew = redis.register_script(_read_script("renew.lua"))

    async def put_job(
        self,
        *,
        partition: str,
        job_id: str,
        payload: str,
        owner: str,
        due_at: datetime | None,
        deduplication_ttl: timedelta | None,
        max_job_count: int,
        needs_wakeup: bool,
    ) -> PutRejection | PartitionSchedule | None:
        """Return the rejection, the schedule if the job is now the head, or None if it was queued behind others."""
        reply = await self._put(
            keys=[*PartitionKeys.from_partition(partition), build_deduplication_key(job_id)],
            args=[
                partition,
                get_queue_name(partition),
                job_id,
                payload,
                owner,
                self._compute_delay_ms(due_at) if due_at else 0,
                to_milliseconds(deduplication_ttl) if deduplication_ttl else 0,
                max_job_count,
                int(needs_wakeup),
            ],
        )
        return PutRejection(reply) if isinstance(reply, bytes) else _parse_schedule(reply)

    async def postpone_partition(self, *, partition: str, due_at: datetime, max_delay: timedelta) -> bool:
        """Return whether the due time moved later."""
        delay_ms = self._compute_delay_ms(due_at)
        return bool(await _run_on_partition(self._postpone, partition, delay_ms, to_milliseconds(max_delay)))

    async def replace_payload(self, *, partition: str, job_id: str, payload: str) -> bool:
        """Return whether the job was still waiting."""
        return bool(await _run_on_partition(self._replace, partition, job_id, payload))

    async def cancel_jobs(self, *, partition: str, job_id: str | None, owner: str | None) -> CancelResult:
        cancelled_count, token = await _run_on_partition(self._cancel, partition, job_id or "", owner or "")
        return CancelResult(cancelled_count, token.decode() or None)

    async def claim_partition(self, *, partition: str, token: str, lease_ttl: timedelta) -> ClaimResult | None:
        """Create a lease identified by `token`. Return None if the partition is empty, leased or not yet due."""
        reply = await _run_on_partition(self._claim, partition, token, to_milliseconds(lease_ttl))
        if not reply:
            return None
        attempt, job_rows, progress, was_claimed = reply
        return ClaimResult(attempt, not was_claimed, _parse_jobs(job_rows), _parse_pairs(progress))

    async def take_batch(self, *, partition: str, token: str, last_job_number: int) -> BatchResult:
        batch_size, job_rows = await _run_on_partition(self._take, partition, token, last_job_number)
        return BatchResult(batch_size, _parse_jobs(job_rows))

    async def save_progress(self, *, partition: str, token: str, fields: Mapping[str, str]) -> LeaseStatus:
        """Return `CANCELLED` if the field `draft` was skipped for that reason, and otherwise `HELD`."""
        is_cancelled = await _run_on_partition(self._save, partition, token, *chain.from_iterable(fields.items()))
        return LeaseStatus.CANCELLED if is_cancelled else LeaseStatus.HELD

    async def finish_jobs(self, *, partition: str, token: str, needs_wakeup: bool) -> PartitionSchedule | None:
        """Return the schedule of the next job, or None if the partition is now empty."""
        return _parse_schedule(await _run_on_partition(self._finish, partition, token, int(needs_wakeup)))

    async def schedule_retry(
        self, *, partition: str, token: str, needs_wakeup: bool, due_at: datetime, counts_as_attempt: bool
    ) -> PartitionSchedule | None:
        args = (token, int(needs_wakeup), self._compute_delay_ms(due_at), int(counts_as_attempt))
        return _parse_schedule(await _run_on_partition(self._retry, partition, *args))

    async def poll_partitions(self, *, queues: Iterable[str], since_ms: int) -> PollResult:
        """Return the partitions of `queues` that became due at or after `since_ms` on Redis's clock."""
        keys: list[str] = []
        for queue_keys in map(QueueKeys.from_queue, queues):
            keys += (queue_keys.due, queue_keys.head_owners)
        polled_at_ms, next_delay_ms, head_owners = await self._poll(keys=keys, args=[since_ms])
        next_delay_seconds = next_delay_ms / 1000 if next_delay_ms >= 0 else None
        return PollResult(polled_at_ms, next_delay_seconds, _parse_pairs(head_owners))

    async def renew_leases(self, *, leases: Iterable[tuple[str, str]], lease_ttl: timedelta) -> list[LeaseStatus]:
        """Extend each (partition, token) pair in `leases`, and return their statuses in the same order."""
        keys: list[str] = []
        args: list[str | int] = [to_milliseconds(lease_ttl)]
        for partition, token in leases:
            partition_keys = PartitionKeys.from_partition(partition)
            keys += (partition_keys.state, partition_keys.due)
            args += (partition, token)
        return [LeaseStatus(status) for status in await self._renew(keys=keys, args=args)]

    def _compute_delay_ms(self, due_at: datetime) -> int:
        # Scripts take a delay, not a timestamp, because Redis's clock may differ from this process's.
        return max(0, to_milliseconds(due_at - self._clock()))


def to_milliseconds(duration: timedelta) -> int:
    return math.ceil(duration / timedelta(milliseconds=1))


@cache
def _read_script(filename: str) -> str:
    return (_LUA_DIRECTORY / filename).read_text(encoding="utf-8")


async def _run_on_partition(script: AsyncScript, partition: str, *args: str | int) -> Any:
    reply = await script(keys=PartitionKeys.from_partition(partition), args=[partition, *args])
    if reply == b"lost":
        raise LeaseLostError(partition)
    return reply


def _parse_schedule(reply: Sequence[Any]) -> PartitionSchedule | None:
    if not reply:
        return None
    head_owner, delay_ms = reply
    return PartitionSchedule(head_owner.decode(), delay_ms / 1000)


def _parse_jobs(rows: Sequence[Any]) -> dict[int, Job]:
    return {
        number: Job(job_id.decode(), (payload or b"").decode(), owner.decode(), is_cancelled=payload is None)
        for number, job_id, owner, payload in rows
    }


def _parse_pairs(reply: Sequence[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(reply[::2], reply[1::2], strict=True)}
