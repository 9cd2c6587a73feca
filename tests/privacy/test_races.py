"""An erasure completes while a job is in progress. The job continues, but must not store the erased data again."""

import asyncio
import io
import json
from contextlib import suppress
from functools import partial

import pytest

from bot.ids import get_turn_id
from memory.llm.protocol import InvalidOutputError
from memory.portability import import_file
from memory.portability.merge import MAX_ITEMS_PER_BATCH
from tests.fakes.claude import Pause, ToolUse, respond_in_order
from tests.support.bot_harness import make_learning_script, start_bot
from tests.support.privacy.steps import (
    HALF_CONVERSATION_TEXT,
    SEARCH_ALL_ARGS,
    THREAD,
    echo_structured_input,
    forget_fact,
    recall_all,
    seed_fact,
    send_with_reply,
)
from tests.support.redis_scan import find_files_containing, find_keys_containing
from tests.support.reviews import REVIEW_SCHEMA, erase_withheld_items, list_withheld_texts, script_review
from tests.support.tool_calls import call_tool, click_button, get_last_panel
from tests.support.waiting import wait_until

CANARY = "Quetzalcoatl"
MESSAGE_TEXT = f"My parrot is {CANARY}"
FACT = f"Parrot is {CANARY}"


class ErasureRace:
    """Runs `erase` while Claude is handling a request that contains the canary."""

    def __init__(self, erase, *, is_clear=True):
        self._erase = erase
        self.is_clear = is_clear
        self.request_started = asyncio.Event()
        self.erased = asyncio.Event()

    def delay_responses(self, script, schema_title=""):
        """Wrap `script` so that a request with the canary and `schema_title` is answered only after the erasure."""

        async def answer_request(request):
            answer = script(request)
            if request.schema_title == schema_title and CANARY in request.text:
                self.request_started.set()
                await self.erased.wait()
            return answer

        return answer_request

    async def erase_during_request(self):
        await self.request_started.wait()
        await self.erase_now()

    async def erase_now(self):
        await self._erase()
        self.erased.set()


async def race_reply(race, bot, claude, **options):
    claude.on_chat = race.delay_responses(lambda _: f"{CANARY} says hello.")
    await bot.enqueue_message("Who says hello?", **options)
    await race.erase_during_request()


async def race_streaming_reply(race, bot, claude):
    claude.on_chat = lambda _: [f"{CANARY} says", Pause(race.erased), " hello."]
    message = await bot.enqueue_message("Who says hello?")
    await wait_until(lambda: bot.adapter.replies[message.id].preview)
    await race.erase_now()


async def race_reply_to_another_user(race, bot, claude):
    await race_reply(race, bot, claude, user="ben", **THREAD)


async def race_tool_call(race, bot, claude):
    script = respond_in_order(ToolUse("remember", {"text": f"Feeds {CANARY} daily"}), f"{CANARY} is fed.")
    delayed_script = race.delay_responses(script)
    claude.on_chat = lambda request: (
        delayed_script(request) if request.tool_results else ToolUse("search_memory", SEARCH_ALL_ARGS)
    )
    await bot.enqueue_message("I feed him daily")
    await race.erase_during_request()


async def race_queued_messages(race, bot, claude):
    claude.on_chat = race.delay_responses(lambda _: "Fine.")
    for text in ("Hello", f"I love my {CANARY}", f"{CANARY} is my parrot"):
        await bot.enqueue_message(text, thread="2")
    await race.erase_during_request()


async def race_learning(race, bot, claude):
    await bot.send_message("I feed him daily")
    claude.on_structured = race.delay_responses(
        make_learning_script({"feed him daily": f"Feeds {CANARY} daily"}), "Proposals"
    )
    task = asyncio.create_task(bot.run_learning())
    await race.erase_during_request()
    claude.on_structured = echo_structured_input
    await task


async def race_invalid_output(race, bot, claude):
    await bot.send_message("I feed him daily")
    first_output = f"Not JSON about {CANARY}"
    answer_retry = race.delay_responses(lambda _: f"Still about {CANARY}", "Proposals")

    def answer_request(request):
        is_retry = claude.structured_requests[-2].user_text == request.user_text
        return answer_retry(request) if is_retry else first_output

    claude.on_structured = answer_request
    task = asyncio.create_task(bot.run_learning())
    await race.erase_during_request()
    with suppress(InvalidOutputError):
        await task


async def erase_after_invalid_output(race, bot, claude):
    await bot.send_message("I feed him daily")
    claude.on_structured = lambda _: f"Not JSON about {CANARY}"
    with pytest.raises(InvalidOutputError):
        await bot.run_learning()
    await race.erase_now()


async def race_compression(race, bot, claude):
    claude.on_structured = race.delay_responses(echo_structured_input, "RollingSummary")
    for _ in range(2):
        await bot.send_message(HALF_CONVERSATION_TEXT, user="ben", **THREAD)
    await race.erase_during_request()
    await wait_until(lambda: _is_compression_finished(bot))


async def _is_compression_finished(bot):
    return not await bot.services.inbox.list_partitions(str(bot.get_owner("ben")), prefix="learn:slack:W1|")


def make_nightly_scenario(schema_title):
    async def race_nightly_job(race, bot, claude):
        for number in range(4):
            await seed_fact(bot, f"I passed level {number}", room="general")
        claude.on_structured = race.delay_responses(echo_structured_input, schema_title)
        task = asyncio.create_task(bot.run_nightly())
        await race.erase_during_request()
        await task

    return race_nightly_job


async def race_import(race, bot, _claude):
    """Erase during an import, before the batch that contains the canary is stored."""
    turns = [{"id": str(number), "text": "Hello"} for number in range(2 * MAX_ITEMS_PER_BATCH)]
    if race.is_clear:
        turns.append({"id": "x", "text": MESSAGE_TEXT})
    defaults = {"owner": str(bot.get_owner()), "at": "2026-05-08T13:56:00Z", "role": "user"}
    exported = (await bot.run_command("memory export")).file.content.decode()
    lines = [json.dumps(defaults | turn) + "\n" for turn in turns]
    commit = bot.services.memory_store.commit

    async def commit_after_erasing(owner, change, guard=None):
        if len(change.upserts) == MAX_ITEMS_PER_BATCH and not race.erased.is_set():
            await race.erase_now()
        return await commit(owner, change, guard)

    bot.services.memory_store.commit = commit_after_erasing
    await import_file(bot.services.memory_store, io.StringIO("".join(lines) + exported))


SCENARIOS = {
    "reply": race_reply,
    "streaming reply": race_streaming_reply,
    "reply to another user": race_reply_to_another_user,
    "tool call": race_tool_call,
    "queued messages": race_queued_messages,
    "learning": race_learning,
    "invalid output": race_invalid_output,
    "stored invalid output": erase_after_invalid_output,
    "compression": race_compression,
    "import": race_import,
    "nightly episode": make_nightly_scenario("EpisodeDraft"),
    "nightly summary": make_nightly_scenario("SummaryDraft"),
    "nightly reconciliation": make_nightly_scenario("Findings"),
}


async def forget_canary(bot):
    """Forget the fact, and confirm the erasure of everything that the review finds."""
    script_review(bot.claude, CANARY)
    await forget_fact(bot, FACT)
    await erase_withheld_items(bot)


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
@pytest.mark.parametrize("erasure", ["clear", "forget"])
async def test_job_in_progress_does_not_restore_erased_data(redis_url, claude, tmp_path, erasure, scenario):
    is_clear = erasure == "clear"
    uses_private_redis = is_clear or scenario is race_tool_call
    async with start_bot(None if uses_private_redis else redis_url, claude, data_dir=tmp_path) as bot:
        await seed_fact(bot, MESSAGE_TEXT, FACT, **THREAD)
        assert bool(find_files_containing(tmp_path, CANARY)) == uses_private_redis
        erase = partial(bot.run_command, "memory clear confirm") if is_clear else partial(forget_canary, bot)
        race = ErasureRace(erase, is_clear=is_clear)
        await scenario(race, bot, claude)
        await bot.wait_until_idle()
        assert race.erased.is_set()
        assert not await find_keys_containing(bot.services.redis, CANARY)
        assert not find_files_containing(tmp_path, CANARY)
        assert CANARY not in await recall_all(bot)


async def test_dm_answer_in_progress_is_not_stored_after_its_source_server_is_cleared(discord, claude, redis):
    await seed_fact(discord, MESSAGE_TEXT, FACT, room="general")
    race = ErasureRace(partial(discord.run_command, "memory clear confirm", room="general"))
    await race_reply(race, discord, claude)
    await discord.wait_until_idle()
    assert await find_keys_containing(redis, "Who says hello?")
    assert not await find_keys_containing(redis, CANARY)


@pytest.mark.parametrize("erasure", ["forget", "delete", "edit"])
async def test_fact_learned_during_an_erasure_is_erased_too(bot, claude, redis, erasure):
    message = await bot.send_message(MESSAGE_TEXT)
    await bot.run_command(f"memory remember {FACT}" if erasure == "forget" else "memory")
    claude.on_structured = make_learning_script({MESSAGE_TEXT: f"Has a parrot called {CANARY}"})
    commit = bot.services.memory_store.commit
    learning_results = []

    async def commit_after_learning(owner, change, guard=None):
        if change.is_erasure and not learning_results:
            learning_results.append(await bot.services.learner.learn_pending_turns(owner))
        return await commit(owner, change, guard)

    bot.services.memory_store.commit = commit_after_learning
    if erasure == "forget":
        await forget_canary(bot)
    elif erasure == "delete":
        await bot.delete_message(message)
    else:
        await bot.edit_message(message, "My parrot is shy")
    assert learning_results == [1]
    assert not await find_keys_containing(redis, CANARY)


async def test_answer_is_not_stored_after_a_forget_between_the_conversation_and_owner_reads(bot, claude, redis):
    await seed_fact(bot, MESSAGE_TEXT, FACT, **THREAD)
    claude.on_chat = lambda _: f"{CANARY} says hello."
    record_activity = bot.services.memory_store.record_activity

    async def record_activity_after_erasing(*arguments, **options):
        await forget_fact(bot, FACT)
        return await record_activity(*arguments, **options)

    bot.services.memory_store.record_activity = record_activity_after_erasing
    await bot.send_message("Who says hello?", **THREAD)
    await bot.wait_until_idle()
    assert CANARY in claude.chat_requests[-1].text
    assert await find_keys_containing(redis, "Who says hello?")
    assert not await find_keys_containing(redis, CANARY)


async def test_message_that_was_queued_during_a_forget_is_stored_withheld_only_if_it_reveals_the_fact(bot, claude):
    await seed_fact(bot, MESSAGE_TEXT, FACT)
    script_review(claude, CANARY)
    race = ErasureRace(partial(forget_fact, bot, FACT))
    claude.on_chat = race.delay_responses(lambda _: "Fine.")
    for text in (f"I love my {CANARY}", "Parrot food is dear"):
        await bot.enqueue_message(text)
    await race.erase_during_request()
    await bot.wait_until_idle()
    prompt = await recall_all(bot)
    assert (CANARY in prompt, "Parrot food is dear" in prompt) == (False, True)
    assert await list_withheld_texts(bot) == [f"I love my {CANARY}"]


@pytest.mark.parametrize("erasure", ["clear", "forget", "delete"])
async def test_review_in_progress_does_not_restore_what_is_erased_meanwhile(bot, claude, redis, erasure):
    other_message = await bot.send_message("I have a question", thread="1")
    parrot_message = await seed_fact(bot, MESSAGE_TEXT, FACT, thread="1")
    await send_with_reply(bot, "And my question?", f"Ask {CANARY}.", thread="1")
    erase = {
        "clear": partial(bot.run_command, "memory clear confirm"),
        "forget": partial(bot.run_command, f"memory forget {(await bot.list_facts())[FACT]}"),
        "delete": partial(bot.services.eraser.retract_messages, bot.get_owner(), [get_turn_id(parrot_message)]),
    }[erasure]
    race = ErasureRace(erase)
    claude.on_structured = race.delay_responses(lambda _: None, REVIEW_SCHEMA)
    task = asyncio.create_task(bot.services.eraser.retract_messages(bot.get_owner(), [get_turn_id(other_message)]))
    await race.request_started.wait()
    script_review(claude, CANARY)
    await race.erase_now()
    await task
    assert not await find_keys_containing(redis, CANARY)


@pytest.mark.parametrize("erasure", ["clear", "delete"])
async def test_pending_approval_is_discarded_with_a_colleagues_message(bot, claude, redis, erasure):
    message = await bot.create_message(MESSAGE_TEXT, user="ben", **THREAD)
    await call_tool(bot, "remember the name above", "remember", {"text": f"Ben's parrot is {CANARY}"}, **THREAD)
    await (bot.run_command("memory clear confirm", user="ben") if erasure == "clear" else bot.delete_message(message))
    assert "expired" in (await click_button(bot, get_last_panel(bot), "Approve", room="general")).text
    assert not await find_keys_containing(redis, CANARY)
