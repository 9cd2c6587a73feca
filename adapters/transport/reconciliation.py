"""Schedules reconciliations, which compare stored messages with the platform's to find missed edits and deletions."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from datetime import datetime

import structlog

from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

MAX_REQUESTS_PER_RECONCILIATION = 200
RETRY_DELAYS_SECONDS = (5.0, 60.0)


class RequestLimitError(Exception):
    """The reconciliation may make no more requests."""


class ReconciliationScheduler[Key: Hashable]:
    """Runs `reconcile(key, gap_start)` in the background, at most once at a time for each key."""

    def __init__(
        self, reconcile: Callable[[Key, datetime], Awaitable[None]], background_tasks: BackgroundTasks
    ) -> None:
        self._reconcile = reconcile
        self._background_tasks = background_tasks
        self._gap_starts: dict[Key, datetime] = {}
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    @property
    def is_complete(self) -> bool:
        return not self._gap_starts

    def add_gap(self, key: Key, gap_start: datetime) -> None:
        """Record a gap, and cancel the running reconciliation of `key`. The next one also covers that one's gap."""
        self._gap_starts[key] = min(gap_start, self._gap_starts.get(key, gap_start))
        if task := self._tasks.pop(key, None):
            task.cancel()

    def start_reconciliation(self, key: Key) -> None:
        """Reconcile the gap that `add_gap` recorded for `key`."""
        self._tasks[key] = self._background_tasks.start_task(self._reconcile_with_retries(key))

    async def _reconcile_with_retries(self, key: Key) -> None:
        for delay_seconds in (0, *RETRY_DELAYS_SECONDS):
            await asyncio.sleep(delay_seconds)
            try:
                await self._reconcile(key, self._gap_starts[key])
                break
            except Exception as error:  # noqa: BLE001 - a platform outage, or any error from the event sink
                log.warning("reconciliation_failed", workspace=str(key), error=type(error).__name__)
        del self._gap_starts[key], self._tasks[key]
