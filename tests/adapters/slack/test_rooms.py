import asyncio

import pytest

from adapters.contract.events import MemberType, RoomChanged, RoomKind
from adapters.slack import events
from adapters.slack.rooms import ROOM_TTL_SECONDS, UNKNOWN_EXTERNAL_ID
from adapters.slack.users import USER_TTL_SECONDS
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.fakes.slack import SlackDriver
from tests.support.waiting import wait_until

OPEN, CLOSED = RoomKind.OPEN, RoomKind.CLOSED


@pytest.mark.parametrize(
    ("flags", "kind", "external_ids", "reason"),
    [
        ({}, OPEN, set(), "this is a public channel"),
        ({"is_private": True}, CLOSED, set(), "this is a private channel"),
        ({"is_private": True, "is_mpim": True}, CLOSED, set(), "this is a group DM"),
        ({"is_ext_shared": True, "connected_team_ids": ["T0TEAM", "T0THEM"]}, OPEN, {"T0THEM"}, "another workspace"),
        ({"is_pending_ext_shared": True, "pending_shared": ["T0SOON"]}, OPEN, {"T0SOON"}, "another workspace"),
        ({"is_pending_ext_shared": True}, OPEN, {UNKNOWN_EXTERNAL_ID}, "another workspace"),
        ({"is_org_shared": True, "shared_team_ids": ["T0TEAM", "T0SIS"]}, OPEN, {"T0SIS"}, "another workspace"),
    ],
)
async def test_channel_flags_determine_room_kind_and_external_ids(
    driver, send_and_receive, flags, kind, external_ids, reason
):
    driver.team.add_channel("example", ["ana", "ben"], **flags)
    room = (await send_and_receive(room="example"))[1].room
    assert (room.id, room.kind, room.external_ids, room.grid_team_id) == ("C0EXAMPLE", kind, external_ids, "")
    assert reason in room.reason


async def test_user_of_another_organization_is_external_in_channels_and_dms(
    driver, adapter, send_and_receive, id_recorder
):
    driver.team.add_user("eve", team_id="T0THEM")
    driver.team.add_channel("shared", ["ana", "eve"], is_ext_shared=True, connected_team_ids=["T0THEM"])
    sent, message = await send_and_receive(user="eve", room="shared")
    assert (message.author.member_type, message.room.external_ids) == (MemberType.EXTERNAL, {"T0THEM"})
    assert message.channel_ref.workspace == "T0TEAM"
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        reply.append_text("Streamed to her own team")
        await wait_until(lambda: driver.list_replies(sent))

    for user in ("eve", "guest"):
        room = (await send_and_receive(user=user))[1].room
        assert (room.kind, room.external_ids) == (RoomKind.DM, {driver.resolve_id(user)})


async def test_guest_joining_or_leaving_emits_a_room_change(driver, event_sink, send_and_receive):
    await send_and_receive(room="general")
    await driver.join_channel("guest", "general")
    driver.get_channel("general").members.remove("U0GUEST")
    await driver.emit_event({"type": "member_left_channel", "user": "U0GUEST"}, driver.get_channel("general"))
    assert [changed.room.external_ids for changed in event_sink.list_events(RoomChanged)] == [{"U0GUEST"}, set()]


async def test_sharing_a_channel_emits_a_room_change(driver, event_sink, send_and_receive):
    await send_and_receive(room="general")
    driver.get_channel("general").flags |= {"is_ext_shared": True, "connected_team_ids": ["T0THEM"]}
    await driver.emit_event({"type": "channel_shared", "connected_team_id": "T0THEM"}, driver.get_channel("general"))
    assert (await event_sink.wait_for_event(RoomChanged)).room.external_ids == {"T0THEM"}


async def test_member_becoming_a_guest_emits_a_change_for_each_of_their_rooms(driver, event_sink, send_and_receive):
    await send_and_receive(room="general")
    driver.team.users["U0BEN"]["is_restricted"] = True
    await driver.emit_event({"type": "user_change", "user": driver.team.users["U0BEN"]})
    await event_sink.wait_for_event(RoomChanged, 3)
    rooms = {changed.room.name: changed.room.external_ids for changed in event_sink.list_events(RoomChanged)}
    assert rooms == {name: {"U0BEN"} for name in ("general", "random", "secret")}


async def test_missed_channel_change_is_detected_from_the_next_event_hints(driver, adapter, send_and_receive):
    await send_and_receive(room="general")
    driver.get_channel("general").flags["is_private"] = True
    _, message = await send_and_receive(room="general")
    assert message.room.kind is (await adapter.fetch_room(message.channel_ref)).kind is CLOSED
    driver.get_channel("general").flags["is_ext_shared"] = True
    assert (await send_and_receive(room="general"))[1].room.external_ids


async def test_mention_without_hints_bypasses_the_channel_cache(driver, send_and_receive):
    await send_and_receive(room="general")
    driver.get_channel("general").flags["is_private"] = True
    driver.team.scopes.remove("groups:history")
    driver.slack.clock_offset_seconds += 3
    assert (await send_and_receive(room="general"))[1].room.kind is CLOSED


async def test_event_hint_overrides_a_stale_lookup(driver, event_sink, adapter):
    channel = driver.get_channel("general")
    await driver.emit_event(driver.insert_message(channel, "<@U0BOT> hi") | {"channel_type": "group"}, channel)
    assert event_sink.messages[0].room.kind is CLOSED


async def test_message_from_a_guest_marks_the_room_as_external(driver, send_and_receive):
    await send_and_receive(room="general")
    driver.get_channel("general").members.append("U0GUEST")
    assert (await send_and_receive(room="general", user="guest"))[1].room.external_ids == {"U0GUEST"}


async def test_change_without_an_event_is_detected_when_the_cache_expires(driver, adapter, send_and_receive):
    _, message = await send_and_receive(room="general")
    driver.get_channel("general").members.append("U0GUEST")
    driver.slack.clock_offset_seconds += ROOM_TTL_SECONDS
    assert (await adapter.fetch_room(message.channel_ref)).external_ids == {"U0GUEST"}
    driver.team.users["U0BEN"]["is_restricted"] = True
    driver.slack.clock_offset_seconds += USER_TTL_SECONDS
    assert (await adapter.fetch_room(message.channel_ref)).external_ids == {"U0GUEST", "U0BEN"}


async def test_large_channel_is_fetched_by_page_and_not_refetched_on_a_join(driver, event_sink, send_and_receive):
    names = [f"person{number}" for number in range(2500)]
    for name in names:
        driver.team.add_user(name, is_restricted=name == "person2400")
    driver.team.add_channel("all", ["ana", *names])
    assert (await send_and_receive(room="all"))[1].room.external_ids == {"U0PERSON2400"}
    driver.team.add_user("newcomer", is_restricted=True)
    await driver.join_channel("newcomer", "all")
    assert event_sink.list_events(RoomChanged)[0].room.external_ids == {"U0PERSON2400", "U0NEWCOMER"}
    methods = ("conversations.members", "users.list", "users.info")
    assert [driver.slack.count_calls(method) for method in methods] == [3, 3, 2]


async def test_concurrent_messages_share_lookups(driver, send_and_receive):
    await asyncio.gather(*(send_and_receive(room="general") for _ in range(20)))
    assert [driver.slack.count_calls(method) for method in ("conversations.info", "conversations.members")] == [1, 1]
    assert driver.slack.count_calls("users.info") <= len(driver.get_channel("general").members)


@pytest.mark.parametrize("fault", ["stall", 429, 500, "missing_scope"])
@pytest.mark.parametrize("method", ["conversations.info", "conversations.members", "users.info"])
async def test_failed_lookup_gives_an_unknown_room_before_the_ack_timeout(
    driver, send_and_receive, monkeypatch, method, fault
):
    monkeypatch.setattr(events, "EVENT_LOOKUP_TIMEOUT_SECONDS", 0.05)
    driver.slack.inject_fault(method, fault, times=9)
    driver.slack.inject_fault("users.list", fault, times=9)
    _, message = await send_and_receive(room="general")
    assert (message.room.kind, driver.unacknowledged_ids) == (RoomKind.UNKNOWN, [])
    assert method != "users.info" or message.author.member_type is MemberType.UNKNOWN


async def test_authors_beyond_the_users_info_rate_limit_are_resolved(driver, event_sink, adapter):
    names = [driver.team.add_user(f"p{number}")["name"] for number in range(110)]
    await asyncio.gather(*(driver.send_message("hello", user=name) for name in names))
    assert [message.author.member_type for message in event_sink.messages] == [MemberType.MEMBER] * len(names)


async def test_failed_lookup_is_not_cached(driver, send_and_receive):
    driver.slack.inject_fault("conversations.info", 500)
    assert [(await send_and_receive(room="general"))[1].room.kind for _ in range(2)] == [RoomKind.UNKNOWN, OPEN]


@pytest.mark.parametrize("is_org_wide", [False, True])
async def test_grid_workspace_is_the_organization_and_a_room_belongs_to_one_team(event_sink, is_org_wide):
    async with SlackDriver(enterprise="E0GRID") as driver:
        driver.team.is_org_wide = is_org_wide
        driver.team.add_user("sis", team_id="T0SISTER", enterprise_user={"enterprise_id": "E0GRID"})
        async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
            await driver.send_message("hi", room="general")
            await driver.run_command("memory show", room="general")
            [message], [command] = event_sink.messages, event_sink.commands
            assert message.channel_ref.workspace == "E0GRID"
            assert (message.room.kind, message.room.grid_team_id) == (OPEN, "T0TEAM")
            assert command.room == message.room == await adapter.fetch_room(message.channel_ref)
            assert [admin.name for admin in await adapter.list_admins("E0GRID")] == ["Root"]
            if not is_org_wide:
                await driver.send_message("hi", user="sis")
                assert event_sink.messages[1].author.member_type is MemberType.MEMBER
                assert event_sink.messages[1].room.grid_team_id == "T0SISTER"
            await driver.run_command("memory show")
            assert event_sink.commands[1].room.grid_team_id == "T0TEAM"
