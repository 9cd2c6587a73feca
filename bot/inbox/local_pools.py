"""Notifies the worker pools of this process directly, which saves a round trip through Redis."""

from typing import Protocol

from bot.inbox.results import PartitionSchedule


class LocalWorkerPool(Protocol):
    def has_capacity(self, partition: str, owner: str) -> bool:
        """Return whether the pool would start a job of `owner` in `partition` immediately."""

    def notify_scheduled(self, partition: str, schedule: PartitionSchedule) -> None:
        """Tell the pool when `partition` can be claimed."""

    def notify_cancelled(self, claim_token: str) -> None:
        """Tell the pool that a job in the batch of the claim with `claim_token` was cancelled."""


class LocalPoolRegistry:
    def __init__(self) -> None:
        self._pools: list[LocalWorkerPool] = []

    def add(self, pool: LocalWorkerPool) -> None:
        self._pools.append(pool)

    def remove(self, pool: LocalWorkerPool) -> None:
        self._pools.remove(pool)

    def needs_remote_wakeup(self, partition: str, owner: str) -> bool:
        """Return whether another process must be woken, because no local pool has capacity for the job."""
        return not any(pool.has_capacity(partition, owner) for pool in self._pools)

    def notify_scheduled(self, partition: str, schedule: PartitionSchedule) -> None:
        for pool in self._pools:
            pool.notify_scheduled(partition, schedule)

    def notify_cancelled(self, claim_token: str) -> None:
        for pool in self._pools:
            pool.notify_cancelled(claim_token)
