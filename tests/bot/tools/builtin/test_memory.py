import json
import re
from datetime import timedelta

import pytest

from memory.store.changes import ChangeSet
from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.bot_harness import make_learning_script, start_bot
from tests.support.factories import FakeClock, make_turn
from tests.support.redis_scan import find_keys_containing
from tests.support.tool_calls import call_tool, get_last_panel


async def test_remember_stores_fact_during_reply_and_adds_footer(bot):
    reply, result = await call_tool(bot, "remember I like tea", "remember", {"text": "Likes tea"})
    fact_id = (await bot.list_facts())["Likes tea"]
    assert (reply.footer, result["content"]) == ("Remembered: Likes tea", f"Stored as {fact_id}.")
    assert reply.activities == ["Remembering"]


@pytest.mark.parametrize("arguments", [{}, {"text": ""}, {"text": "x" * 501}, {"text": "Tea", "replaces": "nosuch"}])
async def test_failed_remember_gives_error_and_no_footer(bot, arguments):
    reply, result = await call_tool(bot, "remember this", "remember", arguments)
    assert (result["is_error"], reply.footer, await bot.list_facts()) == (True, "", {})


async def test_forget_erases_fact_and_requesting_exchange(bot, redis):
    await bot.run_command("memory remember Keeps a walrus")
    reply, _ = await call_tool(bot, "forget my walrus", "forget", {"id": (await bot.list_facts())["Keeps a walrus"]})
    await bot.wait_until_idle()
    assert reply.footer.startswith("Forgotten")
    assert await find_keys_containing(redis, "walrus") == []


async def test_forget_erases_message_before_any_fact_is_learned(bot, claude, redis):
    claude.on_chat = lambda _: "A walrus, how nice"
    await bot.send_message("I keep a walrus", room="general", thread="t")
    [message_id] = re.findall(r'<t:message id="(\w+)"', claude.chat_requests[-1].user_text)
    await call_tool(bot, "forget that", "forget", {"id": message_id}, room="general", thread="t")
    await bot.wait_until_idle()
    assert await find_keys_containing(redis, "walrus") == []
    assert "walrus" not in await bot.capture_prompt("what do I keep?", room="general", thread="t")


async def test_forget_rejects_record_outside_audience_and_other_users_message(bot, claude):
    await bot.run_command("memory remember Keeps a walrus")
    _, result = await call_tool(
        bot, "forget it", "forget", {"id": (await bot.list_facts())["Keeps a walrus"]}, room="general"
    )
    assert result["is_error"]
    await bot.send_message("I keep bees", user="ben", room="general", thread="t")
    [message_id] = re.findall(r'<t:message id="(\w+)"', claude.chat_requests[-1].user_text)
    _, result = await call_tool(bot, "forget that", "forget", {"id": message_id}, room="general", thread="t")
    assert result["is_error"]
    assert list(await bot.list_facts()) == ["Keeps a walrus"]
    assert "I keep bees" in await bot.capture_prompt("what do I keep?", user="ben")


async def test_search_filters_by_date_range(redis_url, claude):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await bot.send_message("lunch was sushi")
        clock.advance(days=10)
        await bot.send_message("lunch was tacos")
        arguments = {"query": "lunch", "first_day": "2027-02-28", "last_day": "2027-03-02"}
        _, result = await call_tool(bot, "well?", "search_memory", arguments)
    assert "sushi" in result["content"]
    assert "tacos" not in result["content"]


async def test_search_with_many_hits_fits_one_page_and_keeps_newest(bot):
    now = bot.services.clock()
    turns = [
        make_turn(f"lunch {number}", at=now - timedelta(hours=300 - number), stored_at=now) for number in range(300)
    ]
    best_turn = make_turn("lunch was sushi", at=now, stored_at=now)
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=[*turns, best_turn], renews_ttl=True))
    _, result = await call_tool(bot, "well?", "search_memory", {"query": "lunch sushi", "first_day": "2000-01-01"})
    lines = [json.loads(line) for line in result["content"].splitlines()]
    assert len(lines) > 50
    assert "sushi" in lines[-1]["text"]


async def test_forget_names_the_other_fact_from_the_same_message_and_offers_it(bot, claude):
    await bot.send_message("I'm vegan and live in Paris")
    claude.on_structured = make_learning_script({"I'm vegan": "Is vegan", "live in Paris": "Lives in Paris"})
    await bot.run_learning()
    _, result = await call_tool(bot, "forget my diet", "forget", {"id": (await bot.list_facts())["Is vegan"]})
    assert "Lives in Paris" in result["content"]
    [row] = get_last_panel(bot).rows
    assert (row.text, [button.label for button in row.buttons]) == ("Lives in Paris", ["Erase", "Keep"])
    assert list(await bot.list_facts()) == ["Lives in Paris"]
    await bot.run_command(row.buttons[0].command_line)
    assert await bot.list_facts() == {}


async def test_forget_in_a_channel_does_not_name_a_private_fact_from_the_same_message(bot, claude):
    await bot.send_message("I'm vegan and pregnant")
    claude.on_structured = make_learning_script({"I'm vegan": "Is vegan", "pregnant": "Is pregnant"})
    await bot.run_learning()
    fact_id = (await bot.list_facts())["Is vegan"]
    await bot.run_command(f"memory share {fact_id}")
    reply, _ = await call_tool(bot, "forget my diet", "forget", {"id": fact_id}, room="general")
    assert "pregnant" not in claude.chat_requests[-1].text + reply.footer
    assert [row.text for row in get_last_panel(bot).rows] == ["Is pregnant"]


@pytest.mark.parametrize("is_forget_first", [True, False])
async def test_forget_keeps_what_other_calls_of_the_same_reply_store(bot, claude, is_forget_first):
    await bot.run_command("memory remember Keeps a walrus")
    forget_call = ToolUse("forget", {"id": (await bot.list_facts())["Keeps a walrus"]})
    calls = [ToolUse("remember", {"text": "I keep bees"}), ToolUse("set_reminder", {"text": "get honey", "at": "PT1H"})]
    claude.on_chat = respond_in_order([forget_call, *calls] if is_forget_first else [*calls, forget_call], "Done")
    await bot.send_message("Forget my pet. I keep bees now, so remind me to get honey")
    assert list(await bot.list_facts()) == ["I keep bees"]
    assert [row.text for row in (await bot.run_command("memory reminders")).rows] == ["get honey"]


async def test_steps_that_one_reply_stores_keep_the_order_of_the_calls(bot, claude):
    steps = ["Zip the logs", "Back up the database", "Move the DNS", "Announce it"]
    claude.on_chat = respond_in_order([ToolUse("remember", {"text": step, "kind": "step"}) for step in steps], "Done")
    await bot.send_message("Here is my plan")
    assert list(await bot.list_facts()) == steps
