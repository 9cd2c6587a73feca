"""Deleted channels, threads, files and batches of messages, from the event to the erasure."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from adapters.contract.events import ChannelDeleted, FileDeleted, MessageEdited, MessagesDeleted
from bot.app.composition import open_bot
from bot.app.lifecycle import run_bot
from bot.commands.registry import COMMANDS
from bot.handlers.erasure import ErasureJobHandler
from bot.ids import get_turn_id
from bot.jobs.producer import MAINTENANCE_QUEUE
from memory.clock import utc_now
from memory.domain.owner import Owner
from memory.domain.records import Turn
from tests.fakes.claude import Stall
from tests.fakes.discord import DiscordDriver
from tests.fakes.slack import SlackDriver
from tests.support.bot_harness import make_settings, start_bot
from tests.support.waiting import wait_until

CHANNEL_INDEX_PATTERNS = ("tactful:channel-messages:*", "tactful:recent-messages:*", "tactful:location:*")


@pytest.fixture
def erasure_jobs(monkeypatch):
    """The `MessageChangeJob` of each single change that ran, and the (owner, turn ids) of each bulk deletion."""
    jobs = []
    handle_message_change, handle_deletions = (
        ErasureJobHandler.handle_message_change,
        ErasureJobHandler.handle_deletions,
    )

    async def record_change(self, job):
        await handle_message_change(self, job)
        if job.text is None:
            jobs.pop()  # A single deletion goes through `handle_deletions` too.
        jobs.append(job)

    async def record_deletions(self, owner, turn_ids):
        await handle_deletions(self, owner, turn_ids)
        jobs.append((owner, set(turn_ids)))

    monkeypatch.setattr(ErasureJobHandler, "handle_message_change", record_change)
    monkeypatch.setattr(ErasureJobHandler, "handle_deletions", record_deletions)
    return jobs


async def process_event(bot, event):
    """Enqueue `event`, and wait for its jobs and for those that they queue."""

    async def has_no_due_maintenance_job():
        return not await bot.services.inbox.list_partitions(MAINTENANCE_QUEUE, prefix="upkeep:channel-deletion")

    await bot.adapter.event_sink.enqueue_event(event)
    await wait_until(has_no_due_maintenance_job)
    await bot.wait_until_idle()


async def list_stored_texts(services, owner):
    turns = (await services.memory_store.load_all_records(owner, Turn)).values()
    return sorted(turn.text for turn in turns if turn.role == "user")


async def list_channel_index_keys(redis):
    return [key for pattern in CHANNEL_INDEX_PATTERNS for key in await redis.keys(pattern)]


async def test_a_deleted_channel_is_erased_with_one_job_per_owner(bot, erasure_jobs):
    for user in ("ana", "ben", "ana", "ben"):
        await bot.send_message("kept", user=user, room="random")
        message = await bot.send_message("deleted", user=user, room="general")
    await process_event(bot, ChannelDeleted(replace(message.channel_ref, thread="")))
    for user in ("ana", "ben"):
        assert await list_stored_texts(bot.services, bot.get_owner(user)) == ["kept", "kept"]
    assert sorted(owner.user for owner, _ in erasure_jobs) == ["ana", "ben"]


@pytest.mark.parametrize("is_root_kept", [False, True])
async def test_a_deleted_thread_leaves_the_rest_of_its_channel(redis_url, claude, is_root_kept):
    async with start_bot(redis_url, claude, platform="discord") as bot:
        await bot.send_message("other thread", room="general")
        root = await bot.send_message("root", room="general")
        await bot.send_message("reply", room="general", thread=root.id)
        await process_event(bot, ChannelDeleted(root.channel_ref, is_root_kept=is_root_kept))
        assert await list_stored_texts(bot.services, bot.get_owner()) == ["other thread"] + ["root"] * is_root_kept


@pytest.mark.parametrize(
    ("platform", "conversation_key"), [("slack", "general:1.5"), ("discord", "general-ana"), ("discord", "77")]
)
async def test_a_deleted_channel_includes_messages_from_format_1(redis_url, redis, claude, platform, conversation_key):
    async with start_bot(redis_url, claude, platform=platform) as bot:
        bystander = await bot.create_message("aside", user="ben", room="general")
        deleted = await bot.create_message("deleted", room="general", thread=bystander.id)
        kept = await bot.create_message("kept", room="random")
        for message, key in ((deleted, conversation_key), (kept, "generally-ana")):
            await bot.adapter.event_sink.enqueue_event(replace(message, conversation_key=key))
        await bot.wait_until_idle()
        await redis.unlink(*await list_channel_index_keys(redis))
        await process_event(bot, ChannelDeleted(replace(deleted.channel_ref, thread=""), thread_ids=("77",)))
        assert await list_stored_texts(bot.services, bot.get_owner()) == ["kept"]
        workspace_id = bot.get_owner().workspace_id
        assert await bot.services.message_index.find_message(workspace_id, get_turn_id(bystander)) is None


async def test_a_bulk_deletion_cancels_the_running_reply_and_ignores_unknown_ids(bot, claude):
    await bot.send_message("kept", room="general")
    answered = [await bot.send_message("answered", room="general") for _ in range(2)]
    claude.on_chat = lambda request: ["Half an answer", Stall()]
    running = await bot.enqueue_message("running", room="general")
    await wait_until(lambda: bot.adapter.replies[running.id].preview)
    message_ids = (*(message.id for message in answered), running.id, "unknown")
    await process_event(bot, MessagesDeleted(running.channel_ref, message_ids))
    assert (bot.adapter.replies[running.id].text, bot.adapter.replies[running.id].footer) == ("", "")
    assert await list_stored_texts(bot.services, bot.get_owner()) == ["kept"]


async def test_a_deleted_or_removed_file_reaches_the_erasure_handler(bot, erasure_jobs):
    message = await bot.send_message("read", files=[("a.txt", "text/plain", b"a"), ("b.txt", "text/plain", b"b")])
    first, second = message.attachments
    for file_id in ("unknown", first.id):
        await process_event(bot, FileDeleted("slack", "W1", file_id))
    for remaining in ((second,), ()):
        await process_event(bot, MessageEdited(replace(message, attachments=remaining), message.at, False))
    assert [(job.turn_id, job.file_ids) for job in erasure_jobs] == [
        (f"file:{first.id}", None),
        (get_turn_id(message), (second.id,)),
        (get_turn_id(message), ()),
    ]


async def test_an_edit_that_arrives_after_a_later_one_is_ignored(bot):
    message = await bot.send_message("first")
    for text, delay_seconds in (("second", 1), ("fourth", 3), ("third", 2)):
        edited_at = message.at + timedelta(seconds=delay_seconds)
        await process_event(bot, MessageEdited(replace(message, text=text), edited_at, False))
    assert await list_stored_texts(bot.services, bot.get_owner()) == ["fourth"]


async def test_clear_empties_the_channel_index(bot, redis):
    await bot.send_message("hello", room="general")
    assert await list_channel_index_keys(redis)
    await bot.services.clearer.clear_owner(bot.get_owner())
    assert await list_channel_index_keys(redis) == []


@pytest.mark.usefixtures("fast_reconciliation")
@pytest.mark.parametrize("driver_type", [SlackDriver, DiscordDriver])
async def test_changes_during_a_restart_reach_memory(redis_url, claude, erasure_jobs, driver_type):
    last_heartbeat = None

    async def get_last_heartbeat():
        return last_heartbeat

    async def run_until(condition):
        adapter = driver.create_adapter(COMMANDS, get_last_heartbeat=get_last_heartbeat)
        async with open_bot(make_settings(redis_url, claude), lambda *_: [adapter]) as app:

            async def is_idle():
                stats = await app.services.inbox.get_stats(driver.platform)
                return adapter.is_backfill_complete and not stats.partition_count

            task = asyncio.create_task(run_bot(app))
            try:
                await wait_until(lambda: adapter.is_ready)
                await condition()
                await wait_until(is_idle)
                return await list_stored_texts(app.services, Owner.parse(driver.get_owner("ana")))
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def send_messages():
        await driver.wait_until_connected()
        for text in ("kept", "old text", "deleted"):
            sent = messages[text] = await driver.send_message(text, room="general")
            await wait_until(lambda sent=sent: driver.list_replies(sent))

    messages = {}
    async with driver_type() as driver:
        assert await run_until(send_messages) == ["deleted", "kept", "old text"]
        last_heartbeat = utc_now()
        await driver.edit_message(messages["old text"], "new text")
        await driver.delete_message(messages["deleted"])
        assert await run_until(lambda: wait_until(lambda: len(erasure_jobs) >= 2)) == ["kept", "new text"]
    assert (len(erasure_jobs), len(claude.chat_requests)) == (2, 3)
