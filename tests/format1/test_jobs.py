"""Jobs that were queued or in progress at capture time are finished after the restart."""

import hashlib
import json
from datetime import datetime, timedelta

from tests.fakes.claude import Stall
from tests.format1.format2 import NEW_HASH_FIELDS
from tests.format1.platforms import get_message
from tests.format1.snapshot import (
    DISCORD_DM_ANA,
    ENTRIES,
    PLATFORMS,
    SLACK_ANA,
    SLACK_BEN,
    find_values,
    get_value,
    list_unfinished_jobs,
)
from tests.support.redis_scan import find_keys_containing
from tests.support.waiting import wait_until


def get_post_ids(partition):
    return json.loads(get_value(f"{{inbox}}:progress:{partition}")["posted"])[1]


def get_reminder(owner, text):
    reminders = map(json.loads, get_value(f"{{{owner}}}:reminders").values())
    return next(reminder for reminder in reminders if reminder["text"] == text)


def build_reminder_key(reminder):
    return f"reminder:{reminder['id']}:{datetime.fromisoformat(reminder['due']).timestamp():.0f}"


def build_nonce(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:25]


def list_search_queries(claude):
    return [request.last_text for request in claude.chat_requests if request.tool_names == ["web_search"]]


async def test_slack_replies_are_finished(start_bot, slack, workspaces, claude):
    await start_bot(slack)

    # Two messages were taken together, and the reply's tool call had finished.
    first, last = get_message("slack_interrupted_first"), get_message("slack_interrupted")
    [post] = [message for message in slack.get_channel("dm").list_thread(first.id) if "bot_id" in message]
    assert [post["ts"]] == get_post_ids("slack:T0TEAM:D0ANA")
    assert post["metadata"] == {"event_type": "tactful_reply", "event_payload": {"answers": last.id}}
    assert "Resumed answer." in slack.list_replies(last)[0]
    [request] = [request for request in claude.chat_requests if "Check the Faro tides" in request.text]
    assert "for tomorrow please" in request.text
    assert "High tide is at 12:07." in request.text
    assert list_search_queries(claude) == []

    # This reply had only the marker `posting`, which is not a message id.
    assert slack.list_replies(get_message("slack_unposted")) == ["Resumed answer."]
    assert [call.method for call in slack.slack.calls if call.arguments.get("ts") == "posting"] == []

    # This one was unclaimed, and needs the Grid installation's refresh token.
    assert workspaces["T0GRID"].list_replies(get_message("slack_queued")) == ["Resumed answer."]
    assert any("gazpacho and flan" in request.text for request in claude.chat_requests)


async def test_discord_replies_are_finished(start_bot, discord, claude):
    await start_bot(discord)

    # Its tool call was approved, so no approval is requested again.
    [post] = discord.list_reply_messages(get_message("discord_interrupted"))
    assert [post["id"]] == get_post_ids("discord:dm:800000000000000002")
    assert "Resumed answer." in post["content"]
    assert [panel.text for panel in discord.list_private_panels("ana") if "ferry" in panel.text] == []

    queued = get_message("discord_queued")
    [post] = discord.list_reply_messages(queued)
    assert post["content"] == "Resumed answer."
    assert discord.rest.nonces[build_nonce(int(post["channel_id"]), queued.id, 0, 0)] is post
    assert any("left at the windmill" in request.text for request in claude.chat_requests)


async def test_discord_stop_button_cancels_the_resumed_reply(start_bot, discord, claude, redis):
    async def has_finished_replies():
        return not await list_unfinished_jobs(redis, ["discord"])

    def find_story_request():
        return next((request for request in claude.chat_requests if "Tell me a story" in request.last_text), None)

    claude.on_chat = lambda request: Stall() if "Tell me a story" in request.last_text else None
    await start_bot(discord, wait_for_jobs=False)
    request = await wait_until(find_story_request)
    message = get_message("discord_stoppable")
    [post] = discord.list_reply_messages(message)
    [recorded] = [entry for entry in PLATFORMS["discord"]["messages"] if entry["id"] == post["id"]]
    discord.interactions.use_control(recorded, "Stop", discord.user_ids["ben"])
    await wait_until(lambda: request.is_aborted)
    await wait_until(has_finished_replies)


async def test_background_jobs_are_finished(start_bot, slack, redis, run_cli, fetch_request):
    await start_bot(slack)

    # Job kinds `amended` (one edit and one deletion) and `learn` (a fact from a third message).
    export = (await run_cli("memory", "export", SLACK_BEN)).decode()
    assert "My bicycle is turquoise" in export
    assert "Is an oboist" in export
    assert await find_keys_containing(redis, "vermilion") == []
    assert await find_keys_containing(redis, "Zanzibar") == []

    # Job kind `departed`.
    assert find_values("{slack:T0TEAM:U0DAN}:fact")
    assert await find_keys_containing(redis, "accordions") == []

    # Job kind `compress`. The summary was erased when a message that it covered was deleted.
    request = await fetch_request(slack, "Is there a fee?", user="ben", parent=get_message("slack_bystander"))
    assert "They discussed stoneware." in request.text
    assert "Which day is it on?" in request.text
    [key] = [key for key, fields in find_values("{conversation:*}:fields").items() if fields.get("summary") == ""]
    assert {name.decode() for name in await redis.hkeys(key)} == {*ENTRIES[key]["value"], *NEW_HASH_FIELDS}


async def test_slack_reminder_is_delivered_and_rescheduled(start_bot, slack):
    await start_bot(slack)
    reminder = get_reminder(SLACK_ANA, "water the orchids")
    [post] = [message for message in slack.get_channel("dm").messages.values() if "orchids" in json.dumps(message)]
    assert post["metadata"] == {"event_type": "tactful_direct", "event_payload": {"key": build_reminder_key(reminder)}}
    assert [text for text in slack.list_private_texts("ana") if "rent" in text or "plumber" in text] == []

    await slack.run_command("memory reminders export")
    [(_, content)] = slack.list_sent_files("ana")
    due_times = {row["text"]: datetime.fromisoformat(row["due"]) for row in map(json.loads, content.splitlines())}
    assert due_times["water the orchids"] == datetime.fromisoformat(reminder["due"]) + timedelta(weeks=2)


async def test_discord_reminder_is_delivered_and_removed(start_bot, discord, redis):
    await start_bot(discord)
    key = build_reminder_key(get_reminder(DISCORD_DM_ANA, "feed the axolotl"))
    [panel] = [panel for panel in discord.list_private_panels("ana") if "feed the axolotl" in panel.text]
    assert panel.messages == [discord.rest.nonces[build_nonce(discord.user_ids["ana"], key, 0)]]
    assert await find_keys_containing(redis, "axolotl") == []
