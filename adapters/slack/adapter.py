"""The `Adapter` implementation for Slack, which constructs and connects the rest of this package."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from adapters.contract.components import CommandSpec, Panel
from adapters.contract.events import (
    Attachment,
    ChannelRef,
    Member,
    MembershipChanged,
    MemberType,
    Message,
    Room,
    ThreadHistory,
)
from adapters.contract.protocols import (
    EventSink,
    GetLastHeartbeat,
    PlatformError,
    PlatformRefusedError,
    Reply,
    SaveMessageIds,
)
from adapters.slack import files, history, private_messages
from adapters.slack.backfill import SlackBackfill
from adapters.slack.bolt_app import create_bolt_app
from adapters.slack.config import PLATFORM, SlackConfig
from adapters.slack.diagnostics import fetch_bot_identity, map_app_token_errors
from adapters.slack.events import EventRouter
from adapters.slack.http_events import HttpEventReceiver
from adapters.slack.installation import InstallationStore
from adapters.slack.installation_registry import InstallationRegistry
from adapters.slack.interactions import SlackInteractionHandler
from adapters.slack.manifest import EVENTS_PATH, INSTALL_PATH, REDIRECT_PATH
from adapters.slack.message_events import SlackMessageEventHandler
from adapters.slack.oauth import OAuthHandler
from adapters.slack.reply import open_reply
from adapters.slack.rooms import build_unknown_room
from adapters.slack.socket_mode import SocketModeReceiver
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, SlackTransport
from adapters.transport.cache import Clock, compute_deadline
from adapters.transport.tasks import BackgroundTasks

type _RouteHandler = Callable[[web.Request], Awaitable[web.Response]]


class SlackAdapter:
    """Receives events over Socket Mode if `config` has an app token, and over HTTP if it has a signing secret."""

    platform = PLATFORM

    def __init__(
        self,
        config: SlackConfig,
        commands: tuple[CommandSpec, ...],
        installations: InstallationStore | None = None,
        *,
        get_last_heartbeat: GetLastHeartbeat | None = None,
        clock: Clock = time.time,
    ) -> None:
        self._config = config
        self._commands = commands
        self._installation_storage = installations
        self._get_last_heartbeat = get_last_heartbeat
        self._clock = clock
        self._background_tasks = BackgroundTasks()
        self._route_handlers: dict[str, _RouteHandler] = {}
        self._transport: SlackTransport | None = None
        self._socket_receiver: SocketModeReceiver | None = None
        self._receive_task: asyncio.Task[None] | None = None
        self._backfill: SlackBackfill | None = None
        self._registry: InstallationRegistry

    @property
    def is_ready(self) -> bool:
        is_receiving = self._receive_task is not None and not self._receive_task.done()
        return is_receiving and (self._socket_receiver is None or self._socket_receiver.is_connected)

    @property
    def is_backfill_complete(self) -> bool:
        return self._backfill is not None and self._backfill.is_complete

    def build_routes(self) -> list[web.RouteDef]:
        """Return the HTTP routes. They may be registered before `start`, and respond 503 unless it has succeeded."""

        async def dispatch_request(request: web.Request) -> web.Response:
            if self._receive_task is None or self._receive_task.done():
                raise web.HTTPServiceUnavailable
            return await self._route_handlers[request.path](request)

        routes = [web.post(EVENTS_PATH, dispatch_request)] if self._config.signing_secret.strip() else []
        oauth_paths = (INSTALL_PATH, REDIRECT_PATH) if self._config.has_oauth else ()
        return routes + [web.get(path, dispatch_request, allow_head=False) for path in oauth_paths]

    async def start(self, event_sink: EventSink) -> None:
        if config_error := self._config.find_error():
            raise PlatformRefusedError(config_error)
        if self._config.has_oauth and self._installation_storage is None:
            raise ValueError("`installations` is required when `config` enables OAuth.")
        self._transport = SlackTransport(self._config.api_url)
        try:
            await self._start_receiving(self._transport, event_sink)
        except BaseException:
            await self.close()
            raise

    async def listen(self) -> None:
        assert self._receive_task, "Call start() before listen()."
        await self._receive_task

    async def close(self) -> None:
        if self._receive_task:
            self._receive_task.cancel()
        await self._background_tasks.close()
        if self._transport:
            await self._transport.close()

    async def fetch_room(self, channel_ref: ChannelRef) -> Room:
        try:
            workspace = await self._registry.get_workspace_for_channel(channel_ref)
        except PlatformError:
            return build_unknown_room(channel_ref.channel)
        return await workspace.room_resolver.fetch_room(channel_ref.channel, compute_deadline(LOOKUP_TIMEOUT_SECONDS))

    async def fetch_member(self, channel_ref: ChannelRef, member: Member) -> Member:
        try:
            workspace = await self._registry.get_workspace_for_channel(channel_ref)
        except PlatformError:
            return Member(member.id, member.name, MemberType.UNKNOWN)
        return await workspace.user_resolver.fetch_member(member.id, compute_deadline(LOOKUP_TIMEOUT_SECONDS))

    @asynccontextmanager
    async def open_reply(
        self, message: Message, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> AsyncIterator[Reply]:
        workspace = await self._registry.get_workspace_for_channel(message.channel_ref)
        async with open_reply(workspace, message, message_ids=message_ids, save_message_ids=save_message_ids) as reply:
            yield reply

    async def fetch_thread_history(self, message: Message, *, after: str) -> ThreadHistory:
        try:
            workspace = await self._registry.get_workspace_for_channel(message.channel_ref)
        except PlatformError:
            return ThreadHistory(is_truncated=True)
        return await history.fetch_thread_history(workspace, message, after=after)

    async def fetch_permalink(self, channel_ref: ChannelRef, message_id: str) -> str:
        try:
            workspace = await self._registry.get_workspace_for_channel(channel_ref)
            response = await workspace.api.call_with_timeout(
                "chat.getPermalink", channel=channel_ref.channel, message_ts=message_id
            )
        except PlatformError:
            return ""
        return str(response.get("permalink") or "")

    async def download_attachment(self, channel_ref: ChannelRef, attachment: Attachment, *, max_bytes: int) -> bytes:
        workspace = await self._registry.get_workspace_for_channel(channel_ref)
        return await files.download_attachment(workspace.api, attachment, max_bytes=max_bytes)

    async def send_ephemeral(self, channel_ref: ChannelRef, user_id: str, panel: Panel) -> None:
        workspace = await self._registry.get_workspace_for_channel(channel_ref)
        await private_messages.send_ephemeral(workspace, channel_ref, user_id, panel)

    async def send_direct_message(self, workspace: str, user_id: str, panel: Panel, *, key: str) -> None:
        slack_workspace = await self._registry.get_workspace_by_id(workspace)
        await private_messages.send_direct_message(slack_workspace, user_id, panel, key=key)

    async def list_admins(self, workspace: str) -> tuple[Member, ...]:
        slack_workspace = await self._registry.get_workspace_by_id(workspace)
        return await slack_workspace.user_resolver.list_admins()

    async def _start_receiving(self, transport: SlackTransport, event_sink: EventSink) -> None:
        config = self._config
        clock = self._clock
        background_tasks = self._background_tasks

        registry = InstallationRegistry(config, self._installation_storage, transport, clock, background_tasks)
        message_handler = SlackMessageEventHandler(event_sink, clock, background_tasks)
        interaction_handler = SlackInteractionHandler(event_sink, self._commands)
        event_router = EventRouter(event_sink, registry, message_handler, interaction_handler)
        backfill = SlackBackfill(
            event_sink, registry, message_handler, self._get_last_heartbeat, clock, background_tasks
        )
        app = create_bolt_app(registry, event_router, interaction_handler, backfill)
        self._registry = registry
        self._backfill = backfill

        if config.signing_secret.strip():
            http_receiver = HttpEventReceiver(config.signing_secret, app, clock, background_tasks)
            self._route_handlers[EVENTS_PATH] = http_receiver.handle_request
        oauth_handler = OAuthHandler(config, registry, event_sink)
        self._route_handlers[INSTALL_PATH] = oauth_handler.handle_install
        self._route_handlers[REDIRECT_PATH] = oauth_handler.handle_redirect

        await backfill.record_gap()
        if config.bot_token:
            installation_key = registry.add_configured_installation(await fetch_bot_identity(transport, config))
            # A valid token means that any uninstall has been reverted, so the pending erasure must be cancelled.
            await event_sink.enqueue_event(MembershipChanged(PLATFORM, installation_key.workspace, is_active=True))
        if config.app_token:
            self._socket_receiver = SocketModeReceiver(transport, config.app_token, app, background_tasks)
            with map_app_token_errors():
                await self._socket_receiver.connect()
            self._receive_task = background_tasks.start_task(self._socket_receiver.receive_payloads(backfill))
        else:
            # HTTP needs no receive loop, but `listen` and `is_ready` need a task that runs until `close`.
            self._receive_task = background_tasks.start_task(asyncio.Event().wait())
        backfill.start()
