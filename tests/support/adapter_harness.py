"""Drives an adapter as the core would, for the tests that every adapter must pass."""

import pytest

from adapters.contract.events import Message
from tests.fakes.discord import DiscordDriver
from tests.fakes.event_sink import MessageIdRecorder
from tests.fakes.slack import SlackDriver
from tests.support.waiting import wait_until

on_chat_platforms = pytest.mark.parametrize(
    "driver", [SlackDriver, DiscordDriver], ids=["slack", "discord"], indirect=True
)
"""Marks a test that needs what the terminal lacks: threads, edits, files, or replies that change after being sent."""


class AdapterHarness:
    def __init__(self, driver, adapter, event_sink):
        self.driver = driver
        self.adapter = adapter
        self.event_sink = event_sink

    async def receive_message(self, text="hello", **options):
        """Send `text` as a user, and return the driver's `SentMessage` and the `Message` that the adapter enqueued."""
        message_count = len(self.event_sink.messages)
        sent = await self.driver.send_message(text, **options)
        return sent, await self.event_sink.wait_for_event(Message, message_count + 1)

    def open_reply(self, message, id_recorder=None):
        id_recorder = id_recorder or MessageIdRecorder()
        return self.adapter.open_reply(message, message_ids=id_recorder.message_ids, save_message_ids=id_recorder)

    async def send_reply(self, message, text, footer=""):
        async with self.open_reply(message) as reply:
            await reply.send_final_text(text, footer=footer)

    async def complete_exchange(self, text="hello", **options):
        """Like `receive_message`, but also reply, because the terminal reads no further input until then."""
        sent, message = await self.receive_message(text, **options)
        await self.send_reply(message, "Noted.")
        return sent, message

    async def wait_for_reply_text(self, sent, expected):
        await wait_until(lambda: expected in "".join(self.driver.list_replies(sent)))

    def get_user_id(self, name):
        return self.driver.get_owner(name).rpartition(":")[2]
