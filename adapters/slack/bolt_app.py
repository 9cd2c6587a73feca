"""The Bolt app that dispatches every payload, whether it arrived by Socket Mode or by HTTP."""

import logging
import re
from collections.abc import Awaitable, Callable

import structlog
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.logger.messages import warning_client_prioritized_and_token_skipped
from slack_sdk.web.async_client import AsyncWebClient

from adapters.slack.backfill import SlackBackfill
from adapters.slack.events import EventRouter
from adapters.slack.installation import InstallationKey
from adapters.slack.installation_registry import InstallationRegistry, NotInstalledError
from adapters.slack.interactions import SlackInteractionHandler
from adapters.slack.web_api import Json, get_sdk_logger
from adapters.slack.workspace import SlackWorkspace

log = structlog.get_logger()

_MATCH_ALL_PATTERN = re.compile("")


def create_bolt_app(
    registry: InstallationRegistry,
    event_router: EventRouter,
    interaction_handler: SlackInteractionHandler,
    backfill: SlackBackfill,
) -> AsyncApp:
    get_sdk_logger().addFilter(_is_relevant_log_record)
    app = AsyncApp(
        name="tactful",
        logger=get_sdk_logger(),
        # Bolt makes no calls of its own, and must not take a token from the environment.
        client=AsyncWebClient(logger=get_sdk_logger()),
        authorize=_authorize_without_token,
        # By default Bolt acknowledges before the listener runs, and a crash would lose the event.
        process_before_response=True,
        # `HttpEventReceiver` verifies signatures itself, because it must do so before its replay check.
        request_verification_enabled=False,
        ignoring_self_events_enabled=False,
        attaching_conversation_kwargs_enabled=False,
    )

    async def handle_event(body: Json, context: AsyncBoltContext) -> None:
        installation_key = _get_installation_key(context)
        with backfill.backfill_on_error(installation_key):
            await event_router.handle_payload(installation_key, body)

    def create_interaction_listener(
        start_handling: Callable[[SlackWorkspace, Json], None],
    ) -> Callable[..., Awaitable[None]]:
        async def handle_interaction(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
            try:
                start_handling(await registry.get_workspace(_get_installation_key(context)), body)
            except NotInstalledError as error:
                await ack(str(error) if "command" in body else "")
            else:
                await ack()

        return handle_interaction

    async def log_error(error: Exception) -> None:
        log.error("slack_payload_not_acknowledged", exc_info=error)

    # Bolt never acknowledges a payload that no listener matches.
    app.event(_MATCH_ALL_PATTERN)(handle_event)
    app.command(_MATCH_ALL_PATTERN)(create_interaction_listener(interaction_handler.handle_slash_command))
    app.block_action(_MATCH_ALL_PATTERN)(create_interaction_listener(interaction_handler.handle_block_action))
    app.view_submission(_MATCH_ALL_PATTERN)(create_interaction_listener(interaction_handler.handle_view_submission))
    app.error(log_error)
    return app


def _is_relevant_log_record(record: logging.LogRecord) -> bool:
    """Filter out the warning, logged at every start, that Bolt ignores SLACK_BOT_TOKEN in the environment."""
    return record.msg != warning_client_prioritized_and_token_skipped()


async def _authorize_without_token(enterprise_id: str | None, team_id: str | None) -> AuthorizeResult:
    """Accept every request. `InstallationRegistry` resolves tokens, since jobs need them outside any request."""
    return AuthorizeResult(enterprise_id=enterprise_id, team_id=team_id)


def _get_installation_key(context: AsyncBoltContext) -> InstallationKey:
    return InstallationKey.from_ids(context.enterprise_id, context.team_id, is_org_wide=context.is_enterprise_install)
