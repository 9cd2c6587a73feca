import asyncio

import pytest
from structlog.testing import capture_logs

from adapters.contract.components import Panel
from bot.app import lifecycle
from bot.handlers import events
from bot.handlers.running_commands import COMMAND_INTERRUPTED_MESSAGE
from tests.support.waiting import wait_until


@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_a_command_that_is_running_at_shutdown_is_answered(bot, monkeypatch, ends_in_time):
    has_started, may_end = asyncio.Event(), asyncio.Event()

    async def run_slow_command(command, dependencies):
        has_started.set()
        await may_end.wait()
        return Panel("Erased.")

    monkeypatch.setattr(events, "run_command", run_slow_command)
    monkeypatch.setattr(lifecycle, "DRAIN_TIMEOUT_SECONDS", 20 if ends_in_time else 0.05)
    command_task = asyncio.create_task(bot.run_command("memory forget k3"))
    await has_started.wait()
    with capture_logs() as logs:
        bot.adapter.stop_event.set()
        await wait_until(lambda: any(entry["event"] == "draining_commands" for entry in logs))
    if ends_in_time:
        assert bot.adapter.is_ready
        may_end.set()
    assert (await command_task).text == ("Erased." if ends_in_time else COMMAND_INTERRUPTED_MESSAGE)
