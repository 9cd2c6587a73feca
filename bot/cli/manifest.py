"""`tactful manifest`: prints the Slack app manifest and the Discord invite link."""

import re

import click

from adapters.discord.invite import build_invite_url
from adapters.slack.manifest import build_manifest_json, build_manifest_url
from bot.cli.entrypoint import pass_settings
from bot.commands.registry import COMMANDS
from bot.settings import Settings


def _validate_url(context: click.Context, option: click.Parameter, value: str) -> str:
    if value and not re.fullmatch(r"https://[^\s/?#][^\s?#]*", value):
        raise click.BadParameter("expected the public HTTPS URL of `tactful serve`, such as https://bot.example.com.")
    return value


@click.command("manifest")
@click.argument("platform", type=click.Choice(["slack", "discord"], case_sensitive=False), required=False)
@click.option(
    "--url", default="", callback=_validate_url, help="Configure Slack for HTTP events and OAuth at this URL."
)
@pass_settings
async def print_manifest(settings: Settings, platform: str | None, url: str) -> None:
    """Print the Slack app manifest and the Discord invite link, or only the one for the given platform.

    `tactful manifest slack > manifest.json` saves only the manifest. The link that creates the app from it is printed
    to standard error.
    """
    if platform != "discord":
        click.echo(build_manifest_json(COMMANDS, public_url=url), nl=False)
        manifest_url = build_manifest_url(COMMANDS, public_url=url)
        click.echo(f"\nCreate the Slack app from this manifest:\n{manifest_url}", err=bool(platform))
    if platform == "slack":
        return
    if settings.discord_token:
        link = build_invite_url(settings.discord_token.get_secret_value())
        click.echo(link if platform else f"\nInvite the Discord bot to a server:\n{link}")
        return
    missing_token_message = "The Discord invite link requires the bot's token; set DISCORD_TOKEN."
    if platform:
        raise click.ClickException(missing_token_message)
    click.echo(f"\n{missing_token_message}")
