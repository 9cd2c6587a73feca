import pytest

from adapters.contract.components import Button, File, Modal, Panel, PanelRow, Select, SelectKind
from adapters.contract.events import RoomKind
from adapters.contract.protocols import PlatformUnavailableError
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("adapter")

FORGET_BUTTON = Button("Forget", "memory forget k3", is_danger=True)
EDIT_BUTTON = Button("Edit", "memory edit k3", opens_modal=True)
MEMORY_PANEL = Panel(
    "**Your memory**, see `/memory`", (PanelRow("Likes tea", "from a DM", (FORGET_BUTTON, EDIT_BUTTON)),)
)


@pytest.fixture(autouse=True)
def panels(event_sink):
    modal = Modal("A title that is longer than Slack allows", "Text", "memory edit k3", "Likes tea")
    event_sink.panels |= {"memory show": MEMORY_PANEL, "memory edit k3": Panel("Type the new text.", modal=modal)}


def list_command_lines(event_sink):
    return [command.command_line for command in event_sink.commands]


async def test_panel_text_is_styled_and_a_button_response_replaces_the_panel(driver):
    response = await driver.run_command("memory show", room="general")
    elements = response.private_view.blocks[0]["elements"][0]["elements"]
    assert [(element["text"], element.get("style")) for element in elements] == [
        ("Your memory", {"bold": True}),
        (", see ", None),
        ("/memory", {"code": True}),
    ]
    assert response.private_view.surface == "answer"
    assert (await response.click_control("Forget")).private_view.surface == "replacement"


async def test_command_mentions_become_ids_and_a_name_prefix_is_removed(driver, event_sink):
    payload = {"command": "/acme-tactful", "text": "allow <@U0BEN|ben> <#C0RANDOM|random> <!subteam^S1|@ops> a&amp;b"}
    payload |= {"team_id": "T0TEAM", "user_id": "U0ROOT", "channel_id": "D0TWOPEOPLE"}
    payload["response_url"] = driver.slack.create_response_url(driver.team, "U0ROOT", "D0TWOPEOPLE")
    assert await driver.slack.delivery.send_payload("slash_commands", payload)
    [command] = await wait_until(lambda: event_sink.commands)
    assert (command.command_line, command.room.kind) == ("tactful allow U0BEN C0RANDOM S1 a&b", RoomKind.UNKNOWN)


async def test_control_rejects_other_users(driver, event_sink):
    response = await driver.run_command("memory show", room="general")
    refusal = await response.click_control("Forget", user="ben")
    assert "someone else" in refusal.text
    assert (list_command_lines(event_sink), refusal.private_view.surface) == (["memory show"], "answer")


async def test_controls_work_after_a_restart(driver, adapter, event_sink):
    response = await driver.run_command("memory show")
    await adapter.close()
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        await wait_until(lambda: len(driver.slack.delivery.sockets) == 1)
        edited = await response.click_control("Edit", input_text="Likes <b> & *tea*")
        assert edited.text == "ran memory edit k3 Likes <b> & *tea*"


async def test_expired_modal_trigger_falls_back_to_the_panel_text(driver):
    driver.slack.inject_fault("views.open", "expired_trigger_id")
    assert (await (await driver.run_command("memory show")).click_control("Edit")).text == "Type the new text."


async def test_modal_submitted_after_its_response_url_expires_gets_an_ephemeral_message(driver):
    modal = await (await driver.run_command("memory show", room="general")).click_control("Edit")
    driver.slack.clock_offset_seconds += 3600
    assert await driver.slack.delivery.send_payload("interactive", modal.build_submission("Likes coffee"))
    assert await wait_until(lambda: driver.list_private_texts("ana")) == ["ran memory edit k3 Likes coffee"]


async def test_selects_append_the_channel_user_or_user_group_id(driver, event_sink):
    driver.team.groups["S1"] = {"id": "S1", "name": "Ops", "users": []}
    kinds = {"random": SelectKind.CHANNEL, "ben": SelectKind.USER, "Ops": SelectKind.ROLE}
    selects = [Select(kind, f"tactful allow {kind}", kind) for kind in kinds.values()]
    event_sink.panels["tactful"] = Panel(
        "Access", selects=(*selects, Select("Model", "tactful model", SelectKind.CHOICE))
    )
    response = await driver.run_command("tactful", user="root")
    for selection, kind in kinds.items():
        await response.click_control(kind, selection=selection)
    assert list_command_lines(event_sink)[1:] == [
        f"tactful allow {suffix}" for suffix in ("channel C0RANDOM", "person U0BEN", "role S1")
    ]
    assert "Model: there is nothing to pick from." in response.text


async def test_home_tab_runs_commands_in_the_dm_and_its_controls_republish_it(driver, event_sink):
    home = await driver.open_home()
    assert ("Likes tea" in home.text, home.labels) == (True, ["Forget", "Edit"])
    edited = await home.click_control("Edit", input_text="Likes coffee")
    assert (edited.private_view.surface, edited.text) == ("home", "ran memory edit k3 Likes coffee")
    assert (await edited.click_control("Home")).text == home.text
    assert {(command.room.kind, command.room.id) for command in event_sink.commands} == {(RoomKind.DM, "D0ANA")}


async def test_home_tab_introduces_the_bot_above_the_memory_but_not_above_other_panels(driver):
    home = await driver.open_home()
    assert home.text.index("What I can do") < home.text.index("Remind me tomorrow") < home.text.index("Likes tea")
    assert "What I can do" not in (await home.click_control("Forget")).text
    assert "What I can do" not in (await driver.run_command("memory show")).text


async def test_opening_the_messages_tab_suggests_prompts(driver):
    await driver.emit_event({"type": "app_home_opened", "user": "U0ANA", "tab": "messages"}, driver.get_channel("dm"))
    assert len((await wait_until(lambda: driver.team.prompts))["D0ANA"]) == 4


async def test_failed_command_shows_an_error(driver, event_sink):
    async def raise_error(command):
        raise RuntimeError

    event_sink.run_command = raise_error
    assert "went wrong" in (await driver.run_command("memory show")).text


async def test_failed_export_upload_shows_the_cause(driver, event_sink):
    event_sink.panels["memory export"] = Panel("Sent by DM.", file=File("memory.jsonl", b"{}"))
    driver.team.scopes.remove("files:write")
    assert "add the files:write scope" in (await driver.run_command("memory export")).text


async def test_ephemeral_message_falls_back_from_thread_to_channel_to_dm(driver, adapter, send_and_receive):
    root, message = await send_and_receive(room="general")
    await adapter.send_ephemeral(message.channel_ref, "U0ANA", Panel("one"))
    await send_and_receive(parent=root)
    await adapter.send_ephemeral(message.channel_ref, "U0ANA", Panel("two"))
    driver.get_channel("general").members.remove("U0ANA")
    await adapter.send_ephemeral(message.channel_ref, "U0ANA", Panel("three"))
    assert [
        (response.text, response.private_view.channel, response.private_view.thread)
        for response in driver.list_private_panels("ana")
    ] == [("one", "C0GENERAL", ""), ("two", "C0GENERAL", root.id), ("three", "D0ANA", "")]


async def test_direct_message_is_deduplicated_after_a_lost_response_and_across_processes(driver, adapter, event_sink):
    driver.slack.inject_fault("chat.postMessage", "lose_answer")
    with pytest.raises(PlatformUnavailableError):
        await adapter.send_direct_message("T0TEAM", "U0ANA", Panel("Stand up", buttons=(FORGET_BUTTON,)), key="r1")
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as other_adapter:
        for key in ("r1", "r2"):
            await other_adapter.send_direct_message("T0TEAM", "U0ANA", Panel(key), key=key)
        assert driver.list_private_texts("ana") == ["Stand up", "r2"]
        assert (await driver.list_private_panels("ana")[0].click_control("Forget")).text == "ran memory forget k3"
