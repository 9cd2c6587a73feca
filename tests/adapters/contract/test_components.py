"""The contract of every adapter for commands, panels and private messages."""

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
from adapters.contract.events import Message, RoomKind
from tests.fakes.slack import SlackDriver
from tests.support.adapter_harness import on_chat_platforms
from tests.support.waiting import wait_until


@on_chat_platforms
async def test_a_panels_ids_are_shown_as_names_where_the_platform_has_them(harness, driver):
    if driver.platform == "slack":
        driver.team.groups["S0STAFF"] = {"id": "S0STAFF", "name": "staff", "users": []}
    ben = harness.get_user_id("ben")
    general = driver.resolve_id("general")
    staff, unknown_id = ("S0STAFF", "U0GONE") if driver.platform == "slack" else (driver.resolve_id("staff"), "404")
    ids = (ben, general, staff, unknown_id)
    text = " ".join(f"`{entity_id}`" for entity_id in ids) + f" `/tactful persona in {general}`"
    harness.event_sink.panels["tactful usage"] = Panel(text, (PanelRow(f"By member\n{ben}: $1"),), ids=ids)
    response = (await driver.run_command("tactful usage", user="root", room="general")).text.replace("`", "").lower()
    assert f"@ben #general @staff {unknown_id} /tactful persona in {general}".lower() in response
    assert "@ben: $1" in response


def test_a_name_cannot_inject_markup_into_a_panel():
    panel = Panel("`U1`", (PanelRow("U1: $1"),)).replace_ids_with_names({"U1": "a`\n**b**"})
    assert (panel.text, panel.rows[0].text) == ("`a' **b**`", "a' **b**: $1")


async def test_a_command_is_answered_privately_and_its_buttons_run_their_command_lines(harness, driver):
    literal = "*not bold* <!channel> @everyone [a](b) & co"
    row = PanelRow(literal, "said in a DM", (Button("Forget", "memory forget k3m9qa", is_danger=True),))
    harness.event_sink.panels["memory search green tea"] = Panel("**Found** one", rows=(row,))
    response = await driver.run_command("memory search green tea", room="general")
    assert all(part in response.text for part in ("Found", literal, "said in a DM"))
    assert response.labels == ["Forget"]
    assert "ran memory forget k3m9qa" in (await response.click_control("Forget")).text
    invocations = [(command.author.id, command.room.kind) for command in harness.event_sink.commands]
    assert invocations == [(harness.get_user_id("ana"), RoomKind.OPEN)] * 2


async def test_the_largest_panel_fits(harness, driver):
    def build_buttons(row):
        return tuple(
            Button(f"Do {row}{index}", f"memory show {row}{index}".ljust(MAX_COMMAND_LINE_CHARS, "x"))
            for index in range(3)
        )

    rows = tuple(PanelRow("tea " * 110, "detail " * 10, build_buttons(row)) for row in range(MAX_ROWS_PER_PANEL))
    harness.event_sink.panels["memory show"] = Panel("Everything", rows, build_buttons("last"))
    response = await driver.run_command("memory show")
    assert (len(response.labels), response.text.count("tea")) == (3 * MAX_ROWS_PER_PANEL + 3, 110 * MAX_ROWS_PER_PANEL)


async def test_a_panels_file_is_sent_to_its_user(harness, driver):
    harness.event_sink.panels["memory export"] = Panel("Here it is.", file=File("memory.jsonl", b'{"a": 1}\n'))
    await driver.run_command("memory export", room="general")
    assert await wait_until(lambda: driver.list_sent_files("ana")) == [("memory.jsonl", b'{"a": 1}\n')]


async def test_ephemeral_and_direct_messages_reach_one_user_once(harness, driver):
    sent, message = await harness.complete_exchange(room="general")
    await harness.adapter.send_ephemeral(message.channel_ref, message.author.id, Panel("Psst @here"))
    for _ in range(2):
        await harness.adapter.send_direct_message(
            message.channel_ref.workspace, message.author.id, Panel("Reminder"), key="r1"
        )
    assert [footer[:4] for footer in driver.list_private_texts("ana")] == ["Psst", "Remi"]
    assert driver.list_private_texts("ben") == []
    assert driver.list_replies(sent) == ["Noted."]


@on_chat_platforms
async def test_modals_and_selects_append_their_input_to_the_command_line(harness, driver):
    select = Select("Zone", "memory timezone", SelectKind.CHOICE, (("Europe/Oslo", "Oslo"),))
    panel = Panel("Yours", buttons=(Button("Edit", "memory edit k3", opens_modal=True),), selects=(select,))
    modal = Modal("Edit", "Text", "memory edit k3", "tea")
    harness.event_sink.panels |= {"memory show": panel, "memory edit k3": Panel("Type it.", modal=modal)}
    await (await driver.run_command("memory show")).click_control("Edit", input_text="green & black")
    await (await driver.run_command("memory show")).click_control("Zone", selection="Europe/Oslo")
    lines = [command.command_line for command in harness.event_sink.commands]
    assert {"memory edit k3 green & black", "memory timezone Europe/Oslo"} <= set(lines)


@on_chat_platforms
@pytest.mark.parametrize("room", ["dm", "general"])
async def test_a_row_links_to_the_permalink_of_a_message(harness, driver, room):
    root = await driver.send_message("root", room=room)
    await harness.event_sink.wait_for_event(Message)
    sent, message = await harness.receive_message(parent=root)
    url = await harness.adapter.fetch_permalink(message.channel_ref, message.id)
    if driver.platform == "slack":
        assert f"/archives/{message.channel_ref.channel}/p{sent.id.replace('.', '')}" in url
    else:
        server = "@me" if room == "dm" else driver.server.id
        assert url == f"https://discord.com/channels/{server}/{driver.get_message(sent)['channel_id']}/{sent.id}"
    panel = Panel("Reminder", (PanelRow("Send the form", url=url),))
    await harness.adapter.send_direct_message(message.channel_ref.workspace, message.author.id, panel, key="r1")
    assert f"[Open the message](<{url}>)" in driver.list_private_texts("ana")[-1]


@pytest.mark.parametrize("driver", [SlackDriver], indirect=True)
async def test_a_failed_permalink_lookup_returns_an_empty_string(harness, driver):
    sent, message = await harness.receive_message()
    await driver.delete_message(sent)
    assert await harness.adapter.fetch_permalink(message.channel_ref, message.id) == ""


async def test_a_rows_url_is_shown_with_its_label(harness, driver):
    harness.event_sink.panels["memory show"] = Panel("Yours", (PanelRow("tea", url="https://chat.example/a/1"),))
    text = (await driver.run_command("memory show")).text
    assert "Open the message" in text
    assert "https://chat.example/a/1" in text
