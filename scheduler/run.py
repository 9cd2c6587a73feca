"""One pass of the nightly job over the owners who are due."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field

import structlog

from memory.domain.owner import Owner
from memory.nightly.context import NightlyResult
from memory.nightly.job import NightlyJob
from scheduler.report import NightlyReport

type MaintenanceTask = Callable[[], Awaitable[object]]
type ProgressCallback = Callable[[NightlyReport, Owner, NightlyResult], None]

MAX_CONSECUTIVE_MODEL_FAILURES = 16
"""After an outage for this many owners in a row, the run only removes expired records, and the owners stay due."""

log = structlog.get_logger()


@dataclass(slots=True, kw_only=True)
class NightlyRun:
    nightly_job: NightlyJob
    report: NightlyReport
    include_active: bool = False
    dry_run: bool = False
    on_owner_processed: ProgressCallback | None = None
    _consecutive_outage_count: int = field(default=0, init=False)

    async def process_due_owners(self, concurrency: int, get_dollars_spent: Callable[[], float]) -> None:
        """Process the owners who were due at `report.started_at`, up to `concurrency` at a time.

        Each is then rescheduled to a later time, so a resumed run finds only the owners who remain.
        """
        due_owners = await self.nightly_job.store.owner_index.list_due_owners(self.report.started_at)
        self.report.set_remaining_count(len(due_owners))
        remaining_owners = iter(due_owners)
        baseline_dollars = get_dollars_spent() - self.report.dollars

        def get_run_cost() -> float:
            return get_dollars_spent() - baseline_dollars

        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(self._run_worker(remaining_owners, get_run_cost))

    async def run_maintenance_tasks(self, tasks_by_name: Mapping[str, MaintenanceTask]) -> None:
        for name, task in tasks_by_name.items():
            try:
                await task()
            except Exception as error:  # noqa: BLE001 - one failed task must not abort the run
                self._record_error(f'running the maintenance task "{name}"', error)

    async def _run_worker(
        self, remaining_owners: Iterator[tuple[Owner, float]], get_run_cost: Callable[[], float]
    ) -> None:
        for owner, due_score in remaining_owners:
            result = await self._process_owner(owner)
            if not self.dry_run:
                await self.nightly_job.store.owner_index.reschedule_owner(owner, due_score, result.next_due_at)
            self.report.add_result(owner, result, total_dollars=get_run_cost())
            if self.on_owner_processed:
                self.on_owner_processed(self.report, owner, result)

    async def _process_owner(self, owner: Owner) -> NightlyResult:
        uses_model = self._consecutive_outage_count < MAX_CONSECUTIVE_MODEL_FAILURES
        try:
            result = await self.nightly_job.process_owner(
                owner, include_active=self.include_active, dry_run=self.dry_run, uses_model=uses_model
            )
        except Exception as error:  # noqa: BLE001 - one failed owner must not abort the run
            self._record_error(f"processing owner {owner}", error)
            return NightlyResult(next_due_at=self.nightly_job.store.clock())
        if result.is_outage:
            self._consecutive_outage_count += 1
        elif result.call_count:
            self._consecutive_outage_count = 0
        return result

    def _record_error(self, operation: str, error: Exception) -> None:
        self.report.add_error(operation, error)
        # The exception's message is not logged, because it may quote a record.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("nightly_operation_failed", operation=operation, error=type(error).__name__, traceback=frames)
