"""Posts, streams and edits the Slack messages of one reply."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from zlib import crc32

from adapters.contract.events import Message
from adapters.contract.protocols import PlatformError, PlatformRefusedError, PlatformUnavailableError, ReplyStoppedError
from adapters.slack import markup
from adapters.slack.blocks import DISABLE_UNFURL_ARGS, build_footer_blocks, build_literal_block, build_notification_text
from adapters.slack.message_ids import MessageIdTracker
from adapters.slack.web_api import Json, RateLimitedError, SlackRefusedError
from adapters.slack.workspace import SlackWorkspace
from adapters.streaming.paged_reply import MessageNotFoundError, PageUpdate
from adapters.streaming.splitter import count_utf16_units
from adapters.transport.write_guard import LeaseExpiredError

REPLY_METADATA_TYPE = "tactful_reply"
_BLOCK_LIMIT_ERROR_CODES = ("invalid_blocks", "msg_blocks_too_long")

type _ApiCall = Callable[..., Awaitable[Json]]
"""One of the `WebApiClient` methods that send a request. They differ in how they handle the rate limit."""


class _WrongPermitError(PlatformUnavailableError):
    """The preview needs a different API method than its permit covers. `PagedReply` retries with a new permit."""


class SlackMessageWriter:
    """The `MessageWriter` for Slack. Previews use the streaming API where possible, and otherwise edit a message."""

    max_size = 12_000

    def __init__(self, workspace: SlackWorkspace, message: Message, thread: str, id_tracker: MessageIdTracker) -> None:
        self._workspace = workspace
        self._api = workspace.api
        self._message = message
        self._channel = message.channel_ref.channel
        self._thread = thread
        self._id_tracker = id_tracker
        self._metadata = {"event_type": REPLY_METADATA_TYPE, "event_payload": {"answers": message.id}}
        self._known_ids = set(id_tracker.previous_attempt_ids)
        self._stream_texts: dict[str, str | None] = {}
        """The text of each open stream by message id, or None if a failed call has left it unknown."""
        self._stream_activities: dict[str, str] = {}
        """The activity that each stream displays as in progress."""
        self._permitted_method = ""
        """The API method for which the next preview holds a rate limit permit."""

    def measure_size(self, markdown: str, footer: str = "") -> int:
        return count_utf16_units(markup.escape_mentions(markdown))

    async def acquire_preview_permit(self, message_id: str | None) -> None:
        can_stream = self._thread and not self._workspace.non_streaming_channels.peek(self._channel)
        # stopStream has the same rate limit as startStream, so its backlog drains only while no stream starts.
        can_stop_stream = self._api.has_permit("chat.stopStream")
        if message_id is None and can_stream and can_stop_stream and self._api.try_acquire_permit("chat.startStream"):
            self._permitted_method = "chat.startStream"
            return
        self._permitted_method = "chat.appendStream" if message_id in self._stream_texts else "chat.update"
        # A posted preview needs a later edit, so wait for a spare `chat.update` permit. Under load there is none, and
        # the reply is posted once, complete, with `chat.postMessage`, which is only limited per channel.
        await self._api.acquire_low_priority_permit(self._permitted_method)
        if message_id is None:
            await self._api.acquire_permit("chat.postMessage", self._channel)

    async def create_message(self, update: PageUpdate) -> str:
        """Create a message for `update` and return its id, reusing an orphaned message if there is one."""
        if orphan_ids := await self._find_orphaned_messages():
            with suppress(MessageNotFoundError):
                await self._replace_message(orphan_ids[0], update, self._api.call_with_retry)
                self._known_ids.add(orphan_ids[0])
                self._id_tracker.may_have_orphans = len(orphan_ids) > 1
                return orphan_ids[0]
        await self._id_tracker.mark_post_pending()
        try:
            message_id = await self._post_or_start_stream(update)
        except PlatformUnavailableError as error:
            # These three errors mean that nothing was posted. After any other, only the response may have been lost.
            if not isinstance(error, RateLimitedError | LeaseExpiredError | _WrongPermitError):
                self._id_tracker.may_have_orphans = True
            raise
        self._known_ids.add(message_id)
        self._workspace.threads_with_replies.put((self._channel, self._thread), True)
        return message_id

    async def edit_message(self, message_id: str, update: PageUpdate, previous_update: PageUpdate | None) -> None:
        if message_id in self._stream_texts:
            if await self._extend_stream(message_id, update):
                return
            if not update.is_final:
                raise _WrongPermitError
        elif previous_update and (previous_update.page, previous_update.footer) == (update.page, update.footer):
            return
        await self._replace_message(message_id, update, self._select_api_call(update))

    async def delete_message(self, message_id: str) -> None:
        self._stream_texts.pop(message_id, None)
        try:
            await self._api.call_with_retry("chat.delete", channel=self._channel, ts=message_id)
        except SlackRefusedError as error:
            if error.code != "message_not_found":
                raise

    async def delete_orphaned_messages(self) -> None:
        with suppress(PlatformRefusedError):
            for orphan_id in await self._find_orphaned_messages():
                await self.delete_message(orphan_id)
        self._id_tracker.may_have_orphans = False

    async def stop_streams(self) -> None:
        for message_id in list(self._stream_texts):
            with suppress(PlatformError):
                await self._stop_stream(message_id, self._api.call_without_waiting)

    async def _post_or_start_stream(self, update: PageUpdate) -> str:
        if update.is_final or self._permitted_method != "chat.startStream":
            call_api = self._select_api_call(update)
            response = await self._send_page("chat.postMessage", update, call_api, thread_ts=self._thread or None)
            return str(response["ts"])
        text = _render_stream_text(update)
        if not (chunks := _build_stream_chunks(text, "", update.footer)):
            raise _WrongPermitError
        author = await self._workspace.user_resolver.fetch_user(self._message.author.id)
        try:
            response = await self._api.send_request(
                "chat.startStream",
                channel=self._channel,
                thread_ts=self._thread,
                recipient_user_id=author.id,
                recipient_team_id=author.team,
                chunks=chunks,
            )
        except SlackRefusedError:
            self._workspace.non_streaming_channels.put(self._channel, True)
            raise _WrongPermitError from None
        message_id = str(response["ts"])
        self._stream_texts[message_id] = text
        self._stream_activities[message_id] = update.footer
        return message_id

    async def _extend_stream(self, message_id: str, update: PageUpdate) -> bool:
        """Append to an open stream so that it matches `update`. If that is impossible, stop it and return False."""
        sent_text = self._stream_texts[message_id]
        text = _render_stream_text(update)
        if sent_text is not None and not update.is_final and sent_text.startswith(text):
            text = sent_text  # The end of this page moved to the next page. The final update removes it from here.
        if sent_text is None or not text.startswith(sent_text):
            call_api = self._api.call_with_retry if update.is_final else self._api.call_without_waiting
            await self._stop_stream(message_id, call_api)
            return False
        activity = "" if update.is_final else update.footer
        chunks = _build_stream_chunks(text[len(sent_text) :], self._stream_activities[message_id], activity)
        arguments = {"channel": self._channel, "ts": message_id, "chunks": chunks or None}
        try:
            if update.is_final:
                blocks = build_footer_blocks(update.footer) or None
                await self._api.call_with_retry("chat.stopStream", **arguments, blocks=blocks, metadata=self._metadata)
                del self._stream_texts[message_id]
            elif chunks:
                await self._api.send_request("chat.appendStream", **arguments)
                self._stream_texts[message_id] = text
                self._stream_activities[message_id] = activity
        except RateLimitedError, LeaseExpiredError:
            raise
        except PlatformUnavailableError:
            self._stream_texts[message_id] = None
            raise
        except SlackRefusedError as error:
            del self._stream_texts[message_id]
            if error.code == "stopped_by_user" and not update.is_final:
                raise ReplyStoppedError("The user clicked the stop button.") from None
            return False
        return True

    async def _stop_stream(self, message_id: str, call_api: _ApiCall) -> None:
        # A refusal means that the stream has already stopped, or else the following edit reports the cause.
        with suppress(SlackRefusedError):
            await call_api("chat.stopStream", channel=self._channel, ts=message_id, metadata=self._metadata)
        self._stream_texts.pop(message_id, None)

    async def _replace_message(self, message_id: str, update: PageUpdate, call_api: _ApiCall) -> None:
        try:
            await self._send_page("chat.update", update, call_api, ts=message_id)
        except SlackRefusedError as error:
            if error.code == "message_not_found":
                raise MessageNotFoundError(f"The reply message {message_id} was deleted.") from None
            if error.code != "streaming_state_conflict":
                raise
            await self._stop_stream(message_id, self._api.call_with_retry)
            await self._send_page("chat.update", update, self._api.call_with_retry, ts=message_id)

    async def _send_page(self, method: str, update: PageUpdate, call_api: _ApiCall, **arguments: Any) -> Json:
        text = markup.escape_mentions(update.page.text)
        text_blocks = [{"type": "markdown", "text": text}] if text else []
        footer_blocks = build_footer_blocks(update.footer)
        notification_text = build_notification_text(text or update.footer)
        arguments |= {"channel": self._channel, "metadata": self._metadata, "text": notification_text}
        if method == "chat.postMessage":
            arguments |= DISABLE_UNFURL_ARGS
        try:
            return await call_api(method, blocks=[*text_blocks, *footer_blocks], **arguments)
        except SlackRefusedError as error:
            if error.code not in _BLOCK_LIMIT_ERROR_CODES or not update.is_final:
                raise
        # Slack expands Markdown into blocks by undocumented rules and refuses more than 50, so fall back to plain text.
        return await call_api(method, blocks=[build_literal_block(update.page.text), *footer_blocks], **arguments)

    def _select_api_call(self, update: PageUpdate) -> _ApiCall:
        """Return how to send `update`: a preview already holds a permit and is not retried."""
        return self._api.call_with_retry if update.is_final else self._api.send_request

    async def _find_orphaned_messages(self) -> list[str]:
        """Return the ids of this reply's messages that were posted but never recorded.

        Waits for the rate limit and raises during an outage, because skipping the search could leave a partial reply
        next to the complete one.
        """
        if not self._id_tracker.may_have_orphans:
            return []
        method = "conversations.replies" if self._thread else "conversations.history"
        try:
            response = await self._api.call_with_retry(
                method,
                channel=self._channel,
                ts=self._thread or None,
                oldest=self._message.id,
                include_all_metadata=True,
            )
        except PlatformRefusedError:
            response = {"messages": []}  # A duplicate reply is better than none.
        orphan_ids = [
            message["ts"]
            for message in response["messages"]
            if message["ts"] not in self._known_ids and self._belongs_to_reply(message)
        ]
        self._id_tracker.may_have_orphans = bool(orphan_ids)
        return orphan_ids

    def _belongs_to_reply(self, message: Json) -> bool:
        if message.get("user") != self._workspace.bot_user_id or float(message["ts"]) <= float(self._message.id):
            return False
        if metadata := message.get("metadata"):
            return bool(metadata == self._metadata)
        # A stream gets metadata only when it stops. Replies in a conversation are sequential, so it is this reply's.
        return bool(self._thread) and not message.get("files")


def _render_stream_text(update: PageUpdate) -> str:
    page = update.page
    if update.is_final:
        return markup.escape_mentions(page.text).lstrip("\n")
    return markup.escape_partial_mentions(page.prefix + page.body).lstrip("\n")


def _build_stream_chunks(text: str, previous_activity: str, activity: str) -> list[Json]:
    """Return the chunks that append `text` and replace `previous_activity` with `activity`.

    A stream cannot retract a footer, so an activity is displayed as a task card, which is marked complete when it ends.
    """
    has_activity_changed = activity != previous_activity
    chunks = []
    if has_activity_changed and previous_activity:
        chunks.append(_build_task_chunk(previous_activity, "complete"))
    if text:
        chunks.append({"type": "markdown_text", "text": text})
    if has_activity_changed and activity:
        chunks.append(_build_task_chunk(activity, "in_progress"))
    return chunks


def _build_task_chunk(title: str, status: str) -> Json:
    return {"type": "task_update", "id": str(crc32(title.encode())), "title": title, "status": status}
