import time

import pytest

from adapters.contract.events import ChannelDeleted, FileDeleted, Message, MessageEdited
from adapters.slack import missed_changes
from adapters.slack.message_ids import PENDING_POST_MARKER
from tests.fakes.slack.state import BOT_ID
from tests.support.downtime import Downtime

pytestmark = pytest.mark.usefixtures("fast_reconciliation")

FILES = [("a.txt", "text/plain", b"a"), ("b.txt", "text/plain", b"b")]


@pytest.fixture
def downtime(driver):
    return Downtime(driver)


def insert_bot_reply(driver, sent):
    channel = driver.get_channel(sent.room)
    return driver.insert_message(channel, "answer", user="bot", parent=sent, bot_id=BOT_ID)["ts"]


async def test_a_deleted_file_is_reported_and_its_message_is_not_answered_again(driver, event_sink, send_and_receive):
    sent, message = await send_and_receive(files=FILES)
    await driver.delete_file(sent, "a.txt")
    assert event_sink.list_events(FileDeleted) == [FileDeleted("slack", "T0TEAM", message.attachments[0].id)]
    assert [edit.is_addressed for edit in event_sink.list_events(MessageEdited)] == [False]


async def test_a_deletion_event_for_a_channel_that_still_exists_is_ignored(driver, event_sink, adapter):
    assert await driver.emit_event({"type": "channel_deleted", "channel": "C0GENERAL"})
    assert event_sink.list_events(ChannelDeleted) == []


async def test_a_reply_in_a_dm_thread_is_found_and_the_pending_marker_is_skipped(driver, downtime):
    questions = [await downtime.store_message("question") for _ in range(3)]
    post_ids = [insert_bot_reply(driver, sent) for sent in (*questions, questions[1])]
    for message_id in (*post_ids, PENDING_POST_MARKER):
        downtime.store_id(questions[0], message_id, "")
    downtime.start_gap()
    del driver.get_channel("dm").messages[post_ids[0]]
    await downtime.run_backfill()
    assert downtime.deleted_ids == post_ids[:1]
    assert driver.slack.count_calls("conversations.replies") == 2  # The latest replies are listed with their roots.


async def test_a_file_that_was_deleted_during_downtime_is_reported(driver, downtime):
    sent = await downtime.store_message("read these", files=FILES)
    deleted_file, hidden_file = driver.get_channel("dm").messages[sent.id]["files"]
    hidden_file["mode"] = "hidden_by_limit"
    downtime.start_gap()
    await driver.delete_file(sent, "a.txt")
    await downtime.run_backfill()
    assert downtime.deletion_events == [FileDeleted("slack", "T0TEAM", deleted_file["id"])]


@pytest.mark.parametrize("has_older_message", [False, True])
async def test_an_old_message_counts_as_deleted_only_if_an_older_one_is_visible(driver, downtime, has_older_message):
    """A retention policy and the free plan's limit hide every message up to some age."""
    older = await driver.send_message("older", room="general", mention=False)
    active_root = await driver.send_message("kept for its replies", room="general", mention=False)
    missing = await downtime.store_message("missing", room="general")
    await downtime.store_message("newer", parent=active_root)
    downtime.start_gap()
    for sent in [missing] if has_older_message else [missing, older]:
        await driver.delete_message(sent)
    await downtime.run_backfill(clock=lambda: time.time() + 2 * 86_400)
    assert downtime.deleted_ids == ([missing.id] if has_older_message else [])


async def test_a_channel_that_is_not_found_does_not_count_as_deleted(driver, downtime):
    await downtime.store_message("root", room="secret")
    downtime.start_gap()
    await driver.delete_channel("secret")
    await downtime.run_backfill()
    assert downtime.deletion_events == []


async def test_missed_messages_come_first_and_the_request_limit_leaves_the_oldest_unchecked(
    driver, downtime, monkeypatch
):
    monkeypatch.setattr(missed_changes, "MAX_REQUESTS_PER_RECONCILIATION", 3)
    deleted = [await downtime.store_message("deleted", room="general") for _ in range(4)]
    downtime.start_gap()
    for sent in deleted:
        await driver.delete_message(sent)
    await driver.send_message("missed", room="secret")
    await downtime.run_backfill()
    assert downtime.deleted_ids == [sent.id for sent in deleted[2:]]
    assert isinstance(downtime.event_sink.events[-2], Message)


async def test_a_rate_limited_reconciliation_stops_and_deletes_nothing(driver, downtime, monkeypatch):
    monkeypatch.setattr(missed_changes, "_MAX_RATE_LIMIT_ERRORS", 1)
    await downtime.store_message("reply", parent=await downtime.store_message("root", room="general"))
    downtime.start_gap()
    driver.slack.inject_fault("conversations.replies", 429)
    await downtime.run_backfill()
    assert (downtime.deletion_events, driver.slack.count_calls("conversations.replies")) == ([], 1)


async def test_a_missed_edit_in_a_group_dm_keeps_the_conversation_of_its_message(driver, downtime):
    channel = driver.team.add_channel("group", ["ana", "ben"], is_mpim=True)
    sent = await downtime.store_message("old text", room="group")
    downtime.start_gap()
    await driver.edit_message(sent, "new text")
    await downtime.run_backfill()
    assert [edit.message.conversation_key for edit in downtime.event_sink.list_events(MessageEdited)] == [channel.id]
