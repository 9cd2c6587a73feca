"""The contract of the chat adapters for deleted replies, files and channels, and for changes during downtime."""

from dataclasses import replace

import pytest

from adapters.contract.events import ChannelDeleted, MessageDeleted, MessageEdited
from tests.fakes.event_sink import MessageIdRecorder
from tests.support.adapter_harness import on_chat_platforms
from tests.support.downtime import Downtime

pytestmark = [on_chat_platforms, pytest.mark.usefixtures("fast_reconciliation")]

FILES = [("a.txt", "text/plain", b"a"), ("b.txt", "text/plain", b"b")]


async def test_the_deletion_of_a_reply_is_reported_with_its_saved_id(harness, driver):
    sent, message = await harness.receive_message(room="general")
    id_recorder = MessageIdRecorder()
    async with harness.open_reply(message, id_recorder) as reply:
        await reply.send_final_text("Noted.")
    [post_id] = id_recorder.message_ids
    await driver.delete_message(replace(sent, id=post_id, thread=message.channel_ref.thread))
    assert (await harness.event_sink.wait_for_event(MessageDeleted)).message_id == post_id


async def test_a_removed_file_is_reported_as_an_edit_with_the_remaining_files(harness, driver):
    sent, message = await harness.receive_message("read these", files=FILES)
    await driver.delete_file(sent, "a.txt")
    edited = await harness.event_sink.wait_for_event(MessageEdited)
    assert edited.message == replace(message, attachments=message.attachments[1:])


@pytest.mark.parametrize("room", ["general", "secret"])
async def test_a_deleted_channel_is_reported(harness, driver, room):
    _, message = await harness.receive_message(room=room)
    await driver.delete_channel(room)
    deleted = await harness.event_sink.wait_for_event(ChannelDeleted)
    assert deleted.channel_ref == replace(message.channel_ref, thread="")


async def test_only_the_messages_that_changed_during_downtime_are_reported(driver):
    downtime = Downtime(driver)
    root = await downtime.store_message("root", room="general")
    threads = {"dm": {}, "channel": {"room": "random"}, "thread": {"parent": root, "user": "ben", "mention": False}}
    kept, edited, deleted = [
        [await downtime.store_message("old text", **options) for options in threads.values()] for _ in range(3)
    ]
    for sent in kept:
        await driver.edit_message(sent, "edited before the gap")
    downtime.start_gap()
    for sent in edited:
        await driver.edit_message(sent, "new text")
    for sent in (*deleted, root):
        await driver.delete_message(sent)
    await downtime.run_backfill()

    assert downtime.deleted_ids == sorted(sent.id for sent in (*deleted, root))
    edits = downtime.event_sink.list_events(MessageEdited)
    assert sorted((edit.message.id, edit.message.text, edit.is_addressed) for edit in edits) == [
        (sent.id, "new text", False) for sent in edited
    ]
    assert downtime.event_sink.messages == []


async def test_a_stored_message_beyond_the_first_page_is_checked(driver):
    downtime = Downtime(driver)
    root = await downtime.store_message("root", room="general")
    await downtime.store_message("kept", parent=root)
    deleted = await downtime.store_message("deleted", parent=root)
    for options in [{"parent": root}, {"room": "general"}] * 110:
        await driver.send_message("chatter", mention=False, **options)
    await downtime.store_message("kept", parent=root)
    await downtime.store_message("kept", room="general")
    downtime.start_gap()
    await driver.delete_message(deleted)
    await downtime.run_backfill()
    assert downtime.deleted_ids == [deleted.id]


async def test_nothing_is_deleted_in_a_channel_from_which_the_bot_was_removed(driver):
    downtime = Downtime(driver)
    for room in ("general", "secret"):
        await downtime.store_message("reply", parent=await downtime.store_message("root", room=room))
        driver.remove_bot(room)
    downtime.start_gap()
    await downtime.run_backfill()
    assert downtime.deletion_events == []


async def test_a_failed_reconciliation_deletes_nothing_and_is_retried(driver):
    downtime = Downtime(driver)
    await downtime.store_message("kept", room="general")
    deleted = await downtime.store_message("deleted", room="general")
    downtime.start_gap()
    await driver.delete_message(deleted)
    if driver.platform == "slack":
        driver.slack.inject_fault("conversations.replies", 500, times=2)
    else:
        driver.inject_fault("GET /channels/.*/messages$", 503, times=2)
    await downtime.run_backfill()
    assert downtime.deleted_ids == [deleted.id]
