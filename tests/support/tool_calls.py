"""Helpers that call tools and answer approval requests through a `BotHarness`."""

from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.waiting import wait_until


async def get_tool_result(bot, call, text="go on", **message_options):
    """Send `text`, have Claude answer it with `call`, and return the `tool_result` block."""
    bot.claude.on_chat = respond_in_order(call, "Done.")
    await bot.send_message(text, **message_options)
    return bot.claude.chat_requests[-1].tool_results[0]


def list_approval_requests(bot, user="ana"):
    return [panel for panel in bot.adapter.ephemerals[user] if "May I run" in panel.text]


async def wait_for_approval_request(bot, count=1, user="ana"):
    """Wait until `user` has received `count` approval panels, and return the last of them."""
    await wait_until(lambda: len(list_approval_requests(bot, user)) >= count)
    return list_approval_requests(bot, user)[count - 1]


async def click_button(bot, panel, label, **command_options):
    buttons = [*panel.buttons, *(button for row in panel.rows for button in row.buttons)]
    [button] = [button for button in buttons if button.label == label]
    return await bot.run_command(button.command_line, **command_options)


async def call_tool(bot, user_text, name, arguments, **message_options):
    """Have Claude call the tool `name` while answering `user_text`. Return the reply and the tool result."""
    bot.claude.on_chat = respond_in_order(ToolUse(name, arguments), "Done")
    reply = await bot.get_reply(user_text, **message_options)
    [result] = bot.claude.chat_requests[-1].tool_results
    bot.claude.on_chat = lambda _: "Fine"
    return reply, result


async def store_team_entry(bot, text, *, scope="channel", **message_options):
    """Have `text` stored in team memory, verbatim, and return the message that asked for it."""
    bot.claude.on_chat = respond_in_order(ToolUse("remember", {"text": text, "scope": scope}), "Done")
    message = await bot.send_message(f"For the {scope}: {text}", **{"room": "general"} | message_options)
    bot.claude.on_chat = lambda _: "Fine"
    return message


def is_pending(tool_result):
    return not tool_result["is_error"] and tool_result["content"].startswith("pending")


def get_last_panel(bot, user="ana"):
    """Return the latest panel that `user` was shown privately during a reply."""
    return bot.adapter.ephemerals[user][-1]


async def list_team_texts(bot, room="general"):
    return [row.text for row in (await bot.run_command("memory show team", user="ben", room=room)).rows]
