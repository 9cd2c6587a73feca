"""Forgetting a fact, and deleting or editing a message, erase everything that was derived from it."""

import pytest

from adapters.contract.events import RoomKind
from bot.app.services import open_services
from memory.domain.audience import DM
from memory.domain.records import Episode, Summary, Turn
from memory.recall.query import Query, RecallScope
from memory.store.keys import OwnerKeys
from tests.fakes.claude import respond_in_order
from tests.support.bot_harness import make_learning_script, make_settings
from tests.support.privacy.steps import (
    HALF_CONVERSATION_TEXT,
    THREAD,
    echo_structured_input,
    forget_fact,
    recall_all,
    seed_fact,
    send_with_reply,
)
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import script_review
from tests.support.waiting import wait_until

MOVE_TO_OSLO = {"moved to Oslo": {"text": "Lives in Oslo", "replaces": "I live in Paris"}}


async def load_texts(bot, record_type):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), record_type)
    return {record.text for record in records.values()}


async def test_forgetting_one_fact_of_a_message_keeps_the_other_fact_without_its_quote(bot, claude, redis):
    text = "I'm vegan and live in Paris"
    await bot.send_message(text)
    claude.on_structured = make_learning_script({"I'm vegan": "Is vegan", text: "Lives in Paris"})
    await bot.run_learning()
    await forget_fact(bot, "Is vegan")
    assert list(await bot.list_facts()) == ["Lives in Paris"]
    assert not await find_keys_containing(redis, "vegan")


async def test_later_answer_is_erased_only_if_it_repeats_the_forgotten_fact(bot, claude, redis):
    await seed_fact(bot, "I'm vegan", "Is vegan")
    claude.on_chat = respond_in_order("Since you're vegan, try dal.", "It is Thursday.")
    await bot.send_message("What should I cook?", thread="1")
    assert "vegan" in await bot.capture_prompt("What day is it?", thread="1")
    script_review(claude, "vegan")
    await forget_fact(bot, "Is vegan")
    assert await load_texts(bot, Turn) == {"What should I cook?", "What day is it?", "It is Thursday."}
    assert not await find_keys_containing(redis, "vegan")
    assert "It is Thursday." in await bot.capture_prompt("Sure?", thread="1")


async def test_forgetting_a_fact_erases_its_earlier_versions_and_index_entries(bot, claude, redis):
    await seed_fact(bot, "I live in Paris")
    await bot.send_message("I moved to Oslo")
    claude.on_structured = make_learning_script(MOVE_TO_OSLO)
    await bot.run_learning()
    await forget_fact(bot, "Lives in Oslo")
    assert not await find_keys_containing(redis, "Paris") + await find_keys_containing(redis, "Oslo")
    assert not await redis.exists(OwnerKeys.for_owner(bot.get_owner()).search_index)


async def test_fact_id_is_stable_and_is_not_reused(bot):
    for text in ("I keep bees", "I play chess", "I row"):
        await seed_fact(bot, text)
    fact_ids = await bot.list_facts()
    await forget_fact(bot, "I keep bees")
    await seed_fact(bot, "I bake")
    for _ in range(2):
        await bot.run_command(f"memory forget {fact_ids['I play chess']}")
    assert set(await bot.list_facts()) == {"I row", "I bake"}


async def test_episodes_and_summaries_are_erased_immediately_and_rebuilt_from_remaining_turns(bot, claude, redis):
    await seed_fact(bot, "I'm vegan", "Is vegan", thread="1")
    await bot.send_message("I keep bees", thread="1")
    for number in range(4):
        await bot.send_message(f"Lesson {number} was fun")
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    assert "vegan" in str(await load_texts(bot, Summary))
    await forget_fact(bot, "Is vegan")
    assert not await find_keys_containing(redis, "vegan")
    await bot.run_nightly()
    assert "bees" in str(await load_texts(bot, Episode))
    assert "bees" in str(await load_texts(bot, Summary))
    assert not await find_keys_containing(redis, "vegan")


async def test_rolling_summary_is_erased_immediately_and_rebuilt_from_remaining_messages(bot, claude, redis):
    async def is_summarized(word):
        return [key for key in await find_keys_containing(redis, word) if key.endswith(":fields")]

    await seed_fact(bot, "I'm vegan", "Is vegan", **THREAD)
    claude.on_structured = echo_structured_input
    for text in ("I keep bees", HALF_CONVERSATION_TEXT, HALF_CONVERSATION_TEXT):
        await bot.send_message(text, user="ben", **THREAD)
    await wait_until(lambda: is_summarized("vegan"))
    await forget_fact(bot, "Is vegan")
    assert not await find_keys_containing(redis, "vegan")
    await wait_until(lambda: is_summarized("bees"))
    assert "vegan" not in await bot.capture_prompt("Recap?", user="ben", **THREAD)


async def test_deleting_a_correction_restores_what_it_replaced(bot, claude, redis):
    await seed_fact(bot, "I live in Paris")
    correction = await send_with_reply(bot, "I moved to Oslo", "Welcome north!")
    claude.on_structured = make_learning_script(MOVE_TO_OSLO)
    await bot.run_learning()
    await send_with_reply(bot, "Where should I eat?", "Oslo has good fish.")
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    script_review(claude, "Oslo")
    await bot.delete_message(correction)
    assert list(await bot.list_facts()) == ["I live in Paris"]
    assert await load_texts(bot, Turn) == {"I live in Paris", "Noted.", "Where should I eat?"}
    assert not await find_keys_containing(redis, "Oslo")


async def test_deleting_a_message_whose_turn_has_expired_still_retracts_its_fact(bot, redis):
    message = await seed_fact(bot, "I'm vegan", "Is vegan")
    await redis.unlink(OwnerKeys.for_owner(bot.get_owner()).turn, *await redis.keys("tactful:{conversation:*"))
    await bot.delete_message(message)
    assert not await find_keys_containing(redis, "vegan")


async def test_edited_message_is_learned_again_without_a_new_reply(bot, claude, redis):
    message = await seed_fact(bot, "I live in Prais", "Lives in Prais", thread="1")
    await bot.edit_message(message, "I live in Paris")
    claude.on_structured = make_learning_script({"live in Paris": "Lives in Paris"})
    await bot.run_learning()
    assert list(await bot.list_facts()) == ["Lives in Paris"]
    assert not await find_keys_containing(redis, "Prais")
    assert len(claude.chat_requests) == 1
    assert await load_texts(bot, Turn) == {"I live in Paris", "Noted."}


async def test_edit_while_paused_retracts_the_old_text_and_stores_nothing(bot, redis):
    message = await seed_fact(bot, "I live in Paris")
    await bot.run_command("memory pause")
    await bot.edit_message(message, "I live in Oslo")
    assert not await find_keys_containing(redis, "Paris") + await find_keys_containing(redis, "Oslo")


@pytest.mark.parametrize("erasure", ["forget", "clear"])
async def test_editing_an_erased_message_does_not_store_it_again(bot, redis, erasure):
    message = await seed_fact(bot, "I'm vegan", "Is vegan")
    await (forget_fact(bot, "Is vegan") if erasure == "forget" else bot.run_command("memory clear confirm"))
    await bot.edit_message(message, "I am vegan")
    assert not await find_keys_containing(redis, "vegan")


@pytest.mark.parametrize("change", ["delete", "edit", "edit in a mention"])
async def test_deletion_or_edit_by_a_bystander_updates_the_stored_thread_history(bot, redis, change):
    bystander_message = await bot.create_message("I am buying Initech", user="ben", **THREAD)
    await send_with_reply(bot, "Recap?", "Ben is buying Initech.", **THREAD)
    script_review(bot.claude, "Initech")
    if change == "delete":
        await bot.delete_message(bystander_message)
    else:
        await bot.edit_message(bystander_message, "I am buying lunch", addressed="mention" in change)
    assert bool(bot.adapter.replies[bystander_message.id].finish_count) == ("mention" in change)
    assert "Initech" not in await bot.capture_prompt("Again?", **THREAD)
    assert not await find_keys_containing(redis, "Initech")


@pytest.mark.parametrize("erasure", ["forget", "delete", "clear"])
@pytest.mark.parametrize("is_new_conversation", [False, True])
async def test_erased_message_and_replies_about_it_are_omitted_from_thread_history(bot, erasure, is_new_conversation):
    await bot.create_message("Who is coming?", user="cai", **THREAD)
    message = await seed_fact(bot, "I'm vegan", "Is vegan", **THREAD)
    await send_with_reply(bot, "What should I bring?", "Being vegan, dal.", **THREAD)
    script_review(bot.claude, "vegan")
    if erasure == "delete":
        await bot.delete_message(message)
    else:
        await (forget_fact(bot, "Is vegan") if erasure == "forget" else bot.run_command("memory clear confirm"))
    if is_new_conversation:
        await bot.change_room("general", kind=RoomKind.CLOSED)
    prompt = await bot.capture_prompt("Recap?", user="ben", **THREAD)
    assert "Who is coming?" in prompt
    assert "vegan" not in prompt


async def test_bot_replies_are_in_thread_history_if_nothing_was_erased(bot):
    await send_with_reply(bot, "What should I bring?", "Bring dal.", **THREAD)
    await bot.change_room("general", kind=RoomKind.CLOSED)
    assert "Bring dal." in await bot.capture_prompt("Recap?", user="ben", **THREAD)


@pytest.mark.parametrize("erasure", ["forget", "clear"])
async def test_erasure_invalidates_the_recall_cache_of_another_process(bot, redis_url, erasure):
    await seed_fact(bot, "I'm vegan", "Is vegan")
    await bot.send_message("Anything else?")
    assert bot.services.retriever.cached_bytes
    async with open_services(make_settings(redis_url, None)) as other_services:

        async def recall_hits():
            scopes = [RecallScope(bot.get_owner(), DM)]
            result = await other_services.retriever.recall_records(scopes, Query("vegan", budget_chars=999))
            return result.hits

        assert await recall_hits()
        await (forget_fact(bot, "Is vegan") if erasure == "forget" else bot.run_command("memory clear confirm"))
        await other_services.retriever.evict_stale()
        assert other_services.retriever.cached_bytes == 0
        assert not await recall_hits()


async def test_forgetting_in_one_server_erases_the_copy_shared_with_another(discord, redis):
    await seed_fact(discord, "I keep bees", room="secret")
    await discord.run_command(f"memory share {(await discord.list_facts())['I keep bees']} W2")
    assert "bees" in await recall_all(discord, room="general", workspace="W2")
    await forget_fact(discord, "I keep bees", room="secret")
    assert not await find_keys_containing(redis, "bees")
