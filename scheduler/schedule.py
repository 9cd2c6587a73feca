"""Starts one nightly run per day across all scheduler processes, and recovers a missed or interrupted run."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger
from redis.asyncio import Redis

from memory.nightly.job import NightlyJob
from scheduler.lease import LEASE_TTL, hold_lease
from scheduler.report import NightlyReport, load_last_report, load_unfinished_report, save_report
from scheduler.run import MaintenanceTask, NightlyRun, ProgressCallback

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Scheduler:
    nightly_job: NightlyJob
    redis: Redis
    """Holds the lease and the run reports."""
    hour_utc: int = 3
    """The hour at which a run starts. It is in UTC, where no hour is skipped or repeated."""
    maintenance_tasks: Mapping[str, MaintenanceTask] = field(default_factory=dict)
    """Other nightly tasks, by name. They run after all owners are processed, and again in a resumed run."""
    get_dollars_spent: Callable[[], float] = lambda: 0.0
    """Returns a running total, whose increase during a run is reported as the run's cost."""
    concurrency: int = 8
    lease_ttl: timedelta = LEASE_TTL

    async def run_forever(self) -> None:
        """Perform the latest run now if it was missed, and then one each day at `hour_utc`, until cancelled."""
        triggered = asyncio.Event()

        async def set_triggered() -> None:
            triggered.set()

        # APScheduler only sets the event, so that a run is cancelled with this task and is never skipped as a misfire.
        timer = AsyncIOScheduler(timezone=UTC)
        timer.add_job(set_triggered, CronTrigger(hour=self.hour_utc, timezone=UTC), misfire_grace_time=None)
        timer.start()
        log.info("scheduler_started", hour_utc=self.hour_utc)
        try:
            await self._run_on_each_trigger(triggered)
        finally:
            timer.shutdown(wait=False)

    async def run_if_due(self) -> NightlyReport | None:
        """Start or resume the latest scheduled run, and return its report.

        Return None if it has already finished, possibly in another scheduler while this one waited for the lease.
        """
        scheduled_at = self._get_latest_scheduled_time()
        report = self._create_report()
        # The callback reads `report` when it is called, so it also saves a resumed report.
        async with hold_lease(self.redis, self.lease_ttl, lambda: self._save_progress(report)):
            last_report = await load_last_report(self.redis)
            unfinished_report = await load_unfinished_report(self.redis)
            if last_report and last_report.started_at >= scheduled_at:
                return None
            if unfinished_report and unfinished_report.started_at >= scheduled_at:
                report = unfinished_report
            await self._execute_and_save_run(NightlyRun(nightly_job=self.nightly_job, report=report))
        return report

    async def run_now(
        self, *, dry_run: bool = False, on_owner_processed: ProgressCallback | None = None
    ) -> NightlyReport:
        """Perform a run regardless of the schedule, treating every conversation as finished, and return its report.

        With `dry_run`, nothing is written and the lease is not taken.
        """

        def create_run() -> NightlyRun:
            return NightlyRun(
                nightly_job=self.nightly_job,
                report=self._create_report(),
                include_active=True,
                dry_run=dry_run,
                on_owner_processed=on_owner_processed,
            )

        if dry_run:
            run = create_run()
            await self._execute_run(run)
        else:
            # The run starts once the lease is held. `run` is assigned before any await, so before the first renewal.
            async with hold_lease(self.redis, self.lease_ttl, lambda: self._save_progress(run.report)):
                run = create_run()
                await self._execute_and_save_run(run)
        return run.report

    async def _run_on_each_trigger(self, triggered: asyncio.Event) -> None:
        while True:
            triggered.clear()
            try:
                await self.run_if_due()
            except Exception as error:  # noqa: BLE001 - after a lost lease or a Redis outage, the run is still due
                log.warning("nightly_run_interrupted", error=_get_error_name(error))
                await asyncio.sleep(self.lease_ttl.total_seconds())
            else:
                await triggered.wait()

    async def _execute_and_save_run(self, run: NightlyRun) -> None:
        await save_report(self.redis, run.report)
        await self._execute_run(run)
        await save_report(self.redis, run.report)
        log.info("nightly_run_finished", **run.report.model_dump(mode="json"))

    async def _execute_run(self, run: NightlyRun) -> None:
        await run.process_due_owners(self.concurrency, self.get_dollars_spent)
        if not run.dry_run:
            await run.run_maintenance_tasks(self.maintenance_tasks)
        run.report.mark_finished(self.nightly_job.store.clock())

    async def _save_progress(self, report: NightlyReport) -> None:
        if report.due:
            await save_report(self.redis, report)
            log.info("nightly_run_in_progress", visited=report.visited, due=report.due)

    def _create_report(self) -> NightlyReport:
        return NightlyReport(started_at=self.nightly_job.store.clock())

    def _get_latest_scheduled_time(self) -> datetime:
        now = self.nightly_job.store.clock().astimezone(UTC)
        scheduled_today = now.replace(hour=self.hour_utc, minute=0, second=0, microsecond=0)
        return scheduled_today if scheduled_today <= now else scheduled_today - timedelta(days=1)


def _get_error_name(error: BaseException) -> str:
    """Return the type name of `error` or, for an `ExceptionGroup`, of its first leaf."""
    return _get_error_name(error.exceptions[0]) if isinstance(error, ExceptionGroup) else type(error).__name__
