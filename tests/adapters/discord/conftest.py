import pytest

from tests.fakes.discord import DiscordDriver
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter


@pytest.fixture
async def driver(request):
    options = {"rate_window_seconds": 0.1} | getattr(request, "param", {})
    async with DiscordDriver(**options) as driver:
        yield driver


@pytest.fixture
def event_sink():
    return RecordingEventSink()


@pytest.fixture
async def adapter(driver, event_sink):
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        yield adapter


@pytest.fixture
def ask_bot(driver, event_sink, adapter):
    """Return a function that sends a message, and returns its `SentMessage` and the resulting `Message` event."""

    async def ask_bot(text="hi", **options):
        count = len(event_sink.messages) + 1
        sent = await driver.send_message(text, **options)
        return sent, await event_sink.wait_for_event(count=count)

    return ask_bot
