import pytest

from adapters.contract.events import ChannelDeleted, ChannelRef, MessageEdited
from tests.fakes.discord.state import FORUM, READ_HISTORY
from tests.fakes.driver import SentMessage
from tests.support.downtime import Downtime

pytestmark = pytest.mark.usefixtures("fast_reconciliation")


@pytest.fixture
def downtime(driver):
    return Downtime(driver)


def build_channel_ref(driver, *rooms):
    return ChannelRef("discord", driver.server.id, *map(driver.resolve_id, rooms))


async def test_a_deleted_thread_keeps_its_root_unless_it_is_a_forum_post(driver, event_sink, adapter):
    driver.add_room("help", FORUM)
    for thread, parent in (("side", "general"), ("post", "help")):
        driver.add_thread(thread, parent)
        await driver.delete_channel(thread)
    await event_sink.wait_for_event(ChannelDeleted, 2)
    assert event_sink.events == [
        ChannelDeleted(build_channel_ref(driver, "general", "side"), is_root_kept=True),
        ChannelDeleted(build_channel_ref(driver, "help", "post"), is_root_kept=False),
    ]


async def test_a_deleted_channel_is_reported_once_with_its_threads(driver, event_sink, ask_bot):
    driver.add_thread("side", "general")
    driver.add_thread("elsewhere-side", "random")
    await driver.delete_channel("general")
    await ask_bot()
    assert event_sink.list_events(ChannelDeleted) == [
        ChannelDeleted(build_channel_ref(driver, "general"), (driver.resolve_id("side"),))
    ]


async def test_threads_and_channels_that_were_deleted_during_downtime_are_reported(driver, downtime):
    for thread, parent in (("side", "general"), ("orphan", "random"), ("archived", "general")):
        driver.add_thread(thread, parent)
        downtime.store_id(
            await driver.send_message("root", room=parent),
            (await driver.send_message("in the thread", room=thread)).id,
            driver.resolve_id(thread),
        )
    downtime.start_gap()
    driver.rooms["archived"]["thread_metadata"]["archived"] = True
    await driver.delete_channel("side")
    await driver.delete_channel("random")
    await downtime.run_backfill()
    assert downtime.deletion_events == [
        ChannelDeleted(build_channel_ref(driver, "random")),
        ChannelDeleted(build_channel_ref(driver, "general", "side"), is_root_kept=True),
    ]


async def test_a_root_that_was_stored_as_thread_history_is_looked_up_where_it_is(driver, downtime):
    root = await driver.send_message("in the parent", room="general", mention=False)
    await downtime.store_message("reply", parent=root)
    downtime.store_id(root, root.id, root.id)
    driver.add_room("help", FORUM)
    driver.add_thread("post", "help")
    post_id = driver.resolve_id("post")
    driver.state.add_message(driver.rooms["post"], driver.user_ids["ana"], "in the thread", id=post_id)
    downtime.store_id(SentMessage(post_id, "ana", "help"), post_id, post_id)
    downtime.start_gap()
    await downtime.run_backfill()
    assert downtime.deletion_events == []


@pytest.mark.parametrize("can_read_history", [False, True])
async def test_an_empty_history_means_deletion_only_with_the_permission_to_read_it(driver, downtime, can_read_history):
    messages = [await downtime.store_message("hello", room="general") for _ in range(2)]
    downtime.start_gap()
    if can_read_history:
        for sent in messages:
            await driver.delete_message(sent)
    else:
        driver.set_overwrites("general", deny=["tactful"], permission=READ_HISTORY)
    await downtime.run_backfill()
    assert downtime.deleted_ids == [sent.id for sent in messages if can_read_history]


async def test_an_unknown_dm_channel_does_not_count_as_deleted(driver, downtime):
    await downtime.store_message("hello")
    downtime.start_gap()
    del driver.state.channels[driver.get_channel("dm")["id"]]
    await downtime.run_backfill()
    assert downtime.deletion_events == []


async def test_a_file_that_was_removed_during_downtime_is_reported(driver, downtime):
    sent = await downtime.store_message("read this", files=[("a.txt", "text/plain", b"a")])
    downtime.start_gap()
    await driver.delete_file(sent, "a.txt")
    await downtime.run_backfill()
    assert [edit.message.attachments for edit in downtime.event_sink.list_events(MessageEdited)] == [()]
