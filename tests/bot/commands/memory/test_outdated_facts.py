"""Tests of how `/memory` shows and updates a fact that was corrected only for a narrower audience."""

import pytest

from memory.domain.audience import OPEN
from memory.domain.records import Fact
from tests.support.bot_harness import make_learning_script, start_bot
from tests.support.panels import check_panel_limits, get_command_line

OLD, NEW = "Is on the billing team", "Is on the search team"


async def state_and_correct(bot, old_room="general", correction_room="dm", **correction_fields):
    bot.claude.on_structured = make_learning_script(
        {"billing": {"text": OLD, "is_core": True}, "search": {"text": NEW, "replaces": OLD} | correction_fields}
    )
    for text, room in (("I'm on billing", old_room), ("now on search", correction_room)):
        await bot.send_message(text, room=room)
        await bot.run_learning()


async def get_old_row(bot):
    panel = await bot.run_command("memory")
    check_panel_limits(panel)
    [row] = [row for row in panel.rows if row.text == OLD]
    return row


async def list_teams_in_prompt(bot, room):
    prompt = await bot.capture_prompt("what is 2+2?", room=room)
    await bot.run_learning()
    return [text for text in (OLD, NEW) if text in prompt]


@pytest.mark.parametrize(("platform", "correction_room"), [("slack", "dm"), ("slack", "secret"), ("discord", "dm")])
async def test_both_versions_are_listed_and_the_button_updates_channels(redis_url, claude, platform, correction_room):
    async with start_bot(redis_url, claude, platform=platform) as bot:
        await state_and_correct(bot, correction_room=correction_room)
        assert list(await bot.list_facts()) == [NEW, OLD]
        assert await list_teams_in_prompt(bot, "random") == [OLD]
        row = await get_old_row(bot)
        assert "Still used in channels" in row.detail

        check_panel_limits(await bot.run_command(get_command_line(row.buttons, "Update channels")))

        assert list(await bot.list_facts()) == [NEW]
        assert (await list_teams_in_prompt(bot, "random"), await list_teams_in_prompt(bot, "shared")) == ([NEW], [])


@pytest.mark.parametrize("old_room", ["secret", "shared"])
async def test_the_correction_is_shared_only_with_the_room_of_the_old_fact(bot, old_room):
    await state_and_correct(bot, old_room)
    row = await get_old_row(bot)
    assert f"Still used in #{old_room}" in row.detail
    await bot.run_command(get_command_line(row.buttons, "Update channel"))
    assert [await list_teams_in_prompt(bot, room) for room in (old_room, "general", "board")] == [[NEW], [], []]


async def test_a_correction_from_another_closed_room_applies_in_both_and_is_listed_once(bot, claude):
    await state_and_correct(bot, "secret", "board")
    ids = [{"ids": list((await bot.list_facts()).values())}]
    claude.on_structured = lambda request: {"contradictions": ids} if request.schema_title == "Findings" else None
    await bot.run_nightly()
    await bot.run_command(get_command_line((await get_old_row(bot)).buttons, "Update channel"))
    assert [await list_teams_in_prompt(bot, room) for room in ("secret", "board", "general")] == [[NEW], [NEW], []]
    assert [row.text for row in (await bot.run_command("memory")).rows if row.text in (OLD, NEW)] == [NEW]


async def test_a_fact_that_ended_in_a_dm_can_be_ended_in_channels(bot):
    await state_and_correct(bot, action="retire")
    row = await get_old_row(bot)
    assert row.detail.startswith("Ended in your DMs · Still used in channels")
    await bot.run_command(get_command_line(row.buttons, "Update channels"))
    assert (await bot.list_facts(), await list_teams_in_prompt(bot, "random")) == ({}, [])
    facts = await bot.services.memory_store.load_all_records(bot.get_owner(), Fact)
    assert sorted(fact.text for fact in facts.values() if fact.audience == OPEN) == ["", OLD]


async def test_the_old_version_can_be_forgotten(bot):
    await state_and_correct(bot)
    await bot.run_command(get_command_line((await get_old_row(bot)).buttons, "Forget"))
    assert await list_teams_in_prompt(bot, "random") == []


async def test_a_button_for_a_correction_that_has_since_changed_shares_nothing(bot):
    await state_and_correct(bot)
    stale_command = get_command_line((await get_old_row(bot)).buttons, "Update channels")
    edit_panel = await bot.run_command(f"memory edit {(await bot.list_facts())[NEW]} Is leaving")
    assert [row.text for row in edit_panel.rows] == ["Is leaving", OLD]
    assert "nothing was shared" in (await bot.run_command(stale_command)).text
    assert await list_teams_in_prompt(bot, "random") == [OLD]


async def test_another_member_cannot_use_the_button(bot):
    await state_and_correct(bot)
    await bot.run_command(get_command_line((await get_old_row(bot)).buttons, "Update channels"), user="ben")
    assert await list_teams_in_prompt(bot, "random") == [OLD]
