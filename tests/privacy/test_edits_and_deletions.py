"""Edits that keep what a message still says, deleted files and replies, and the bot's own posts in thread history."""

from dataclasses import replace
from datetime import timedelta

import pytest

from adapters.contract.events import FileDeleted, MessageDeleted, MessageEdited, RoomKind
from bot.jobs import producer
from memory.clock import utc_now
from memory.domain.ids import FILE_ID_PREFIX
from memory.domain.records import Turn
from tests.fakes.adapter import get_post_id
from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.bot_harness import start_bot
from tests.support.factories import FakeClock
from tests.support.privacy.steps import (
    THREAD,
    edit_in_current_room,
    forget_fact,
    learn_facts,
    list_reminder_texts,
    recall_all,
    seed_fact,
    send_with_reminder,
    send_with_reply,
)
from tests.support.redis_scan import find_files_containing, find_keys_containing
from tests.support.reviews import fail_reviews, list_review_inputs, list_withheld_texts, script_review
from tests.support.tool_calls import click_button, get_last_panel, list_team_texts, store_team_entry
from tests.support.waiting import wait_until

SALARY_FILE = ("salaries.txt", "text/plain", b"Ben earns 91,000")
MENU_FILE = ("menu.txt", "text/plain", b"Soup")


async def deliver_event(bot, event):
    await bot.adapter.event_sink.enqueue_event(event)
    await bot.wait_until_idle()


async def load_answers(bot):
    turns = await bot.services.memory_store.load_all_records(bot.get_owner(), Turn)
    return {turn.text for turn in turns.values() if turn.role == "assistant"}


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("we deploy on Tusedays", "we deploy on Tuesdays"),
        ("standup is at 9 and ends at 9", "standup is at 9 and ends at 10"),
        ("朝会は十寺からです", "朝会は十時からです"),
    ],
)
async def test_typo_fix_corrects_a_team_entry(bot, redis, old_text, new_text):
    message = await store_team_entry(bot, old_text)
    await bot.edit_message(message, message.text.replace(old_text, new_text))
    assert await list_team_texts(bot) == [new_text]
    assert not await find_keys_containing(redis, old_text)


async def test_typo_fix_corrects_a_shared_fact_and_keeps_it_shared(bot, claude, redis):
    message = await seed_fact(bot, "I live in Prais, by the river", "Lives in Prais")
    await bot.run_command(f"memory share {(await bot.list_facts())['Lives in Prais']}")
    await bot.edit_message(message, "I live in Paris, by the river")
    await bot.run_learning()
    prompt = await recall_all(bot, room="general")
    assert ("Lives in Paris" in prompt, "river" in prompt) == (True, False)
    assert not await find_keys_containing(redis, "Prais")
    [data] = list_review_inputs(claude)[:1]
    assert (data["erased"], data["now_reads"]) == (["I live in Prais, by the river"], "I live in Paris, by the river")


async def test_edit_that_changes_the_meaning_revokes_the_share_and_publishes_nothing_new(bot, claude, redis):
    message = await seed_fact(bot, "I have a parrot", "Has a parrot")
    await bot.run_command(f"memory share {(await bot.list_facts())['Has a parrot']}")
    script_review(claude, "parrot")
    await bot.edit_message(message, "I have a tumour")
    assert "tumour" not in await recall_all(bot, room="general")
    assert not await find_keys_containing(redis, "parrot")


async def test_typo_fix_in_a_room_that_has_become_private_is_not_copied_to_wider_records(bot):
    message = await seed_fact(bot, "The price is 4400", room="general")
    await bot.change_room("general", kind=RoomKind.CLOSED)
    await edit_in_current_room(bot, message, "The price is 4100")
    assert "4100" not in await recall_all(bot, room="random")


@pytest.mark.parametrize(("named_words", "expected_texts"), [((), ["lunch is at one"]), (("lunch",), [])])
async def test_team_entry_stays_after_an_edit_only_if_the_new_text_supports_it(bot, named_words, expected_texts):
    message = await store_team_entry(bot, "lunch is at one")
    await send_with_reply(bot, "When is lunch?", "We have lunch at one.", user="ben", room="general")
    script_review(bot.claude, *named_words)
    await bot.edit_message(message, "Something else entirely")
    assert await list_team_texts(bot) == expected_texts
    assert ("We have lunch" in await recall_all(bot, user="ben")) is bool(expected_texts)


async def test_failed_review_of_an_edit_withholds_the_entry_for_its_author_to_decide(bot):
    message = await store_team_entry(bot, "lunch is at one")
    fail_reviews(bot.claude, "Not JSON")
    await bot.edit_message(message, "Something else entirely")
    assert await list_team_texts(bot) == []
    await bot.run_command(f"memory review keep {(await bot.run_command('memory review')).rows[0].detail.split()[-1]}")
    assert await list_team_texts(bot) == ["lunch is at one"]


async def test_typo_fix_corrects_a_reminder(bot, claude):
    claude.on_chat = respond_in_order(ToolUse("set_reminder", {"text": "Call the dentsit", "at": "PT1H"}), "Set.")
    message = await bot.send_message("remind me to call the dentsit")
    await bot.edit_message(message, "remind me to call the dentist")
    assert [row.text for row in (await bot.run_command("memory reminders")).rows] == ["Call the dentist"]


async def test_edit_of_only_case_and_spacing_calls_no_model_and_withholds_nothing(bot, claude):
    await bot.edit_message(await bot.send_message("i keep  bees"), "I keep bees.")
    assert (claude.structured_requests, await list_withheld_texts(bot)) == ([], [])
    assert "I keep bees." in await recall_all(bot)


@pytest.mark.parametrize("deletion", ["file", "edit", "message"])
async def test_deleting_a_file_erases_the_answers_that_were_shown_it_or_repeat_them(bot, claude, redis, deletion):
    await send_with_reply(bot, "Read the menu", "There is soup.", files=[MENU_FILE])
    message = await send_with_reply(bot, "Read this", "It lists a salary.", files=[SALARY_FILE], thread="1")
    await send_with_reply(bot, "And Ben?", "Ben earns 91,000.", thread="1")
    await send_with_reply(bot, "What does Ben earn?", "About 91,000, as I said.")
    script_review(claude, "91,000")
    if deletion == "message":
        await bot.delete_message(message)
    elif deletion == "file":
        await deliver_event(bot, FileDeleted("slack", "W1", message.attachments[0].id))
    else:
        await deliver_event(bot, MessageEdited(replace(message, attachments=()), utc_now(), False))
    assert await load_answers(bot) == {"There is soup."}
    assert not await find_keys_containing(redis, "91,000")
    prompt = await bot.capture_prompt("Again?", thread="1")
    assert ("91,000" in prompt, "Read this" in prompt) == (False, deletion != "message")


async def test_deleting_the_bots_reply_erases_that_answer_and_those_that_repeat_it(bot, claude, redis):
    message = await send_with_reply(bot, "Invent a slogan", "Walrus power!", room="general")
    await send_with_reply(bot, "Which slogan did you invent?", "Walrus power, as before.", room="random")
    script_review(claude, "Walrus")
    await deliver_event(bot, MessageDeleted(message.channel_ref, get_post_id(message)))
    assert not await find_keys_containing(redis, "Walrus")
    assert "Invent a slogan" in await recall_all(bot)


@pytest.mark.parametrize("user", ["ana", "cai"])
@pytest.mark.parametrize("is_shared", [False, True])
async def test_unrelated_deletion_does_not_hide_the_bots_posts(bot, user, is_shared):
    if is_shared:
        await bot.create_message("Who is cooking?", user="cai", **THREAD)
    await send_with_reply(bot, "What should I bring?", "Bring dal.", **THREAD)
    await bot.delete_message(await bot.send_message("Unrelated", user=user))
    await bot.change_room("general", kind=RoomKind.CLOSED)  # Ben's conversation must read the thread from the platform.
    assert "Bring dal." in await bot.capture_prompt("Recap?", user="ben", **THREAD)


async def test_withheld_message_and_answer_are_not_read_back_from_the_platform(bot, claude):
    await seed_fact(bot, "I'm vegan", "Is vegan", room="random")
    await send_with_reply(bot, "As a vegan, what should I bring?", "Bring dal.", **THREAD)
    fail_reviews(claude, "Not JSON")
    await bot.run_command(f"memory forget {(await bot.list_facts())['Is vegan']}")
    await bot.change_room("general", kind=RoomKind.CLOSED)
    prompt = await bot.capture_prompt("Recap?", user="ben", **THREAD)
    assert ("vegan" in prompt, "Bring dal." in prompt) == (False, False)


async def test_copy_of_a_post_in_another_conversation_is_erased_with_its_answer(bot, redis):
    message = await send_with_reply(bot, "What should I bring?", "Bring dal.", **THREAD)
    await bot.change_room("general", kind=RoomKind.CLOSED)
    await bot.send_message("Recap?", user="ben", **THREAD)
    await bot.delete_message(message)
    assert not await find_keys_containing(redis, "Bring dal")


async def test_deleted_message_leaves_the_private_servers_files(claude, tmp_path, monkeypatch):
    assert timedelta(seconds=30) >= producer.PURGE_DELAY
    monkeypatch.setattr(producer, "PURGE_DELAY", timedelta())
    async with start_bot(None, claude, data_dir=tmp_path) as bot:
        message = await bot.send_message("My parrot is Quetzalcoatl")
        assert find_files_containing(tmp_path, "Quetzalcoatl")
        await bot.delete_message(message)
        await wait_until(lambda: not find_files_containing(tmp_path, "Quetzalcoatl"))


async def test_typo_fix_while_paused_is_applied_to_the_message_and_its_entry(bot):
    message = await store_team_entry(bot, "Deploys are on Fridya")
    await bot.run_command("memory pause")
    await edit_in_current_room(bot, message, "For the channel: Deploys are on Friday")
    assert (await list_team_texts(bot), await load_answers(bot)) == (["Deploys are on Friday"], {"Done"})


async def test_edit_that_removes_a_forgotten_sentence_keeps_the_reminder_and_the_other_fact(bot, redis):
    message = await send_with_reminder(bot, "I am vegan. I live in Oslo. Remind me to call mum", "call mum")
    await learn_facts(bot, {"I am vegan": "Is vegan", "I live in Oslo": "Lives in Oslo"})
    await forget_fact(bot, "Is vegan")
    await bot.edit_message(message, "I live in Oslo. Remind me to call mum, please")
    assert (await list_reminder_texts(bot), list(await bot.list_facts())) == (["call mum"], ["Lives in Oslo"])
    assert not await find_keys_containing(redis, "please")


@pytest.mark.parametrize(
    ("new_text", "named_words", "expected_texts"),
    [("Deploys are on Friday", (), ["Deploys are on Friday"]), ("Never mind", ("Deploys",), [])],
)
async def test_edit_of_an_expired_message_keeps_its_entry_only_if_it_still_supports_it(
    redis_url, redis, claude, new_text, named_words, expected_texts
):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        message = await store_team_entry(bot, "Deploys are on Fridya")
        clock.advance(days=91)
        await redis.delete(*await redis.keys("tactful:{conversation:*"))
        script_review(claude, *named_words)
        await edit_in_current_room(bot, message, f"For the channel: {new_text}")
        assert await list_team_texts(bot) == expected_texts


async def test_file_deletion_offers_a_fact_that_was_taken_from_the_file(bot, claude):
    claude.on_chat = respond_in_order(ToolUse("remember", {"text": "Ben earns 91,000"}), "Done")
    message = await bot.send_message("note it", files=[SALARY_FILE])
    await click_button(bot, get_last_panel(bot), "Approve")
    script_review(claude, "91,000")
    await bot.services.eraser.retract_messages(bot.get_owner(), [FILE_ID_PREFIX + message.attachments[0].id])
    assert "Ben earns 91,000" in list_review_inputs(claude)[0]["erased"]
    assert await list_withheld_texts(bot) == ["Ben earns 91,000"]
