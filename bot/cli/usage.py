"""`tactful usage`: reports spending to the operator."""

import json
from itertools import islice

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bot.cli.entrypoint import pass_settings
from bot.cli.params import WORKSPACE_ID_TYPE
from bot.settings import Settings
from bot.spending.keys import HISTORY_DAYS
from bot.spending.report import UsageEntry, UsageReport, UsageTotals, format_dollars, load_usage_report
from bot.storage.connection import connect_redis
from memory.clock import utc_now
from memory.domain.owner import WorkspaceId

MAX_ROWS_PER_TABLE = 20


@click.command("usage")
@click.option(
    "--days",
    type=click.IntRange(1, HISTORY_DAYS),
    default=7,
    show_default=True,
    help="The number of UTC days to report.",
)
@click.option(
    "--workspace",
    "workspace_id",
    type=WORKSPACE_ID_TYPE,
    metavar="PLATFORM:ID",
    default=None,
    help="Only this workspace, such as slack:T024BE.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per day, member and purpose.")
@pass_settings
async def report_usage(settings: Settings, days: int, workspace_id: WorkspaceId | None, as_json: bool) -> None:
    """Report spending by day, workspace, member and purpose, and the savings from prompt caching."""
    async with connect_redis(settings.redis_config) as redis:
        report = await load_usage_report(redis, today=utc_now().date(), days=days, workspace_id=workspace_id)
    if as_json:
        for entry in report.entries:
            click.echo(json.dumps(_serialize_entry(entry)))
    else:
        _print_report(report, days)


def _serialize_entry(entry: UsageEntry) -> dict[str, str | float]:
    """Return one object of the `--json` output. Its keys are a public interface."""
    return {
        "day": entry.day.isoformat(),
        "payer": str(entry.payer),
        "purpose": entry.purpose,
        "calls": entry.totals.calls,
        "dollars": entry.totals.dollars,
        "saved": entry.totals.saved,
    }


def _print_report(report: UsageReport, days: int) -> None:
    click.echo(report.format_summary(days))
    if report.reserved_dollars:
        reserved = format_dollars(report.reserved_dollars)
        click.echo(f"Another {reserved} is reserved today for calls whose cost is not yet known.")
    if not report.entries:
        return
    console = Console()
    console.print(_build_table("Day", report.group_by_day(), max_rows=days))
    console.print(_build_table("Workspace", report.group_by(lambda entry: str(entry.payer.workspace_id))))
    console.print(_build_table("Member", report.group_by(lambda entry: str(entry.payer))))
    console.print(_build_table("Purpose", report.group_by(lambda entry: entry.purpose)))


def _build_table(heading: str, totals_by_label: dict[str, UsageTotals], *, max_rows: int = MAX_ROWS_PER_TABLE) -> Table:
    number_columns = (Column(name, justify="right") for name in ("Calls", "Spent", "Saved by caching"))
    table = Table(Column(heading, overflow="fold"), *number_columns)
    for label, totals in islice(totals_by_label.items(), max_rows):
        table.add_row(Text(label), f"{totals.calls:,}", format_dollars(totals.dollars), format_dollars(totals.saved))
    if len(totals_by_label) > max_rows:
        table.caption = f"{len(totals_by_label) - max_rows:,} more rows; use --json to list all."
    return table
