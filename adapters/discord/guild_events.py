"""Reports to the event sink when the bot joins or leaves a server, and when a channel is deleted or changes."""

from functools import partial

import discord
import structlog
from discord.abc import GuildChannel

from adapters.contract.events import ChannelDeleted, ChannelRef, MembershipChanged, RoomChanged
from adapters.contract.protocols import EventSink
from adapters.discord.client import DiscordClient
from adapters.discord.config import PLATFORM
from adapters.discord.event_queue import ChannelEventQueue
from adapters.discord.rooms import DiscordRoomResolver, snapshot_channel
from adapters.discord.verification import STAFF_PERMISSIONS_MASK

log = structlog.get_logger()

_READ_PERMISSIONS_MASK = discord.Permissions(view_channel=True, connect=True).value | STAFF_PERMISSIONS_MASK


class GuildEventHandler:
    def __init__(
        self,
        client: DiscordClient,
        event_sink: EventSink,
        *,
        event_queue: ChannelEventQueue,
        room_resolver: DiscordRoomResolver,
    ) -> None:
        self._client = client
        self._event_sink = event_sink
        self._event_queue = event_queue
        self._room_resolver = room_resolver
        client.add_event_handler("guild_channel_update", lambda before, after: self._report_room(after))
        client.add_event_handler("thread_update", lambda before, after: self._report_room(after))
        client.add_event_handler("guild_channel_delete", self._on_channel_delete)
        client.add_event_handler("raw_thread_delete", self._on_thread_delete)
        client.add_event_handler("guild_role_update", self._on_role_update)
        client.add_event_handler("guild_role_delete", lambda role: self._report_all_rooms(role.guild))
        client.add_event_handler("server_joined", partial(self.report_membership_change, is_active=True))
        client.add_event_handler("guild_remove", partial(self.report_membership_change, is_active=False))
        client.add_event_handler("guild_unavailable", partial(_log_ignored_event, reason="an outage is not a removal"))

    def report_membership_change(self, server: discord.Guild, *, is_active: bool) -> None:
        event = MembershipChanged(PLATFORM, str(server.id), is_active)
        self._event_queue.submit(server.id, partial(self._event_sink.enqueue_event, event))

    def _on_channel_delete(self, channel: GuildChannel) -> None:
        thread_ids = tuple(str(thread.id) for thread in channel.guild.threads if thread.parent_id == channel.id)
        event = ChannelDeleted(ChannelRef(PLATFORM, str(channel.guild.id), str(channel.id)), thread_ids)
        self._event_queue.submit(channel.id, partial(self._event_sink.enqueue_event, event))

    def _on_thread_delete(self, raw: discord.RawThreadDeleteEvent) -> None:
        # discord.py also dispatches this for the threads of a deleted channel, which that channel's event covers.
        if parent := self._client.get_channel(raw.parent_id):
            channel_ref = ChannelRef(PLATFORM, str(raw.guild_id), str(raw.parent_id), str(raw.thread_id))
            event = ChannelDeleted(channel_ref, is_root_kept=not isinstance(parent, discord.ForumChannel))
            self._event_queue.submit(raw.thread_id, partial(self._event_sink.enqueue_event, event))

    def _on_role_update(self, before: discord.Role, after: discord.Role) -> None:
        if (before.permissions.value ^ after.permissions.value) & _READ_PERMISSIONS_MASK:
            self._report_all_rooms(after.guild)
        else:
            _log_ignored_event(after.guild, "the role's read permissions did not change")

    def _report_all_rooms(self, server: discord.Guild) -> None:
        for channel in server.channels:
            self._report_room(channel)

    def _report_room(self, channel: GuildChannel | discord.Thread) -> None:
        if isinstance(channel, discord.CategoryChannel):
            _log_ignored_event(channel.guild, "a category's channels report their own changes")
            return
        channel_snapshot = snapshot_channel(channel)

        async def enqueue_room_change() -> None:
            channel_ref = await self._room_resolver.resolve_channel_ref(channel.guild.id, channel.id)
            room = await self._room_resolver.fetch_room(channel_ref, channel_snapshot=channel_snapshot)
            await self._event_sink.enqueue_event(RoomChanged(channel_ref, room))

        self._event_queue.submit(channel.id, enqueue_room_change)
        # A private thread is a room of its own, and takes its external readers from its parent.
        for thread in channel.guild.threads:
            if thread.parent_id == channel.id and thread.is_private():
                self._report_room(thread)


def _log_ignored_event(server: discord.Guild, reason: str) -> None:
    log.debug("discord_event_ignored", reason=reason, workspace=str(server.id))
