"""Reads the thread and the reply chain that precede a message."""

import asyncio
from contextlib import suppress

import discord

from adapters.contract.events import HistoryMessage, Message, ThreadHistory
from adapters.contract.protocols import PlatformError
from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import ForbiddenError, map_errors
from adapters.discord.rooms import get_messageable, get_server_id
from adapters.transport.once_logger import OnceLogger

MAX_MESSAGES_PER_THREAD = 50
MAX_MESSAGES_PER_REPLY_CHAIN = 20
HISTORY_TIMEOUT_SECONDS = 2.0
"""The user is waiting for a reply, and discord.py would sleep through a rate limit."""


async def fetch_thread_history(
    client: DiscordClient, once_logger: OnceLogger, message: Message, after: str
) -> ThreadHistory:
    """Return the history of `message` that is newer than the message id `after`, or all of it if `after` is empty.

    After an error or a timeout, return the messages that were already read, marked as truncated.
    """
    reader = _HistoryReader(client, message, int(after or 0))
    try:
        async with asyncio.timeout(HISTORY_TIMEOUT_SECONDS):
            with map_errors("read the history"):
                if message.channel_ref.thread:
                    await reader.read_thread()
                await reader.read_reply_chain()
    except ForbiddenError:
        fix = "Give the bot the Read Message History permission in this channel."
        once_logger.warn_once("history_unreadable", fix=fix, channel=message.channel_ref.channel)
    except PlatformError, TimeoutError:
        pass
    else:
        return reader.build_history(was_interrupted=False)
    return reader.build_history(was_interrupted=True)


class _HistoryReader:
    """Accumulates messages across requests, so that a failure leaves a partial result."""

    def __init__(self, client: DiscordClient, message: Message, after_id: int) -> None:
        self._client = client
        self._message = message
        self._after_id = after_id
        self._channel = get_messageable(client, message.channel_ref)
        self._messages_by_id: dict[int, discord.Message] = {}
        self._is_truncated = False

    async def read_thread(self) -> None:
        before = discord.Object(self._message.id)
        history = [message async for message in self._channel.history(limit=MAX_MESSAGES_PER_THREAD + 1, before=before)]
        unread = [message for message in history if message.id > self._after_id]
        self._is_truncated = len(unread) > MAX_MESSAGES_PER_THREAD
        self._messages_by_id = {message.id: message for message in unread[:MAX_MESSAGES_PER_THREAD]}
        if not history:
            # Without Read Message History, Discord returns an empty history and no error. This request does get a 403.
            with suppress(discord.NotFound):
                await self._channel.fetch_message(before.id)
        if not self._after_id:
            await self._read_root_message()

    async def read_reply_chain(self) -> None:
        parent_id = int(self._message.reply_to_id or 0)
        child: discord.Message | None = None
        for _ in range(MAX_MESSAGES_PER_REPLY_CHAIN):
            if parent_id <= self._after_id:
                return
            # Discord embeds the parent in a reply, which saves every second request.
            parent = self._messages_by_id.get(parent_id) or (child and parsing.get_reply_to_message(child))
            parent = parent or await self._channel.fetch_message(parent_id)
            self._messages_by_id[parent_id] = parent
            child = parent
            parent_id = parsing.get_reply_to_id(child) or 0
        self._is_truncated |= parent_id > self._after_id

    def build_history(self, *, was_interrupted: bool) -> ThreadHistory:
        messages = [
            self._convert_message(message)
            for _, message in sorted(self._messages_by_id.items())
            if not message.is_system()
        ]
        readable = tuple(message for message in messages if message.text or message.attachments)
        is_content_withheld = len(readable) < len(messages) and not self._client.intents.message_content
        return ThreadHistory(readable, is_truncated=was_interrupted or self._is_truncated or is_content_withheld)

    async def _read_root_message(self) -> None:
        """Read the message that started the thread.

        It has the thread's id and is in the parent channel. In a forum, it is the first message of the thread itself.
        """
        channel_ref = self._message.channel_ref
        if not isinstance(self._client.get_channel(int(channel_ref.channel)), discord.ForumChannel):
            parent_channel = self._client.get_messageable(int(channel_ref.channel), get_server_id(channel_ref))
            with suppress(discord.NotFound):
                self._messages_by_id[self._channel.id] = await parent_channel.fetch_message(self._channel.id)
                return
        if self._is_truncated:
            async for first_message in self._channel.history(limit=1, oldest_first=True):
                self._messages_by_id[first_message.id] = first_message

    def _convert_message(self, message: discord.Message) -> HistoryMessage:
        text = parsing.extract_text_with_embeds(message, self._client.bot_id)
        return HistoryMessage(
            id=str(message.id),
            user=str(message.author.id),
            name=message.author.display_name,
            text=parsing.prepend_forum_title(text, self._client.get_channel(message.id)),
            at=message.created_at,
            is_own_message=message.author.id == self._client.bot_id,
            attachments=parsing.parse_attachments(message),
        )
