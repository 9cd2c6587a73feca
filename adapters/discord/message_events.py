"""Decides which messages are for the bot, and passes them to the event sink, with all edits and deletions."""

from datetime import datetime, timedelta
from functools import partial

import discord
import structlog
from cachetools import LRUCache
from discord.abc import GuildChannel

from adapters.contract.events import ChannelRef, Message, MessageDeleted, MessageEdited, MessagesDeleted
from adapters.contract.protocols import EventSink
from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import map_errors
from adapters.discord.event_queue import ChannelEventQueue
from adapters.discord.outgoing import build_nonce
from adapters.discord.rooms import DiscordRoomResolver, get_server_id, snapshot_channel
from adapters.discord.users import DiscordUserResolver
from adapters.transport.once_logger import OnceLogger

log = structlog.get_logger()

type _RawDeletion = discord.RawMessageDeleteEvent | discord.RawBulkMessageDeleteEvent

MAX_EDIT_AGE = timedelta(minutes=10)
"""A pin or a link preview repeats a message's last edit. Without a cached content hash, only its age reveals that."""
_MAX_CACHED_CONTENT_HASHES = 20_000
_INTENT_FIX = "Switch on Bot > Message Content Intent at https://discord.com/developers/applications and restart."
_MESSAGE_DROPPED_NOTICE = "I couldn't store your message, so I haven't answered it. Please send it again later."


class DiscordMessageEventHandler:
    def __init__(
        self,
        client: DiscordClient,
        event_sink: EventSink,
        *,
        event_queue: ChannelEventQueue,
        room_resolver: DiscordRoomResolver,
        user_resolver: DiscordUserResolver,
        once_logger: OnceLogger,
    ) -> None:
        self._client = client
        self._event_sink = event_sink
        self._event_queue = event_queue
        self._room_resolver = room_resolver
        self._user_resolver = user_resolver
        self._once_logger = once_logger
        self._content_hashes_by_message: LRUCache[int, int] = LRUCache(_MAX_CACHED_CONTENT_HASHES)
        client.add_event_handler("message", self._on_message)
        client.add_event_handler("raw_message_edit", lambda raw: self._on_edit(raw.message))
        client.add_event_handler("raw_message_delete", self._on_delete)
        client.add_event_handler("raw_bulk_message_delete", self._on_delete)

    async def handle_missed_message(self, message: discord.Message) -> None:
        """Enqueue a backfilled `message` if it is a DM, a mention or a reply to the bot.

        Other messages in threads are skipped, because the subscriptions at the time of sending are unknown.
        """
        if message.id in self._content_hashes_by_message or not _is_user_message(message):
            return
        if self._is_addressed(message) or parsing.replies_to_bot(message, self._client.bot_id):
            await self._enqueue_message(message, None)

    async def handle_missed_edit(self, message: discord.Message, edited_at: datetime) -> None:
        """Enqueue the edit of `message`, which was read from history. It updates memory, and is never answered."""
        if _is_user_message(message):
            edited = await self._convert_message(message, await self._resolve_channel_ref(message), None)
            await self._event_sink.enqueue_event(MessageEdited(edited, edited_at, is_addressed=False))

    def _on_message(self, message: discord.Message) -> None:
        if _is_user_message(message):
            self._content_hashes_by_message[message.id] = _hash_content(message)
            callback = partial(self._enqueue_message, message, snapshot_channel(message.channel))
            self._event_queue.submit(message.channel.id, callback, on_failure=partial(self._send_drop_notice, message))

    def _on_edit(self, message: discord.Message) -> None:
        if not _is_user_message(message):
            return
        previous_hash = self._content_hashes_by_message.get(message.id)
        current_hash = _hash_content(message)
        self._content_hashes_by_message[message.id] = current_hash
        edited_at = message.edited_at or message.created_at
        if previous_hash == current_hash or (previous_hash is None and message.edited_at is None):
            _log_ignored_message(message, "neither its text nor its files changed")
        elif previous_hash is None and discord.utils.utcnow() - edited_at > MAX_EDIT_AGE:
            _log_ignored_message(message, "its edit is old")
        else:
            callback = partial(self._enqueue_edit, message, edited_at, snapshot_channel(message.channel))
            self._event_queue.submit(message.channel.id, callback)

    def _on_delete(self, raw: _RawDeletion) -> None:
        self._event_queue.submit(raw.channel_id, partial(self._enqueue_deletion, raw))

    async def _enqueue_message(self, message: discord.Message, channel_snapshot: GuildChannel | None) -> None:
        channel_ref = await self._resolve_channel_ref(message)
        if reason := await self._find_ignore_reason(message, channel_ref):
            _log_ignored_message(message, reason)
            return
        if self._is_content_withheld(message):
            self._once_logger.warn_once("message_content_withheld", fix=_INTENT_FIX)
        await self._event_sink.enqueue_event(await self._convert_message(message, channel_ref, channel_snapshot))

    async def _enqueue_edit(
        self, message: discord.Message, edited_at: datetime, channel_snapshot: GuildChannel | None
    ) -> None:
        channel_ref = await self._resolve_channel_ref(message)
        edited = await self._convert_message(message, channel_ref, channel_snapshot)
        await self._event_sink.enqueue_event(MessageEdited(edited, edited_at, is_addressed=self._is_addressed(message)))

    async def _enqueue_deletion(self, raw: _RawDeletion) -> None:
        channel_ref = await self._room_resolver.resolve_channel_ref(raw.guild_id, raw.channel_id)
        if isinstance(raw, discord.RawMessageDeleteEvent):
            await self._event_sink.enqueue_event(MessageDeleted(channel_ref, str(raw.message_id)))
        else:
            await self._event_sink.enqueue_event(MessagesDeleted(channel_ref, (*map(str, sorted(raw.message_ids)),)))

    async def _resolve_channel_ref(self, message: discord.Message) -> ChannelRef:
        return await self._room_resolver.resolve_channel_ref(parsing.get_message_server_id(message), message.channel.id)

    async def _find_ignore_reason(self, message: discord.Message, channel_ref: ChannelRef) -> str | None:
        """Return why `message` is not for the bot, or None if it should be answered."""
        if self._is_addressed(message):
            return None
        # This precedes the checks below because the query is how the core learns that a second user has posted.
        is_subscribed = bool(channel_ref.thread) and await self._event_sink.is_subscribed(
            channel_ref, str(message.author.id), is_group_dm=False
        )
        if parsing.replies_to_bot(message, self._client.bot_id):
            return None
        if not channel_ref.thread:
            return "it does not mention the bot"
        if parsing.addresses_others(message, self._client.bot_id):
            return "it addresses somebody else"
        if not is_subscribed:
            return "the bot is not subscribed to this user in this thread"
        if self._is_content_withheld(message):
            self._once_logger.warn_once("thread_follow_ups_unreadable", fix=_INTENT_FIX)
            return "its text needs the Message Content intent"
        return None

    def _is_addressed(self, message: discord.Message) -> bool:
        """Return whether `message` is a DM or mentions the bot."""
        return parsing.get_message_server_id(message) is None or parsing.mentions_bot(message, self._client.bot_id)

    def _is_content_withheld(self, message: discord.Message) -> bool:
        """Return whether `message` is empty because the application lacks the Message Content intent."""
        if message.content or message.attachments:
            return False
        return parsing.get_message_server_id(message) is not None and not self._client.intents.message_content

    async def _convert_message(
        self, message: discord.Message, channel_ref: ChannelRef, channel_snapshot: GuildChannel | None
    ) -> Message:
        server_id = get_server_id(channel_ref)
        if server_id is None or channel_ref.thread:
            conversation_key = str(message.channel.id)
        else:
            # Outside threads and DMs, each user has a separate conversation.
            conversation_key = f"{channel_ref.channel}-{message.author.id}"
        room = await self._room_resolver.fetch_room(channel_ref, channel_snapshot=channel_snapshot)
        author = await self._user_resolver.fetch_member(server_id, message.author)
        text = parsing.extract_text(message, self._client.bot_id)
        return Message(
            id=str(message.id),
            channel_ref=channel_ref,
            conversation_key=conversation_key,
            room=room,
            author=author,
            text=parsing.prepend_forum_title(text, self._client.get_channel(message.id)),
            at=message.created_at,
            attachments=parsing.parse_attachments(message),
            reply_to_id=str(parsing.get_reply_to_id(message) or ""),
        )

    async def _send_drop_notice(self, message: discord.Message) -> None:
        if self._is_addressed(message):
            reference = message.to_reference(fail_if_not_exists=False)
            nonce = build_nonce("lost", message.id)
            with map_errors("post a message"):
                await message.channel.send(_MESSAGE_DROPPED_NOTICE, reference=reference, nonce=nonce)


def _hash_content(message: discord.Message) -> int:
    return hash((message.content, *(file.id for file in message.attachments)))


def _is_user_message(message: discord.Message) -> bool:
    """Return whether a human wrote `message`. If not, log the reason."""
    if message.author.bot or message.webhook_id:
        _log_ignored_message(message, "it is from a bot")
        return False
    if message.type not in parsing.USER_MESSAGE_TYPES:
        _log_ignored_message(message, "it is a system message")
        return False
    return True


def _log_ignored_message(message: discord.Message, reason: str) -> None:
    log.debug("discord_event_ignored", reason=reason, channel=str(message.channel.id), message=str(message.id))
