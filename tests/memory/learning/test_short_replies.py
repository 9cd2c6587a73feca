"""Tests of learning from a short reply to the bot's question."""

import json

import pytest

from memory.domain.records import Fact, Turn
from memory.learning.questions import MAX_SHORT_REPLY_CHARS
from memory.store.changes import ChangeSet
from tests.fakes.claude import respond_in_order
from tests.support.bot_harness import make_proposal

QUESTION = "So you use Postgres 16?"


async def load_by_text(bot, record_type):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), record_type)
    return {record.text: record for record in records.values()}


async def receive_question(bot, question=QUESTION, thread="t"):
    bot.claude.on_chat = respond_in_order(question, "Noted.")
    await bot.send_message("my query is slow", thread=thread)


def get_last_learned_message(claude):
    return json.loads(claude.structured_requests[-1].user_text)["messages"][-1]


@pytest.mark.parametrize(("reply", "quote"), [("Yes", "Yes"), ("16", "16"), ("是。", "是"), ("👍", "👍")])
async def test_a_short_reply_is_learned_with_the_question_as_a_source(bot, claude, reply, quote):
    await receive_question(bot)
    await bot.run_learning()
    await bot.send_message(reply, thread="t")
    claude.on_structured = lambda _: {"changes": [make_proposal(quote, "Uses Postgres 16")]}
    await bot.run_learning()

    assert get_last_learned_message(claude)["replies_to"] == QUESTION
    turns, fact = await load_by_text(bot, Turn), (await load_by_text(bot, Fact))["Uses Postgres 16"]
    assert (fact.turn, fact.sources.source_ids) == (turns[reply].id, [turns[QUESTION].source_id])


@pytest.mark.parametrize("quote", ["you use Postgres 16", "n"])
async def test_a_proposal_that_does_not_quote_the_reply_is_dropped(bot, claude, quote):
    await receive_question(bot)
    await bot.send_message("no", thread="t")
    claude.on_structured = lambda _: {"changes": [make_proposal(quote, "Uses Postgres 16")]}
    await bot.run_learning()
    assert await bot.list_facts() == {}


async def test_equal_replies_in_one_batch_are_each_the_source_of_their_own_fact(bot, claude):
    await receive_question(bot)
    first = await bot.send_message("Yes", thread="t")
    await receive_question(bot, "Is it hosted on Hetzner?", thread="u")
    second = await bot.send_message("Yes", thread="u")
    changes = [make_proposal("Yes", "Uses Postgres 16"), make_proposal("Yes", "Hosts on Hetzner")]
    claude.on_structured = lambda _: {"changes": changes}
    await bot.run_learning()
    facts = await load_by_text(bot, Fact)
    assert first.id in facts["Uses Postgres 16"].turn
    assert second.id in facts["Hosts on Hetzner"].turn


@pytest.mark.parametrize(
    ("answer_updates", "reply", "thread"),
    [
        ({"is_untrusted": True}, "Yes", "t"),
        ({"withheld_by": ("e1",)}, "Yes", "t"),
        ({"audience": "open"}, "Yes", "t"),
        ({}, "Yes", "another"),
        ({}, "y" * (MAX_SHORT_REPLY_CHARS + 1), "t"),
    ],
)
async def test_an_ineligible_answer_is_not_shown(bot, claude, answer_updates, reply, thread):
    await receive_question(bot)
    await bot.send_message(reply, thread=thread)
    answer = (await load_by_text(bot, Turn))[QUESTION].model_copy(update=answer_updates)
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=[answer]))
    await bot.run_learning()
    assert "Postgres" not in claude.structured_requests[-1].text


async def test_only_the_start_and_end_of_a_long_answer_are_shown(bot, claude):
    await receive_question(bot, f"Two options. {'Some detail. ' * 200}Postgres or MySQL?")
    await bot.send_message("the second one", thread="t")
    await bot.run_learning()
    excerpt = get_last_learned_message(claude)["replies_to"]
    assert (excerpt[:12], excerpt[-18:], len(excerpt) < 700) == ("Two options.", "Postgres or MySQL?", True)
