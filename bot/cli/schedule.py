"""`tactful schedule`: runs the nightly job in its own process."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import suppress

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bot.app.nightly import build_scheduler
from bot.app.services import open_services
from bot.cli.entrypoint import escape_unprintable, pass_settings
from bot.settings import Settings
from memory.domain.owner import Owner
from memory.nightly.context import NightlyResult
from scheduler.report import NightlyReport
from scheduler.schedule import Scheduler


@click.command("schedule")
@click.option("--once", is_flag=True, help="Run the job now and exit, treating every conversation as finished.")
@click.option("--dry-run", is_flag=True, help="Like --once, but print the changes to facts and store nothing.")
@pass_settings
async def run_scheduler(settings: Settings, once: bool, dry_run: bool) -> None:
    """Run the nightly job: learning, expiry, episodes, summaries and reconciliation.

    You can run any number of schedulers: the job still runs once per night. If a night was missed, the job runs when a
    scheduler next starts.
    """
    async with open_services(settings) as services:
        if services.claude is None:
            click.echo("ANTHROPIC_API_KEY is not set, so only expiry runs; the other steps are deferred.", err=True)
        elif services.encoder_loader:
            await services.encoder_loader.wait_until_loaded()
        scheduler = build_scheduler(services)
        if once or dry_run:
            await _run_once(scheduler, dry_run=dry_run, has_model=services.claude is not None)
        else:
            await _run_until_stopped(scheduler)


async def _run_until_stopped(scheduler: Scheduler) -> None:
    """Run `scheduler` until SIGTERM or SIGINT. Cancelling it loses no work, and releases its lease immediately."""
    scheduler_task = asyncio.create_task(scheduler.run_forever())
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, scheduler_task.cancel)
    with suppress(asyncio.CancelledError):
        await scheduler_task


async def _run_once(scheduler: Scheduler, *, dry_run: bool, has_model: bool) -> None:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    diff_lines: list[str] = []
    outage_messages: set[str] = set()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        progress_task = progress.add_task("Owners", total=None)

        def handle_owner_processed(report: NightlyReport, owner: Owner, result: NightlyResult) -> None:
            progress.update(progress_task, completed=report.visited, total=report.due)
            if has_model and result.is_outage:
                outage_messages.add(str(result.unavailable_error))
            if dry_run and result.diff:
                diff_lines.extend((str(owner), *result.diff, ""))

        report = await scheduler.run_now(dry_run=dry_run, on_owner_processed=handle_owner_processed)
    for line in (*diff_lines, *_format_report(report, dry_run=dry_run)):
        click.echo(escape_unprintable(line))
    if outage_messages:
        raise click.ClickException(min(outage_messages))
    if report.errors:
        raise click.ClickException("The job failed in part and will be retried; see the log for the errors.")


def _format_report(report: NightlyReport, *, dry_run: bool) -> Iterator[str]:
    changes = ", ".join(f"{name} {count:,}" for name, count in sorted(report.changes.items()))
    yield f"Owners visited: {report.visited:,}"
    yield f"{'Changes (not stored)' if dry_run else 'Changes'}: {changes or 'none'}"
    yield from (f"Owners waiting ({reason}): {count:,}" for reason, count in report.waiting.items())
    yield f"Failures: {report.failed + report.errors:,}"
    yield from (f"  {problem}" for problem in report.problems)
    if report.failed and not dry_run:
        yield "  The failed steps will be retried. Run `tactful memory show OWNER` to see the model's output."
    yield f"Model calls: {report.calls:,}, costing ${report.dollars:.4f}"
