"""How one member's erasure reaches what their colleagues stored, and where it stops."""

from unittest.mock import patch

import pytest

from adapters.contract.events import RoomKind
from bot.ids import get_turn_id
from memory.domain.records import Fact
from memory.erasure.procedure import ErasureProcedure
from memory.store.keys import ConversationKeys
from tests.support.bot_harness import start_bot
from tests.support.factories import FakeClock
from tests.support.privacy.steps import THREAD, forget_fact, seed_fact, send_with_reply
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import list_reviewed_texts, list_withheld_texts, script_review
from tests.support.tool_calls import call_tool, click_button, get_last_panel, store_team_entry

SALARY_FACT = "Ana earns 90k"


async def approve_bens_fact(bot, text, scope="me", **options):
    await call_tool(bot, "remember that", "remember", {"text": text, "scope": scope}, user="ben", **options)
    await click_button(bot, get_last_panel(bot, "ben"), "Approve", user="ben", room=options["room"])


@pytest.mark.parametrize("scope", ["me", "channel"])
async def test_deletion_offers_a_colleagues_fact_by_dm_after_the_conversation_has_expired(bot, claude, redis, scope):
    message = await bot.send_message("My salary is 90k", **THREAD)
    await approve_bens_fact(bot, SALARY_FACT, scope, **THREAD)
    for conversation_id in await bot.services.conversation_store.list_conversation_ids(bot.get_owner()):
        await redis.delete(*ConversationKeys.for_conversation(conversation_id))
    script_review(claude, "90k")
    await bot.delete_message(message)
    [notice] = bot.adapter.direct_messages["ben"].values()
    assert [row.text for row in notice.rows] == [SALARY_FACT]
    await click_button(bot, notice, "Erase", user="ben")
    assert not await find_keys_containing(redis, "90k")


async def test_colleague_is_not_notified_if_the_review_releases_their_fact(bot, claude):
    message = await bot.send_message("My salary is 90k", **THREAD)
    await approve_bens_fact(bot, "Payday is Friday", **THREAD)
    script_review(claude, "90k")
    await bot.delete_message(message)
    assert "Payday is Friday" in list_reviewed_texts(claude)
    assert (await list_withheld_texts(bot, "ben"), bot.adapter.direct_messages["ben"]) == ([], {})


async def test_forget_offers_a_colleagues_fact_that_was_taken_from_an_answer(bot, claude):
    await seed_fact(bot, "My salary is 90k", "Earns 90k", room="general")
    await send_with_reply(bot, "what do I earn?", "You earn 90k.", **THREAD)
    await approve_bens_fact(bot, SALARY_FACT, **THREAD)
    script_review(claude, "90k")
    await forget_fact(bot, "Earns 90k")
    assert await list_withheld_texts(bot, "ben") == [SALARY_FACT]


async def test_deletion_erases_a_colleagues_answer_that_repeats_their_entry_from_the_message(bot, claude, redis):
    message = await bot.send_message("staging moved to pg-stage-03", **THREAD)
    await approve_bens_fact(bot, "The staging database is pg-stage-03", "channel", **THREAD)
    await send_with_reply(bot, "where is the staging database?", "On pg-stage-03.", user="ben", room="general")
    script_review(claude, "pg-stage")
    await bot.delete_message(message)
    assert not await find_keys_containing(redis, "On pg-stage-03.")
    assert await list_withheld_texts(bot, "ben") == ["The staging database is pg-stage-03"]


async def test_colleagues_fact_is_withheld_if_the_process_fails_before_the_review(bot):
    message = await bot.send_message("My salary is 90k", **THREAD)
    await approve_bens_fact(bot, SALARY_FACT, **THREAD)
    with patch.object(ErasureProcedure, "finish_erasure", side_effect=ConnectionError), pytest.raises(ConnectionError):
        await bot.services.eraser.retract_messages(bot.get_owner(), [get_turn_id(message)])
    assert SALARY_FACT in await list_withheld_texts(bot, "ben")


async def test_clear_removes_a_colleague_from_the_readers_of_a_conversation(bot, redis):
    await bot.send_message("My salary is 90k", **THREAD)
    await approve_bens_fact(bot, SALARY_FACT, **THREAD)
    assert len(await redis.keys("*:read*")) == 2
    await bot.run_command("memory clear confirm", user="ben")
    assert not await redis.keys("*:read*")


async def test_clear_offers_a_colleagues_entry_that_repeats_a_removed_entry(bot, claude):
    await store_team_entry(bot, "The launch codename is Bluebird")
    arguments = {"text": "Bluebird is the launch codename", "scope": "channel"}
    await call_tool(bot, "save the launch codename again", "remember", arguments, user="ben", room="general")
    await click_button(bot, get_last_panel(bot, "ben"), "Approve", user="ben", room="general")
    script_review(claude, "Bluebird")
    await bot.run_command("memory clear confirm")
    assert await list_withheld_texts(bot, "ben") == ["Bluebird is the launch codename"]


async def test_forgetting_an_old_private_fact_does_not_review_a_colleagues_entry(redis_url, claude):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await bot.run_command("memory remember The office is moving to Oslo")
        clock.advance(days=91)
        await approve_bens_fact(bot, "The office moves to Oslo in May", "channel", room="secret")
        script_review(claude, "Oslo")
        await forget_fact(bot, "The office is moving to Oslo")
        assert (list_reviewed_texts(claude), await list_withheld_texts(bot, "ben")) == ([], [])


async def test_withheld_bystander_message_is_not_read_back_after_the_audience_changes(bot, claude):
    await bot.run_command("memory remember Is getting divorced")
    await bot.create_message("getting divorced, custody hearing on Monday", **THREAD)
    assert "custody" in await bot.capture_prompt("summarize", user="ben", **THREAD)
    script_review(claude, "custody")
    await forget_fact(bot, "Is getting divorced")
    await bot.change_room("general", kind=RoomKind.CLOSED)
    assert "custody" not in await bot.capture_prompt("again", user="ben", **THREAD)


async def test_approval_panel_does_not_show_a_replaced_entry_of_another_room(bot):
    await store_team_entry(bot, "The layoffs are in May", room="secret")
    [entry_id] = await bot.services.memory_store.list_record_ids(bot.get_owner().team_owner, Fact)
    arguments = {"text": "Nothing is planned", "scope": "channel", "replaces": entry_id}
    _, result = await call_tool(bot, "update it", "remember", arguments, user="root", room="general")
    assert result["is_error"]
    assert not any(panel.rows for panel in bot.adapter.ephemerals["root"])
