"""Finds who can read a channel without holding the role that a server grants on verification."""

import asyncio

import discord
from discord.abc import GuildChannel

from adapters.discord.users import DiscordUserResolver

MAX_MEMBER_LOOKUPS_PER_CHANNEL = 25
"""Any further member whom a channel admits by name counts as unverified."""
STAFF_PERMISSIONS_MASK = discord.Permissions(
    administrator=True,
    manage_guild=True,
    manage_channels=True,
    manage_roles=True,
    manage_messages=True,
    moderate_members=True,
    kick_members=True,
    ban_members=True,
).value


def is_trusted_role(role: discord.Role, verified_role: discord.Role) -> bool:
    """Return whether every holder of `role` counts as verified: it is `verified_role`, a bot's, or a moderator's.

    Discord lists a role's holders only with a privileged intent, so any other role may have an unverified one.
    """
    if role.is_default():
        return False
    return role == verified_role or role.is_bot_managed() or bool(role.permissions.value & STAFF_PERMISSIONS_MASK)


async def find_unverified_member_ids(
    channel: GuildChannel, verified_role: discord.Role, user_resolver: DiscordUserResolver, *, bot_id: int
) -> set[str]:
    """Return the ids of the members without a trusted role whom `channel` admits by name.

    Raises `PlatformUnavailableError` if a member is not cached and Discord is unavailable.
    """
    server = channel.guild

    async def is_unverified(user_id: int) -> bool:
        role_ids = await user_resolver.fetch_role_ids(server.id, user_id)
        if role_ids is None:
            return False  # They have left the server.
        roles = filter(None, (server.get_role(int(role_id)) for role_id in role_ids))
        return not any(is_trusted_role(role, verified_role) for role in roles)

    user_ids = sorted(
        target.id
        for target, overwrite in channel.overwrites.items()
        if overwrite.view_channel
        and not isinstance(target, discord.Role)
        and target.id not in (server.owner_id, bot_id)
    )
    checked_ids = user_ids[:MAX_MEMBER_LOOKUPS_PER_CHANNEL]
    results = await asyncio.gather(*map(is_unverified, checked_ids))
    verified_ids = {user_id for user_id, result in zip(checked_ids, results, strict=True) if not result}
    return {str(user_id) for user_id in user_ids if user_id not in verified_ids}
