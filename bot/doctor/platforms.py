"""Runs each adapter's own checks. An SDK is imported only if its platform is configured."""

from collections.abc import AsyncIterator

from bot.app.platforms import build_discord_config, build_slack_config
from bot.doctor.results import DiagnosticResult
from bot.settings import Settings
from bot.workspaces.store import WorkspaceSettingsStore
from memory.domain.owner import WorkspaceId


async def check_platforms(
    settings: Settings, workspace_store: WorkspaceSettingsStore | None
) -> AsyncIterator[DiagnosticResult]:
    """Yield the results for each configured platform. `workspace_store` is None if Redis is unavailable."""

    async def get_everyone_role(server_id: str) -> str:
        if workspace_store is None:
            return ""
        return (await workspace_store.get(WorkspaceId("discord", server_id))).everyone_role

    slack_config = build_slack_config(settings)
    discord_config = build_discord_config(settings)
    if slack_config:
        from adapters.slack.diagnostics import check_slack

        for has_passed, message in await check_slack(slack_config):
            yield DiagnosticResult("ok" if has_passed else "FAIL", message)
        if slack_config.has_oauth and not settings.encryption_key:
            yield DiagnosticResult(
                "FAIL", "OAuth installations cannot be stored; set TACTFUL_ENCRYPTION_KEY to 32 random characters."
            )
    if discord_config:
        from adapters.discord.diagnostics import check_discord

        for has_passed, message in await check_discord(discord_config, get_everyone_role):
            yield DiagnosticResult("ok" if has_passed else "FAIL", message)
    if not (slack_config or discord_config):
        yield DiagnosticResult(
            "warn", "No platform has a token, so only the terminal chat works; run `tactful manifest` to add one."
        )
