"""`tactful chat`, `tactful serve`, and `tactful` without a command."""

import asyncio
import sys
from contextlib import suppress

import click
import structlog

from adapters.contract.protocols import HttpRouteProvider
from adapters.terminal import config as terminal_config
from bot.app.composition import open_bot
from bot.app.garbage_collection import collect_garbage_when_idle
from bot.app.lifecycle import CoroutineFactory, run_bot
from bot.app.platforms import build_platform_adapters, build_terminal_adapters, has_platform_config
from bot.app.services import Services
from bot.cli.entrypoint import pass_settings
from bot.errors import SetupError
from bot.llm.errors import ClaudeError, InvalidApiKeyError, MisconfiguredError
from bot.observability.logging import configure_logging
from bot.settings import Settings
from bot.storage.connection import require_noeviction_policy
from memory.domain.owner import WorkspaceId
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from memory.recall.embedding.loader import EncoderLoader

NO_API_KEY_MESSAGE = (
    "ANTHROPIC_API_KEY is not set, so each message is stored and the reply only shows what Claude would be given."
)
WELCOME_MESSAGE = "Type a message. /in #NAME changes channel, /as NAME changes speaker, /help lists more, Ctrl-D quits."
EXIT_LEARNING_TIMEOUT_SECONDS = 15
MAX_EXIT_LEARNING_TURNS = 30
API_KEY_CHECK_TIMEOUT_SECONDS = 10
ENCODER_TIMEOUT_SECONDS = 30

_TERMINAL_WORKSPACE_ID = WorkspaceId(terminal_config.PLATFORM, terminal_config.WORKSPACE)

log = structlog.get_logger()


@click.command("chat")
@pass_settings
async def start_chat(settings: Settings) -> None:
    """Chat with the bot in this terminal. Each line is one message.

    Type `/in dm` for a DM, `/in #NAME` for a public channel or `/in !NAME` for a private one. `/as NAME` changes the
    user, and `/help` lists all commands.
    """
    await _run_chat(settings, with_nightly=False)


@click.command("serve")
@pass_settings
async def start_server(settings: Settings) -> None:
    """Run the bot on each platform that has a token, and serve /healthz, /readyz and /metrics on PORT."""
    await _run_server(settings, with_nightly=False)


@click.command("tactful")
@pass_settings
async def run_default_command(settings: Settings) -> None:
    """Run the nightly job together with the server or, if no platform is configured, with the terminal chat."""
    if has_platform_config(settings):
        await _run_server(settings, with_nightly=True)
    else:
        await _run_chat(settings, with_nightly=True)


async def _run_chat(settings: Settings, *, with_nightly: bool) -> None:
    if "log_level" not in settings.model_fields_set:
        configure_logging("warning", settings.log_format)  # Info logs would interleave with the chat.
    async with open_bot(settings, build_terminal_adapters) as bot:
        if bot.services.claude is None:
            click.echo(NO_API_KEY_MESSAGE, err=True)
        await _check_api_key(bot.services)
        if sys.stdin.isatty():
            click.echo(WELCOME_MESSAGE, err=True)
        elif bot.services.encoder_loader:
            await _wait_for_encoder(bot.services.encoder_loader)
        await run_bot(bot, _list_background_tasks(bot.services, with_nightly=with_nightly))
        await _learn_before_exit(bot.services)


async def _wait_for_encoder(encoder_loader: EncoderLoader) -> None:
    """Wait for the embedding model, since piped lines arrive at once and would be recalled without it."""
    try:
        async with asyncio.timeout(ENCODER_TIMEOUT_SECONDS):
            await encoder_loader.wait_until_loaded()
    except TimeoutError:
        click.echo(encoder_loader.error_message, err=True)


async def _run_server(settings: Settings, *, with_nightly: bool) -> None:
    from bot.app.http_server import run_http_server

    if settings.anthropic_api_key is None:
        raise SetupError("ANTHROPIC_API_KEY is not set; put a key from the Claude Console in the environment or .env.")
    if not has_platform_config(settings):
        raise SetupError("No platform has a token; set SLACK_BOT_TOKEN and SLACK_APP_TOKEN, or DISCORD_TOKEN.")
    async with open_bot(settings, build_platform_adapters) as bot:
        services = bot.services
        await require_noeviction_policy(services.redis)
        await _check_api_key(services)
        checks = {adapter.platform: lambda adapter=adapter: adapter.is_ready for adapter in bot.adapters}
        providers = [adapter for adapter in bot.adapters if isinstance(adapter, HttpRouteProvider)]
        routes = [route for provider in providers for route in provider.build_routes()]
        async with run_http_server(settings, services.redis, services.inbox, checks=checks, routes=routes) as port:
            log.info("serving", platforms=list(checks), port=port)
            await run_bot(bot, _list_background_tasks(services, with_nightly=with_nightly))


async def _check_api_key(services: Services) -> None:
    """Raise `SetupError` if the API key is invalid or cannot use the chat model.

    An outage does not prevent startup. Nor does a model that a custom base URL does not list: it may still be served.
    """
    if services.claude:
        with suppress(ClaudeError, TimeoutError):
            try:
                async with asyncio.timeout(API_KEY_CHECK_TIMEOUT_SECONDS):
                    await services.claude.check_model_access(services.settings.chat_model)
            except MisconfiguredError as error:
                if services.settings.anthropic_base_url is None or isinstance(error, InvalidApiKeyError):
                    raise SetupError(str(error)) from None


def _list_background_tasks(services: Services, *, with_nightly: bool) -> list[CoroutineFactory]:
    if not with_nightly:
        return [collect_garbage_when_idle]
    from bot.app.nightly import build_scheduler

    return [collect_garbage_when_idle, build_scheduler(services).run_forever]


async def _learn_before_exit(services: Services) -> None:
    """Learn from the terminal's pending turns now, because no process may be running when the debounce delay ends.

    Turns that are not processed within the timeout stay pending for the next process.
    """
    if services.learner:
        with suppress(ModelUnavailableError, InvalidOutputError, TimeoutError):
            async with asyncio.timeout(EXIT_LEARNING_TIMEOUT_SECONDS):
                for owner in await services.memory_store.owner_index.list_owners(_TERMINAL_WORKSPACE_ID):
                    await services.learner.learn_pending_turns(owner, limit=MAX_EXIT_LEARNING_TURNS)
