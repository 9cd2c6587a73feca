import gzip

import pytest

from adapters.contract.components import (
    MAX_COMMAND_LINE_CHARS,
    MAX_ROWS_PER_PANEL,
    Button,
    File,
    Modal,
    Panel,
    PanelRow,
    Select,
    SelectKind,
)
from adapters.contract.events import ChannelRef, RoomKind
from adapters.contract.protocols import PlatformRefusedError
from adapters.discord import interactions
from adapters.discord.outgoing import MAX_UPLOAD_BYTES
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.support.waiting import wait_until

EDIT_BUTTON_PANEL = Panel("Facts", buttons=(Button("Edit", "memory edit k3", opens_modal=True),))
MODAL_PANEL = Panel("Type `/memory edit k3 TEXT`.", modal=Modal("Edit", "The fact", "memory edit k3", "old"))


async def test_command_arrives_as_a_line_with_bare_ids(driver, event_sink, adapter):
    response = await driver.run_command(f"memory search <@{driver.resolve_id('ben')}> in <#12>", room="secret")
    (command,) = event_sink.commands

    assert response.text == f"ran memory search {driver.resolve_id('ben')} in 12"
    assert (command.author.name, command.room.kind) == ("Ana", RoomKind.CLOSED)


async def test_command_with_an_option_name_that_is_no_longer_registered_still_runs(driver, adapter):
    await wait_until(lambda: driver.state.commands)
    [search] = [option for option in driver.state.commands[0]["options"] if option["name"] == "search"]
    [argument] = search["options"]
    assert (argument["name"], argument["description"]) == ("words", "What to look for")
    argument["name"] = "page-export-or-cancel-id"
    assert (await driver.run_command("memory search green tea")).text == "ran memory search green tea"


async def test_admin_commands_are_offered_to_managers_in_servers(driver, adapter):
    registered = {
        command["name"]: (command["contexts"], command["default_member_permissions"])
        for command in driver.state.commands
    }
    assert registered == {"memory": ([0, 1], None), "tactful": ([0], "32")}


async def test_button_works_after_a_restart_and_replaces_its_panel(driver, event_sink):
    event_sink.panels["memory show"] = Panel(
        "Facts", rows=(PanelRow("Vegan", "k3", (Button("Forget", "memory forget k3"),)),)
    )
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        response = await driver.run_command("memory show", room="general")
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        refusal = await response.click_control("Forget", user="ben")
        assert refusal.text == "Only the person who asked can use that button or menu."
        await response.click_control("Forget")

    assert (response.text, response.labels) == ("ran memory forget k3", [])
    assert [command.author.name for command in event_sink.commands] == ["Ana", "Ana"]


@pytest.mark.parametrize(
    ("kind", "selection"),
    [(SelectKind.CHANNEL, "random"), (SelectKind.ROLE, "staff"), (SelectKind.USER, "ben"), (SelectKind.CHOICE, "a")],
)
async def test_select_appends_the_selected_value(driver, event_sink, adapter, kind, selection):
    event_sink.panels["tactful usage"] = Panel("Set", selects=(Select("Pick", "tactful allow", kind, (("a", "A"),)),))
    response = await driver.run_command("tactful usage", user="root", room="general")
    assert (
        await response.click_control("Pick", selection=selection)
    ).text == f"ran tactful allow {driver.resolve_id(selection)}"


async def test_modal_appends_the_typed_text(driver, event_sink, adapter):
    event_sink.panels |= {"memory show": EDIT_BUTTON_PANEL, "memory edit k3": MODAL_PANEL}
    response = await driver.run_command("memory show")
    assert (await response.click_control("Edit", input_text="new: words")).text == "ran memory edit k3 new: words"


async def test_modal_timeout_falls_back_to_the_panel_text(driver, event_sink, adapter, monkeypatch):
    event_sink.panels["memory show"] = EDIT_BUTTON_PANEL
    response = await driver.run_command("memory show")

    async def run_after_deferral(command):
        await wait_until(lambda: len(driver.list_calls("POST", "/callback")) == 2)
        return MODAL_PANEL

    monkeypatch.setattr(interactions, "MODAL_TIMEOUT_SECONDS", 0)
    event_sink.run_command = run_after_deferral
    assert (await response.click_control("Edit")).text == MODAL_PANEL.text


async def test_largest_panel_is_complete_and_escapes_user_text(driver, event_sink, adapter):
    user_text = "*_`<@1>|" * 70 + " @everyone https://a.example/b_c"
    buttons = tuple(Button(label, "x" * MAX_COMMAND_LINE_CHARS) for label in "ABC")
    selects = tuple(Select(f"Pick {kind}", "line", kind, (("a", "A" * 200),)) for kind in SelectKind)
    event_sink.panels["memory show"] = Panel(
        "All", (PanelRow(user_text, "# id", buttons),) * MAX_ROWS_PER_PANEL, buttons * 2, selects
    )
    response = await driver.run_command("memory show")

    await wait_until(lambda: len(response.labels) == 3 * MAX_ROWS_PER_PANEL + 6 + 4)
    assert response.text.count(f"{user_text}\n# id") == MAX_ROWS_PER_PANEL


async def test_command_that_fails_is_still_answered(driver, event_sink, adapter):
    async def raise_connection_error(command):
        raise ConnectionError

    event_sink.run_command = raise_connection_error
    assert "try again" in (await driver.run_command("memory show")).text


async def test_interaction_that_has_expired_is_not_run(driver, event_sink, adapter):
    driver.inject_fault("/callback", 404)
    driver.interactions.send_command("memory clear confirm", driver.resolve_id("ana"), driver.get_channel("dm"))
    await wait_until(lambda: driver.list_calls("POST", "/callback"))
    await driver.run_command("memory show")
    assert [command.command_line for command in event_sink.commands] == ["memory show"]


@pytest.mark.parametrize("is_closed", [False, True])
async def test_export_is_sent_by_dm_or_as_an_ephemeral_follow_up(driver, event_sink, adapter, is_closed):
    driver.state.closed_dms = {driver.resolve_id("ana")} if is_closed else set()
    event_sink.panels["memory export"] = Panel("Sent", file=File("memory.jsonl", b"{}"))
    await driver.run_command("memory export", room="general")

    assert await wait_until(lambda: driver.list_sent_files("ana")) == [("memory.jsonl", b"{}")]
    assert len(driver.list_private_panels("ana")) == (0 if is_closed else 1)


async def test_export_over_the_upload_limit_is_compressed(driver, event_sink, adapter):
    content = b"x" * (MAX_UPLOAD_BYTES + 1)
    event_sink.panels["memory export"] = Panel("Sent", file=File("memory.jsonl", content))
    await driver.run_command("memory export")
    ((name, compressed),) = await wait_until(lambda: driver.list_sent_files("ana"))
    assert (name, gzip.decompress(compressed) == content) == ("memory.jsonl.gz", True)


async def test_refused_export_suggests_the_cli_command(driver, event_sink, adapter):
    driver.inject_fault(r"POST /(channels/\d+/messages|webhooks/)", 413, times=2)
    event_sink.panels["memory export"] = Panel("Sent", file=File("memory.jsonl", b"{}"))
    response = await driver.run_command("memory export")
    await wait_until(lambda: "tactful memory export" in response.text)


async def test_ephemeral_panel_is_sent_as_a_dm_with_working_buttons(driver, adapter):
    channel_ref = ChannelRef("discord", driver.server.id, driver.resolve_id("general"))
    await adapter.send_ephemeral(
        channel_ref, driver.resolve_id("ana"), Panel("Psst", buttons=(Button("Show", "memory show"),))
    )
    assert driver.list_private_texts("ana") == ["Psst"]
    assert (await driver.list_private_panels("ana")[0].click_control("Show")).text == "ran memory show"

    driver.state.closed_dms.add(driver.resolve_id("ben"))
    with pytest.raises(PlatformRefusedError, match="DMs are closed"):
        await adapter.send_ephemeral(channel_ref, driver.resolve_id("ben"), Panel("Psst"))


async def test_direct_message_is_sent_once_for_each_key(driver, adapter):
    for user, key in [("ana", "a"), ("ana", "a"), ("ana", "b"), ("ben", "a")]:
        await adapter.send_direct_message(driver.server.id, driver.resolve_id(user), Panel(f"Note {key}"), key=key)
    assert (driver.list_private_texts("ana"), driver.list_private_texts("ben")) == (["Note a", "Note b"], ["Note a"])


@pytest.mark.parametrize("has_row_button", [False, True])
async def test_direct_message_has_notification_text_and_a_repeat_does_not_restore_its_buttons(
    driver, adapter, has_row_button
):
    buttons = (Button("Undo", "memory undo k3"),)
    panel = Panel("Stand up", (PanelRow("tea", buttons=buttons if has_row_button else ()),), buttons)
    await adapter.send_direct_message(driver.server.id, driver.resolve_id("ana"), panel, key="a")
    await driver.list_private_panels("ana")[0].click_control("Undo")
    await adapter.send_direct_message(driver.server.id, driver.resolve_id("ana"), panel, key="a")
    assert [text[:8] for text in driver.rest.notification_texts.values()] == ["Stand up"]
    assert driver.list_private_texts("ana") == ["ran memory undo k3"]
