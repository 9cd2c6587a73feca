"""Resolves members, their roles, and which servers are served, without the privileged Server Members intent."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

import discord
from cachetools import LRUCache

from adapters.contract.events import Member, MemberType
from adapters.contract.protocols import PlatformError
from adapters.discord.client import DiscordClient
from adapters.discord.errors import ForbiddenError, NotFoundError, map_errors

type _RoleIds = frozenset[str]
type _MemberKey = tuple[int, int]
"""A server id and a user id."""

MEMBERSHIP_TTL_SECONDS = 300
"""No event reports that a user joined or left, so a membership is fetched again after this long."""
MAX_ADMINS = 5
_MAX_CACHED_MEMBERS = 20_000


@dataclass(frozen=True, slots=True)
class _Membership:
    role_ids: _RoleIds | None
    """None if the user is not in the server."""
    cached_at: float


@dataclass(frozen=True, slots=True)
class _ServerList:
    cached_at: float
    servers: list[discord.Guild]


class DiscordUserResolver:
    def __init__(self, client: DiscordClient, configured_server_ids: Collection[str]) -> None:
        self._client = client
        self._configured_server_ids = configured_server_ids
        # Not a TTLCache: an expired membership is the fallback while Discord is unavailable.
        self._memberships: LRUCache[_MemberKey, _Membership] = LRUCache(_MAX_CACHED_MEMBERS)
        self._lookup_locks: WeakValueDictionary[_MemberKey, asyncio.Lock] = WeakValueDictionary()
        self._admin_last_seen_at: LRUCache[_MemberKey, float] = LRUCache(_MAX_CACHED_MEMBERS)
        self._server_list: _ServerList | None = None

    async def fetch_member(self, server_id: int | None, user: discord.abc.User) -> Member:
        """Return `user` as a member of `server_id`, or of a DM if it is None.

        If a lookup fails, the member type is `UNKNOWN` and nothing is raised.
        """
        if server_id and isinstance(user, discord.Member):
            self._memberships[server_id, user.id] = _Membership(_get_role_ids(user), time.monotonic())
        return await self.refresh_member(server_id, Member(str(user.id), user.display_name))

    async def refresh_member(self, server_id: int | None, member: Member) -> Member:
        """Return the same as `fetch_member`, for a user of whom only the id and name in `member` are known."""
        member = Member(member.id, member.name, MemberType.UNKNOWN)
        try:
            if server_id:
                return await self._resolve_server_member(member, server_id)
            return await self._resolve_dm_member(member)
        except PlatformError:
            return member

    async def is_served(self, server: discord.Guild) -> bool:
        """Return whether `server` is configured, or has one of the application's owners as a member."""
        owner_ids = [owner.id for owner in self._client.application_owners]
        if str(server.id) in self._configured_server_ids or server.owner_id in owner_ids:
            return True
        for owner_id in owner_ids:
            if await self.fetch_role_ids(server.id, owner_id) is not None:
                return True
        return False

    async def list_admins(self, server_id: int | None) -> tuple[Member, ...]:
        """Return up to `MAX_ADMINS` admins of `server_id`, or the application's owners if it is None.

        Members cannot be listed, so the candidates are the server's owner, the application's owners, and the admins
        who used the bot most recently.
        """
        owners = self._client.application_owners
        if server_id is None:
            return tuple(Member(str(owner.id), owner.display_name, MemberType.ADMIN) for owner in owners[:MAX_ADMINS])
        server = await self._client.get_or_fetch_guild(server_id)
        candidate_ids = [server.owner_id, *(owner.id for owner in owners), *self._list_recent_admin_ids(server_id)]
        admins = []
        for user_id in dict.fromkeys(filter(None, candidate_ids)):
            try:
                with map_errors("describe the member"):
                    user = await server.fetch_member(user_id)
            except NotFoundError:
                continue
            role_ids = _get_role_ids(user)
            if _is_admin(server, user.id, role_ids):
                admins.append(Member(str(user.id), user.display_name, MemberType.ADMIN, roles=role_ids))
        return tuple(admins[:MAX_ADMINS])

    def _list_recent_admin_ids(self, server_id: int) -> list[int]:
        # An LRUCache does not iterate in order of use, so the keys are sorted by their timestamps.
        keys = [key for key in self._admin_last_seen_at if key[0] == server_id]
        keys.sort(key=lambda key: self._admin_last_seen_at[key], reverse=True)
        return [user_id for _, user_id in keys[:MAX_ADMINS]]

    async def _resolve_server_member(self, member: Member, server_id: int) -> Member:
        user_id = int(member.id)
        try:
            server = await self._client.get_or_fetch_guild(server_id)
        except NotFoundError:
            return replace(member, member_type=MemberType.UNSERVED)
        role_ids = await self.fetch_role_ids(server_id, user_id)
        if role_ids is None or not await self.is_served(server):
            return replace(member, member_type=MemberType.UNSERVED)
        if not _is_admin(server, user_id, role_ids):
            return replace(member, member_type=MemberType.MEMBER, roles=role_ids)
        self._admin_last_seen_at[server_id, user_id] = time.monotonic()
        return replace(member, member_type=MemberType.ADMIN, roles=role_ids)

    async def _resolve_dm_member(self, member: Member) -> Member:
        """Return `member` with every served server that they are in, and their roles there.

        Raises if any lookup fails: with a partial list, `/memory clear` would silently leave some memory behind.
        """

        async def fetch_roles_if_served(server: discord.Guild) -> _RoleIds | None:
            return await self.fetch_role_ids(server.id, int(member.id)) if await self.is_served(server) else None

        servers = await self._list_servers()
        results = await asyncio.gather(*map(fetch_roles_if_served, servers))
        roles_by_server = {server: roles for server, roles in zip(servers, results, strict=True) if roles is not None}
        return replace(
            member,
            member_type=MemberType.MEMBER if roles_by_server else MemberType.UNSERVED,
            roles=frozenset().union(*roles_by_server.values()),
            servers=tuple((str(server.id), server.name or str(server.id)) for server in roles_by_server),
        )

    async def _list_servers(self) -> list[discord.Guild]:
        if self._client.is_receiving_events and not self._client.shard_ids:
            return list(self._client.guilds)
        # The gateway cache lacks the servers on shards that this process has not connected.
        if not (self._server_list and _is_fresh(self._server_list.cached_at)):
            requested_at = time.monotonic()
            with map_errors("list the bot's servers"):
                servers = [server async for server in self._client.fetch_guilds(limit=None)]
            self._server_list = _ServerList(requested_at, servers)
        return self._server_list.servers

    async def fetch_role_ids(self, server_id: int, user_id: int) -> _RoleIds | None:
        """Return the roles of `user_id` in `server_id`, or None if they are not a member."""
        key = (server_id, user_id)
        async with self._lookup_locks.setdefault(key, asyncio.Lock()):
            cached = self._memberships.get(key)
            if cached and _is_fresh(cached.cached_at):
                return cached.role_ids
            try:
                with map_errors("describe the member"):
                    payload = await self._client.http.get_member(server_id, user_id)
                role_ids = frozenset(map(str, payload["roles"]))
            except NotFoundError, ForbiddenError:
                role_ids = None
            except PlatformError:
                if cached:
                    return cached.role_ids
                raise
            self._memberships[key] = _Membership(role_ids, time.monotonic())
            return role_ids


def _is_fresh(cached_at: float) -> bool:
    return time.monotonic() - cached_at < MEMBERSHIP_TTL_SECONDS


def _get_role_ids(member: discord.Member) -> _RoleIds:
    return frozenset(str(role.id) for role in member.roles if not role.is_default())


def _is_admin(server: discord.Guild, user_id: int, role_ids: _RoleIds) -> bool:
    if user_id == server.owner_id:
        return True
    # The @everyone role has the server's id.
    roles = filter(None, map(server.get_role, [server.id, *map(int, role_ids)]))
    return any(role.permissions.manage_guild or role.permissions.administrator for role in roles)
