"""Changes a fake platform while no adapter is connected, and then runs an adapter until its backfill is complete."""

from datetime import UTC, datetime

from adapters.contract.events import ChannelDeleted, FileDeleted, MessagesDeleted, StoredMessageRef
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter
from tests.support.waiting import wait_until


class Downtime:
    def __init__(self, driver):
        self.driver = driver
        self.event_sink = RecordingEventSink()
        self._gap_start = None

    @property
    def deletion_events(self):
        return self.event_sink.list_events(MessagesDeleted | ChannelDeleted | FileDeleted)

    @property
    def deleted_ids(self):
        return sorted(message_id for event in self.deletion_events for message_id in event.message_ids)

    async def store_message(self, text, **options):
        """Send `text`, and list it among the core's stored messages."""
        sent = await self.driver.send_message(text, **options)
        self.store_id(sent, sent.id, sent.thread)
        return sent

    def store_id(self, sent, message_id, thread):
        """List `message_id` among the core's stored messages, in the channel of `sent`."""
        channel = self.driver.get_channel(sent.room, sent.user)
        channel_id = channel.id if self.driver.platform == "slack" else channel["id"]
        workspace = self.driver.get_owner(sent.user, sent.room).split(":")[1]
        self.event_sink.stored_messages[workspace].append(StoredMessageRef(channel_id, thread, message_id))

    def start_gap(self):
        self._gap_start = datetime.now(UTC)

    async def run_backfill(self, **adapter_options):
        async def get_last_heartbeat():
            return self._gap_start

        adapter = self.driver.create_adapter(COMMANDS, get_last_heartbeat=get_last_heartbeat, **adapter_options)
        async with run_adapter(adapter, self.event_sink):
            await wait_until(lambda: adapter.is_ready and adapter.is_backfill_complete)
