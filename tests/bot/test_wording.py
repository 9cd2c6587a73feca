"""Rules for all text that members read: it uses the platform's terms, and public replies contain no record id."""

import re

import pytest

from adapters.contract.components import SelectKind
from bot.commands.registry import COMMANDS
from bot.spending.caps import CapReachedError, CapScope, SpendingAlert
from bot.workspaces.access import DenialReason
from memory.domain.owner import WorkspaceId
from tests.fakes.claude import ToolUse, respond_in_order
from tests.fakes.mcp_server import write_mcp_config
from tests.support.bot_harness import start_bot
from tests.support.factories import START_TIME
from tests.support.panels import get_row_id, list_controls

INTERNAL_TERMS = ("room", "outsider", "hear", "heard", "episode", "turns", "operator", "audience", "owner")
FORBIDDEN_TERMS = {"slack": INTERNAL_TERMS, "discord": (*INTERNAL_TERMS, "workspace")}
EXTRA_ARGUMENTS = ("nonsense", "on", "team", "1", "clear", "add 100", "member 9999999")
"""Tried with every subcommand, to reach the usage errors and the panels that no control leads to."""

pytestmark = pytest.mark.parametrize("platform", ["slack", "discord"])


def check_terms(platform, *texts):
    pattern = rf"\b({'|'.join(FORBIDDEN_TERMS[platform])})s?\b"
    assert [text for text in texts if re.search(pattern, text, re.IGNORECASE)] == []


def list_visible_texts(panel):
    texts = [panel.text, *(control.label for control in list_controls(panel))]
    texts += (text for row in panel.rows for text in (row.heading, row.text, row.detail))
    texts += (label for select in panel.selects for _, label in select.choices)
    return [*texts, panel.modal.title] if panel.modal else texts


def list_next_lines(panel):
    """Return the command lines that the controls of `panel` can run."""
    lines = {button.command_line for row in panel.rows for button in row.buttons}
    lines |= {button.command_line for button in panel.buttons}
    lines |= {f"memory show {get_row_id(row)}" for row in panel.rows if " · ID " in row.detail}
    for select in panel.selects:
        selections = dict(select.choices) if select.kind is SelectKind.CHOICE else ["100"]
        lines |= {f"{select.command_line} {selection}" for selection in selections}
    return lines


async def call_remember_tool(bot, text, scope, **message_options):
    bot.claude.on_chat = respond_in_order(ToolUse("remember", {"text": text, "scope": scope}), "Done.")
    return await bot.get_reply(f"remember for everyone that {text}", user="root", **message_options)


def test_registered_commands_use_no_internal_terms(platform):
    for command in COMMANDS:
        check_terms(platform, command.summary)
        for subcommand in command.subcommands:
            check_terms(platform, subcommand.summary, subcommand.usage)
            if subcommand.argument:
                check_terms(platform, subcommand.argument.name, subcommand.argument.description)


@pytest.mark.parametrize("room", ["dm", "general", "secret", "shared"])
async def test_every_panel_uses_the_platforms_terms(redis_url, claude, tmp_path, platform, room):
    mcp_config = write_mcp_config(tmp_path, jira={"command": "true"})
    async with start_bot(redis_url, claude, platform=platform, mcp_config=mcp_config) as bot:
        for scope, source_room in (("me", "secret"), ("me", "general"), ("workspace", "general")):
            await call_remember_tool(bot, f"{source_room} tea is green", scope, room=source_room)
        bare_lines = [f"{command.name} {spec.name}" for command in COMMANDS for spec in command.subcommands]
        pending_lines = {"memory help", "tactful help", *bare_lines}
        pending_lines |= {f"{line} {argument}" for line in bare_lines for argument in EXTRA_ARGUMENTS}
        visited_lines = set()
        while pending_lines:
            # The commands that erase or pause run last, so that the others have something to show.
            line = min(pending_lines, key=lambda line: (bool(re.search("forget|confirm|pause", line)), line))
            visited_lines.add(line)
            panel = await bot.run_command(line, user="root", room=room)
            assert "failed on my side" not in panel.text, line
            check_terms(platform, *list_visible_texts(panel))
            pending_lines = (pending_lines | list_next_lines(panel)) - visited_lines
    assert {"memory clear confirm", "tactful cap workspace", "tactful mcp jira"} <= visited_lines


async def test_notices_use_the_platforms_terms(redis_url, claude, platform):
    check_terms(platform, *(reason.text for reason in DenialReason))
    for scope in CapScope:
        check_terms(platform, str(CapReachedError(scope, START_TIME, cap_dollars=2, platform=platform)))
        check_terms(platform, SpendingAlert(scope, WorkspaceId(platform, "W1"), 8, 10, START_TIME).text)
    async with start_bot(redis_url, claude, platform=platform) as bot:
        reply = await call_remember_tool(bot, "tea is green", "workspace", room="general")
        privacy_notice, undo_panel = sorted(bot.adapter.ephemerals["root"], key=lambda panel: len(panel.rows))
    check_terms(platform, reply.footer, privacy_notice.text, *list_visible_texts(undo_panel))
    workspace_term = "server" if platform == "discord" else "workspace"
    assert reply.footer == f"Remembered for the whole {workspace_term}: tea is green"
    assert f"elsewhere in that {workspace_term}" in privacy_notice.text


@pytest.mark.parametrize("scope", ["me", "channel", "workspace"])
async def test_public_replies_contain_no_record_id(redis_url, claude, platform, scope):
    async with start_bot(redis_url, claude, platform=platform) as bot:
        remember_reply = await call_remember_tool(bot, "tea is green", scope, room="general")
        listing = "memory show" if scope == "me" else "memory show team"
        fact_id = get_row_id((await bot.run_command(listing, user="root", room="general")).rows[0])
        claude.on_chat = respond_in_order(ToolUse("forget", {"id": fact_id}), "Done.")
        forget_reply = await bot.get_reply("forget that", user="root", room="general")
    assert (remember_reply.footer.startswith("Remembered"), forget_reply.footer.startswith("Forgotten")) == (True, True)
    assert fact_id not in repr((remember_reply, forget_reply))
