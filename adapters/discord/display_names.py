"""Resolves the ids in a panel to the names of channels, roles and members."""

import asyncio
from contextlib import suppress

import discord

from adapters.contract.protocols import PlatformError
from adapters.discord.errors import map_errors

NAME_LOOKUP_TIMEOUT_SECONDS = 2.0
"""Members are not cached, so each costs a request, and discord.py would sleep through a rate limit."""


async def fetch_display_names(server: discord.Guild, ids: tuple[str, ...]) -> dict[str, str]:
    """Return a name such as "#general" or "@Ana" for each of `ids` that resolves before the timeout."""
    names_by_id: dict[str, str] = {}

    async def resolve_name(entity_id: str) -> None:
        if channel := server.get_channel_or_thread(int(entity_id)):
            names_by_id[entity_id] = f"#{channel.name}"
        elif role := server.get_role(int(entity_id)):
            names_by_id[entity_id] = f"@{role.name.removeprefix('@')}"
        else:
            with suppress(PlatformError), map_errors("describe the member"):
                member = await server.fetch_member(int(entity_id))
                names_by_id[entity_id] = f"@{member.display_name}"

    with suppress(TimeoutError):
        async with asyncio.timeout(NAME_LOOKUP_TIMEOUT_SECONDS):
            await asyncio.gather(*(resolve_name(entity_id) for entity_id in ids if entity_id.isdecimal()))
    return names_by_id
