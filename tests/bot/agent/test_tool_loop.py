"""Concurrency, limits and error handling of tool calls."""

from bot.agent import tool_loop
from bot.agent.tool_executor import MAX_TOOL_CALLS_PER_STEP
from bot.tools.paging import MAX_CHARS_PER_RESULT_PAGE
from tests.fakes.claude import HttpError, ToolUse, respond_in_order
from tests.fakes.mcp_server import read_call_log
from tests.support.redis_scan import find_keys_containing
from tests.support.waiting import wait_until


def make_read_call(text, **arguments):
    return ToolUse("desk__read", {"text": text, **arguments})


def call_tools_until_forbidden(calls):
    """Return a script that makes `calls` in every round until `tool_choice` forbids it."""
    return lambda request: "That is all." if "tool_choice" in request.body else calls


async def test_calls_run_concurrently_with_ordered_results_and_visible_activity(start_bot_with_mcp, tmp_path):
    (hold_file := tmp_path / "slow.hold").touch()
    async with start_bot_with_mcp() as bot:
        bot.claude.on_chat = respond_in_order(
            [make_read_call("slow"), make_read_call("quick"), ToolUse("search_memory", {"query": "x"})], "Done."
        )
        message = await bot.enqueue_message("look", room="general")
        await wait_until(lambda: len(read_call_log(tmp_path)) == 2)
        hold_file.unlink()
        assert (await bot.wait_for_reply(message)).activities == ["Using desk, Searching memory"]
        assert bot.claude.chat_requests[-1].last_text.split()[:6] == ["found", "slow", "#0", "found", "quick", "#0"]


async def test_hanging_or_failing_tool_gives_error_result_and_leaves_time_to_answer(start_bot_with_mcp, tmp_path):
    (hold_file := tmp_path / "stuck.hold").touch()
    calls = [
        make_read_call("stuck"),
        ToolUse("desk__fail"),
        ToolUse("desk__read"),
        ToolUse("read_result", {"id": 7}),
        ToolUse("nothing"),
    ]
    async with start_bot_with_mcp(reply_deadline_seconds=3) as bot:
        bot.claude.on_chat = call_tools_until_forbidden(calls)
        reply = await bot.get_reply("look", room="general")
        hold_file.unlink()
        results = bot.claude.chat_requests[-1].tool_results
    assert (reply.text, [result["is_error"] for result in results]) == ("That is all.", [True] * 5)
    assert [result["content"] for result in results[:2]] == ["The tool did not finish in time.", "internal error"]


async def test_rounds_and_calls_are_limited_and_later_rounds_read_cache(bot):
    bot.claude.on_chat = call_tools_until_forbidden(
        [ToolUse("search_memory", {"query": "x"})] * (MAX_TOOL_CALLS_PER_STEP + 1)
    )
    reply = await bot.get_reply("look")
    *_, previous_request, last_request = bot.claude.chat_requests
    assert reply.text == "That is all."
    assert tool_loop.TOOL_LIMIT_NOTICE in reply.footer
    assert len(bot.claude.chat_requests) == tool_loop.MAX_TOOL_ROUNDS_PER_REPLY + 1
    assert [result["is_error"] for result in last_request.tool_results] == [False] * MAX_TOOL_CALLS_PER_STEP + [True]
    assert previous_request.usage["cache_read_input_tokens"] > 0.8 * previous_request.prompt_tokens


async def test_large_results_end_tool_rounds_early(start_bot_with_mcp):
    async with start_bot_with_mcp() as bot:
        bot.claude.on_chat = call_tools_until_forbidden([make_read_call("page", times=1000)] * 10)
        assert (await bot.get_reply("look", room="general")).text == "That is all."
        assert len(bot.claude.chat_requests) == 4


async def test_large_result_is_paginated_and_deleted_after_reply(start_bot_with_mcp, redis):
    def respond_to_chat(request):
        if len(request.messages) == 3:
            return ToolUse("read_result", {"id": request.tool_results[0]["tool_use_id"], "find": "#15000"})
        return "Done." if request.tool_results else make_read_call("Zanzibar", times=16_000)

    async with start_bot_with_mcp() as bot:
        bot.claude.on_chat = respond_to_chat
        await bot.send_message("look", room="general")
        await bot.wait_until_idle()
        _, first_page, requested_page = (request.last_text for request in bot.claude.chat_requests)
    assert len(first_page) <= MAX_CHARS_PER_RESULT_PAGE
    assert "read_result(" in first_page
    assert "#15000" not in first_page
    assert "found Zanzibar #15000\n" in requested_page
    assert await find_keys_containing(redis, "Zanzibar") == []


async def test_rejected_tool_definition_disables_only_mcp_tools(start_bot_with_mcp):
    async with start_bot_with_mcp() as bot:
        bot.claude.on_chat = lambda request: (
            HttpError(400, "tools.6: invalid") if "desk__read" in request.tool_names else "Hi."
        )
        reply = await bot.get_reply("hello", room="general")
    assert (reply.text, "without them" in reply.footer) == ("Hi.", True)
