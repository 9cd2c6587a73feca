import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs

from adapters.contract.events import Message
from adapters.slack import backfill, socket_mode
from adapters.slack.adapter import SlackAdapter
from adapters.transport import rate_limiter
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.fakes.slack.state import BOT_ID, BOT_USER_ID
from tests.support.slack_http import serve_adapter
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def short_backfill_delays(monkeypatch):
    monkeypatch.setattr(socket_mode, "INITIAL_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(backfill, "RETRY_DELAY_SECONDS", 0.2)
    monkeypatch.setattr(rate_limiter, "MAX_PREVIEWS_PER_BURST", 30)
    monkeypatch.setattr(rate_limiter, "_PREVIEW_BACKOFF_FRACTION", 0)


def create_backfilling_adapter(driver, last_heartbeat, *, config=None, **options):
    async def get_last_heartbeat():
        return last_heartbeat

    return SlackAdapter(config or driver.make_config(), COMMANDS, get_last_heartbeat=get_last_heartbeat, **options)


async def wait_for_backfill(logs, count=1):
    await wait_until(lambda: sum(entry["event"] == "slack_backfill_completed" for entry in logs) == count)


async def test_dms_and_mentions_sent_while_the_bot_was_down_are_backfilled(driver, event_sink, monkeypatch):
    monkeypatch.setattr(backfill, "BACKFILL_OVERLAP_SECONDS", 0)
    await driver.send_message("received earlier")
    root = await driver.send_message("an old thread", room="general", mention=False)
    await asyncio.sleep(0.001)
    stopped_at = datetime.now(UTC)
    await driver.send_message("first")
    await driver.send_message("second")
    await driver.send_message("in the thread", parent=root)
    await driver.send_message("chatter", parent=root, mention=False)
    await driver.send_message("from a bot", room="general", bot_id="B0OTHER")
    await driver.send_message("in private", room="secret")
    with capture_logs() as logs:
        async with run_adapter(create_backfilling_adapter(driver, stopped_at), event_sink):
            await wait_for_backfill(logs)
    assert [(message.text, message.room.kind) for message in event_sink.messages] == [
        ("first", "dm"),
        ("second", "dm"),
        ("in the thread", "open"),
        ("in private", "closed"),
    ]
    assert event_sink.messages[2].channel_ref.thread == root.id


async def test_reconnecting_triggers_a_backfill(driver, event_sink):
    driver.team.channels.clear()
    with capture_logs() as logs:
        async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink):
            await wait_for_backfill(logs)
            driver.insert_message(driver.get_channel("dm"), "into the gap")
            driver.slack.delivery.drop_sockets()
            assert (await event_sink.wait_for_event(Message)).text == "into the gap"


async def test_backfill_skips_messages_older_than_the_maximum_age(driver, event_sink):
    await driver.send_message("too old")
    later = time.time() + backfill.MAX_BACKFILL_AGE_SECONDS + 1
    adapter = create_backfilling_adapter(driver, datetime.now(UTC) - timedelta(days=9), clock=lambda: later)
    with capture_logs() as logs:
        async with run_adapter(adapter, event_sink):
            await wait_for_backfill(logs)
    assert event_sink.messages == []


async def test_first_start_reads_no_history(driver, event_sink):
    await driver.send_message("before the install")
    async with run_adapter(create_backfilling_adapter(driver, None), event_sink):
        await driver.send_message("after it")
    assert [message.text for message in event_sink.messages] == ["after it"]
    assert driver.slack.count_calls("users.conversations") == 0


def list_unique_texts(event_sink):
    return list(dict.fromkeys(message.text for message in event_sink.messages))


@pytest.mark.parametrize("over_http", [False, True])
async def test_event_that_failed_to_enqueue_is_backfilled_after_slack_stops_retrying(driver, event_sink, over_http):
    driver.slack.delivery.ack_timeout_seconds = 0.2
    adapter = create_backfilling_adapter(driver, None, config=driver.make_config(app_token="") if over_http else None)
    async with serve_adapter(driver, adapter, event_sink) if over_http else run_adapter(adapter, event_sink):
        event_sink.enqueue_error = ConnectionError("Redis is down")
        with capture_logs() as logs:
            sent = await driver.send_message("during the outage")
            await wait_until(lambda: any(entry["event"] == "slack_backfill_retrying" for entry in logs))
        assert (driver.unacknowledged_ids, adapter.is_backfill_complete) == ([sent.id], False)
        event_sink.enqueue_error = None
        await wait_until(lambda: adapter.is_backfill_complete)
    assert list_unique_texts(event_sink) == ["during the outage"]


async def test_starting_with_http_delivery_triggers_a_backfill(driver, event_sink):
    await driver.send_message("while it was down")
    adapter = create_backfilling_adapter(driver, datetime.now(UTC), config=driver.make_config(app_token=""))
    async with serve_adapter(driver, adapter, event_sink):
        assert (await event_sink.wait_for_event()).text == "while it was down"


async def test_socket_drop_during_a_redis_outage_is_backfilled(driver, event_sink):
    heartbeats = [None]

    async def get_last_heartbeat():
        if not heartbeats:
            raise ConnectionError("Redis is down")
        return heartbeats.pop()

    async with run_adapter(
        SlackAdapter(driver.make_config(), COMMANDS, get_last_heartbeat=get_last_heartbeat), event_sink
    ):
        await driver.wait_until_connected()
        driver.insert_message(driver.get_channel("dm"), "into the gap")
        driver.slack.delivery.drop_sockets()
        assert (await event_sink.wait_for_event()).text == "into the gap"


@pytest.mark.parametrize("method", ["users.conversations", "conversations.history", "conversations.replies"])
@pytest.mark.parametrize(("fault", "count"), [(429, 1), (500, 4)])
async def test_failed_backfill_request_is_retried(driver, event_sink, method, fault, count):
    await driver.send_message("in the thread", parent=await driver.send_message("root"))
    driver.slack.inject_fault(method, fault, times=count)
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink) as adapter:
        await wait_until(lambda: adapter.is_backfill_complete)
    assert list_unique_texts(event_sink) == ["root", "in the thread"]


async def test_failing_channel_does_not_block_the_other_channels(driver, event_sink):
    await driver.send_message("from ana")
    await driver.send_message("from ben", user="ben")
    driver.slack.inject_fault("conversations.history", 500, times=3)
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink) as adapter:
        await wait_until(lambda: adapter.is_backfill_complete)
    assert list_unique_texts(event_sink) == ["from ben", "from ana"]


async def test_backfill_is_incomplete_while_running_and_is_not_restarted_by_a_reconnect(driver, event_sink):
    await driver.send_message("from ana")
    await driver.send_message("from ben", user="ben")
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink) as adapter:
        enqueue_event, unblocked = event_sink.enqueue_event, asyncio.Event()

        async def enqueue_and_block(event):
            await enqueue_event(event)
            await unblocked.wait()

        event_sink.enqueue_event = enqueue_and_block
        await event_sink.wait_for_event()
        driver.slack.delivery.drop_sockets()
        await wait_until(lambda: driver.slack.delivery.connection_count == 2 and adapter.is_ready)
        assert not adapter.is_backfill_complete
        unblocked.set()
        await wait_until(lambda: adapter.is_backfill_complete)
    assert [message.text for message in event_sink.messages[:2]] == ["from ana", "from ben"]


async def test_backfill_includes_follow_ups_but_not_messages_before_a_mention(driver, event_sink):
    root = await driver.send_message("a thread", room="general", mention=False)
    await driver.send_message("before", parent=root, mention=False)
    await driver.send_message("the mention", parent=root)
    await driver.send_message("a follow-up", parent=root, mention=False)
    await driver.send_message("elsewhere", room="general", mention=False)
    group = driver.team.add_channel("group", ["ana", "ben"], is_mpim=True, is_private=True)
    driver.insert_message(group, "in a group DM")
    driver.insert_message(group, "", raw=f"<@{BOT_USER_ID}> and a mention there")
    event_sink.subscribed = True
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink) as adapter:
        await wait_until(lambda: adapter.is_backfill_complete)
    assert list_unique_texts(event_sink) == ["the mention", "a follow-up", "in a group DM", "and a mention there"]


async def test_threads_with_only_bot_replies_are_not_fetched(driver, event_sink):
    sent = await driver.send_message("answered")
    driver.insert_message(driver.get_channel("dm"), "the answer", user="bot", parent=sent, bot_id=BOT_ID)
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink) as adapter:
        await wait_until(lambda: adapter.is_backfill_complete)
    assert (list_unique_texts(event_sink), driver.slack.count_calls("conversations.replies")) == (["answered"], 0)
