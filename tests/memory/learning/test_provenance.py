"""Tests of the sources of learned facts, and of learning from a turn a second time."""

import json

import pytest

from memory.domain.audience import OPEN
from memory.domain.records import Fact, Turn
from memory.store.changes import ChangeSet
from tests.support.bot_harness import make_learning_script, make_proposal, start_bot


async def load_by_text(bot, record_type, workspace="W1"):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(workspace=workspace), record_type)
    return {record.text: record for record in records.values()}


async def test_a_fact_lists_every_other_record_of_its_prompt_as_a_source(bot, claude):
    await bot.run_command("memory remember Plays the oboe")
    claude.on_structured = make_learning_script({"a cat": "Has a cat"})
    await bot.send_message("I have a cat")
    await bot.send_message("what time is it?")
    await bot.run_learning()
    facts, turns = await load_by_text(bot, Fact), await load_by_text(bot, Turn)
    assert facts["Has a cat"].turn == turns["I have a cat"].id
    expected_ids = {facts["Plays the oboe"].source_id, turns["what time is it?"].source_id}
    assert set(facts["Has a cat"].sources.source_ids) == expected_ids


@pytest.mark.parametrize(
    ("updates", "second_text"),
    [
        ({"audience": OPEN, "quote": ""}, "Has a cat"),
        ({"audience": OPEN, "quote": "", "withheld_by": ("e1",)}, "Has a cat"),
        ({"withheld_by": ("e1",)}, "Owns a cat"),
    ],
)
async def test_learning_a_turn_again_keeps_its_stored_fact_and_adds_only_new_ones(bot, claude, updates, second_text):
    claude.on_structured = make_learning_script({"a cat": "Has a cat"})
    await bot.send_message("I have a cat and a dog")
    await bot.run_learning()
    fact = (await load_by_text(bot, Fact))["Has a cat"].model_copy(update=updates)
    changes = ChangeSet(upserts=[fact], pending_learning={fact.turn: fact.at})
    await bot.services.memory_store.commit(bot.get_owner(), changes)

    claude.on_structured = make_learning_script({"a cat": second_text, "a dog": "Has a dog"})
    await bot.run_learning()

    facts = await load_by_text(bot, Fact)
    assert (set(facts), facts["Has a cat"]) == ({"Has a cat", "Has a dog"}, fact)
    known_texts = [known["text"] for known in json.loads(claude.structured_requests[-1].user_text)["known"]]
    assert known_texts == ([] if fact.withheld_by else ["Has a cat"])


async def test_a_dm_fact_names_a_server_only_if_that_servers_memory_contributed(redis_url, claude):
    async with start_bot(redis_url, claude, platform="discord") as bot:
        claude.on_structured = make_learning_script({"Zephyr": {"text": "Has a job at Zephyr", "is_core": True}})
        await bot.send_message("I work at Zephyr", room="general")
        await bot.run_learning()
        server_fact = (await load_by_text(bot, Fact))["Has a job at Zephyr"]
        changes = [
            make_proposal("I have a cat", "Has a cat"),
            make_proposal("I cycle there", "Cycles to Zephyr"),
            make_proposal("it is far", "Wohnt weit vom Arbeitgeber", targets=[server_fact.id]),
        ]
        claude.on_structured = lambda _: {"changes": changes}
        await bot.send_message("I have a cat. I cycle there, although it is far")
        await bot.run_learning()
        facts = await load_by_text(bot, Fact, "dm")
        assert {text: fact.source_workspaces for text, fact in facts.items()} == {
            "Has a cat": (),
            "Cycles to Zephyr": ("W1",),
            "Wohnt weit vom Arbeitgeber": ("W1",),
        }
