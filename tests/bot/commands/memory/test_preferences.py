"""`/memory pause`, `resume` and `timezone`."""

import pytest

from memory.domain.records import Turn
from tests.support.tool_calls import call_tool


async def test_nothing_is_recalled_stored_or_learned_while_paused(bot, claude):
    await bot.run_command("memory remember Keeps a walrus")
    await bot.run_command("memory pause")
    assert "Keeps a walrus" not in await bot.capture_prompt("my walrus is called Bob", thread="t")
    assert "Bob" in await bot.capture_prompt("what is he called?", thread="t")
    assert "paused" in (await bot.run_command("memory remember Plays the oboe")).text
    await bot.run_command("memory resume")
    await bot.run_learning()
    assert await bot.services.memory_store.load_all_records(bot.get_owner(), Turn) == {}
    assert claude.structured_requests == []
    prompt = await bot.capture_prompt("what is my walrus called?", thread="t")
    assert ("Keeps a walrus" in prompt, "Bob" in prompt) == (True, False)


@pytest.mark.parametrize(
    ("argument", "zone"), [("europe/lisbon", "Europe/Lisbon"), ("New York", "America/New_York"), ("utc", "UTC")]
)
async def test_a_time_zone_is_matched_by_name_or_city_in_any_case(bot, argument, zone):
    await bot.run_command(f"memory timezone {argument}")
    assert f' {zone}"' in await bot.capture_prompt("what time is it?")


@pytest.mark.parametrize("argument", ["Mars/Olympus", "../../etc/passwd", "GMT+2"])
async def test_an_unknown_time_zone_changes_nothing(bot, argument):
    assert f"don't know the time zone `{argument}`" in (await bot.run_command(f"memory timezone {argument}")).text
    assert (await bot.services.memory_store.load_state(bot.get_owner())).profile.effective_timezone == "UTC"


@pytest.mark.parametrize(("argument", "suggestion"), [("EST", "America/New_York"), ("mst", "America/Denver")])
async def test_a_zone_without_daylight_saving_time_is_refused_with_the_right_name(bot, argument, suggestion):
    assert suggestion in (await bot.run_command(f"memory timezone {argument}")).text
    assert (await bot.services.memory_store.load_state(bot.get_owner())).profile.effective_timezone == "UTC"


@pytest.mark.parametrize(("zone", "is_refused"), [("EST", True), ("America/New_York", False)])
async def test_a_reminder_is_refused_in_such_a_zone_too(bot, zone, is_refused):
    _, result = await call_tool(bot, "at 9 EST", "set_reminder", {"text": "call", "at": "PT9H", "zone": zone})
    assert (result["is_error"], "America/New_York" in result["content"]) == (is_refused, True)
