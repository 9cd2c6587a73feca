"""Finds the stored messages of one workspace that were edited or deleted during a gap."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import structlog

from adapters.contract.events import FileDeleted, MessagesDeleted, StoredMessageRef
from adapters.contract.protocols import EventSink, PlatformUnavailableError
from adapters.slack.config import PLATFORM
from adapters.slack.message_events import SlackMessageEventHandler
from adapters.slack.message_ids import PENDING_POST_MARKER
from adapters.slack.missed_messages import has_only_bot_replies
from adapters.slack.parsing import CONTENT_SUBTYPES, is_from_human, parse_timestamp
from adapters.slack.payloads import is_valid_message_event, prune_payload
from adapters.slack.web_api import Json, RateLimitedError, SlackRefusedError
from adapters.slack.workspace import SlackWorkspace
from adapters.transport.reconciliation import MAX_REQUESTS_PER_RECONCILIATION, RequestLimitError

log = structlog.get_logger()

MIN_RETENTION = timedelta(hours=23)
"""Slack's shortest retention policy is one day, so only a user can have removed a younger message."""
_MESSAGES_PER_REQUEST = 100
_MAX_RATE_LIMIT_ERRORS = 3
"""An unlisted app may read once a minute. It must leave that request to the thread history of new messages."""


class SlackReconciler:
    """One reconciliation. Pages of history prove only that a message exists; a deletion needs a lookup of its own."""

    def __init__(
        self,
        workspace: SlackWorkspace,
        event_sink: EventSink,
        message_handler: SlackMessageEventHandler,
        gap_start: datetime,
    ) -> None:
        self._workspace = workspace
        self._event_sink = event_sink
        self._message_handler = message_handler
        self._gap_start = gap_start
        self._started_at = workspace.clock()
        self._request_count = 0
        self._rate_limit_error_count = 0
        self._unchecked_refs: dict[str, dict[str, StoredMessageRef]] = defaultdict(dict)
        """By channel and message id."""
        self._deleted_ids: dict[str, list[str]] = defaultdict(list)
        self._oldest_activity_by_channel: dict[str, float] = {}
        self._fetched_locations: set[tuple[str, str]] = set()

    async def reconcile_messages(self) -> None:
        """Report the changes to the stored messages, newest message first. Safe to repeat.

        If a channel is unavailable, the others are still checked, and then the error is raised.
        """
        workspace_id = self._workspace.installation_key.workspace
        stored = await self._event_sink.list_recent_messages(PLATFORM, workspace_id)
        refs = [ref for ref in stored if ref.id != PENDING_POST_MARKER and float(ref.id) < self._started_at]
        # A thread's root may be listed both with and without its thread. The latter is where it was received.
        for ref in sorted(refs, key=lambda ref: ref.thread):
            self._unchecked_refs[ref.channel].setdefault(ref.id, ref)
        last_error = None
        for ref in sorted(refs, key=lambda ref: float(ref.id), reverse=True):
            try:
                await self._check_message(ref)
            except RequestLimitError:
                log.info("reconciliation_truncated", workspace=workspace_id)
                break
            except SlackRefusedError:
                # This includes `channel_not_found`, which a private channel also returns after the bot's removal.
                self._unchecked_refs[ref.channel].clear()
            except PlatformUnavailableError as error:
                self._unchecked_refs[ref.channel].clear()
                last_error = error
        for channel, ids in self._deleted_ids.items():
            await self._event_sink.enqueue_event(MessagesDeleted(self._workspace.build_channel_ref(channel), (*ids,)))
        if last_error:
            raise last_error

    async def _check_message(self, ref: StoredMessageRef) -> None:
        unchecked_refs = self._unchecked_refs[ref.channel]
        for thread in ("", ref.thread):
            if ref.id in unchecked_refs and thread != ref.id and (ref.channel, thread) not in self._fetched_locations:
                self._fetched_locations.add((ref.channel, thread))
                await self._read_page(ref.channel, thread)
        if ref.id not in unchecked_refs:
            return
        messages = await self._read_page(ref.channel, ref.id)
        unchecked_refs.pop(ref.id, None)
        is_absent = messages is None or any(message["ts"] == ref.id and _is_tombstone(message) for message in messages)
        if is_absent and await self._is_within_retention(ref):
            self._deleted_ids[ref.channel].append(ref.id)

    async def _is_within_retention(self, ref: StoredMessageRef) -> bool:
        """Return whether neither a retention policy nor the free plan's limit can have hidden the message `ref`.

        Both hide everything up to some age, so one older message that is still visible rules them out.
        """

        def has_older_message() -> bool:
            return self._oldest_activity_by_channel.get(ref.channel, float("inf")) < float(ref.id)

        if self._started_at - float(ref.id) < MIN_RETENTION.total_seconds():
            return True
        if not has_older_message():
            await self._read_page(ref.channel, "", latest=ref.id)
        return has_older_message()

    async def _read_page(self, channel: str, ts: str, **arguments: Any) -> list[Json] | None:
        """Fetch and check the newest messages of `channel` or, with `ts`, that message and its first replies.

        Return the messages, or None if Slack says that `ts` does not exist.
        """
        method = "conversations.replies" if ts else "conversations.history"
        try:
            response = await self._send_request(method, channel=channel, ts=ts or None, **arguments)
        except SlackRefusedError as error:
            if ts and error.code == "thread_not_found":
                return None
            raise
        events = (message | {"channel": channel} for message in prune_payload(response["messages"]))
        messages = list(filter(is_valid_message_event, events))
        for message in messages:
            await self._handle_existing_message(channel, message)
        return messages

    async def _handle_existing_message(self, channel: str, message: Json) -> None:
        workspace, unchecked_refs = self._workspace, self._unchecked_refs[channel]
        if has_only_bot_replies(message, workspace.bot_user_id):
            unchecked_refs.pop(message.get("latest_reply", ""), None)  # It exists, and no user can have edited it.
        if message.get("subtype") not in CONTENT_SUBTYPES:
            return
        # A retention policy may keep a root for as long as its replies.
        active_at = float(message.get("latest_reply") or message["ts"])
        oldest_activity = self._oldest_activity_by_channel
        oldest_activity[channel] = min(active_at, oldest_activity.get(channel, active_at))
        if (ref := unchecked_refs.pop(message["ts"], None)) is None:
            return
        for file in message.get("files", ()):
            if file.get("mode") == "tombstone" and "id" in file:
                await self._event_sink.enqueue_event(
                    FileDeleted(PLATFORM, workspace.installation_key.workspace, file["id"])
                )
        edited_at = parse_timestamp(message.get("edited", {}).get("ts") or "0")
        if edited_at > self._gap_start and is_from_human(message, workspace.bot_user_id):
            await self._message_handler.handle_missed_edit(
                workspace, workspace.build_channel_ref(channel, ref.thread), message
            )

    async def _send_request(self, method: str, **arguments: Any) -> Json:
        """Call `method` at low priority. Raises `RequestLimitError`."""
        api = self._workspace.api
        while (
            self._request_count < MAX_REQUESTS_PER_RECONCILIATION
            and self._rate_limit_error_count < _MAX_RATE_LIMIT_ERRORS
        ):
            self._request_count += 1
            await api.acquire_low_priority_permit(method)
            try:
                return await api.send_request(method, limit=_MESSAGES_PER_REQUEST, **arguments)
            except RateLimitedError:
                self._rate_limit_error_count += 1
        raise RequestLimitError


def _is_tombstone(message: Json) -> bool:
    """Return whether `message` is the placeholder for a deleted root whose replies remain."""
    return message.get("subtype") == "tombstone"
