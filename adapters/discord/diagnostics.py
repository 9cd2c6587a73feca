"""The Discord checks of `tactful doctor`. They use only the REST API, so a running bot is not disturbed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

import discord
from discord.abc import GuildChannel

from adapters.contract.events import RoomKind
from adapters.contract.protocols import CheckResult, PlatformError
from adapters.discord.client import DiscordClient
from adapters.discord.config import DiscordConfig
from adapters.discord.errors import map_errors
from adapters.discord.invite import REQUIRED_PERMISSIONS, build_invite_url
from adapters.discord.rooms import build_room, resolve_everyone_role
from adapters.discord.users import DiscordUserResolver

MAX_SERVERS_PER_CHECK = 25
_MAX_LISTED_CHANNELS = 3

type GetEveryoneRole = Callable[[str], Awaitable[str]]
"""Receives a server id, and returns the id of the role that is configured to replace @everyone there, or ""."""


async def check_discord(config: DiscordConfig, get_everyone_role: GetEveryoneRole | None = None) -> list[CheckResult]:
    client = DiscordClient(config)
    results: list[CheckResult] = []
    try:
        await client.authenticate_token(config.token)
        results += _check_application(client)
        with map_errors("describe the bot's servers"):
            async for result in _check_servers(client, config, get_everyone_role):
                results.append(result)
    except PlatformError as error:
        results.append((False, str(error)))
    finally:
        await client.disconnect()
    return results


def _check_application(client: DiscordClient) -> Iterator[CheckResult]:
    assert client.application
    yield True, f"Discord accepts the token of {client.application.name}."
    if client.intents.message_content:
        yield True, "The Message Content intent is on."
    else:
        yield (
            True,
            "The bot reads only mentions and DMs; to let it read threads, "
            "switch on Bot > Message Content Intent in Discord's Developer Portal.",
        )
    if client.application.interactions_endpoint_url:
        yield (
            False,
            "Slash commands are sent elsewhere; "
            "clear General Information > Interactions Endpoint URL in Discord's Developer Portal.",
        )


async def _check_servers(
    client: DiscordClient, config: DiscordConfig, get_everyone_role: GetEveryoneRole | None
) -> AsyncIterator[CheckResult]:
    invite_url = build_invite_url(config.token)
    joined_servers = [server async for server in client.fetch_guilds(limit=None)]
    if not joined_servers:
        yield False, f"The bot is in no server; add it with {invite_url}"
        return
    for missing_id in sorted(set(config.servers) - {str(server.id) for server in joined_servers}):
        yield False, f"The bot is not in server {missing_id} of TACTFUL_DISCORD_SERVERS; add it with {invite_url}"
    user_resolver = DiscordUserResolver(client, config.servers)
    checked_count = 0
    for partial_server in joined_servers:
        if checked_count == MAX_SERVERS_PER_CHECK:
            yield True, f"Only the first {checked_count} served servers were checked."
            return
        if await user_resolver.is_served(partial_server):
            checked_count += 1
            server = await client.get_or_fetch_guild(partial_server.id)
            everyone_role_id = await get_everyone_role(str(server.id)) if get_everyone_role else ""
            channels = await server.fetch_channels()
            for result in _check_permissions(await server.fetch_member(client.bot_id), channels, everyone_role_id):
                yield result
            yield _check_open_channel(server, channels, everyone_role_id)
    if not checked_count:
        yield (
            False,
            "None of the bot's servers is served; join one with the account that owns the application, "
            f"or set TACTFUL_DISCORD_SERVERS, such as to {joined_servers[0].id} for {joined_servers[0].name}.",
        )


def _check_permissions(
    bot: discord.Member, channels: Sequence[GuildChannel], everyone_role_id: str
) -> Iterator[CheckResult]:
    """Check the permissions of `bot`, skipping channels that are read-only for members, such as announcements."""
    server = bot.guild
    everyone = resolve_everyone_role(server, everyone_role_id)
    text_channels = [channel for channel in channels if isinstance(channel, discord.TextChannel | discord.ForumChannel)]
    if not text_channels:
        yield False, f"The bot can see no channel in {server.name}; give its role View Channels."
        return
    writable = [channel for channel in text_channels if channel.permissions_for(everyone).send_messages]
    denied_by_permission = {
        permission: [channel for channel in writable or text_channels if not channel.permissions_for(bot).value & bit]
        for permission, bit in REQUIRED_PERMISSIONS.items()
    }
    if not any(denied_by_permission.values()):
        yield True, f"The bot has the permissions it needs in {server.name}."
    for permission, denied_channels in denied_by_permission.items():
        if denied_channels:
            names = ", ".join(f"#{channel.name}" for channel in denied_channels[:_MAX_LISTED_CHANNELS])
            if len(denied_channels) > _MAX_LISTED_CHANNELS:
                names += " and more"
            yield False, f"The bot lacks {permission} in {names} of {server.name}; allow it for the bot's role."


def _check_open_channel(server: discord.Guild, channels: Sequence[GuildChannel], everyone_role_id: str) -> CheckResult:
    rooms = [
        build_room(channel, everyone_role_id)
        for channel in channels
        if not isinstance(channel, discord.CategoryChannel)
    ]
    if any(room.kind is RoomKind.OPEN and not room.external_ids for room in rooms):
        return True, f"{server.name} has an open channel."
    return (
        False,
        f"No channel of {server.name} is open to everyone, so memory stays in the channel where it was told; "
        "if members get a role on joining, name it as the everyone role with /tactful.",
    )
