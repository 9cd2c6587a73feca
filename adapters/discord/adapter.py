"""The `Adapter` implementation for Discord: builds the components of this package and delegates to them."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog

from adapters.contract.components import CommandSpec, Panel
from adapters.contract.events import DM_WORKSPACE, Attachment, ChannelRef, Member, Message, Room, ThreadHistory
from adapters.contract.protocols import (
    EventSink,
    GetLastHeartbeat,
    PlatformError,
    PlatformRefusedError,
    PlatformUnavailableError,
    SaveMessageIds,
)
from adapters.discord.backfill import DiscordBackfill, ListRecentDmChannels
from adapters.discord.client import DiscordClient
from adapters.discord.commands import sync_commands
from adapters.discord.config import PLATFORM, DiscordConfig
from adapters.discord.event_queue import ChannelEventQueue
from adapters.discord.files import AttachmentDownloader
from adapters.discord.guild_events import GuildEventHandler
from adapters.discord.history import fetch_thread_history
from adapters.discord.interactions import DiscordInteractionHandler
from adapters.discord.message_events import DiscordMessageEventHandler
from adapters.discord.private_messages import send_panel
from adapters.discord.reply import DiscordMessageWriter, DiscordReply, ReplyRateLimiters
from adapters.discord.rooms import DiscordRoomResolver, build_unknown_room
from adapters.discord.users import DiscordUserResolver
from adapters.transport.once_logger import OnceLogger
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

CONNECT_TIMEOUT_SECONDS = 60.0
_COMMAND_SYNC_WAIT_SECONDS = 2.0
"""How long `start` waits for slash command registration. A slower registration continues in the background."""


class DiscordAdapter:
    platform = PLATFORM

    def __init__(
        self,
        config: DiscordConfig,
        commands: tuple[CommandSpec, ...],
        *,
        get_last_heartbeat: GetLastHeartbeat | None = None,
        list_recent_dm_channels: ListRecentDmChannels | None = None,
    ) -> None:
        if not all(0 <= shard_id < (config.shard_count or 0) for shard_id in config.shard_ids):
            raise PlatformRefusedError("Discord shard ids run from 0 to one less than the shard count; set both.")
        self._config = config
        self._commands = commands
        self._get_last_heartbeat = get_last_heartbeat
        self._list_recent_dm_channels = list_recent_dm_channels
        self._client = DiscordClient(config)
        self._user_resolver = DiscordUserResolver(self._client, config.servers)
        self._downloader = AttachmentDownloader(self._client, config.api_url)
        self._background_tasks = BackgroundTasks()
        self._rate_limiters = ReplyRateLimiters()
        self._once_logger = OnceLogger()
        self._replies_by_conversation: WeakValueDictionary[str, DiscordReply] = WeakValueDictionary()
        self._backfill: DiscordBackfill | None = None
        self._gateway_task: asyncio.Task[None] | None = None

    @property
    def is_ready(self) -> bool:
        return self._client.is_receiving_events

    @property
    def is_backfill_complete(self) -> bool:
        return self._backfill is None or self._backfill.is_complete

    def attach_event_sink(self, event_sink: EventSink) -> DiscordClient:
        """Route the client's events to `event_sink`, and return the client, which is not connected yet."""
        client = self._client
        event_queue = ChannelEventQueue(self._background_tasks)
        self._room_resolver = DiscordRoomResolver(client, event_sink, self._user_resolver)
        # Each constructor below subscribes its object to the client's events.
        message_handler = DiscordMessageEventHandler(
            client,
            event_sink,
            event_queue=event_queue,
            room_resolver=self._room_resolver,
            user_resolver=self._user_resolver,
            once_logger=self._once_logger,
        )
        guild_handler = GuildEventHandler(
            client, event_sink, event_queue=event_queue, room_resolver=self._room_resolver
        )
        DiscordInteractionHandler(
            client,
            event_sink,
            background_tasks=self._background_tasks,
            event_queue=event_queue,
            room_resolver=self._room_resolver,
            user_resolver=self._user_resolver,
            replies_by_conversation=self._replies_by_conversation,
        )
        if self._get_last_heartbeat:
            self._backfill = DiscordBackfill(
                client,
                event_sink,
                background_tasks=self._background_tasks,
                get_last_heartbeat=self._get_last_heartbeat,
                list_recent_dm_channels=self._list_recent_dm_channels,
                event_queue=event_queue,
                user_resolver=self._user_resolver,
                message_handler=message_handler,
                guild_handler=guild_handler,
            )
        return client

    async def start(self, event_sink: EventSink) -> None:
        client = self.attach_event_sink(event_sink)
        try:
            await client.authenticate_token(self._config.token)
            sync_task = self._background_tasks.start_task(sync_commands(client, self._commands))
            await asyncio.wait([sync_task], timeout=_COMMAND_SYNC_WAIT_SECONDS)
            await self._connect_gateway()
        except BaseException:
            await self.close()
            raise
        log.info("discord_connected", server_count=len(client.guilds), message_content=client.intents.message_content)

    async def listen(self) -> None:
        assert self._gateway_task, "start() must be called before listen()"
        # Only `close` disconnects: replies that are still draining must receive clicks on their stop buttons.
        await asyncio.shield(self._gateway_task)

    async def close(self) -> None:
        if self._gateway_task:
            self._gateway_task.cancel()
            with suppress(asyncio.CancelledError, PlatformError):
                await self._gateway_task
        await self._background_tasks.close()
        await self._client.disconnect()

    async def fetch_room(self, channel_ref: ChannelRef) -> Room:
        try:
            return await self._room_resolver.fetch_room(channel_ref)
        except Exception as error:  # noqa: BLE001 - `Adapter.fetch_room` never raises, even if the event sink does
            log.warning("room_lookup_failed", channel=channel_ref.channel, error=type(error).__name__)
            return build_unknown_room(channel_ref)

    async def fetch_member(self, channel_ref: ChannelRef, member: Member) -> Member:
        server_id = None if channel_ref.workspace == DM_WORKSPACE else int(channel_ref.workspace)
        return await self._user_resolver.refresh_member(server_id, member)

    def open_reply(
        self, message: Message, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> DiscordReply:
        writer = DiscordMessageWriter(self._client, message, self._rate_limiters, self._once_logger)
        reply = DiscordReply(writer, message_ids=message_ids, save_message_ids=save_message_ids)
        self._replies_by_conversation[message.conversation_key] = reply
        return reply

    async def fetch_thread_history(self, message: Message, *, after: str) -> ThreadHistory:
        return await fetch_thread_history(self._client, self._once_logger, message, after)

    async def fetch_permalink(self, channel_ref: ChannelRef, message_id: str) -> str:
        server = "@me" if channel_ref.workspace == DM_WORKSPACE else channel_ref.workspace
        return f"https://discord.com/channels/{server}/{channel_ref.thread or channel_ref.channel}/{message_id}"

    async def download_attachment(self, channel_ref: ChannelRef, attachment: Attachment, *, max_bytes: int) -> bytes:
        return await self._downloader.download_attachment(channel_ref, attachment, max_bytes)

    async def send_ephemeral(self, channel_ref: ChannelRef, user_id: str, panel: Panel) -> None:
        """Send `panel` by DM. Discord allows an ephemeral message only in response to an interaction."""
        await send_panel(self._client, user_id, panel)

    async def send_direct_message(self, workspace: str, user_id: str, panel: Panel, *, key: str) -> None:
        await send_panel(self._client, user_id, panel, key)

    async def list_admins(self, workspace: str) -> tuple[Member, ...]:
        return await self._user_resolver.list_admins(None if workspace == DM_WORKSPACE else int(workspace))

    async def _connect_gateway(self) -> None:
        """Start the gateway task, and wait until one shard has loaded its servers or the task has failed."""
        self._gateway_task = asyncio.create_task(self._client.run_gateway())
        guilds_loaded = asyncio.create_task(self._client.guilds_loaded.wait())
        try:
            await asyncio.wait(
                [self._gateway_task, guilds_loaded],
                timeout=CONNECT_TIMEOUT_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            guilds_loaded.cancel()
        if self._gateway_task.done():
            self._gateway_task.result()
        if not self._client.guilds_loaded.is_set():
            raise PlatformUnavailableError(
                f"Discord's gateway did not respond within {CONNECT_TIMEOUT_SECONDS:g} seconds; "
                "check that this host allows outbound WebSocket connections."
            )
