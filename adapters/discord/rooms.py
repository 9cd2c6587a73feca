"""Resolves channels and threads, and computes from their permissions who can read them."""

import copy
from dataclasses import dataclass, replace

import discord
from cachetools import LRUCache
from discord.abc import GuildChannel

from adapters.contract.events import DM_WORKSPACE, ChannelRef, Room, RoomKind
from adapters.contract.protocols import EventSink, PlatformRefusedError
from adapters.discord.client import DiscordClient
from adapters.discord.config import PLATFORM
from adapters.discord.errors import map_errors
from adapters.discord.users import DiscordUserResolver
from adapters.discord.verification import find_unverified_member_ids, is_trusted_role

OBFUSCATED_NAME = "___hidden___"
"""The name that Discord gives a channel which the bot may not view. Its real permissions are withheld too."""
_MAX_CACHED_THREADS = 20_000


@dataclass(frozen=True, slots=True)
class _ThreadInfo:
    parent_id: int
    name: str
    is_private: bool


class DiscordRoomResolver:
    def __init__(self, client: DiscordClient, event_sink: EventSink, user_resolver: DiscordUserResolver) -> None:
        self._client = client
        self._event_sink = event_sink
        self._user_resolver = user_resolver
        # discord.py evicts archived threads. Entries need no TTL: a thread never changes its parent or its privacy.
        self._threads_by_id: LRUCache[int, _ThreadInfo] = LRUCache(_MAX_CACHED_THREADS)

    async def resolve_channel_ref(self, server_id: int | None, channel_id: int) -> ChannelRef:
        """Return the reference for `channel_id`, which may be a channel, a thread or, without `server_id`, a DM.

        Raises `PlatformUnavailableError` if the channel is not cached and Discord is unavailable.
        """
        if server_id is None:
            return ChannelRef(PLATFORM, DM_WORKSPACE, str(channel_id))
        try:
            thread = await self._fetch_thread_info(server_id, channel_id)
        except PlatformRefusedError:
            thread = None
        if thread:
            return ChannelRef(PLATFORM, str(server_id), str(thread.parent_id), str(channel_id))
        return ChannelRef(PLATFORM, str(server_id), str(channel_id))

    async def fetch_room(self, channel_ref: ChannelRef, *, channel_snapshot: GuildChannel | None = None) -> Room:
        """Return the room of `channel_ref`, using the permissions in `channel_snapshot` if there is one.

        A public thread is part of its parent's room, and a private thread is a room of its own. A refused lookup
        gives an unknown room. A transient error from Discord or the event sink propagates, so the caller can retry.
        """
        server_id = get_server_id(channel_ref)
        if server_id is None:
            return Room(channel_ref.channel, RoomKind.DM, "this is a DM with me")
        try:
            thread = await self._fetch_thread_info(server_id, int(channel_ref.thread)) if channel_ref.thread else None
            channel = channel_snapshot or await self._fetch_channel(server_id, int(channel_ref.channel))
        except PlatformRefusedError:
            return build_unknown_room(channel_ref)
        if isinstance(channel, discord.Thread) or channel.name == OBFUSCATED_NAME:
            return build_unknown_room(channel_ref)
        room = await self._fetch_channel_room(channel)
        if not (thread and thread.is_private):
            return room
        reason = "this is a private thread"
        if room.external_ids:
            # Anyone who can read the parent may be in the thread, such as an unverified member in a support ticket.
            reason += " that unverified members may be in"
        return Room(channel_ref.thread, RoomKind.CLOSED, reason, thread.name, room.external_ids)

    async def _fetch_channel_room(self, channel: GuildChannel) -> Room:
        everyone_role_id = await self._event_sink.get_everyone_role(PLATFORM, str(channel.guild.id))
        room = build_room(channel, everyone_role_id)
        everyone = resolve_everyone_role(channel.guild, everyone_role_id)
        if everyone.is_default():
            return room
        member_ids = await find_unverified_member_ids(
            channel, everyone, self._user_resolver, bot_id=self._client.bot_id
        )
        if not member_ids:
            return room
        reason = f"{room.reason}, and it admits someone without the {everyone.name} role"
        return replace(room, reason=reason, external_ids=room.external_ids | member_ids)

    async def _fetch_thread_info(self, server_id: int, channel_id: int) -> _ThreadInfo | None:
        """Return the parent, name and privacy of the thread `channel_id`, or None if it is not a thread."""
        if thread := self._threads_by_id.get(channel_id):
            return thread
        channel = await self._fetch_channel(server_id, channel_id)
        if not isinstance(channel, discord.Thread):
            return None
        thread = _ThreadInfo(channel.parent_id, channel.name, channel.is_private())
        self._threads_by_id[channel_id] = thread
        return thread

    async def _fetch_channel(self, server_id: int, channel_id: int) -> GuildChannel | discord.Thread:
        server = await self._client.get_or_fetch_guild(server_id)
        with map_errors("describe the channel"):
            return server.get_channel_or_thread(channel_id) or await server.fetch_channel(channel_id)


def get_server_id(channel_ref: ChannelRef) -> int | None:
    return None if channel_ref.workspace == DM_WORKSPACE else int(channel_ref.workspace)


def get_messageable(client: DiscordClient, channel_ref: ChannelRef) -> discord.PartialMessageable:
    return client.get_messageable(int(channel_ref.thread or channel_ref.channel), get_server_id(channel_ref))


def snapshot_channel(channel: object) -> GuildChannel | None:
    """Return a copy of `channel`, or of a thread's parent, with its current permission overwrites.

    The channel may be made public between the arrival of a message and its handling.
    """
    channel = channel.parent if isinstance(channel, discord.Thread) else channel
    return copy.copy(channel) if isinstance(channel, GuildChannel) else None


def build_unknown_room(channel_ref: ChannelRef) -> Room:
    return Room(
        channel_ref.thread or channel_ref.channel, RoomKind.UNKNOWN, "Discord would not say who can read this channel"
    )


def build_room(channel: GuildChannel, everyone_role_id: str) -> Room:
    """Return the room of `channel`, which is open only if no member is excluded from it.

    If `everyone_role_id` names a role, only its holders count as members. Other roles that can read `channel` are
    external. People whom it admits by name need a lookup, and are not included.
    """
    server = channel.guild
    everyone = resolve_everyone_role(server, everyone_role_id)
    if reason := _find_closed_reason(channel, everyone):
        kind = RoomKind.CLOSED
    elif everyone.is_default():
        kind = RoomKind.OPEN
        reason = "everyone in the server can read this channel"
    else:
        kind = RoomKind.OPEN
        reason = f"everyone with the {everyone.name} role can read this channel"
    external_ids: frozenset[str] = frozenset()
    if not everyone.is_default() and _can_read(channel, server.default_role):
        # In a server that grants the role on verification, unverified users are external readers.
        reason += f", and people without the {everyone.name} role can read it"
        external_ids = frozenset([str(server.id)])
    elif not everyone.is_default() and (
        roles := [role for role in server.roles if not is_trusted_role(role, everyone) and _can_read(channel, role)]
    ):
        reason += f", and the {roles[0].name} role can read it without the {everyone.name} role"
        external_ids = frozenset(str(role.id) for role in roles)
    return Room(str(channel.id), kind, reason, channel.name, external_ids)


def resolve_everyone_role(server: discord.Guild, everyone_role_id: str) -> discord.Role:
    """Return the role `everyone_role_id`, or @everyone if the id is empty or the role has been deleted."""
    role = server.get_role(int(everyone_role_id)) if everyone_role_id.isdecimal() else None
    return role or server.default_role


def _find_closed_reason(channel: GuildChannel, everyone: discord.Role) -> str | None:
    """Return why some holder of `everyone` may be unable to read `channel`, or None if all of them can."""
    if not _can_read(channel, everyone):
        return "only some roles or people can read this channel"
    if getattr(channel, "nsfw", False):
        return "this channel is age-restricted"
    # An allow for any of a member's roles overrides a deny for another role, but not a deny for the member.
    overrides_role_denies = not everyone.is_default() and all(
        _list_read_flags(channel, channel.overwrites_for(everyone))
    )
    for target, overwrite in channel.overwrites.items():
        if False not in _list_read_flags(channel, overwrite):
            continue
        if not isinstance(target, discord.Role):
            return "this channel is hidden from some people"
        if not (target.is_default() or target.is_bot_managed() or overrides_role_denies):
            return f"this channel is hidden from the {target.name} role"
    return None


def _can_read(channel: GuildChannel, role: discord.Role) -> bool:
    return all(_list_read_flags(channel, channel.permissions_for(role)))


def _list_read_flags(
    channel: GuildChannel, permissions: discord.Permissions | discord.PermissionOverwrite
) -> list[bool | None]:
    """Return the value in `permissions` of each flag that is needed to read `channel`. None means inherited."""
    if isinstance(channel, discord.VoiceChannel | discord.StageChannel):
        return [permissions.view_channel, permissions.connect]
    return [permissions.view_channel]
