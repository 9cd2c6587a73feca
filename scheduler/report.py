"""The stored progress and totals of a nightly run. A report contains ids and counts, never user content."""

from collections import Counter
from datetime import datetime, timedelta

from pydantic import AwareDatetime, BaseModel, Field
from redis.asyncio import Redis

from memory.domain.owner import Owner
from memory.nightly.context import NightlyResult

MAX_PROBLEMS_PER_REPORT = 20
_UNFINISHED_REPORT_KEY = "tactful:night:running"
_FINISHED_REPORT_KEY = "tactful:night:finished"
_REPORT_TTL = timedelta(days=400)


class NightlyReport(BaseModel):
    """The totals of one run. The field names are stored in Redis."""

    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    due: int = 0
    """The number of owners who were due."""
    visited: int = 0
    """The number of owners processed so far."""
    changes: Counter[str] = Field(default_factory=Counter)
    calls: int = 0
    dollars: float = 0
    waiting: Counter[str] = Field(default_factory=Counter)
    """The number of owners whose work was postponed because the model was unavailable, by reason."""
    failed: int = 0
    """The number of owners for whom some model output was invalid."""
    errors: int = 0
    """The number of owners and maintenance tasks that raised an exception."""
    problems: list[str] = Field(default_factory=list)
    """Descriptions of the first `MAX_PROBLEMS_PER_REPORT` failures and errors."""

    def set_remaining_count(self, owner_count: int) -> None:
        self.due = self.visited + owner_count

    def add_result(self, owner: Owner, result: NightlyResult, *, total_dollars: float) -> None:
        """Count `owner` as processed. `total_dollars` is the cost of the whole run so far."""
        self.visited += 1
        self.dollars = total_dollars
        self.changes += result.change_counts
        self.calls += result.call_count
        if result.unavailable_error:
            self.waiting[str(result.unavailable_error)] += 1
        if result.failures:
            self.failed += 1
            purpose, reason = result.failures[0]
            self._add_problem(f"{owner}: {purpose}: {reason} (the model's output was invalid)")

    def add_error(self, operation: str, error: Exception) -> None:
        """Count `error`, which `operation` raised. Only its type is stored, because its message may quote a record."""
        self.errors += 1
        self._add_problem(f"{type(error).__name__} while {operation}")

    def mark_finished(self, finished_at: datetime) -> None:
        self.finished_at = finished_at

    def _add_problem(self, description: str) -> None:
        if len(self.problems) < MAX_PROBLEMS_PER_REPORT:
            self.problems.append(description)


async def load_last_report(redis: Redis) -> NightlyReport | None:
    """Return the report of the latest run that finished."""
    return await _load_report(redis, _FINISHED_REPORT_KEY)


async def load_unfinished_report(redis: Redis) -> NightlyReport | None:
    """Return the report of a run that is in progress or was interrupted."""
    return await _load_report(redis, _UNFINISHED_REPORT_KEY)


async def save_report(redis: Redis, report: NightlyReport) -> None:
    key = _FINISHED_REPORT_KEY if report.finished_at else _UNFINISHED_REPORT_KEY
    await redis.set(key, report.model_dump_json(), ex=_REPORT_TTL)
    if report.finished_at:
        await redis.delete(_UNFINISHED_REPORT_KEY)


async def _load_report(redis: Redis, key: str) -> NightlyReport | None:
    report_json = await redis.get(key)
    return NightlyReport.model_validate_json(report_json) if report_json else None
