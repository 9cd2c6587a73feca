"""The contract of every adapter for slow commands, and for the buttons of panels that the bot sends unprompted."""

import asyncio

import pytest

from adapters.contract.components import Button, Panel, PanelRow
from adapters.transport import progress
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter
from tests.support.adapter_harness import AdapterHarness, on_chat_platforms
from tests.support.waiting import wait_until

PANELS = {
    "Approve": Panel("May I store this?", (PanelRow("tea"),), (Button("Approve", "memory approve k3"),)),
    "Erase": Panel("Erase these too?", (PanelRow("tea", buttons=(Button("Erase", "memory review erase k3"),)),)),
}


async def send_panel(harness, method, panel):
    _, message = await harness.receive_message(room="general")
    channel_ref, user_id = message.channel_ref, message.author.id
    if method == "send_ephemeral":
        await harness.adapter.send_ephemeral(channel_ref, user_id, panel)
    else:
        await harness.adapter.send_direct_message(channel_ref.workspace, user_id, panel, key="k3")
    [response] = harness.driver.list_private_panels("ana")
    return response


def list_progress_notices(driver):
    if driver.platform == "slack":
        return [view for view in driver.team.private_views if "Working on it" in str(view.blocks)]
    return [record for record in driver.interactions.by_token.values() if "Working on it" in str(record.original)]


@on_chat_platforms
@pytest.mark.parametrize("method", ["send_ephemeral", "send_direct_message"])
@pytest.mark.parametrize("label", PANELS)
async def test_a_button_works_after_a_restart_only_for_its_member_and_replaces_its_panel(driver, method, label):
    event_sink = RecordingEventSink()
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        await driver.wait_until_connected()
        panel = await send_panel(AdapterHarness(driver, adapter, event_sink), method, PANELS[label])
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        await driver.wait_until_connected()
        refusal = await panel.click_control(label, user="ben")
        assert (event_sink.commands, refusal.is_replacement_of(panel)) == ([], False)
        response = await panel.click_control(label)
    [command] = event_sink.commands
    assert (response.text, response.labels) == (f"ran {command.command_line}", [])
    assert command.command_line.endswith(f"{label.lower()} k3")
    assert response.is_replacement_of(panel)


@on_chat_platforms
@pytest.mark.parametrize("is_button", [False, True])
async def test_a_slow_command_is_acknowledged_and_then_answered(harness, driver, monkeypatch, is_button):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    panel = await send_panel(harness, "send_direct_message", PANELS["Approve"])
    harness.event_sink.command_gate = asyncio.Event()
    response_task = asyncio.create_task(
        panel.click_control("Approve") if is_button else driver.run_command("memory forget k3")
    )
    await wait_until(lambda: list_progress_notices(driver))
    assert not response_task.done()
    harness.event_sink.command_gate.set()
    assert (await response_task).text == f"ran memory {'approve' if is_button else 'forget'} k3"


@pytest.mark.parametrize("label", PANELS)
async def test_a_panel_during_a_reply_neither_blocks_it_nor_runs_a_button(harness, driver, label):
    sent, message = await harness.receive_message()
    async with harness.open_reply(message) as reply:
        reply.append_text("No")
        await harness.adapter.send_ephemeral(message.channel_ref, message.author.id, PANELS[label])
        await reply.send_final_text("Noted.")
    assert driver.list_replies(sent) == ["Noted."]
    await harness.receive_message("yes")
    [text] = driver.list_private_texts("ana")
    assert text.startswith(PANELS[label].text)
    assert driver.platform != "terminal" or f"{label}: /memory " in text
    assert harness.event_sink.commands == []
