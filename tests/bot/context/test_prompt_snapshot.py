"""Compares the whole request body sent to Claude with the files in `snapshots/`.

After an intended change to a prompt or a tool definition, rewrite the files and review their diff:

    UPDATE_SNAPSHOTS=1 pytest tests/bot/context/test_prompt_snapshot.py
"""

import json
import os
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from memory.conversation.model import COMPRESSION_THRESHOLD_CHARS
from memory.domain.audience import build_open_audience
from memory.store.changes import ChangeSet
from tests.fakes.claude import respond_in_order
from tests.support.bot_harness import start_bot
from tests.support.factories import START_TIME, FakeClock, make_fact, make_turn
from tests.support.waiting import wait_until

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
OPEN_AUDIENCE = build_open_audience("")


async def seed_workspace(bot):
    """Store a persona, Ana's memory and a team entry, and enable web search."""
    owner = bot.get_owner()
    await bot.services.workspace_store.update_settings(
        owner.workspace_id, lambda settings: settings.with_changes(persona="Be brief.", web_search=True)
    )
    last_year, last_week = START_TIME - timedelta(days=300), START_TIME - timedelta(days=7)
    old_office = make_fact("Works at the Porto office", at=last_year, audience=OPEN_AUDIENCE)
    records = [
        make_fact("Leads the payments team", at=last_year, audience=OPEN_AUDIENCE, is_core=True),
        make_fact("Is allergic to peanuts", at=last_week, is_core=True),  # From a DM, so absent in the channel.
        old_office,
        make_fact("Works at the Lisbon office", at=last_week, audience=OPEN_AUDIENCE, replaces=(old_office.id,)),
        make_turn("The office move went well", at=last_week, audience=OPEN_AUDIENCE),
    ]
    team_entry = make_fact(
        "The office closes at six",
        at=last_week,
        audience=OPEN_AUDIENCE,
        is_core=True,
        author="root",
        author_name="Root",
    )
    await bot.services.memory_store.commit(owner, ChangeSet(upserts=records, renews_ttl=True))
    await bot.services.memory_store.commit(owner.team_owner, ChangeSet(upserts=[team_entry], renews_ttl=True))


async def post_message(bot, message_id, text, *, room, **options):
    """Add a message to the platform's thread. `message_id` is fixed because the prompt shows a hash of it."""
    message = await bot.create_message(text, room=room, thread="thread", **options)
    thread = bot.adapter.threads[message.channel_ref.channel, "thread"]
    thread[-1] = replace(thread[-1], id=message_id)
    return replace(message, id=message_id)


async def send_message(bot, message_id, text, **options):
    message = await post_message(bot, message_id, text, **options)
    await bot.adapter.event_sink.enqueue_event(message)
    await bot.wait_for_reply(message)


async def load_summary(bot):
    conversation_store = bot.services.conversation_store
    [conversation_id] = await conversation_store.list_conversation_ids(bot.get_owner())
    return (await conversation_store.load_conversation(conversation_id)).summary


def split_multiline_strings(value):
    """Return `value` with each multiline string replaced by `{"<lines>": [...]}`, so that diffs are by line."""
    match value:
        case dict():
            return {key: split_multiline_strings(item) for key, item in value.items()}
        case list():
            return [split_multiline_strings(item) for item in value]
        case str() if "\n" in value:
            return {"<lines>": value.split("\n")}
    return value


def assert_matches_snapshot(name, body):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = json.dumps(split_multiline_strings(body), ensure_ascii=False, indent=2) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(actual, encoding="utf-8")
    assert actual == path.read_text(encoding="utf-8")


@pytest.mark.parametrize(("snapshot_name", "room"), [("dm", "dm"), ("channel", "general")])
async def test_request_body_matches_snapshot(redis_url, claude, snapshot_name, room):
    claude.on_chat = respond_in_order("That log shows no errors.", "Thursday is free.", "Lisbon, and Porto before.")
    claude.on_structured = lambda _: {"summary": "Ana pasted a build log, which showed no errors."}
    async with start_bot(redis_url, claude, clock=FakeClock()) as bot:
        await seed_workspace(bot)
        await send_message(bot, "1", "ok " * (COMPRESSION_THRESHOLD_CHARS // 3), room=room)
        await send_message(bot, "2", "Which day is free for a review?", room=room)
        await wait_until(lambda: load_summary(bot))
        await post_message(bot, "3", "Thursday suits me too.", room=room, user="ana" if room == "dm" else "ben")
        agenda = ("agenda.txt", "text/plain", b"10:00 Budget\n11:00 Hiring")
        await send_message(bot, "4", "Which office do I work at, and which before?", room=room, files=[agenda])
    assert_matches_snapshot(snapshot_name, claude.chat_requests[-1].body)
