"""Parses a Discord message: whom it addresses, its attachments, and its text with names in place of ids."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import discord

from adapters.contract.events import Attachment

USER_MESSAGE_TYPES = (discord.MessageType.default, discord.MessageType.reply)
"""All other types are system messages, such as pins and joins."""

_MENTION = r"<(?P<sigil>@[!&]?|#)(?P<id>\d{1,20})>"
_TOKEN = re.compile(_MENTION + r"(?P<space> ?)|<a?(?P<emoji>:\w{1,32}:)\d{1,20}>|<t:(?P<time>\d{1,10})(?::[a-zA-Z])?>")


def replace_mentions_with_ids(text: str) -> str:
    return re.sub(_MENTION, r"\g<id>", text)


def get_message_server_id(message: discord.Message) -> int | None:
    """Return the server id of `message`, or None in a DM. `message.guild` is also None for an uncached server."""
    return message.guild.id if message.guild else getattr(message.channel, "guild_id", None)


def get_reply_to_id(message: discord.Message) -> int | None:
    is_reply = message.type is discord.MessageType.reply
    return message.reference.message_id if is_reply and message.reference else None


def get_reply_to_message(message: discord.Message) -> discord.Message | None:
    resolved = message.reference.resolved if message.reference else None
    return resolved if isinstance(resolved, discord.Message) else None


def mentions_bot(message: discord.Message, bot_id: int) -> bool:
    """Return whether `message` mentions the bot or its role, which autocomplete often picks. @everyone is ignored."""
    if any(user.id == bot_id for user in message.mentions):
        return True
    return any(_is_bot_role(role, bot_id) for role in message.role_mentions)


def replies_to_bot(message: discord.Message, bot_id: int) -> bool:
    parent = get_reply_to_message(message)
    return parent is not None and parent.author.id == bot_id


def addresses_others(message: discord.Message, bot_id: int) -> bool:
    """Return whether `message` mentions a role or everyone, or is directed at a user besides the bot and its author."""
    if message.mention_everyone or message.role_mentions:
        return True
    addressees = list(message.mentions)
    if parent := get_reply_to_message(message):
        addressees.append(parent.author)
    return any(user.id not in (bot_id, message.author.id) for user in addressees)


def extract_text(message: discord.Message, bot_id: int) -> str:
    """Return the text of `message` without the bot's mention, followed by any forwarded messages as block quotes."""
    forwarded = [_quote_forwarded_message(snapshot) for snapshot in message.message_snapshots]
    return _replace_tokens("\n\n".join([message.content, *forwarded]), message, bot_id)


def extract_text_with_embeds(message: discord.Message, bot_id: int) -> str:
    """Return the text of `message` and of its embeds and layout. An alert from another bot may have only those."""
    embedded_text = _replace_tokens("\n".join(_extract_embedded_text(message)), message, bot_id)
    return f"{extract_text(message, bot_id)}\n{embedded_text}".strip()


def prepend_forum_title(text: str, thread: object) -> str:
    """Prefix `text` with the title of `thread` if that is a forum post, whose question is often only in its title.

    `thread` is the channel that has the same id as the message, if there is one.
    """
    if isinstance(thread, discord.Thread) and isinstance(thread.parent, discord.ForumChannel):
        return f"{thread.name}\n{text}".strip()
    return text


def parse_attachments(message: discord.Message) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(
            id=str(file.id),
            name=file.filename,
            media_type=(file.content_type or "application/octet-stream").partition(";")[0],
            size=file.size,
            url=file.url,
            message_id=str(message.id),
        )
        for files in (message.attachments, *(snapshot.attachments for snapshot in message.message_snapshots))
        for file in files
    )


def _quote_forwarded_message(snapshot: discord.MessageSnapshot) -> str:
    text = "\n".join([snapshot.content, *_extract_embedded_text(snapshot)]).strip()
    return "\n".join(f"> {line}" for line in ["Forwarded:", *text.splitlines()])


def _extract_embedded_text(message: discord.Message | discord.MessageSnapshot) -> Iterator[str]:
    for embed in message.embeds:
        fields = [f"{field.name}: {field.value}" for field in embed.fields]
        yield from filter(None, [embed.author.name, embed.title, embed.description, *fields, embed.footer.text])
    yield from _extract_layout_text(message.components)


def _extract_layout_text(components: Iterable[Any]) -> Iterator[str]:
    for component in components:
        if isinstance(component, discord.TextDisplay):
            yield component.content
        yield from _extract_layout_text(getattr(component, "children", ()))


def _replace_tokens(text: str, message: discord.Message, bot_id: int) -> str:
    """Replace the mentions, custom emoji and timestamps in `text` with readable text."""

    def render_token(match: re.Match[str]) -> str:
        if match["time"]:
            return f"{datetime.fromtimestamp(int(match['time']), UTC):%Y-%m-%d %H:%M} UTC"
        if match["emoji"]:
            return match["emoji"]
        name = _render_mention(match["sigil"], int(match["id"]), message, bot_id)
        return name and name + match["space"]

    return _TOKEN.sub(render_token, text).strip()


def _render_mention(sigil: str, mentioned_id: int, message: discord.Message, bot_id: int) -> str:
    """Return the name of the mentioned channel, role or user, or "" for the bot and its role."""
    server = message.guild
    if sigil == "#":
        channel = server.get_channel_or_thread(mentioned_id) if server else None
        return f"#{channel.name if channel else 'unknown-channel'}"
    if sigil == "@&":
        role = server.get_role(mentioned_id) if server else None
        return "" if role and _is_bot_role(role, bot_id) else f"@{role.name if role else 'unknown-role'}"
    user = discord.utils.get(message.mentions, id=mentioned_id)
    return "" if mentioned_id == bot_id else f"@{user.display_name if user else 'someone'}"


def _is_bot_role(role: discord.Role, bot_id: int) -> bool:
    return role.tags is not None and role.tags.bot_id == bot_id
