"""The lifecycle of one Slack reply: status indicator, stop button, and cleanup of streams and orphaned messages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import override

from adapters.contract.events import Message
from adapters.contract.protocols import SaveMessageIds
from adapters.slack.message_ids import MessageIdTracker
from adapters.slack.message_writer import SlackMessageWriter
from adapters.slack.status import show_status
from adapters.slack.workspace import SlackWorkspace, is_dm
from adapters.streaming.paged_reply import PagedReply

PREVIEW_INTERVAL_SECONDS = 0.5


@asynccontextmanager
async def open_reply(
    workspace: SlackWorkspace, message: Message, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
) -> AsyncIterator[PagedReply]:
    channel = message.channel_ref.channel
    # Streams and the status exist only in threads. A group DM is answered at the top level, where its members write.
    thread = message.channel_ref.thread or (message.id if is_dm(channel) else "")
    id_tracker = MessageIdTracker(message_ids, save_message_ids)
    writer = SlackMessageWriter(workspace, message, thread, id_tracker)
    reply = _SlackReply(
        writer, message_ids=id_tracker.previous_attempt_ids, save_message_ids=id_tracker.save_message_ids
    )
    workspace.stop_callbacks[channel, thread] = reply.request_stop
    try:
        async with show_status(workspace, channel, thread, message.id), reply:
            yield reply
    finally:
        workspace.stop_callbacks.pop((channel, thread), None)
        await writer.stop_streams()


class _SlackReply(PagedReply):
    def __init__(
        self, writer: SlackMessageWriter, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> None:
        super().__init__(
            writer,
            message_ids=message_ids,
            save_message_ids=save_message_ids,
            preview_interval_seconds=PREVIEW_INTERVAL_SECONDS,
        )
        self._delete_orphaned_messages = writer.delete_orphaned_messages

    @override
    async def send_final_text(self, text: str, *, footer: str = "") -> None:
        await super().send_final_text(text, footer=footer)
        await self._delete_orphaned_messages()
