"""Usage reports: spending by day, payer and purpose."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import Any

from redis.asyncio import Redis

from bot.spending import keys
from bot.spending.prices import dollars_to_nanos, nanos_to_dollars
from memory.domain.owner import Owner, WorkspaceId


@dataclass(frozen=True, slots=True)
class UsageTotals:
    calls: int = 0
    dollars: float = 0
    saved: float = 0
    """Dollars saved by caching. Negative if writes cost more than reads saved."""


@dataclass(frozen=True, slots=True)
class UsageEntry:
    day: date
    payer: Owner
    purpose: str
    totals: UsageTotals


@dataclass(frozen=True, slots=True)
class UsageReport:
    entries: tuple[UsageEntry, ...]
    reserved_dollars: float
    """Counted against today's caps but not settled: calls in progress, and those of a process that died."""

    @property
    def total(self) -> UsageTotals:
        return _sum_entries(self.entries)

    def format_summary(self, days: int) -> str:
        period = "today" if days == 1 else f"in the last {days} days"
        total = self.total
        if not total.calls:
            return f"Nothing was spent {period}."
        calls = "1 call" if total.calls == 1 else f"{total.calls:,} calls"
        if total.saved >= 0:
            cache_effect = f"saved {format_dollars(total.saved)}"
        else:
            cache_effect = f"added {format_dollars(-total.saved)} to that"
        return f"Spent {format_dollars(total.dollars)} on {calls} {period}. Caching {cache_effect}."

    def group_by_day(self) -> dict[str, UsageTotals]:
        """Return the totals for each ISO date, newest first."""
        return dict(sorted(self.group_by(lambda entry: entry.day.isoformat()).items(), reverse=True))

    def group_by(self, get_label: Callable[[UsageEntry], str]) -> dict[str, UsageTotals]:
        """Return the totals for each value of `get_label`, most expensive first."""
        groups = defaultdict(list)
        for entry in self.entries:
            groups[get_label(entry)].append(entry)
        totals_by_label = {label: _sum_entries(group) for label, group in groups.items()}
        return dict(sorted(totals_by_label.items(), key=lambda item: (-item[1].dollars, item[0])))


async def load_usage_report(
    redis: Redis, *, today: date, days: int, workspace_id: WorkspaceId | None = None
) -> UsageReport:
    """Return the spending of `workspace_id`, or of all workspaces, over the last `days` UTC days, `today` included."""
    entries: list[UsageEntry] = []
    parse_owner = cache(Owner.parse)  # The same payers recur on most days.
    for days_ago in range(days):
        day = today - timedelta(days=days_ago)
        workspace_ids = [workspace_id] if workspace_id else await _load_billed_workspaces(redis, day)
        for billed_workspace_id in workspace_ids:
            entries += await _load_entries(redis, day, billed_workspace_id, parse_owner)
    account = workspace_id or keys.INSTALLATION_ACCOUNT
    owed_nanos, spent_nanos = await redis.hmget(keys.build_totals_key(today), [f"owed:{account}", f"spent:{account}"])
    return UsageReport(tuple(entries), nanos_to_dollars(int(owed_nanos or 0) - int(spent_nanos or 0)))


def format_dollars(amount: float) -> str:
    """Format `amount` with two decimal places, or four below ten cents so that a cheap call does not show as zero."""
    decimal_places = 4 if 0 < abs(amount) < 0.1 else 2
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{decimal_places}f}"


async def _load_billed_workspaces(redis: Redis, day: date) -> list[WorkspaceId]:
    members: Any = await redis.smembers(keys.build_workspaces_key(day))
    return [WorkspaceId.parse(member.decode()) for member in members]


async def _load_entries(
    redis: Redis, day: date, workspace_id: WorkspaceId, parse_owner: Callable[[str], Owner]
) -> list[UsageEntry]:
    fields: Any = await redis.hgetall(keys.build_entries_key(day, workspace_id))
    entries = []
    for name, value in fields.items():
        prefix, _, measure = name.rpartition(b":")
        if measure == b"calls":
            user, _, purpose = prefix.decode().partition(":")
            totals = UsageTotals(
                calls=int(value),
                dollars=nanos_to_dollars(int(fields[prefix + b":cost"])),
                saved=nanos_to_dollars(int(fields[prefix + b":saved"])),
            )
            entries.append(UsageEntry(day, parse_owner(f"{workspace_id}:{user}"), purpose, totals))
    return entries


def _sum_entries(entries: Sequence[UsageEntry]) -> UsageTotals:
    # Summing integer nanodollars avoids floating-point error.
    return UsageTotals(
        calls=sum(entry.totals.calls for entry in entries),
        dollars=nanos_to_dollars(sum(dollars_to_nanos(entry.totals.dollars) for entry in entries)),
        saved=nanos_to_dollars(sum(dollars_to_nanos(entry.totals.saved) for entry in entries)),
    )
