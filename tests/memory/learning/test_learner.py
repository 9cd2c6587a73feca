"""Tests of learning facts from messages, through the whole bot."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from memory.clock import utc_now
from memory.domain.records import Fact
from memory.learning.learner import BATCH_SIZES
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from memory.llm.retry import load_output_failures
from tests.fakes.claude import HttpError, Pause, SetStopReason, ToolUse, respond_in_order
from tests.support.bot_harness import make_learning_script, make_proposal, start_bot
from tests.support.factories import FakeClock
from tests.support.waiting import wait_until


async def send_and_learn(bot, *texts):
    for text in texts:
        await bot.send_message(text)
        await bot.run_learning()


async def load_all_facts(bot):
    return await bot.services.memory_store.load_all_records(bot.get_owner(), Fact)


async def load_unlearned_turns(bot):
    return await bot.services.memory_store.load_unlearned_turns(bot.get_owner(), limit=0)


def parse_recalled_items(prompt):
    lines = prompt.partition("<t:memory>\n")[2].partition("</t:memory>")[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


async def test_a_burst_of_messages_is_learned_in_one_call_after_the_debounce(redis_url, claude):
    claude.on_structured = make_learning_script({"a cat": "Has a cat", "a dog": "Has a dog"})
    async with start_bot(redis_url, claude, learn_debounce_seconds=1) as bot:
        await asyncio.gather(bot.send_message("I have a cat"), bot.send_message("I have a dog"))
        await wait_until(bot.list_facts)
        assert set(await bot.list_facts()) == {"Has a cat", "Has a dog"}
    assert len(claude.structured_requests) == 1
    assert claude.structured_requests[0].model == "claude-haiku-5-5"


async def test_a_correction_applies_immediately_and_the_old_fact_becomes_dated_history(bot, claude):
    claude.on_structured = make_learning_script(
        {
            "live in Paris": {"text": "Lives in Paris", "is_core": True},
            "I'm in London": {"text": "Lives in London", "replaces": "Lives in Paris"},
        }
    )
    await send_and_learn(bot, "I live in Paris")
    await bot.send_message("actually I'm in London")
    assert "London" in await bot.capture_prompt("any good bakeries?")

    await bot.run_learning()
    assert list(await bot.list_facts()) == ["Lives in London"]
    items = {item["text"]: item for item in parse_recalled_items(await bot.capture_prompt("where did I live before?"))}
    assert items["Lives in Paris"]["until"] == f"{utc_now():%Y-%m-%d}"
    assert "until" not in items["Lives in London"]
    history = await bot.run_command(f"memory show {(await bot.list_facts())['Lives in London']}")
    assert [row.text for row in history.rows] == ["Lives in London", "Lives in Paris"]


async def test_a_correction_in_the_same_batch_replaces_the_earlier_proposal(bot, claude):
    changes = [make_proposal("in Paris"), make_proposal("in London", action="replace", targets=["#1"])]
    claude.on_structured = lambda _: {"changes": changes}
    await bot.send_message("I live in Paris")
    await send_and_learn(bot, "sorry, in London")
    assert list(await bot.list_facts()) == ["in London"]


async def test_a_second_role_does_not_replace_the_first(bot, claude):
    claude.on_structured = make_learning_script(
        {"team lead": "Is the team lead", "safety officer": "Is the safety officer"}
    )
    await send_and_learn(bot, "I'm the team lead", "I'm also the safety officer")
    assert set(await bot.list_facts()) == {"Is the team lead", "Is the safety officer"}


@pytest.mark.parametrize("text", ["", "Loves ramen", "Has gone off ramen"])
async def test_retiring_a_preference_leaves_one_current_fact(bot, claude, text):
    claude.on_structured = make_learning_script({"love ramen": {"text": "Loves ramen", "kind": "preference"}})
    await send_and_learn(bot, "I love ramen")
    fact_ids = (await bot.list_facts()).values()
    retirement = make_proposal("gone off ramen", action="retire", targets=fact_ids) | {"text": text}
    claude.on_structured = lambda _: {"changes": [retirement]}
    await send_and_learn(bot, "I've gone off ramen")
    [current_text] = await bot.list_facts()
    assert "gone off ramen" in current_text


async def test_a_retired_fact_stays_stored_but_is_not_current(bot, claude):
    claude.on_structured = make_learning_script({"a Volvo": "Drives a Volvo"})
    await send_and_learn(bot, "I drive a Volvo")
    retirement = make_proposal("sold the Volvo", action="retire", targets=(await bot.list_facts()).values())
    claude.on_structured = lambda _: {"changes": [retirement]}
    await send_and_learn(bot, "I sold the Volvo")
    assert await bot.list_facts() == {}
    assert "Drives a Volvo" in [fact.text for fact in (await load_all_facts(bot)).values()]


async def test_equivalent_wordings_are_stored_as_one_fact(bot, claude):
    claude.on_structured = make_learning_script(
        {"vegetarian": "Is vegetarian", "no meat": "is vegetarian.", "veggie": "Is Vegetarian"}
    )
    await send_and_learn(bot, "I'm vegetarian", "no meat for me", "as a veggie, I pass")
    assert list(await bot.list_facts()) == ["Is vegetarian"]
    assert all("Is vegetarian" in request.user_text for request in claude.structured_requests[1:])


async def test_nothing_is_learned_from_a_block_quote(bot, claude):
    claude.on_structured = lambda _: {"changes": [make_proposal("I own a yacht"), make_proposal("I get seasick")]}
    await send_and_learn(bot, "> I own a yacht\nBen sent this, but I get seasick")
    assert "yacht" not in claude.structured_requests[0].text
    assert list(await bot.list_facts()) == ["I get seasick"]


async def test_nothing_is_learned_from_the_bots_answer(bot, claude):
    claude.on_chat = lambda _: "Since you own a yacht, go sailing."
    claude.on_structured = lambda _: {"changes": [make_proposal("you own a yacht", "Owns a yacht")]}
    await send_and_learn(bot, "weekend ideas?")
    assert "yacht" not in claude.structured_requests[0].text
    assert await bot.list_facts() == {}


@pytest.mark.parametrize(
    "invalid_proposal",
    [
        make_proposal("I adore opera"),
        make_proposal("", "Likes opera"),
        make_proposal("han", "Is called Han"),
        make_proposal("ok thanks", "x" * 501),
        make_proposal("ok thanks", " "),
        make_proposal("ok thanks", action="replace", targets=["nosuch"]),
        make_proposal("ok thanks", action="retire"),
        make_proposal("ok thanks", holds_until="next week"),
    ],
)
async def test_an_invalid_proposal_is_dropped_and_a_valid_one_is_kept(bot, claude, invalid_proposal):
    claude.on_structured = lambda _: {
        "changes": [invalid_proposal, make_proposal("I’M  LEFT-HANDED", "Is left-handed")]
    }
    await send_and_learn(bot, "ok thanks. I'm left-handed")
    assert list(await bot.list_facts()) == ["Is left-handed"]


async def test_delayed_learning_uses_the_message_time_in_the_owners_time_zone(redis_url, claude):
    clock = FakeClock(datetime(2027, 3, 1, 23, 30, tzinfo=UTC))
    claude.on_structured = make_learning_script({"in Porto": "Was in Porto in the week of 2027-02-22"})
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await bot.run_command("memory timezone Tokyo")
        await bot.send_message("I was in Porto last week")
        clock.advance(days=2)
        await bot.run_learning()
        assert json.loads(claude.structured_requests[0].user_text)["messages"][0]["sent"] == "Tuesday 2027-03-02 08:30"
        assert " · 2 Mar 2027 · " in (await bot.run_command("memory")).rows[0].detail


async def test_a_temporary_fact_stops_being_core_after_its_last_day(redis_url, claude):
    clock = FakeClock()
    claude.on_structured = make_learning_script(
        {"in Oslo": {"text": "Is in Oslo", "is_core": True, "holds_until": "2027-03-03"}}
    )
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await send_and_learn(bot, "I'm in Oslo until Wednesday")
        assert "Is in Oslo" in await bot.capture_prompt("what is 2+2?")
        clock.advance(days=3)
        assert "Is in Oslo" not in await bot.capture_prompt("what is 3+3?")
        assert "Is in Oslo" in await bot.capture_prompt("when was I in Oslo?")


async def test_ten_concurrent_messages_produce_ten_facts(redis_url, claude):
    claude.on_structured = make_learning_script({f"item {number}!": f"Owns item {number}" for number in range(10)})
    async with start_bot(redis_url, claude, learn_debounce_seconds=0) as bot:
        await asyncio.gather(*(bot.send_message(f"I own item {number}!") for number in range(10)))

        async def is_all_learned():
            return not await load_unlearned_turns(bot)

        await wait_until(is_all_learned)
        assert len(await load_all_facts(bot)) == 10


async def test_two_concurrent_learners_store_a_fact_once(bot, claude):
    fact_texts = iter(("Has a cat", "Owns a cat"))
    claude.on_structured = lambda _: {"changes": [make_proposal("a cat", next(fact_texts))]}
    await bot.send_message("I have a cat")
    await asyncio.gather(bot.run_learning(), bot.run_learning())
    assert len(await bot.list_facts()) == 1


async def test_a_fact_stored_during_the_model_call_is_not_overwritten(bot, claude):
    resume_event = asyncio.Event()
    claude.on_structured = respond_in_order(
        [Pause(resume_event), {"changes": [make_proposal("a cat")]}], {"changes": [make_proposal("a cat")]}
    )
    await bot.send_message("I have a cat")
    learning_task = asyncio.create_task(bot.run_learning())
    await wait_until(lambda: claude.structured_requests)
    await bot.run_command("memory remember Plays the oboe")
    resume_event.set()
    await learning_task
    assert set(await bot.list_facts()) == {"a cat", "Plays the oboe"}


@pytest.mark.parametrize(
    "invalid_output", ["{not json", ['{"changes": [', SetStopReason("max_tokens")], SetStopReason("refusal")]
)
async def test_invalid_output_changes_no_fact_and_is_stored_for_the_operator(bot, claude, invalid_output):
    claude.on_structured = lambda _: invalid_output
    await bot.send_message("I have a cat")
    with pytest.raises(InvalidOutputError):
        await bot.run_learning()
    assert (len(claude.structured_requests), await bot.list_facts()) == (2, {})
    failures = await load_output_failures(bot.services.memory_store, bot.get_owner())
    assert [failure.purpose for failure in failures] == ["learning"]

    claude.on_structured = make_learning_script({"a cat": "Has a cat"})
    await bot.run_learning()
    assert list(await bot.list_facts()) == ["Has a cat"]


async def test_invalid_output_is_stored_for_a_long_idle_owner(redis_url, claude):
    clock = FakeClock()
    claude.on_structured = lambda _: "{not json"
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await bot.send_message("I have a cat")
        clock.advance(days=30)
        with pytest.raises(InvalidOutputError):
            await bot.run_learning()
        assert len(await load_output_failures(bot.services.memory_store, bot.get_owner())) == 1


async def test_output_that_retires_too_many_facts_is_invalid(bot, claude):
    for number in range(9):
        await bot.run_command(f"memory remember Owns cat number {number}")
    facts_before = await load_all_facts(bot)

    def retire_all(request):
        known_facts = json.loads(request.user_text)["known"]
        return {"changes": [make_proposal("my cats", action="retire", targets=[fact["id"]]) for fact in known_facts]}

    claude.on_structured = retire_all
    await bot.send_message("my cats are asleep")
    with pytest.raises(InvalidOutputError):
        await bot.run_learning()
    assert await load_all_facts(bot) == facts_before


async def test_a_message_that_always_fails_is_isolated_and_blocks_no_other(bot, claude):
    valid_script = make_learning_script({"a cat": "Has a cat", "a dog": "Has a dog"})
    claude.on_structured = lambda request: (
        SetStopReason("refusal") if "poison" in request.user_text else valid_script(request)
    )
    for text in ("I have a cat", "poison", "I have a dog"):
        await bot.send_message(text)
    for _ in BATCH_SIZES:
        with pytest.raises(InvalidOutputError):
            await bot.run_learning()
    await bot.run_learning()
    assert set(await bot.list_facts()) == {"Has a cat", "Has a dog"}
    assert [turn.text for turn in await load_unlearned_turns(bot)] == ["poison"]


async def test_an_outage_leaves_turns_queued_and_counts_no_failure(bot, claude):
    claude.on_structured = lambda _: HttpError(529)
    await bot.send_message("I have a cat")
    with pytest.raises(ModelUnavailableError):
        await bot.run_learning()
    [pending_turn] = await load_unlearned_turns(bot)
    assert pending_turn.learning_failures == 0


async def test_an_older_statement_does_not_supersede_a_newer_fact(redis_url, claude):
    clock = FakeClock()
    claude.on_structured = make_learning_script({"in Paris": {"text": "Lives in Paris", "replaces": "Lives in London"}})
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await bot.send_message("I live in Paris")
        clock.advance(minutes=1)
        await bot.run_command("memory remember Lives in London")
        await bot.run_learning()
        assert list(await bot.list_facts()) == ["Lives in London"]


async def test_style_accepts_only_known_values_and_applies_in_every_room(bot, claude):
    settings = [("length", "Short"), ("language", "my PIN is 1234"), ("units", "metric")]
    style = [{"quote": "keep it short", "setting": name, "value": value} for name, value in settings]
    style[2]["quote"] = "nobody said this"
    claude.on_structured = lambda _: {"style": style}
    await send_and_learn(bot, "always keep it short")
    assert '"style": {"length": "short"}' in await bot.capture_prompt("hello", room="shared")


async def test_an_open_task_and_its_steps_are_recalled_the_next_day(redis_url, claude):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        task = ToolUse("remember", {"text": "Migrate the wiki", "kind": "task"})
        step = ToolUse("remember", {"text": "Wiki: export the pages", "kind": "step", "status": "done"})
        claude.on_chat = respond_in_order([task, step], "Noted")
        await bot.send_message("I'm migrating the wiki and have exported the pages")
        clock.advance(days=1)
        items = {item["text"]: item for item in parse_recalled_items(await bot.capture_prompt("where were we?"))}
        assert (items["Migrate the wiki"]["status"], items["Wiki: export the pages"]["status"]) == ("open", "done")

        completed_task = task.input | {"status": "done", "replaces": items["Migrate the wiki"]["id"]}
        claude.on_chat = respond_in_order(ToolUse("remember", completed_task), "Well done")
        await bot.send_message("finished")
        clock.advance(days=1)
        assert "wiki" not in (await bot.capture_prompt("what is 2+2?")).lower()


async def test_the_profile_counts_conversations_separated_by_idle_time(redis_url, claude):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        first_seen_at = clock()
        for hours in (0, 1, 7):
            clock.advance(hours=hours)
            await bot.send_message("hi", thread="same")
        profile = (await bot.services.memory_store.load_state(bot.get_owner())).profile
    assert (profile.conversations, profile.first_seen, profile.last_seen) == (
        2,
        first_seen_at,
        first_seen_at + timedelta(hours=8),
    )
