"""Sends panels and files by DM."""

import asyncio
import secrets

import discord

from adapters.contract.components import File, Panel
from adapters.discord.client import DiscordClient
from adapters.discord.components import build_layout_views, build_plain_message
from adapters.discord.errors import map_errors
from adapters.discord.markup import escape_except_bold_and_code, truncate_text
from adapters.discord.outgoing import build_nonce, build_upload

_MAX_NOTIFICATION_CHARS = 300


async def send_panel(client: DiscordClient, user: str, panel: Panel, key: str | None = None) -> None:
    """Send `panel` to `user`. A repeated call with the same `key` within a few minutes posts nothing new."""
    key = key or secrets.token_hex()
    with map_errors("send a DM"):
        channel = await client.create_dm(discord.Object(user))
        # A push notification shows a message's content, but not its layout components.
        if plain_message := build_plain_message(panel, user):
            content, buttons = plain_message
            await channel.send(content, view=buttons, suppress_embeds=True, nonce=build_nonce(user, key, 0))
        elif views := build_layout_views(panel, user):
            # A message cannot have both, so the first is posted with content and then converted.
            content = truncate_text(escape_except_bold_and_code(panel.text).strip(), _MAX_NOTIFICATION_CHARS) or "…"
            message = await channel.send(content, suppress_embeds=True, nonce=build_nonce(user, key, 0))
            if not message.flags.components_v2:  # Otherwise this is a repeated call, and a button may have been used.
                await channel.get_partial_message(message.id).edit(content=None, view=views[0])
            for index, view in enumerate(views[1:], start=1):
                await channel.send(view=view, nonce=build_nonce(user, key, index))
    if panel.file:
        await send_file(client, user, panel.file, key)


async def send_file(client: DiscordClient, user: str, file: File, key: str) -> None:
    with map_errors("send a file by DM"):
        channel = await client.create_dm(discord.Object(user))
        upload = await asyncio.to_thread(build_upload, file)
        await channel.send(file=upload, nonce=build_nonce(user, key, "file"))
