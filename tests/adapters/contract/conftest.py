"""Runs each test on every adapter. A driver also fails the test if a limit is exceeded or anyone is notified."""

import pytest

from tests.fakes.discord import DiscordDriver
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter
from tests.fakes.slack import SlackDriver
from tests.fakes.terminal import TerminalDriver
from tests.support.adapter_harness import AdapterHarness
from tests.support.waiting import wait_until


@pytest.fixture(params=[TerminalDriver, SlackDriver, DiscordDriver], ids=["terminal", "slack", "discord"])
async def driver(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with request.param() as driver:
        yield driver


@pytest.fixture
async def harness(driver):
    event_sink = RecordingEventSink()
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        await driver.wait_until_connected()
        await wait_until(lambda: adapter.is_ready)
        yield AdapterHarness(driver, adapter, event_sink)
