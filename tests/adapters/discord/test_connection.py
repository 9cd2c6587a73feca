import asyncio
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from adapters.contract.events import ChannelRef, MembershipChanged, RoomKind
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.discord import backfill, client
from tests.fakes.discord.state import DISCORD_BOT_ID
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def zero_identify_interval(monkeypatch):
    monkeypatch.setattr(client, "IDENTIFY_INTERVAL_SECONDS", 0)


def create_backfilling_adapter(driver, last_heartbeat):
    async def get_last_heartbeat():
        return last_heartbeat

    async def list_recent_dm_channels():
        return ("404", driver.get_channel("dm")["id"])

    return driver.create_adapter(
        COMMANDS, get_last_heartbeat=get_last_heartbeat, list_recent_dm_channels=list_recent_dm_channels
    )


@pytest.mark.parametrize("token", ["wrong-secret", "wrong-secret\nmore", "wrong-secret…"])
async def test_invalid_token_is_refused_without_being_quoted(driver, event_sink, token):
    with pytest.raises(PlatformRefusedError, match="DISCORD_TOKEN") as error_info:
        await driver.create_adapter(COMMANDS, config=driver.make_config(token=token)).start(event_sink)
    assert "secret" not in str(error_info.value)


async def test_unreachable_api_raises_unavailable_error(driver, event_sink):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        config = driver.make_config(api_url=f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}")
        with pytest.raises(PlatformUnavailableError, match="check the network"):
            await driver.create_adapter(COMMANDS, config=config).start(event_sink)


async def test_does_not_identify_when_the_session_start_limit_is_reached(driver, event_sink):
    driver.gateway.remaining_session_starts = 0
    with pytest.raises(PlatformRefusedError, match="in 120 minutes"):
        await driver.create_adapter(COMMANDS).start(event_sink)
    assert driver.gateway.identify_count == 0


async def test_listen_raises_when_the_token_is_revoked(driver, event_sink):
    adapter = driver.create_adapter(COMMANDS)
    await adapter.start(event_sink)
    await driver.gateway.close(4004)
    with pytest.raises(PlatformRefusedError, match="DISCORD_TOKEN"):
        await adapter.listen()
    assert not adapter.is_ready
    await adapter.close()


async def test_close_leaks_no_tasks(driver, event_sink):
    initial_tasks = asyncio.all_tasks()
    await driver.create_adapter(COMMANDS).close()
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        assert adapter.is_ready
    assert not adapter.is_ready
    await wait_until(lambda: asyncio.all_tasks() <= initial_tasks)


async def test_commands_are_registered_only_when_they_change(driver, event_sink):
    changed = (replace(COMMANDS[0], summary="Other words"), COMMANDS[1])
    write_counts = []
    for commands in (COMMANDS, COMMANDS, changed):
        async with run_adapter(driver.create_adapter(commands), event_sink):
            write_counts.append(len(driver.list_calls("PUT")))
    assert write_counts == [1, 1, 2]


@pytest.mark.parametrize(("kind", "fault_options"), [(403, {}), (429, {"retry_after": 3600})])
async def test_refused_registration_does_not_stop_the_bot(driver, event_sink, kind, fault_options):
    driver.inject_fault("PUT .*/commands", kind, **fault_options)
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        await driver.send_message("hi")
        assert (await event_sink.wait_for_event()).text == "hi"
    assert driver.state.commands == []


async def test_dropped_connection_is_resumed_with_missed_events(driver, event_sink, adapter):
    driver.gateway.drop_connections()
    await driver.send_message("meanwhile")

    assert (await event_sink.wait_for_event()).text == "meanwhile"
    await wait_until(lambda: adapter.is_ready)
    assert (driver.gateway.identify_count, driver.gateway.resume_count) == (1, 1)


async def test_idle_connection_is_kept_and_dead_one_is_replaced(driver, event_sink, monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_TIMEOUT_SECONDS", 0.75)
    driver.gateway.heartbeat_ms = 50
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        await wait_until(lambda: driver.gateway.heartbeat_count > 18)
        assert driver.gateway.resume_count == 0

        driver.gateway.stall_connections()
        await driver.send_message("anybody there?")
        await event_sink.wait_for_event()
        assert (driver.gateway.identify_count, driver.gateway.resume_count) == (1, 1)


async def test_connects_the_recommended_number_of_shards(driver, event_sink):
    driver.gateway.shard_count = 2
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        await wait_until(lambda: adapter.is_ready)
        for user in ("ana", "guest"):
            await driver.send_message("hi", user=user, room="general")
        await event_sink.wait_for_event(count=2)
    sessions = driver.gateway.sessions.values()
    assert sorted(session.handles_server(driver.server.id) for session in sessions) == [False, True]


async def test_serves_a_server_on_a_shard_of_another_process(driver, event_sink):
    driver.gateway.shard_count = shard_count = next(
        count for count in range(2, 9) if (int(driver.server.id) >> 22) % count
    )
    config = driver.make_config(shard_count=shard_count, shard_ids=(0,))
    async with run_adapter(driver.create_adapter(COMMANDS, config=config), event_sink) as adapter:
        await driver.send_message("hi")
        assert (await event_sink.wait_for_event()).author.servers == ((driver.server.id, "Acme"),)
        rooms = [
            await adapter.fetch_room(ChannelRef("discord", driver.server.id, driver.resolve_id(name)))
            for name in ("general", "secret")
        ]
        assert [room.kind for room in rooms] == [RoomKind.OPEN, RoomKind.CLOSED]


def test_shard_ids_require_a_matching_shard_count(driver):
    with pytest.raises(PlatformRefusedError, match="shard count"):
        driver.create_adapter(COMMANDS, config=driver.make_config(shard_ids=(1,)))


async def test_backfill_delivers_dms_and_mentions_once_and_before_new_messages(driver, event_sink):
    for text, options in [("dm 1", {}), ("dm 2", {}), ("mention", {"room": "general", "user": "root"})]:
        await driver.send_message(text, **options)
    await driver.send_message("chatter", room="general", mention=False)
    await driver.send_message("unserved", room="general", user="guest")
    fault = driver.inject_fault(f"GET /channels/{driver.get_channel('dm')['id']}/messages", 429)
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink):
        await driver.send_message("dm 3")
        await event_sink.wait_for_event(count=4)

    texts = [message.text for message in event_sink.messages]
    assert [text for text in texts if text != "mention"] == ["dm 1", "dm 2", "dm 3"]
    assert event_sink.messages[texts.index("mention")].author.member_type == "admin"
    assert fault.remaining_count == 0


async def test_backfill_retries_failed_history_and_heartbeat_reads(driver, event_sink):
    await driver.send_message("missed")
    failures = [ConnectionError()]

    async def get_last_heartbeat():
        if failures:
            raise failures.pop()
        return datetime.now(UTC)

    async def list_recent_dm_channels():
        return (driver.get_channel("dm")["id"],)

    driver.inject_fault("GET .*/messages$", 503, times=2)
    adapter = driver.create_adapter(
        COMMANDS, get_last_heartbeat=get_last_heartbeat, list_recent_dm_channels=list_recent_dm_channels
    )
    async with run_adapter(adapter, event_sink):
        await driver.send_message("new")
        assert (await event_sink.wait_for_event()).text == "missed"


@pytest.mark.parametrize("heartbeat_offset", [None, timedelta(hours=1)])
async def test_backfill_skips_messages_before_the_gap(driver, event_sink, heartbeat_offset):
    await driver.send_message("old")
    async with run_adapter(
        create_backfilling_adapter(driver, heartbeat_offset and datetime.now(UTC) + heartbeat_offset), event_sink
    ):
        await driver.send_message("new")
        assert (await event_sink.wait_for_event()).text == "new"


async def test_backfill_skips_messages_over_the_maximum_age(driver, event_sink, monkeypatch):
    monkeypatch.setattr(backfill, "MAX_BACKFILL_AGE", timedelta(0))
    await driver.send_message("old")
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC) - timedelta(days=9)), event_sink):
        await driver.send_message("new")
        assert (await event_sink.wait_for_event()).text == "new"


async def test_backfill_runs_when_a_session_cannot_be_resumed(driver, event_sink):
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink):
        driver.gateway.drop_connections(resumable=False)
        await driver.send_message("meanwhile", room="general")
        del driver.other_server.members[DISCORD_BOT_ID]

        assert (await event_sink.wait_for_event()).text == "meanwhile"
        removal = await event_sink.wait_for_event(MembershipChanged)
        assert removal == MembershipChanged("discord", driver.other_server.id, False)


async def test_joining_a_server_while_offline_is_reported(driver, event_sink):
    driver.set_installed(driver.server, True)
    async with run_adapter(create_backfilling_adapter(driver, datetime.now(UTC)), event_sink):
        assert await event_sink.wait_for_event(MembershipChanged) == MembershipChanged(
            "discord", driver.server.id, True
        )


async def test_only_one_of_two_processes_runs_a_command(driver, event_sink, adapter):
    other_sink = RecordingEventSink()
    async with run_adapter(driver.create_adapter(COMMANDS), other_sink):
        await driver.run_command("memory clear confirm")
        await wait_until(lambda: len(driver.list_calls("POST", "/callback")) == 2)
    assert len(event_sink.commands + other_sink.commands) == 1
