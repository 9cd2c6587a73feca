"""Clearing or offboarding erases all memory of one owner or workspace, and no other memory."""

import pytest
from structlog.testing import capture_logs

from adapters.contract.events import MembershipChanged, RoomKind
from memory.domain.owner import WorkspaceId
from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.bot_harness import start_bot
from tests.support.privacy.steps import (
    THREAD,
    echo_structured_input,
    forget_fact,
    recall_all,
    seed_fact,
    send_with_reminder,
)
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import erase_withheld_items
from tests.support.tool_calls import call_tool, store_team_entry
from tests.support.waiting import wait_until


async def test_clear_erases_the_owners_messages_and_dependent_answers_from_a_shared_thread(bot, claude):
    claude.on_chat = respond_in_order("Hello Ben.", "Noted.", "She keeps them on the roof.", "Fine.")
    for user, text in [("ben", "I play chess"), ("ana", "I keep bees"), ("ben", "Where?")]:
        await bot.send_message(text, user=user, **THREAD)
    receipt = await bot.run_command("memory clear confirm")
    assert all(phrase in receipt.text for phrase in ("chat itself", "backups", "Anthropic", "Spending totals"))
    prompt = await bot.capture_prompt("Recap?", user="ben", **THREAD)
    assert all(phrase in prompt for phrase in ("I play chess", "Hello Ben.", "Where?"))
    assert "bees" not in prompt
    assert "roof" not in prompt


async def test_after_clear_only_the_guard_rate_and_spending_keys_name_the_owner(bot, claude, redis):
    author = {"user": "zelda"}
    await bot.create_message("An aside", **author, **THREAD)
    await bot.send_message("Recap?", user="ben", **THREAD)
    await seed_fact(bot, "I keep bees", room="secret", **author)
    await seed_fact(bot, "I play chess", room="secret", **author)
    await forget_fact(bot, "I play chess", **author)
    claude.on_chat = respond_in_order(ToolUse("remember", {"text": "lunch is at one", "scope": "channel"}), "Done.")
    await bot.send_message("Remember for this channel that lunch is at one", room="general", **author)
    await bot.send_message("", room="random", **author)
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    await bot.wait_until_idle()
    await bot.run_command("memory clear confirm", **author)
    await bot.change_room("general", kind=RoomKind.CLOSED)
    await bot.send_message("Again?", user="ben", **THREAD)
    day = bot.services.clock().date()
    assert await find_keys_containing(redis, "zelda") == [
        "tactful:rate:slack:W1:zelda",
        "tactful:{slack:W1:zelda}:state",
        f"tactful:{{spending}}:{day}:entries:slack:W1",
        f"tactful:{{spending}}:{day}:totals",
    ]


async def test_learning_continues_after_clear_unless_memory_was_paused(bot):
    for user in ("ana", "ben"):
        await seed_fact(bot, "I keep bees", user=user)
    await bot.run_command("memory pause", user="ben")
    for user in ("ana", "ben"):
        await bot.run_command("memory clear confirm", user=user)
        await seed_fact(bot, "I play chess", user=user)
    assert (list(await bot.list_facts("ana")), await bot.list_facts("ben")) == (["I play chess"], {})


async def test_clear_keeps_identical_team_facts_of_other_users(bot, claude):
    for user, room in [("ana", "general"), ("ben", "random")]:
        claude.on_chat = respond_in_order(ToolUse("remember", {"text": "lunch is at one", "scope": "channel"}), "Done.")
        await bot.send_message("Remember for this channel that lunch is at one", user=user, room=room)
    await bot.run_command("memory clear confirm")
    assert "lunch is at one" not in await recall_all(bot, user="cai", room="general")
    assert "lunch is at one" in await recall_all(bot, user="cai", room="random")


async def test_clear_in_a_discord_dm_clears_every_server(discord, redis):
    for options in ({}, {"room": "general"}, {"room": "secret", "workspace": "W2"}):
        await seed_fact(discord, "I keep bees", **options)
    discord.servers = ("W1",)
    await discord.run_command("memory clear confirm")
    assert not await find_keys_containing(redis, "bees")


@pytest.mark.parametrize("erasure", ["clear", "uninstall"])
async def test_erasing_a_server_also_erases_only_the_dm_records_derived_from_it(discord, claude, redis, erasure):
    await seed_fact(discord, "I keep bees", room="general")
    await seed_fact(discord, "I play chess", room="general", workspace="W2")
    claude.on_chat = respond_in_order(
        ToolUse("remember", {"text": "Wants hives for the bees"}), "Your hives will love it."
    )
    await discord.send_message("I want a garden", thread="1")
    claude.on_structured = echo_structured_input
    await discord.run_nightly()
    assert await find_keys_containing(redis, "hives")
    if erasure == "clear":
        await discord.run_command("memory clear confirm", room="general")
    else:
        await discord.services.clearer.clear_workspace(WorkspaceId("discord", "W1"))
    assert not await find_keys_containing(redis, "bees") + await find_keys_containing(redis, "hives")
    prompt = await discord.capture_prompt("Recap?", thread="1")
    assert "chess" in prompt
    assert '">\nI want a garden' in prompt


async def test_clearing_a_server_erases_a_derived_correction_that_is_stored_in_another_server(discord, claude, redis):
    await seed_fact(discord, "I keep bees", room="general")
    await seed_fact(discord, "I play chess", room="general", workspace="W2")
    arguments = {"text": "Plays go beside the bees", "replaces": (await discord.list_facts())["I play chess"]}
    claude.on_chat = respond_in_order(ToolUse("remember", arguments), "Noted.")
    await discord.send_message("I have switched to go")
    assert arguments["text"] in await discord.list_facts()
    await discord.run_command("memory clear confirm", room="general")
    assert not await find_keys_containing(redis, "bees")
    assert list(await discord.list_facts()) == ["I play chess"]


@pytest.mark.parametrize(("user", "erased_words"), [("ana", ["bees"]), ("", ["bees", "chess", "aside"])])
async def test_offboarding_erases_memory_and_writes_an_audit_log_without_content(
    redis_url, redis, claude, user, erased_words
):
    async with start_bot(redis_url, claude, erase_grace_days=0) as bot:
        await bot.create_message("An aside", user="cai", **THREAD)
        await seed_fact(bot, "I keep bees", **THREAD)
        await seed_fact(bot, "I play chess", user="ben")
        await seed_fact(bot, "I row", workspace="W2")
        with capture_logs() as logs:
            await bot.adapter.event_sink.enqueue_event(MembershipChanged("slack", "W1", is_active=False, user=user))
            [audit] = await wait_until(lambda: [line for line in logs if line["event"].startswith("audit")])
    assert "slack:W1" in str(audit)
    for word in ("bees", "chess", "aside", "I row"):
        assert bool(await find_keys_containing(redis, word)) == (word not in erased_words)
        assert word not in str(logs)


async def test_offboarding_waits_for_the_grace_period_and_is_canceled_by_a_return(bot):
    await seed_fact(bot, "I keep bees")
    await bot.adapter.event_sink.enqueue_event(MembershipChanged("slack", "W1", is_active=False))
    stats = await bot.services.inbox.get_stats("upkeep")
    assert (stats.partition_count, stats.depth) == (1, 0)
    await bot.adapter.event_sink.enqueue_event(MembershipChanged("slack", "W1", is_active=True))
    assert not (await bot.services.inbox.get_stats("upkeep")).partition_count
    assert list(await bot.list_facts()) == ["I keep bees"]


@pytest.mark.parametrize("erasure", ["forget", "clear"])
async def test_erasure_completes_at_maxmemory(bot, redis, erasure):
    await seed_fact(bot, "I work on payroll", "Works on payroll")
    await send_with_reminder(bot, "Remind me to send the payroll form", "send the payroll form")
    await store_team_entry(bot, "payroll runs on Friday")
    await call_tool(bot, "> quoted", "remember", {"text": "Works on payroll, part time"})
    fact_id = (await bot.list_facts())["Works on payroll"]
    await redis.config_set("maxmemory", 1)
    try:
        panel = await bot.run_command("memory clear confirm" if erasure == "clear" else f"memory forget {fact_id}")
        await erase_withheld_items(bot)
    finally:
        await redis.config_set("maxmemory", 0)
    assert panel.text.startswith("Forgotten" if erasure == "forget" else "**Erased everything")
    assert not await find_keys_containing(redis, "payroll" if erasure == "clear" else "on payroll")
