"""How each of Claude's errors and stop reasons ends a reply."""

import pytest

from bot.agent import generation, tool_loop
from memory.domain.records import Turn
from tests.fakes.claude import (
    ContentBlock,
    Disconnect,
    HttpError,
    SetStopReason,
    Stall,
    ToolUse,
    respond_in_order,
)
from tests.support.bot_harness import start_bot


async def load_turn_texts(bot):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), Turn)
    return sorted(turn.text for turn in records.values())


async def test_claude_overload_is_retried_then_reported(bot, claude):
    claude.on_chat = respond_in_order(HttpError(529), "Fine", HttpError(529, "inner detail"))
    assert (await bot.get_reply("one")).text == "Fine"
    assert (await bot.get_reply("two")).text == generation.CLAUDE_UNAVAILABLE_MESSAGE
    assert await load_turn_texts(bot) == ["Fine", "one", "two"]


async def test_claude_stream_is_restarted_after_disconnect(bot, claude):
    claude.on_chat = respond_in_order(["Half an", Disconnect(is_graceful=True)], "A whole answer")
    reply = await bot.get_reply("hi")
    assert (reply.text, reply.finish_count) == ("A whole answer", 1)


async def test_claude_stall_ends_at_reply_deadline(redis_url, claude):
    claude.on_chat = lambda _: Stall()
    async with start_bot(redis_url, claude, reply_deadline_seconds=0.2) as bot:
        assert (await bot.get_reply("hi")).text == generation.CLAUDE_UNAVAILABLE_MESSAGE


@pytest.mark.parametrize(
    ("script", "text", "footer"),
    [
        (["Some", SetStopReason("stop_sequence")], "Some", ""),
        (["Some", SetStopReason("max_tokens")], "Some", "length limit"),
        (["Some", SetStopReason("model_context_window_exceeded")], "Some", "too long"),
        (["Some", SetStopReason("refusal")], tool_loop.MODEL_REFUSAL_MESSAGE, ""),
        (["Some", ToolUse("remember", {"text": "x"}), SetStopReason("schema_enforcement_failed")], "Some", "ask again"),
        (["Some", ToolUse("remember", {"text": "x"}), SetStopReason("max_tokens")], "Some", "length limit"),
        ([SetStopReason("end_turn")], tool_loop.EMPTY_RESPONSE_MESSAGE, ""),
    ],
)
async def test_claude_stop_reasons_give_clear_reply_and_run_no_partial_call(bot, claude, script, text, footer):
    claude.on_chat = lambda _: script
    reply = await bot.get_reply("hi")
    assert reply.text == text
    assert footer in reply.footer if footer else not reply.footer
    assert await bot.list_facts() == {}


async def test_claude_pause_turn_is_resumed(bot, claude):
    server_tool_use = ContentBlock(
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    )
    claude.on_chat = respond_in_order(["First", server_tool_use, SetStopReason("pause_turn")], "Second")
    assert (await bot.get_reply("hi")).text == "First\n\nSecond"


async def test_claude_is_stopped_after_max_tool_rounds(bot, claude):
    claude.on_chat = lambda request: (
        "Enough" if "tool_choice" in request.body else ToolUse("search_memory", {"query": "x"})
    )
    assert (await bot.get_reply("hi")).text == "Enough"
    assert len(claude.chat_requests) == tool_loop.MAX_TOOL_ROUNDS_PER_REPLY + 1


async def test_claude_authentication_error_details_are_not_shown_in_room(redis_url, claude):
    async with start_bot(redis_url, claude, anthropic_api_key="sk-wrong") as bot:
        assert (await bot.get_reply("hi")).text == generation.MISCONFIGURED_MESSAGE
