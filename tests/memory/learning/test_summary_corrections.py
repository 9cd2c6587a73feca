"""Tests that a summary never states a corrected value without its correction."""

from datetime import timedelta

import pytest

from memory.domain.audience import DM, OPEN
from memory.domain.records import Fact, Summary
from memory.learning.summary_corrections import CORRECTIONS_HEADING, MAX_CORRECTED_SUMMARY_CHARS, apply_corrections
from memory.llm.protocol import ModelUnavailableError
from memory.store.changes import ChangeSet
from tests.fakes.claude import ToolUse
from tests.support.bot_harness import make_learning_script
from tests.support.factories import ANA, START_TIME, make_fact
from tests.support.nightly_harness import NightlyHarness
from tests.support.tool_calls import get_tool_result

OLD_TURN_AGE = timedelta(days=30)


@pytest.fixture
def harness(redis):
    return NightlyHarness(redis)


async def summarize_old_fact(harness, narrative="They live in Paris.", audience=DM):
    turn = await harness.add_turn("I live in Paris.", age=OLD_TURN_AGE, audience=audience)
    [fact] = await harness.put_records(make_fact("Lives in Paris", at=turn.at, turn=turn.id, audience=audience))
    harness.model.scripts["summary"] = {"text": narrative}
    await harness.run_nightly()
    return fact


def make_summary(text):
    return Summary(id=DM, audience=DM, at=START_TIME, text=text)


@pytest.mark.parametrize("method", ["message", "tool", "command"])
async def test_a_correction_reaches_the_summary_before_the_night(bot, claude, method):
    await bot.run_command("memory remember Lives in Paris")
    [old_id] = (await bot.list_facts()).values()
    store, owner = bot.services.memory_store, bot.get_owner()
    await store.commit(owner, ChangeSet(upserts=[make_summary("They settled in Paris.")]))
    if method == "message":
        claude.on_structured = make_learning_script({"London": {"text": "In London", "replaces": "Lives in Paris"}})
        await bot.send_message("I moved to London")
    elif method == "tool":
        await get_tool_result(bot, ToolUse("remember", {"text": "In London", "replaces": old_id}), "In London")
    else:
        await bot.run_command(f"memory edit {old_id} In London")
    await bot.run_learning()
    summary = (await store.load_all_records(owner, Summary))[DM]
    assert summary.text == f"They settled in Paris.{CORRECTIONS_HEADING}\n- In London"
    assert summary.sources.source_ids == [(await bot.list_facts())["In London"]]


async def test_a_paraphrased_summary_is_corrected_although_the_model_is_unavailable(harness):
    old = await summarize_old_fact(harness, "Ihr zuhause ist die französische hauptstadt.")
    await harness.put_records(make_fact("Lives in London", at=harness.clock(), replaces=(old.id,)))
    await harness.add_turn("hello")
    harness.model.scripts["learning"] = ModelUnavailableError("outage")
    assert (await harness.run_nightly()).is_outage
    assert (await harness.list_records(Summary))[0].text.endswith("- Lives in London")


async def test_an_extended_summary_keeps_one_correction_that_the_model_is_not_sent(harness):
    old = await summarize_old_fact(harness)
    await harness.put_records(make_fact("Lives in London", at=harness.clock(), replaces=(old.id,)))
    await harness.run_nightly()
    await harness.add_turn("more.", age=OLD_TURN_AGE, conversation="c2")
    await harness.run_nightly()
    assert harness.model.list_inputs("summary")[-1]["summary"] == "They live in Paris."
    assert (await harness.list_records(Summary))[0].text.count("London") == 1


@pytest.mark.parametrize(
    ("fields", "expected_line"),
    [
        ({"audience": OPEN}, "\n- Lives in London"),
        ({"audience": OPEN, "is_tombstone": True}, "\n- No longer true: Lives in Paris"),
        ({"audience": DM}, ""),
        ({"audience": OPEN, "withheld_by": ("e1",)}, ""),
    ],
)
async def test_a_summary_lists_only_a_correction_that_its_audience_may_recall(harness, fields, expected_line):
    old = await summarize_old_fact(harness, audience=OPEN)
    await harness.put_records(make_fact("Lives in London", at=harness.clock(), replaces=(old.id,), **fields))
    await harness.run_nightly()
    [summary] = await harness.list_records(Summary)
    assert summary.text.replace(CORRECTIONS_HEADING, "") == f"They live in Paris.{expected_line}"


async def test_a_retracted_correction_leaves_the_summary(harness):
    old = await summarize_old_fact(harness)
    summaries_before = await harness.list_records(Summary)
    [new] = await harness.put_records(make_fact("Lives in London", at=harness.clock(), replaces=(old.id,)))
    await harness.run_nightly()
    await harness.store.commit(ANA, ChangeSet(removed_refs=[new.ref]))
    await harness.run_nightly()
    assert await harness.list_records(Summary) == summaries_before
    assert await harness.list_records(Fact) == [old]


def test_an_unrelated_correction_is_not_listed():
    old = make_fact("Drives a Volvo")
    new = make_fact("Drives a Saab", replaces=(old.id,))
    summary = make_summary("They live in Paris.")
    assert apply_corrections(summary, {old.id: old, new.id: new}, {}) == summary


def test_an_old_value_is_removed_if_its_correction_does_not_fit():
    facts = {}
    for number in range(20):
        old = make_fact(f"Runs old{number}x")
        new = make_fact(f"Runs new{number}x, " + "really " * 10, replaces=(old.id,))
        facts |= {old.id: old, new.id: new}
    narrative = " ".join(f"They run old{number}x {'and so on ' * 6}." for number in range(20)) + " They sail."
    text = apply_corrections(make_summary(narrative), facts, {}).text
    assert all(f"old{number}x" not in text or f"new{number}x" in text for number in range(20))
    assert ("They sail." in text, len(text) <= MAX_CORRECTED_SUMMARY_CHARS) == (True, True)
