import time

import pytest

from adapters.slack import message_events, reply
from adapters.slack.adapter import SlackAdapter
from adapters.streaming import paged_reply
from tests.fakes.event_sink import COMMANDS, MessageIdRecorder, RecordingEventSink, run_adapter
from tests.fakes.slack import SlackDriver


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(reply, "PREVIEW_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(message_events, "APP_MENTION_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(paged_reply, "RETRY_DELAYS_SECONDS", (0.01, 0.01, 0.01))


@pytest.fixture
async def driver():
    async with SlackDriver() as driver:
        yield driver


@pytest.fixture
def event_sink():
    return RecordingEventSink()


@pytest.fixture
def id_recorder():
    return MessageIdRecorder()


@pytest.fixture
def clock(driver):
    """A clock that follows the fake Slack's `clock_offset_seconds`."""
    return lambda: time.time() + driver.slack.clock_offset_seconds


@pytest.fixture
async def adapter(driver, event_sink, clock):
    async with run_adapter(SlackAdapter(driver.make_config(), COMMANDS, clock=clock), event_sink) as adapter:
        await driver.wait_until_connected()
        event_sink.events.clear()
        yield adapter


@pytest.fixture
def send_and_receive(driver, event_sink, adapter):
    """A function that sends a message, and returns its `SentMessage` and the `Message` that was enqueued."""

    async def send_and_receive(text="hello", **options):
        sent = await driver.send_message(text, **options)
        return sent, next(message for message in event_sink.messages if message.id == sent.id)

    return send_and_receive
