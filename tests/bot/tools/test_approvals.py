import json

from adapters.contract.events import RoomKind, StopRequested
from adapters.contract.protocols import PlatformRefusedError
from bot.app import lifecycle
from tests.fakes.claude import ToolUse, respond_in_order
from tests.fakes.mcp_server import read_call_log
from tests.support.redis_scan import find_keys_containing
from tests.support.tool_calls import click_button, get_tool_result, list_approval_requests, wait_for_approval_request
from tests.support.waiting import wait_until

WRITE_CALL = ToolUse("desk__write", {"text": "the printer"})


async def start_write_request(bot, call=WRITE_CALL, room="general"):
    """Send a message that Claude answers with `call`, and return the message and its approval panel."""
    bot.claude.on_chat = respond_in_order(call, "Done.")
    message = await bot.enqueue_message("file a ticket", room=room)
    return message, await wait_for_approval_request(bot)


async def test_tool_with_side_effects_runs_only_after_requester_approves(start_bot_with_mcp, tmp_path):
    async with start_bot_with_mcp() as bot:
        message, panel = await start_write_request(bot, [WRITE_CALL, ToolUse("desk__read", {"text": "the manual"})])
        assert json.loads(panel.rows[0].text) == WRITE_CALL.input
        assert bot.adapter.replies[message.id].activities[-1] == "Waiting for approval"
        for command_options in ({"user": "ben"}, {"user": "root"}, {"workspace": "W2"}):
            assert "did not run anything" in (await click_button(bot, panel, "Approve", **command_options)).text
        assert read_call_log(tmp_path) == ["read the manual"]

        async with start_bot_with_mcp() as other_process:
            assert "Approved" in (await click_button(other_process, panel, "Approve")).text
        assert "Approved" in (await click_button(bot, panel, "Deny")).text
        await bot.wait_for_reply(message)
    assert read_call_log(tmp_path) == ["read the manual", "write the printer"]


async def test_each_call_is_approved_separately_and_from_dm_on_discord(start_bot_with_mcp, tmp_path):
    async with start_bot_with_mcp(platform="discord") as bot:
        message, panel = await start_write_request(bot, [WRITE_CALL, ToolUse("desk__write", {"text": "the door"})])
        await click_button(bot, panel, "Deny", room="dm")
        await click_button(bot, await wait_for_approval_request(bot, 2), "Approve", room="dm")
        await bot.wait_for_reply(message)
        assert [result["is_error"] for result in bot.claude.chat_requests[-1].tool_results] == [True, False]
    assert read_call_log(tmp_path) == ["write the door"]


async def test_approval_wait_is_excluded_from_reply_deadline_and_not_repeated_after_expiry(
    start_bot_with_mcp, tmp_path
):
    async with start_bot_with_mcp(approval_seconds=2.1, reply_deadline_seconds=2) as bot:
        bot.claude.on_chat = respond_in_order(WRITE_CALL, WRITE_CALL, "It was not filed.")
        reply = await bot.get_reply("file a ticket", room="general")
        [panel] = list_approval_requests(bot)
        assert (reply.text, "not approved in time" in reply.footer) == ("It was not filed.", True)
        assert "expired" in (await click_button(bot, panel, "Approve")).text
    assert read_call_log(tmp_path) == []


async def test_approval_is_honored_after_process_restart(start_bot_with_mcp, tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "DRAIN_TIMEOUT_SECONDS", 0)
    async with start_bot_with_mcp() as bot:
        message, panel = await start_write_request(bot)
    async with start_bot_with_mcp() as next_process:
        await click_button(next_process, panel, "Approve")
        assert (await next_process.wait_for_reply(message)).text == "Done."
    assert (read_call_log(tmp_path), len(bot.claude.chat_requests)) == (["write the printer"], 2)


async def test_read_only_tool_needs_approval_only_with_private_memory_in_prompt(start_bot_with_mcp, tmp_path):
    read_call = ToolUse("desk__read", {"text": "boat"})
    async with start_bot_with_mcp() as bot:
        await bot.run_command("memory remember My boat is called Petrel")
        await get_tool_result(bot, read_call, "look up my boat", room="general")
        assert list_approval_requests(bot) == []
        bot.claude.on_chat = respond_in_order(read_call, "Done.")
        message = await bot.enqueue_message("look up my boat")
        panel = await wait_for_approval_request(bot)
        assert "private memory" in panel.text
        await click_button(bot, panel, "Deny")
        await bot.wait_for_reply(message)
    assert read_call_log(tmp_path) == ["read boat"]


async def test_panel_shows_all_arguments_and_stop_expires_request(start_bot_with_mcp, redis, tmp_path):
    arguments = {"text": "a\u202eb\U000e0041 é " + "long " * 1000 + "Zanzibar"}
    async with start_bot_with_mcp() as bot:
        message, panel = await start_write_request(bot, ToolUse("desk__write", arguments))
        assert "a\\u202eb\\udb40\\udc41 é" in panel.rows[0].text
        assert json.loads(panel.file.content) == arguments
        await bot.adapter.event_sink.enqueue_event(StopRequested(message.channel_ref, message.conversation_key, "ana"))
        await bot.wait_for_reply(message)
        assert "expired" in (await click_button(bot, panel, "Approve")).text
        await bot.wait_until_idle()
    assert (read_call_log(tmp_path), await find_keys_containing(redis, "Zanzibar")) == ([], [])


async def test_prompt_is_rebuilt_if_room_becomes_open_during_approval(start_bot_with_mcp, tmp_path):
    async with start_bot_with_mcp() as bot:
        await bot.send_message("the ticket is about the Zanzibar merger", room="secret")
        message, panel = await start_write_request(bot, room="secret")
        assert "Zanzibar" in bot.claude.chat_requests[-1].text
        await bot.change_room("secret", kind=RoomKind.OPEN)
        await click_button(bot, panel, "Approve")
        await bot.wait_for_reply(message)
        assert "Zanzibar" not in bot.claude.chat_requests[-1].text
    assert read_call_log(tmp_path) == []


async def test_undeliverable_approval_request_is_reported_in_footer(start_bot_with_mcp, tmp_path):
    async def refuse_ephemeral(channel_ref, user, panel):
        raise PlatformRefusedError("Their DMs are closed.")

    async with start_bot_with_mcp() as bot:
        await bot.send_message("hello")
        bot.adapter.send_ephemeral = refuse_ephemeral
        bot.claude.on_chat = respond_in_order(WRITE_CALL, "I could not.")
        assert "could not reach you privately" in (await bot.get_reply("file a ticket", room="general")).footer
    assert read_call_log(tmp_path) == []


async def test_call_interrupted_by_shutdown_is_reported_and_not_repeated(start_bot_with_mcp, tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "DRAIN_TIMEOUT_SECONDS", 0)
    (hold_file := tmp_path / "the printer.hold").touch()
    async with start_bot_with_mcp() as bot:
        message, panel = await start_write_request(bot)
        await click_button(bot, panel, "Approve")
        await wait_until(lambda: read_call_log(tmp_path))
    hold_file.unlink()
    async with start_bot_with_mcp() as next_process:
        assert "desk__write tool was interrupted" in (await next_process.wait_for_reply(message)).footer
    assert read_call_log(tmp_path) == ["write the printer"]
