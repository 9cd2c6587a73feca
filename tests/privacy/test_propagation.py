"""An erasure follows its content from one member's memory to the next, through shared threads and team entries."""

import pytest

from tests.support.privacy.steps import THREAD, forget_fact, recall_all, seed_fact, send_with_reply
from tests.support.reviews import list_reviewed_texts, list_withheld_texts, script_review
from tests.support.tool_calls import call_tool, click_button, get_last_panel, store_team_entry

SECRET = "We are buying Initech"
OTHER_THREAD = THREAD | {"thread": "2"}


async def store_approved_fact(bot, text, user, thread_options):
    await call_tool(bot, "remember that", "remember", {"text": text, "is_core": True}, user=user, **thread_options)
    await click_button(bot, get_last_panel(bot, user), "Approve", user=user, room="general")


async def test_forget_reviews_the_readers_of_a_team_entry_that_it_withholds(bot, claude):
    await store_team_entry(bot, SECRET)
    await seed_fact(bot, "Our Initech deal is on", room="general")
    await send_with_reply(bot, "Who are we buying?", "Initech, it seems.", user="ben", room="general")
    script_review(claude, "Initech")
    await forget_fact(bot, "Our Initech deal is on")
    assert SECRET in await list_withheld_texts(bot)
    assert "Initech" not in await recall_all(bot, user="ben")


async def test_deletion_reaches_facts_that_were_passed_on_through_two_threads(bot, claude):
    message = await seed_fact(bot, SECRET, room="random")
    await send_with_reply(bot, "Any news?", "Initech is being bought.", **THREAD)
    await store_approved_fact(bot, "Ana buys Initech", "ben", THREAD)
    await send_with_reply(bot, "Any news?", "Ana wants Initech.", user="ben", **OTHER_THREAD)
    await store_approved_fact(bot, "Initech is for sale", "cai", OTHER_THREAD)
    script_review(claude, "Initech")
    await bot.delete_message(message)
    assert await list_withheld_texts(bot, "ben") == ["Ana buys Initech"]
    assert await list_withheld_texts(bot, "cai") == ["Initech is for sale"]


async def test_deletion_does_not_review_a_colleagues_fact_from_a_thread_that_revealed_nothing(bot, claude):
    message = await seed_fact(bot, SECRET, room="random")
    await send_with_reply(bot, "Where do we eat?", "At the canteen.", **THREAD)
    await store_approved_fact(bot, "Lunch is at the canteen", "ben", THREAD)
    script_review(claude, "Initech")
    await bot.delete_message(message)
    assert "At the canteen." in list_reviewed_texts(claude)
    assert "Lunch is at the canteen" not in list_reviewed_texts(claude)


@pytest.mark.parametrize("erasure", ["deletion", "clear"])
async def test_deletion_reaches_a_fact_through_a_shared_answer_that_was_erased_earlier(bot, claude, erasure):
    message = await seed_fact(bot, SECRET, room="random")
    await bot.send_message("Hello", user="cai", **THREAD)
    question = await send_with_reply(bot, "Any news?", "Initech is being bought.", **THREAD)
    await store_approved_fact(bot, "Ana buys Initech", "ben", THREAD)
    script_review(claude)
    await (
        bot.delete_message(question) if erasure == "deletion" else bot.run_command("memory clear confirm", user="cai")
    )
    script_review(claude, "Initech")
    await bot.delete_message(message)
    assert await list_withheld_texts(bot, "ben") == ["Ana buys Initech"]
