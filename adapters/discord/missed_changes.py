"""Finds the stored messages of one server, or of all DMs, that were edited or deleted during a gap."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime

import discord
import structlog

from adapters.contract.events import DM_WORKSPACE, ChannelDeleted, ChannelRef, MessagesDeleted, StoredMessageRef
from adapters.contract.protocols import EventSink, PlatformRefusedError, PlatformUnavailableError
from adapters.discord.client import DiscordClient
from adapters.discord.config import PLATFORM
from adapters.discord.errors import UnknownChannelError, UnknownMessageError, map_errors
from adapters.discord.message_events import DiscordMessageEventHandler
from adapters.discord.rooms import get_messageable
from adapters.transport.reconciliation import MAX_REQUESTS_PER_RECONCILIATION, RequestLimitError

log = structlog.get_logger()

_MESSAGES_PER_REQUEST = 100


class DiscordReconciler:
    """One reconciliation of `workspace`. Each request is made inside `open_request_slot()`, which limits their rate."""

    def __init__(
        self,
        client: DiscordClient,
        event_sink: EventSink,
        message_handler: DiscordMessageEventHandler,
        *,
        open_request_slot: Callable[[], AbstractAsyncContextManager[None]],
        workspace: str,
        gap_start: datetime,
    ) -> None:
        self._client = client
        self._event_sink = event_sink
        self._message_handler = message_handler
        self._open_request_slot = open_request_slot
        self._workspace = workspace
        self._gap_start = gap_start
        self._request_count = 0

    async def reconcile_messages(self) -> None:
        """Report the changes to the stored messages, in the most recently used channels first. Safe to repeat.

        If a channel is unavailable, the others are still checked, and then the error is raised.
        """
        stored = await self._event_sink.list_recent_messages(PLATFORM, self._workspace)
        ids_by_channel: dict[ChannelRef, set[int]] = defaultdict(set)
        for ref in sorted(stored, key=lambda ref: int(ref.id), reverse=True):
            ids_by_channel[self._locate_message(ref)].add(int(ref.id))
        last_error = None
        for channel_ref, message_ids in ids_by_channel.items():
            try:
                await self._check_channel(channel_ref, message_ids)
            except RequestLimitError:
                log.info("reconciliation_truncated", workspace=self._workspace)
                break
            except PlatformRefusedError as error:
                log.info("channel_reconciliation_failed", channel=channel_ref.channel, reason=str(error))
            except PlatformUnavailableError as error:
                last_error = error
        if last_error:
            raise last_error

    def _locate_message(self, ref: StoredMessageRef) -> ChannelRef:
        """Return the channel or thread that holds `ref`. A thread's root is in the parent, unless that is a forum."""
        is_in_parent = ref.id == ref.thread and isinstance(self._get_parent(ref.channel), discord.TextChannel)
        return ChannelRef(PLATFORM, self._workspace, ref.channel, "" if is_in_parent else ref.thread)

    def _get_parent(self, channel: str) -> object:
        return self._client.get_channel(int(channel))

    async def _check_channel(self, channel_ref: ChannelRef, message_ids: set[int]) -> None:
        if channel_ref.thread and self._get_parent(channel_ref.channel) is None:
            # Without the parent's type, a root cannot be located. Only the parent's deletion is conclusive.
            await self._check_parent(channel_ref)
            return
        deleted_ids: set[int] = set()
        try:
            while message_ids:
                deleted_ids |= await self._check_newest_messages(channel_ref, message_ids)
        except UnknownChannelError:
            # A user cannot delete a DM channel, so there the error has another cause, such as a different bot's token.
            if self._workspace != DM_WORKSPACE:
                is_root_kept = not isinstance(self._get_parent(channel_ref.channel), discord.ForumChannel)
                await self._event_sink.enqueue_event(ChannelDeleted(channel_ref, is_root_kept=is_root_kept))
        finally:
            if deleted_ids:
                await self._event_sink.enqueue_event(MessagesDeleted(channel_ref, (*map(str, sorted(deleted_ids)),)))

    async def _check_parent(self, thread_ref: ChannelRef) -> None:
        try:
            async with self._guard_request():
                await self._client.http.get_channel(thread_ref.channel)
        except UnknownChannelError:
            channel_ref = ChannelRef(PLATFORM, self._workspace, thread_ref.channel)
            await self._event_sink.enqueue_event(ChannelDeleted(channel_ref))

    async def _check_newest_messages(self, channel_ref: ChannelRef, message_ids: set[int]) -> set[int]:
        """Read the page that ends at the newest of `message_ids`, and remove the ids that it covers from that set.

        Report their edits, and return the ids of those that were deleted.
        """
        channel, newest_id = get_messageable(self._client, channel_ref), max(message_ids)
        async with self._guard_request():
            history = channel.history(limit=_MESSAGES_PER_REQUEST, before=discord.Object(newest_id + 1))
            messages_by_id = {message.id: message async for message in history}
        if not messages_by_id:
            # Without Read Message History, Discord returns an empty history and no error. This request does get a 403.
            with suppress(UnknownMessageError):
                async with self._guard_request():
                    messages_by_id[newest_id] = await channel.fetch_message(newest_id)
        oldest_covered_id = min(messages_by_id, default=0)
        covered_ids = {message_id for message_id in message_ids if message_id >= oldest_covered_id}
        message_ids -= covered_ids
        for message_id in sorted(covered_ids & messages_by_id.keys()):
            message = messages_by_id[message_id]
            if message.edited_at and message.edited_at > self._gap_start:
                await self._message_handler.handle_missed_edit(message, message.edited_at)
        return covered_ids - messages_by_id.keys()

    @asynccontextmanager
    async def _guard_request(self) -> AsyncIterator[None]:
        """Count one request, wait for its slot, and map its errors. Raises `RequestLimitError`."""
        if self._request_count == MAX_REQUESTS_PER_RECONCILIATION:
            raise RequestLimitError
        self._request_count += 1
        async with self._open_request_slot():
            with map_errors("read the history"):
                yield
