"""Thread messages that were not addressed to the bot, as they appear in the prompt."""

from dataclasses import replace

from adapters.contract.events import HistoryMessage
from bot.context.thread_history import TRUNCATION_NOTICE
from memory.domain.records import Turn
from tests.fakes.claude import respond_in_order


async def load_turn_texts(bot):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), Turn)
    return [turn.text for turn in records.values()]


async def test_thread_history_is_in_prompt_but_not_stored_as_turns(bot, claude):
    await bot.send_message("first question", room="general", thread="t")
    await bot.create_message("the outage began at noon", user="ben", room="general", thread="t")
    claude.on_chat = lambda _: "Ben says noon"
    assert 'aside from="Ben"' in await bot.capture_prompt("when did it begin?", room="general", thread="t")
    assert (await bot.capture_prompt("sure?", room="general", thread="t")).count("began at noon") == 1
    stored_texts = await load_turn_texts(bot)
    assert "when did it begin?" in stored_texts
    assert not any("noon" in text for text in stored_texts)


async def test_thread_history_excludes_own_answer_that_platform_reformatted(bot, claude):
    claude.on_chat = respond_in_order("**Tuesday** it is", "Second answer")
    first = await bot.send_message("which day?", room="general", thread="t")
    own_message = HistoryMessage(f"{first.id}.1", "bot", "tactful", "*Tuesday* it is", first.at, is_own_message=True)
    bot.adapter.threads["general", "t"].append(own_message)
    assert (await bot.capture_prompt("sure?", room="general", thread="t")).count("Tuesday") == 1
    assert "Second answer" in await load_turn_texts(bot)


async def test_thread_history_is_loaded_for_group_dm_without_thread(bot, claude):
    history_message = HistoryMessage("0", "ben", "Ben", "the outage began at noon", bot.services.clock())
    bot.adapter.threads["secret", ""].append(history_message)
    message = await bot.create_message("when did it begin?", room="secret")
    await bot.adapter.event_sink.enqueue_event(replace(message, channel_ref=replace(message.channel_ref, thread="")))
    await bot.wait_for_reply(message)
    assert "began at noon" in claude.chat_requests[-1].text


async def test_thread_history_is_truncated_to_root_and_newest_replies_with_notice(bot):
    await bot.create_message("ROOT: why is the build red?", user="ben", room="general", thread="t")
    for number in range(59):
        await bot.create_message(f"reply {number}. " + "chatter " * 50, user="ben", room="general", thread="t")
    prompt = await bot.capture_prompt("", room="general", thread="t")
    assert prompt.index("ROOT") < prompt.index(TRUNCATION_NOTICE) < prompt.index("reply 58.")
    assert "reply 5." not in prompt
