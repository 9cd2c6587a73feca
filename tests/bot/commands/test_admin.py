"""The `/tactful` subcommands, operated through the controls of their panels."""

import pytest

from adapters.contract.components import Command, SelectKind
from adapters.contract.events import ChannelRef, Member, MemberType, Room, RoomKind
from bot.app.composition import open_bot
from bot.settings import Settings
from bot.spending.caps import CapReachedError
from bot.workspaces.access import Admission, DenialReason
from bot.workspaces.settings import WorkspaceSettings
from memory.domain.owner import Owner, WorkspaceId
from tests.fakes.mcp_server import write_mcp_config
from tests.support.panels import check_panel_limits, get_command_line
from tests.support.spending import record_spending

WORKSPACE_ID = WorkspaceId("discord", "1")
CHANNEL_REF = ChannelRef("discord", "1", "100")
ROOM = Room("100", RoomKind.OPEN, "everyone can read it")
ADMIN = Member("7", "Ana", MemberType.ADMIN)
BEN = Member("8", "Ben", roles=frozenset({"50"}))
SNOWFLAKE = "1234567890123456789"


@pytest.fixture
async def app(redis_url, tmp_path):
    mcp_config = write_mcp_config(tmp_path, jira={"command": "true"})
    settings = Settings(redis_url=redis_url, embedding_model="none", mcp_config=mcp_config)
    async with open_bot(settings, lambda *_: []) as app:
        yield app


@pytest.fixture
def services(app):
    return app.services


@pytest.fixture
def run(app):
    return lambda line, author=ADMIN: app.event_handler.run_command(Command(CHANNEL_REF, ROOM, author, line))


def get_control_line(panel, label):
    return get_command_line((*panel.buttons, *panel.selects), label)


async def test_members_can_neither_see_nor_change_settings(services, run):
    for line in ("tactful", "tactful pause", "tactful usage", "tactful block add 7"):
        assert "is for admins" in (await run(line, BEN)).text
    assert await services.workspace_store.get(WORKSPACE_ID) == WorkspaceSettings()


@pytest.mark.parametrize(
    ("name", "add_label", "remove_label", "target_id", "denial_reason"),
    [
        ("channels", "Allow a channel", "Remove a channel", "101", DenialReason.WRONG_CHANNEL),
        ("people", "Allow a person", "Remove a person", "9", DenialReason.NOT_LISTED),
        ("roles", "Allow a role", "Remove a role", "51", DenialReason.NOT_LISTED),
        ("block", "Block a person", "Unblock a person", "8", DenialReason.BLOCKED),
    ],
)
async def test_a_list_entry_denies_access_until_it_is_removed(
    services, run, name, add_label, remove_label, target_id, denial_reason
):
    panel = await run(f"{get_control_line(await run(f'tactful {name}'), add_label)} {target_id}")
    assert await services.workspace_store.check_access(CHANNEL_REF, ROOM, BEN) is denial_reason
    await run(f"{get_control_line(panel, remove_label)} {target_id}")
    assert isinstance(await services.workspace_store.check_access(CHANNEL_REF, ROOM, BEN), Admission)


async def test_an_admin_who_paused_and_blocked_themselves_can_undo_it(services, run):
    pause_panel = await run("tactful pause")
    block_panel = await run("tactful block 7")
    assert await services.workspace_store.check_access(CHANNEL_REF, ROOM, BEN) is DenialReason.PAUSED
    await run(get_control_line(pause_panel, "Resume"))
    await run(get_control_line(block_panel, "Empty the list"))
    assert await services.workspace_store.get(WORKSPACE_ID) == WorkspaceSettings()


async def test_a_channel_persona_overrides_the_workspace_persona_until_it_is_cleared(services, run):
    await run(f"{(await run('tactful persona')).modal.command_line} Be brief.")
    modal = (await run("tactful persona in 100")).modal
    panel = await run(f"{modal.command_line} Talk like a **pirate**.\n\nArr.")
    settings = await services.workspace_store.get(WORKSPACE_ID)
    assert settings.get_persona("100") == panel.rows[0].text == "Talk like a **pirate**.\n\nArr."
    assert settings.get_persona("101") == "Be brief."
    await run(get_control_line(panel, "Clear"))
    assert (await services.workspace_store.get(WORKSPACE_ID)).get_persona("100") == "Be brief."


async def test_a_lowered_cap_is_enforced_until_it_is_reset(services, run):
    ben = Owner("discord", "1", "8")
    assert "$0.50 a day" in (await run(f"{(await run('tactful cap member')).modal.command_line} $.50")).text
    with pytest.raises(CapReachedError):
        await record_spending(services.ledger, ben, 0.6)
    await run("tactful cap member default")
    await record_spending(services.ledger, ben, 0.6)


@pytest.mark.parametrize("scope", ["workspace", "server"])
async def test_the_workspace_cap_is_also_named_by_the_platforms_term(services, run, scope):
    await run(f"tactful cap {scope} 20")
    assert await services.workspace_store.get(WORKSPACE_ID) == WorkspaceSettings(workspace_cap=20)


async def test_only_shortening_retention_requires_confirmation(services, run):
    confirmation_panel = await run("tactful retention 30")
    assert (await services.workspace_store.get_retention(WORKSPACE_ID)).fact.days == 365
    await run(get_control_line(confirmation_panel, "Keep only 30 days"))
    assert (await services.workspace_store.get_retention(WORKSPACE_ID)).fact.days == 30
    await run("tactful retention 60")
    assert (await services.workspace_store.get_retention(WORKSPACE_ID)).fact.days == 60


async def test_single_value_settings_are_stored(services, run):
    for line in (
        "guests ON",
        "search on",
        "model claude-opus-5-5",
        "everyone 50",
        "mcp jira add 100",
        "mcp jira add dms",
    ):
        await run(f"tactful {line}")
    assert await services.workspace_store.get(WORKSPACE_ID) == WorkspaceSettings(
        serves_guests=True,
        web_search=True,
        model="claude-opus-5-5",
        everyone_role="50",
        mcp_places={"jira": {"100", "dms"}},
    )
    assert "Model: claude-opus-5-5" in (await run("tactful")).rows[1].text
    assert "`jira`: in DMs, in 1 channel" in (await run("tactful mcp")).text


async def test_usage_shows_only_this_workspace_and_sums_the_omitted_members(services, run):
    await record_spending(services.ledger, Owner("discord", "2", "stranger"), 1)
    for number in range(1, 14):
        await record_spending(services.ledger, Owner("discord", "1", str(number)), number / 10)
    panel = await run("tactful usage")
    by_member = panel.rows[1]
    assert "$9.10 of $25.00" in panel.text
    assert (by_member.text.splitlines()[0], by_member.detail) == ("13: $1.30", "3 more: $0.60")
    assert "stranger" not in repr(panel)
    assert panel.ids == tuple(str(number) for number in range(13, 3, -1))


@pytest.mark.parametrize("line", ["channels add", "block", "everyone", "persona in", "mcp jira add"])
async def test_a_listed_id_can_be_replaced_by_its_name(run, line):
    panel = await run(f"tactful {line} {SNOWFLAKE}")
    assert "`the name`" in panel.replace_ids_with_names(dict.fromkeys(panel.ids, "the name")).text


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("channels add #general", "pick one"),
        ("block ben", "pick one"),
        ("people remove", "pick one"),
        ("guests maybe", "`on` or `off`"),
        ("cap member 2.01", "`2.01` is too high: this budget can be at most $2.00"),
        ("cap member nan", "such as"),
        ("cap workspace -1", "such as"),
        ("cap installation 1", "`member` or `server`"),
        ("retention 0 confirm", "1 to 365"),
        ("retention 366", "1 to 365"),
        ("usage ²", "1 to 90"),
        ("model claude-fable-5-2", "Choose one of"),
        ("mcp github add 100", "`jira`"),
        ("mcp jira allow 100", "`add` or `remove`"),
        ("persona set", "persona set TEXT"),
        pytest.param("persona set " + "a " * 1500, "at most 2,000", id="a long persona"),
    ],
)
async def test_a_bad_argument_gets_advice_and_changes_nothing(services, run, line, advice):
    assert advice in (await run(f"tactful {line}")).text
    assert await services.workspace_store.get(WORKSPACE_ID) == WorkspaceSettings()


async def test_every_control_leads_to_a_panel_that_fits_both_platforms_with_full_lists(services, run):
    ids = frozenset(str(int(SNOWFLAKE) + number) for number in range(500))
    full_lists = dict.fromkeys(("channels", "people", "roles", "blocked"), ids)
    full_lists |= {
        "persona": "x" * 2000,
        "channel_personas": dict.fromkeys(ids, "x"),
        "mcp_places": {"jira": ids - {SNOWFLAKE}},
    }
    visited_lines = set()
    pending_lines = {"tactful"}
    while pending_lines:
        line = pending_lines.pop()
        visited_lines.add(line)
        await services.workspace_store.update_settings(WORKSPACE_ID, lambda _: WorkspaceSettings(**full_lists))
        panel = await run(line)
        # A usage error, a failure or the help has no controls. Of the valid panels, only one has none.
        assert panel.buttons or panel.selects or line == "tactful resume", line
        assert len(panel.text) + sum(len(row.text + row.detail) for row in panel.rows) < 4000
        check_panel_limits(panel)
        pending_lines |= {button.command_line for button in panel.buttons}
        for select in panel.selects:
            selections = dict(select.choices) if select.kind is SelectKind.CHOICE else [SNOWFLAKE]
            pending_lines |= {f"{select.command_line} {selection}" for selection in selections}
        pending_lines -= visited_lines
    assert len(visited_lines) > 50
