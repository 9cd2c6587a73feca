"""Checks of the Slack configuration, used by `tactful doctor` and at startup."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from slack_sdk.web.async_slack_response import AsyncSlackResponse

from adapters.contract.protocols import CheckResult, PlatformError, PlatformRefusedError
from adapters.slack.config import APP_TOKEN_FIX, BOT_TOKEN_FIX, SlackConfig
from adapters.slack.manifest import EVENTS_PATH, INSTALL_PATH, SCOPES
from adapters.slack.web_api import SlackRefusedError, SlackTransport


async def check_slack(config: SlackConfig) -> list[CheckResult]:
    if config_error := config.find_error():
        return [(False, config_error)]
    results = []
    transport = SlackTransport(config.api_url)
    try:
        if config.bot_token:
            results += await _check_bot_token(transport, config)
        results.append(await _check_delivery(transport, config))
    finally:
        await transport.close()
    if config.has_oauth:
        results.append(_check_oauth_allowlist(config))
    return results


async def fetch_bot_identity(transport: SlackTransport, config: SlackConfig) -> AsyncSlackResponse:
    """Return the `auth.test` response for the bot token."""
    with _map_token_errors("SLACK_BOT_TOKEN", BOT_TOKEN_FIX):
        return await transport.send_request("auth.test", config.bot_token)


def map_app_token_errors() -> AbstractContextManager[None]:
    return _map_token_errors("SLACK_APP_TOKEN", APP_TOKEN_FIX)


@contextmanager
def _map_token_errors(variable_name: str, fix: str) -> Iterator[None]:
    """Convert a refusal by Slack into an error that names `variable_name` and `fix`."""
    try:
        yield
    except SlackRefusedError as error:
        raise PlatformRefusedError(f"Slack refused {variable_name} ({error.code}): {fix}.") from None


async def _check_bot_token(transport: SlackTransport, config: SlackConfig) -> list[CheckResult]:
    try:
        identity = await fetch_bot_identity(transport, config)
    except PlatformError as error:
        return [(False, str(error))]
    granted_scopes = {scope.strip() for scope in identity.headers.get("x-oauth-scopes", "").split(",")}
    results = [(True, f"SLACK_BOT_TOKEN works in the workspace {identity['team_id']}.")]
    fix = "add it under OAuth & Permissions and reinstall"
    for scope, purpose in SCOPES.items():
        if scope not in granted_scopes:
            results.append((False, f"Without the Slack scope {scope} the bot cannot {purpose}: {fix}."))
    if granted_scopes.issuperset(SCOPES):
        results.append((True, "The Slack app has every scope that it needs."))
    return results


def _check_oauth_allowlist(config: SlackConfig) -> CheckResult:
    if config.workspaces:
        return True, f"Slack workspaces install at {INSTALL_PATH}."
    return False, "No Slack workspace may install the app: list their ids in TACTFUL_SLACK_WORKSPACES, or * for any."


async def _check_delivery(transport: SlackTransport, config: SlackConfig) -> CheckResult:
    if not config.app_token:
        text = f"Slack events are expected over HTTP at {EVENTS_PATH}; the first one will test the signing secret."
        return True, text
    try:
        with map_app_token_errors():
            await transport.send_request("apps.connections.open", config.app_token)
    except PlatformError as error:
        return False, str(error)
    return True, "SLACK_APP_TOKEN can open Socket Mode connections."
