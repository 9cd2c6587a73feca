"""Tests that standing instructions and the steps of a plan reach the prompt, through the whole bot."""

import json
from datetime import timedelta

import pytest

from memory.store.changes import ChangeSet
from tests.fakes.claude import ToolUse
from tests.support.bot_harness import make_learning_script
from tests.support.factories import make_fact
from tests.support.tool_calls import get_tool_result

GO_INSTRUCTION = {"text": "Always give examples in Go", "kind": "preference", "is_core": True}
WIKI_STEPS = ["Wiki: export", "Wiki: convert", "Wiki: review", "Wiki: announce"]
OFFICE_STEPS = ["Office: pack", "Office: drive"]


async def learn_facts(bot, facts_by_quote, **options):
    bot.claude.on_structured = make_learning_script(facts_by_quote)
    await bot.send_message(", ".join(facts_by_quote), **options)
    await bot.run_learning()


async def learn_plan(bot, task, steps):
    step_fields = {step: {"text": step, "kind": "step"} for step in steps}
    await learn_facts(bot, {task: {"text": task, "kind": "task"}} | step_fields)


async def finish_item(bot, text, kind="step"):
    await learn_facts(bot, {f"did {text}": {"text": text, "kind": kind, "status": "done", "replaces": text}})


async def store_core_facts(bot, **fields):
    now = bot.services.clock()
    facts = [make_fact(f"Constraint {number:02} " + "x" * 6, at=now, is_core=True, **fields) for number in range(150)]
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=facts))


async def list_prompt_statuses(bot):
    lines = (await bot.capture_prompt("what is 2+2?")).splitlines()
    items = [json.loads(line) for line in lines if line.startswith('{"id"')]
    return [(item["text"], item["status"]) for item in items if "status" in item]


async def list_overview_rows(bot):
    pages = [await bot.run_command(f"memory show {number}") for number in (1, 2)]
    return [row for page in pages for row in page.rows if row.text.startswith(("Wiki", "Office"))]


@pytest.mark.parametrize("is_from_tool", [False, True])
async def test_a_standing_instruction_is_in_the_prompt_although_newer_core_facts_fill_it(bot, is_from_tool):
    if is_from_tool:
        await get_tool_result(bot, ToolUse("remember", GO_INSTRUCTION), GO_INSTRUCTION["text"])
    else:
        await learn_facts(bot, {"examples in Go": GO_INSTRUCTION})
    await learn_facts(bot, {"ramen": {"text": "Loves ramen", "kind": "preference"}})
    await store_core_facts(bot)
    prompt = await bot.capture_prompt("what is 2+2?")
    assert ("examples in Go" in prompt, "ramen" in prompt) == (True, False)
    assert "examples in Go" not in await bot.capture_prompt("what is 3+3?", room="general")


async def test_a_contrary_instruction_replaces_the_earlier_one_and_keeps_its_priority(bot):
    await learn_facts(bot, {"examples in Go": GO_INSTRUCTION})
    await store_core_facts(bot)
    await learn_facts(bot, {"Rust": {"text": "Always give examples in Rust", "replaces": GO_INSTRUCTION["text"]}})
    await store_core_facts(bot)
    prompt = await bot.capture_prompt("what is 2+2?")
    assert ("examples in Rust" in prompt, "examples in Go" in prompt) == (True, False)


async def test_many_instructions_do_not_displace_every_other_core_fact(bot):
    await learn_facts(bot, {"peanuts": {"text": "Is allergic to peanuts", "is_core": True}})
    await store_core_facts(bot, kind="preference")
    assert "peanuts" in await bot.capture_prompt("what is 2+2?")


async def test_two_plans_keep_their_order_after_a_status_changes(bot):
    await learn_plan(bot, "Wiki migration", WIKI_STEPS)
    await learn_plan(bot, "Office move", OFFICE_STEPS)
    await finish_item(bot, "Wiki: review")
    await finish_item(bot, "Wiki: export")

    texts = ["Wiki migration", *WIKI_STEPS, "Office move", *OFFICE_STEPS]
    expected = [(text, "done" if text in ("Wiki: review", "Wiki: export") else "open") for text in texts]
    assert await list_prompt_statuses(bot) == expected
    await bot.run_learning()
    rows = await list_overview_rows(bot)
    assert [(row.text, "done" if "Finished" in row.detail else "open") for row in rows] == expected


async def test_a_finished_plan_leaves_the_prompt_and_stays_in_order_in_the_overview(bot):
    await learn_plan(bot, "Wiki migration", WIKI_STEPS)
    await learn_plan(bot, "Office move", OFFICE_STEPS)
    for step in OFFICE_STEPS:
        await finish_item(bot, step)
    await finish_item(bot, "Office move", "task")
    assert [text for text, _ in await list_prompt_statuses(bot)] == ["Wiki migration", *WIKI_STEPS]
    assert [row.text for row in await list_overview_rows(bot)][5:] == ["Office move", *OFFICE_STEPS]


async def test_abandoned_plans_do_not_displace_the_newest_one(bot):
    now = bot.services.clock()
    old_steps = [
        make_fact(f"Old {days} " + "x" * 50, at=now - timedelta(days=days), kind="step", status="open")
        for days in range(1, 60)
    ]
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=old_steps, renews_ttl=True))
    await learn_plan(bot, "Wiki migration", WIKI_STEPS)
    assert [text for text, _ in await list_prompt_statuses(bot) if text.startswith("Wiki:")] == WIKI_STEPS
