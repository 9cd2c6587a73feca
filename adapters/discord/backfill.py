"""Reads the DMs, mentions, edits and deletions from while no gateway session was open. Discord replays none of them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

import discord
import structlog

from adapters.contract.events import DM_WORKSPACE
from adapters.contract.protocols import EventSink, GetLastHeartbeat, PlatformRefusedError
from adapters.discord.client import DiscordClient
from adapters.discord.errors import map_errors
from adapters.discord.event_queue import ChannelEventQueue
from adapters.discord.guild_events import GuildEventHandler
from adapters.discord.message_events import DiscordMessageEventHandler
from adapters.discord.missed_changes import DiscordReconciler
from adapters.discord.users import DiscordUserResolver
from adapters.transport.rate_limiter import RateLimit, RateLimiter
from adapters.transport.reconciliation import ReconciliationScheduler
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

type ListRecentDmChannels = Callable[[], Awaitable[tuple[str, ...]]]
"""Returns DM channel ids, most recently used first. Discord has no API that lists a bot's DMs."""

MAX_BACKFILL_AGE = timedelta(hours=12)
"""Well below the inbox's `DEDUPLICATION_TTL`, so that no backfilled message is answered twice."""
BACKFILL_OVERLAP = timedelta(minutes=2)
"""Covers events that were received but not yet stored, and the time that it takes to detect a dead socket."""
MAX_DM_CHANNELS = 100
MAX_CHANNELS_PER_SERVER = 100
MAX_MESSAGES_PER_CHANNEL = 100
RECONCILIATION_RATE_LIMIT = RateLimit(5, 1)
"""For all servers together: a tenth of the bot's global rate limit."""
_MAX_CONCURRENT_READS = 4
_HEARTBEAT_RETRY_DELAY_SECONDS = 0.25
_HEARTBEAT_READ_TIMEOUT_SECONDS = 30
"""The outage that ended the session may also have cut off Redis, so the read is retried for this long."""
_DM_SHARD_ID = 0
"""Discord sends every DM to this shard."""


class DiscordBackfill:
    """Queues a history read for each channel when a session opens, so that missed messages precede new ones."""

    def __init__(
        self,
        client: DiscordClient,
        event_sink: EventSink,
        *,
        background_tasks: BackgroundTasks,
        get_last_heartbeat: GetLastHeartbeat,
        list_recent_dm_channels: ListRecentDmChannels | None,
        event_queue: ChannelEventQueue,
        user_resolver: DiscordUserResolver,
        message_handler: DiscordMessageEventHandler,
        guild_handler: GuildEventHandler,
    ) -> None:
        self._client = client
        self._event_sink = event_sink
        self._get_last_heartbeat = get_last_heartbeat
        self._list_recent_dm_channels = list_recent_dm_channels
        self._event_queue = event_queue
        self._user_resolver = user_resolver
        self._message_handler = message_handler
        self._guild_handler = guild_handler
        self._gap_start_by_shard: dict[int, datetime] = {}
        self._dm_channel_ids: tuple[str, ...] = ()
        self._read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)
        self._reconciliations = ReconciliationScheduler(self._reconcile_messages, background_tasks)
        self._reconciliation_lock = asyncio.Lock()
        self._reconciliation_rate_limiter = RateLimiter(RECONCILIATION_RATE_LIMIT)
        client.add_before_session_hook(self._load_gap_with_retries)
        client.add_event_handler("shard_connect", self._queue_dm_channels)
        client.add_event_handler("server_loaded", self._queue_server_channels)

    @property
    def is_complete(self) -> bool:
        """Whether every reconciliation has ended. Reading missed messages takes less than `BACKFILL_OVERLAP`."""
        return self._reconciliations.is_complete

    async def _load_gap_with_retries(self, shard_id: int) -> None:
        """Load the start of the gap for `shard_id`. This precedes the session, which would advance the heartbeat."""
        self._gap_start_by_shard.pop(shard_id, None)
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT_READ_TIMEOUT_SECONDS):
                while True:
                    with suppress(Exception):  # The adapter does not know the store's exception types.
                        await self._load_gap(shard_id)
                        return
                    await asyncio.sleep(_HEARTBEAT_RETRY_DELAY_SECONDS)
        log.warning("backfill_failed", reason="the last heartbeat could not be read")

    async def _load_gap(self, shard_id: int) -> None:
        if last_heartbeat := await self._get_last_heartbeat():
            self._gap_start_by_shard[shard_id] = last_heartbeat - BACKFILL_OVERLAP
            if shard_id == _DM_SHARD_ID and self._list_recent_dm_channels:
                self._dm_channel_ids = await self._list_recent_dm_channels()

    def _queue_dm_channels(self, shard_id: int) -> None:
        if shard_id == _DM_SHARD_ID and (gap_start := self._gap_start_by_shard.get(shard_id)):
            for channel_id in map(int, self._dm_channel_ids[:MAX_DM_CHANNELS]):
                self._event_queue.submit(channel_id, partial(self._backfill_channel, None, channel_id, gap_start))
            self._start_reconciliation(DM_WORKSPACE, gap_start)

    def _queue_server_channels(self, server: discord.Guild) -> None:
        """Queue the most recently active channels of `server`, and report it if the bot joined during the gap."""
        if not (gap_start := self._gap_start_by_shard.get(server.shard_id)):
            return
        if server.me and server.me.joined_at and server.me.joined_at > gap_start:
            self._guild_handler.report_membership_change(server, is_active=True)
        channels: list[discord.TextChannel | discord.VoiceChannel | discord.Thread]
        channels = [*server.text_channels, *server.voice_channels, *server.threads]
        channels.sort(key=lambda channel: channel.last_message_id or 0, reverse=True)
        gap_start_id = discord.utils.time_snowflake(gap_start)
        for channel in channels[:MAX_CHANNELS_PER_SERVER]:
            if (channel.last_message_id or 0) > gap_start_id:
                self._event_queue.submit(channel.id, partial(self._backfill_channel, server, channel.id, gap_start))
        self._start_reconciliation(str(server.id), gap_start)

    def _start_reconciliation(self, workspace: str, gap_start: datetime) -> None:
        self._reconciliations.add_gap(workspace, gap_start)
        self._reconciliations.start_reconciliation(workspace)

    async def _reconcile_messages(self, workspace: str, gap_start: datetime) -> None:
        await DiscordReconciler(
            self._client,
            self._event_sink,
            self._message_handler,
            open_request_slot=self._open_reconciliation_slot,
            workspace=workspace,
            gap_start=gap_start,
        ).reconcile_messages()

    @asynccontextmanager
    async def _open_reconciliation_slot(self) -> AsyncIterator[None]:
        """Admit one reconciliation request at a time, behind every waiting read of missed messages."""
        async with self._reconciliation_lock:
            await self._reconciliation_rate_limiter.acquire(None)
            async with self._read_semaphore:
                yield

    async def _backfill_channel(self, server: discord.Guild | None, channel_id: int, gap_start: datetime) -> None:
        channel = self._client.get_messageable(channel_id, server.id if server else None)
        try:
            async with self._read_semaphore:
                if server and not await self._user_resolver.is_served(server):
                    return
                with map_errors("read the history"):
                    history = [message async for message in channel.history(limit=MAX_MESSAGES_PER_CHANNEL)]
        except PlatformRefusedError as error:  # The event queue retries a transient error.
            log.info("channel_backfill_failed", channel=str(channel_id), reason=str(error))
            return
        # The age limit is applied here because a server that recovers from an outage is read again, possibly days
        # after `gap_start` was loaded.
        cutoff = max(gap_start, discord.utils.utcnow() - MAX_BACKFILL_AGE)
        for message in reversed(history):
            if message.created_at > cutoff:
                await self._message_handler.handle_missed_message(message)
