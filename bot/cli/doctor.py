"""`tactful doctor`: runs the diagnostic checks and prints their results."""

import click

from bot.cli.entrypoint import escape_unprintable, pass_settings
from bot.doctor.runner import run_checks
from bot.observability.logging import configure_logging
from bot.settings import Settings

_STATUS_COLORS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command("doctor")
@pass_settings
async def run_doctor(settings: Settings) -> None:
    """Check the settings, Redis, the models, the nightly job and each platform, and suggest a fix for each problem.

    The checks cost nothing and are safe to run while the bot is running. The exit status is 1 if any check fails.
    Warnings do not affect it.
    """
    if settings.log_level != "debug":
        configure_logging("error", settings.log_format)  # A logged warning would only repeat a result.
    current_section = ""
    failure_count = 0
    async for section, result in run_checks(settings):
        if section != current_section:
            click.secho(section, bold=True)
            current_section = section
        status = click.style(f"{result.status:<4}", fg=_STATUS_COLORS[result.status])
        click.echo(f"  {status}  {escape_unprintable(result.message)}")
        if result.status == "FAIL":
            failure_count += 1
    if failure_count:
        raise click.ClickException(f"{failure_count} of the checks failed; see the FAIL lines above.")
