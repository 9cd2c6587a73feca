"""What a receipt offers after an erasure, and what its Erase button takes."""

import pytest

from tests.support.privacy.steps import (
    forget_fact,
    learn_facts,
    list_reminder_texts,
    recall_all,
    seed_fact,
    send_with_reminder,
)
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import script_review
from tests.support.tool_calls import call_tool, click_button

JUDGE_MESSAGE = "I see the judge about the kids on Monday"


async def test_forget_tool_names_only_the_sibling_facts_of_this_server(discord, claude):
    await discord.send_message("I live in Oslo and I am diabetic", room="general", workspace="W2")
    await discord.send_message("I live in Oslo and I play chess", room="general", workspace="W1")
    await learn_facts(discord, {"I live in Oslo": "Lives in Oslo", "diabetic": "Is diabetic", "chess": "Plays chess"})
    fact_id = (await discord.list_facts(room="general"))["Lives in Oslo"]
    _, result = await call_tool(discord, "forget where I live", "forget", {"id": fact_id}, room="general")
    assert "Plays chess" in result["content"]
    assert "diabetic" not in result["content"]


async def test_forget_tool_does_not_name_a_superseded_sibling_fact(bot):
    await bot.send_message("I am vegan and I am on billing", room="general")
    await learn_facts(bot, {"I am vegan": "Is vegan", "I am on billing": "Is on billing"})
    fact_ids = await bot.list_facts()
    await bot.run_command(f"memory edit {fact_ids['Is on billing']} Is on search")
    _, result = await call_tool(bot, "forget my diet", "forget", {"id": fact_ids["Is vegan"]})
    assert result["content"].startswith("Erased.")
    assert "billing" not in result["content"]


async def test_erase_button_in_a_discord_server_reaches_a_withheld_dm_message(discord, claude, redis):
    await seed_fact(discord, "We are getting divorced", "Is getting divorced", room="general")
    await discord.send_message("getting divorced is hard, the custody hearing is on Monday")
    script_review(claude, "custody")
    receipt = await forget_fact(discord, "Is getting divorced", room="general")
    await click_button(discord, receipt, "Erase", room="general")
    assert not await find_keys_containing(redis, "custody")


async def test_erasing_a_withheld_message_keeps_its_reminder_and_offers_its_fact(bot, claude, redis):
    await seed_fact(bot, "We are getting divorced", "Is getting divorced")
    text = "Getting divorced: custody hearing on Monday. I am allergic to nuts. Remind me to pay rent"
    await send_with_reminder(bot, text, "pay rent")
    await learn_facts(bot, {"I am allergic to nuts": "Is allergic to nuts"})
    script_review(claude, "custody")
    panel = await click_button(bot, await forget_fact(bot, "Is getting divorced"), "Erase")
    assert [row.text for row in panel.rows] == ["Is allergic to nuts"]
    assert (await list_reminder_texts(bot), list(await bot.list_facts())) == (["pay rent"], ["Is allergic to nuts"])
    assert not await find_keys_containing(redis, "custody")


@pytest.mark.parametrize(("named_word", "expected_texts"), [("judge", [JUDGE_MESSAGE]), ("custody", [])])
async def test_erasing_a_withheld_fact_offers_its_source_message_if_it_reveals_it(
    bot, claude, named_word, expected_texts
):
    await seed_fact(bot, "We are getting divorced", "Is getting divorced")
    await seed_fact(bot, JUDGE_MESSAGE, "Getting divorced: custody hearing on Monday")
    script_review(claude, "custody")
    receipt = await forget_fact(bot, "Is getting divorced")
    script_review(claude, named_word)
    panel = await click_button(bot, receipt, "Erase")
    assert [row.text for row in panel.rows] == expected_texts
    assert ("judge" in await recall_all(bot, thread="1")) == (not expected_texts)
