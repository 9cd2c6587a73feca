"""Connections to MCP servers, and the tools that they provide."""

import json
import os
import signal
from urllib.parse import urlsplit

import pytest

from bot.tools.mcp.tools import build_tool_name
from tests.fakes.claude import ToolUse, respond_in_order
from tests.fakes.mcp_server import make_stdio_config, read_call_log, serve_mcp, write_mcp_config
from tests.support.bot_harness import start_bot
from tests.support.tool_calls import click_button, get_tool_result, wait_for_approval_request

ABOUT_CALL = ToolUse(build_tool_name("desk", "about.me"))
READ_CALL = ToolUse("desk__read", {"text": "it"})


async def enable_server(bot, server, scope="everywhere"):
    await bot.run_command(f"tactful mcp {server} add {scope}", user="root", room="general")


async def test_stdio_server_inherits_no_secrets_and_is_restarted_after_exit(redis_url, claude, tmp_path, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-ours")
    monkeypatch.setenv("DESK_KEY", "theirs")
    config = write_mcp_config(tmp_path, desk=make_stdio_config(tmp_path) | {"env": {"KEY": "${DESK_KEY}"}})
    async with start_bot(redis_url, claude, mcp_config=config) as bot:
        await enable_server(bot, "desk")
        first_process = json.loads((await get_tool_result(bot, ABOUT_CALL))["content"])
        assert (first_process["env"]["KEY"], "xoxb-ours" in str(first_process), "DESK_KEY" in first_process["env"]) == (
            "theirs",
            False,
            False,
        )

        claude.on_chat = respond_in_order(ToolUse("desk__write", {"text": "it"}), ABOUT_CALL, "Done.")
        message = await bot.enqueue_message("file it")
        panel = await wait_for_approval_request(bot)
        os.kill(first_process["pid"], signal.SIGKILL)
        await click_button(bot, panel, "Approve")
        await bot.wait_for_reply(message)
        second_process = json.loads(claude.chat_requests[-1].last_text)
    assert (read_call_log(tmp_path), second_process["pid"] != first_process["pid"]) == (["write it"], True)
    with pytest.raises(ProcessLookupError):
        os.kill(second_process["pid"], 0)


async def test_unavailable_servers_do_not_stop_bot_and_are_used_after_recovery(redis_url, claude, tmp_path):
    async with serve_mcp(tmp_path) as url:
        desk = {"url": url, "headers": {"Authorization": "Bearer theirs"}}
        config = write_mcp_config(
            tmp_path, desk=desk, missing={"command": str(tmp_path / "none")}, quits={"command": "true"}
        )
        bot_context = start_bot(redis_url, claude, mcp_config=config)
        bot = await bot_context.__aenter__()
        for server in ("desk", "missing", "quits"):
            await enable_server(bot, server)
        headers = json.loads((await get_tool_result(bot, ABOUT_CALL))["content"])
    try:
        assert headers["authorization"] == "Bearer theirs"
        assert "cannot be reached" in (await get_tool_result(bot, READ_CALL, room="general"))["content"]
        async with serve_mcp(tmp_path, urlsplit(url).port):
            assert (await get_tool_result(bot, READ_CALL, room="general"))["content"] == "found it #0\n"
    finally:
        await bot_context.__aexit__(None, None, None)
    assert len({tuple(request.tool_names) for request in claude.chat_requests}) == 1


async def test_server_is_available_only_where_admin_enabled_it(redis_url, claude, tmp_path, mcp_url):
    async with start_bot(redis_url, claude, mcp_config=write_mcp_config(tmp_path, Desk={"url": mcp_url})) as bot:
        assert "`desk`: nowhere" in (await bot.run_command("tactful mcp", user="root")).text
        await enable_server(bot, "desk", "dms")
        assert (await get_tool_result(bot, READ_CALL, room="general"))["content"] == "There is no such tool."
        await bot.send_message("hello")
    assert claude.chat_requests[-1].tool_names[-4:] == [ABOUT_CALL.name, "desk__fail", "desk__read", "desk__write"]


def test_tool_names_are_valid_and_unique():
    names = {build_tool_name("desk", name) for name in ("a.b", "a/b", "a_b", "查询", "查找", "x" * 99, "x" * 100)}
    assert len(names) == 7
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in names)
