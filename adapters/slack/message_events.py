"""Converts Slack's `message` and `app_mention` events to the core's message, edit and deletion events."""

import asyncio
from dataclasses import replace
from datetime import datetime
from weakref import WeakValueDictionary

from adapters.contract.events import ChannelRef, Event, MemberType, Message, MessageDeleted, MessageEdited
from adapters.contract.protocols import EventSink
from adapters.slack import markup
from adapters.slack.parsing import (
    CONTENT_SUBTYPES,
    is_from_human,
    list_existing_files,
    parse_timestamp,
    resolve_attachments,
    resolve_message_text,
)
from adapters.slack.rooms import ChannelHints
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, Json
from adapters.slack.workspace import SlackWorkspace, build_conversation_key, is_dm
from adapters.transport.cache import Clock, TtlCache, compute_deadline
from adapters.transport.tasks import BackgroundTasks

APP_MENTION_DELAY_SECONDS = 0.25
"""A mention arrives as two events. `app_mention` waits this long for `message`, which includes the channel type."""
_ENQUEUED_VERSION_TTL_SECONDS = 600
"""Longer than the five minutes for which Slack retries an event."""


class SlackMessageEventHandler:
    def __init__(self, event_sink: EventSink, clock: Clock, background_tasks: BackgroundTasks) -> None:
        self._event_sink = event_sink
        self._enqueued_versions: TtlCache[bool] = TtlCache(_ENQUEUED_VERSION_TTL_SECONDS, clock, background_tasks)
        self._conversation_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def handle_event(self, workspace: SlackWorkspace, event: Json, hints: ChannelHints, deadline: float) -> str:
        """Enqueue the core event for `event`. Return the reason why it was ignored, or "" if it was not."""
        message = event.get("message") or event.get("previous_message") or event
        ts = event.get("deleted_ts") or message.get("ts") or event["ts"]
        channel_ref = _build_message_channel_ref(workspace, event["channel"], ts, message.get("thread_ts"), hints)
        version = (channel_ref.workspace, channel_ref.channel, ts, (message.get("edited") or {}).get("ts"))
        is_app_mention = event["type"] == "app_mention"
        if is_app_mention and not self._enqueued_versions.peek(version):
            await asyncio.sleep(APP_MENTION_DELAY_SECONDS)
        # Lookups vary in duration, and a deletion must not be enqueued before its message.
        lock_key = (channel_ref.workspace, build_conversation_key(channel_ref))
        async with self._conversation_locks.setdefault(lock_key, asyncio.Lock()):
            if is_app_mention and self._enqueued_versions.peek(version):
                return "the same message was already enqueued"
            result = await self._convert_event(workspace, event, channel_ref, hints, deadline)
            if isinstance(result, str):
                return result
            await self._event_sink.enqueue_event(result)
            self._enqueued_versions.put(version, True)
            return ""

    async def handle_missed_edit(self, workspace: SlackWorkspace, channel_ref: ChannelRef, message: Json) -> None:
        """Enqueue the edit of `message`, which was read from history. It updates memory, and is never answered."""
        deadline = compute_deadline(LOOKUP_TIMEOUT_SECONDS)
        edited = await _build_message(workspace, message, channel_ref, ChannelHints(None), deadline)
        await self._event_sink.enqueue_event(MessageEdited(edited, _parse_edit_time(message), is_addressed=False))

    async def _convert_event(
        self, workspace: SlackWorkspace, event: Json, channel_ref: ChannelRef, hints: ChannelHints, deadline: float
    ) -> Event | str:
        """Return the core event for `event`, or the reason to ignore it."""
        subtype = event.get("subtype")
        message = event.get("message", event)
        previous = event.get("previous_message")
        if subtype == "message_deleted" or message.get("subtype") == "tombstone":
            return MessageDeleted(channel_ref, event.get("deleted_ts") or message["ts"])
        if message.get("subtype") not in CONTENT_SUBTYPES:
            return f"it is a system message ({message.get('subtype')})"
        if not is_from_human(message, workspace.bot_user_id):
            return "a bot wrote it"

        text = message.get("text") or ""
        is_addressed = is_dm(channel_ref.channel) or markup.mentions_user(text, workspace.bot_user_id)
        if subtype == "message_changed" or (event["type"] == "app_mention" and "edited" in event):
            has_new_text = "edited" in message and not (previous and (previous.get("text") or "") == text)
            if not has_new_text and not _has_removed_file(message, previous):
                return "neither its text nor its files changed"
            edited_message = await _build_message(workspace, message, channel_ref, hints, deadline)
            return MessageEdited(edited_message, _parse_edit_time(message), is_addressed and has_new_text)

        if not is_addressed and event["type"] != "app_mention":
            is_in_thread = "thread_ts" in message
            if not is_in_thread and hints.channel_type != "mpim":
                return "it does not mention the bot"
            # Call this even if the message addresses somebody else, because the core tracks who writes here.
            is_subscribed = await self._event_sink.is_subscribed(
                channel_ref, message["user"], is_group_dm=not is_in_thread
            )
            if markup.has_any_mention(text):
                return "it addresses somebody else"
            if not is_subscribed:
                return "the bot is not in this conversation"
        return await _build_message(workspace, message, channel_ref, hints, deadline)


def _has_removed_file(message: Json, previous: Json | None) -> bool:
    """Return whether `message` has fewer files than `previous` or, if that is unknown, a deleted file's placeholder."""
    previous_files = list_existing_files(previous) if previous else message.get("files", ())
    return len(list_existing_files(message)) < len(previous_files)


def _parse_edit_time(message: Json) -> datetime:
    return parse_timestamp(message.get("edited", {}).get("ts") or message["ts"])


def _build_message_channel_ref(
    workspace: SlackWorkspace, channel: str, ts: str, thread: str | None, hints: ChannelHints
) -> ChannelRef:
    """Locate the message `ts`. A top-level message starts its own thread, except in a DM or a group DM."""
    if thread and thread != ts:
        return workspace.build_channel_ref(channel, thread)
    if is_dm(channel) or hints.channel_type == "mpim":
        return workspace.build_channel_ref(channel)
    return workspace.build_channel_ref(channel, ts)


async def _build_message(
    workspace: SlackWorkspace, message: Json, channel_ref: ChannelRef, hints: ChannelHints, deadline: float
) -> Message:
    if is_dm(channel_ref.channel):
        workspace.room_resolver.cache_dm_channel(channel_ref.channel, message["user"])
    if channel_ref.thread not in ("", message["ts"]):
        workspace.threads_with_replies.put((channel_ref.channel, channel_ref.thread), True)
    room, author, text, attachments = await asyncio.gather(
        workspace.room_resolver.fetch_room(channel_ref.channel, deadline, hints),
        workspace.user_resolver.fetch_member(message["user"], deadline),
        resolve_message_text(workspace, message, deadline),
        resolve_attachments(workspace, message, deadline),
    )
    if author.member_type is MemberType.EXTERNAL and not room.external_ids:
        # An external author proves that the cached member list is stale.
        workspace.room_resolver.invalidate_channel(channel_ref.channel)
        room = replace(room, external_ids=frozenset({author.id}), reason=f"{room.reason} with guests in it")
    return Message(
        id=message["ts"],
        channel_ref=channel_ref,
        conversation_key=build_conversation_key(channel_ref),
        room=room,
        author=author,
        text=text,
        at=parse_timestamp(message["ts"]),
        attachments=attachments,
    )
