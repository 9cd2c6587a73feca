"""The fuzz target for every /memory and /tactful subcommand, and for the controls on the resulting panels."""

from contextlib import asynccontextmanager
from dataclasses import replace

from bot.app.composition import open_bot
from bot.commands.registry import COMMANDS
from bot.tools.mcp.config import MAX_SERVER_NAME_CHARS
from memory.portability import export_lines
from memory.store.changes import ChangeSet
from tests.fakes.adapter import FakeAdapter
from tests.fuzz.texts import SECRET
from tests.support.bot_harness import BotHarness, make_settings
from tests.support.factories import make_fact, make_turn
from tests.support.panels import check_panel_limits, list_controls

COMMAND_LINES = (
    *(f"{command.name} {subcommand.name}" for command in COMMANDS for subcommand in command.subcommands),
    *("memory approve", "memory deny", "memory", "tactful", ""),
)
READ_ONLY_PREFIXES = ("memory show", "memory search", "memory export", "tactful")
OTHER_USER_CANARY = "quokka"
MCP_SERVER_NAME = "docs-".ljust(MAX_SERVER_NAME_CHARS, "x")
_ARGUMENTS = (
    *("aaaaaa", "bbbbbb", "bees", "here", "team", "confirm", "cancel", "export", "add", "remove", "clear", "set", "in"),
    *("on", "off", "default", "member", "workspace", "1", "0", "1.50", "C0GENERAL", "C" * 40, "W1", "dm", "Tokyo"),
    *(MCP_SERVER_NAME, "everywhere", "claude-opus-5-5", SECRET),
)


@asynccontextmanager
async def open_empty_bot(redis_url, platform="slack"):
    """Empty Redis and yield the harness of a new bot, so that no case affects the next. No workers run."""
    adapter = FakeAdapter(platform)
    async with open_bot(make_settings(redis_url, None), lambda *_: [adapter]) as app:
        services = app.services
        await services.redis.flushall()
        workspace_store = services.workspace_store
        workspace_store.defaults = replace(workspace_store.defaults, mcp_servers=(MCP_SERVER_NAME,))
        bot = BotHarness(services, adapter, None)
        await adapter.start(app.event_handler)
        yield bot


async def export_owner_text(bot, owner):
    return "".join([line async for line in export_lines(bot.services.memory_store, owner)])


def check_panel(panel):
    """Assert that `panel` does not report a failure, and that both platforms would accept it."""
    assert "failed on my side" not in panel.text, "the command failed"
    assert panel.text.strip(), "the panel is blank"
    check_panel_limits(panel)


def _draw_command_line(fuzz_input, control_lines):
    """Return a subcommand or one of `control_lines`, followed by up to three arguments."""
    parts = [fuzz_input.draw_choice(control_lines if control_lines and fuzz_input.draw_one_in(2) else COMMAND_LINES)]
    for _ in range(fuzz_input.draw_integer(4)):
        is_free_text = fuzz_input.draw_one_in(3)
        parts.append(fuzz_input.draw_text(max_parts=4) if is_free_text else fuzz_input.draw_choice(_ARGUMENTS))
    return " ".join(parts)


async def _store_fact(bot, owner, fact_id, text):
    changes = ChangeSet(upserts=[make_fact(text, id=fact_id), make_turn(text)], renews_ttl=True)
    await bot.services.memory_store.commit(owner, changes)


async def check_commands(fuzz_input, redis_url):
    async with open_empty_bot(redis_url, fuzz_input.draw_choice(("slack", "discord", "terminal"))) as bot:
        user = fuzz_input.draw_choice(("root", "root", "ana", "guest"))
        room = fuzz_input.draw_choice(("dm", "general", "shared"))
        owner = bot.get_owner(user)
        other_owner = bot.get_owner("ben")
        await _store_fact(bot, owner, "aaaaaa", "Keeps bees")
        await _store_fact(bot, other_owner, "bbbbbb", f"Keeps bees and a {OTHER_USER_CANARY}")
        other_export = await export_owner_text(bot, other_owner)
        initial_settings = await bot.services.workspace_store.get(owner.workspace_id)

        control_lines = []
        for _ in range(1 + fuzz_input.draw_integer(4)):
            line = _draw_command_line(fuzz_input, control_lines)
            before = await export_owner_text(bot, owner)
            panel = await bot.run_command(line, user=user, room=room)
            after = await export_owner_text(bot, owner)
            check_panel(panel)
            assert OTHER_USER_CANARY not in repr(panel), "another user's memory was shown"
            assert SECRET not in after + repr(panel), "a secret was stored or shown"
            assert after == before or not line.startswith(READ_ONLY_PREFIXES), "a read-only command changed memory"
            control_lines = [control.command_line for control in list_controls(panel)]

        assert await export_owner_text(bot, other_owner) == other_export, "another user's memory was changed"
        settings = await bot.services.workspace_store.get(owner.workspace_id)
        assert user == "root" or settings == initial_settings, "a user who is not an admin changed a setting"
        redis = bot.services.redis
        for key in await redis.keys():
            assert key.endswith((b":settings", b":format")) or await redis.ttl(key) != -1, "a key has no TTL"
