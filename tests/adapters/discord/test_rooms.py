import pytest

from adapters.contract.events import ChannelRef, RoomChanged, RoomKind
from tests.fakes.discord.state import (
    CONNECT,
    DEFAULT_PERMISSIONS,
    FORUM,
    MANAGE_SERVER,
    PRIVATE_THREAD,
    SEND_MESSAGES,
    VIEW_CHANNEL,
    VOICE,
)


@pytest.fixture
def apply_overwrites(driver, event_sink, adapter):
    """Return a function that replaces a channel's overwrites, and returns the room that the adapter reports."""

    async def apply_overwrites(name, **overwrites):
        count = len(event_sink.list_events(RoomChanged)) + 1
        driver.set_overwrites(name, **overwrites)
        changed = await event_sink.wait_for_event(RoomChanged, count)
        assert await adapter.fetch_room(changed.channel_ref) == changed.room
        return changed.room

    return apply_overwrites


@pytest.mark.parametrize(
    ("overwrites", "kind", "reason"),
    [
        ({}, RoomKind.OPEN, "everyone in the server can read this channel"),
        (
            {"deny": ["everyone"], "allow": ["staff", "tactful"]},
            RoomKind.CLOSED,
            "only some roles or people can read this channel",
        ),
        ({"deny": ["managers"]}, RoomKind.CLOSED, "this channel is hidden from the managers role"),
        ({"deny": ["ben"]}, RoomKind.CLOSED, "this channel is hidden from some people"),
        ({"deny": ["tactful"]}, RoomKind.UNKNOWN, "Discord would not say who can read this channel"),
    ],
)
async def test_channel_is_open_only_if_no_member_is_excluded(apply_overwrites, overwrites, kind, reason):
    room = await apply_overwrites("general", **overwrites)
    assert (room.kind, room.reason) == (kind, reason)


async def test_hiding_a_channel_from_another_bot_does_not_close_it(driver, apply_overwrites):
    role = driver.state.add_role(driver.server, "music", managed=True, tags={"bot_id": driver.resolve_id("robot")})
    driver.dispatch_guild_event("GUILD_ROLE_CREATE", {"guild_id": driver.server.id, "role": role})
    assert (await apply_overwrites("general", deny=[role["id"]])).kind is RoomKind.OPEN


async def test_configured_role_replaces_everyone(driver, event_sink, apply_overwrites):
    event_sink.everyone_role_id = driver.role_ids["staff"]
    staff_access = {"allow": ["staff", "tactful"]}

    staff_room = await apply_overwrites("general", deny=["everyone", "managers"], **staff_access)
    assert (staff_room.kind, staff_room.external_ids) == (RoomKind.OPEN, frozenset())
    assert (await apply_overwrites("general", deny=["everyone", "ben"], **staff_access)).kind is RoomKind.CLOSED
    assert (await apply_overwrites("general", deny=["everyone"], allow=["tactful"])).kind is RoomKind.CLOSED


async def test_readers_without_the_configured_role_are_external(driver, event_sink, apply_overwrites):
    event_sink.everyone_role_id = driver.role_ids["staff"]
    assert (await apply_overwrites("general")).external_ids == {driver.server.id}


async def test_private_thread_inherits_external_readers(driver, event_sink, ask_bot):
    event_sink.everyone_role_id = driver.role_ids["staff"]
    driver.add_thread("ticket", "general", private=True)
    driver.add_thread("side-thread", "secret", private=True)
    assert [(await ask_bot(room=name))[1].room.external_ids for name in ("ticket", "side-thread")] == [
        {driver.server.id},
        set(),
    ]


@pytest.mark.parametrize("admitted", ["newcomer", "applicants", "ana", "root", "managers", "guest"])
async def test_a_ticket_channel_counts_only_unverified_readers_as_external(
    driver, event_sink, apply_overwrites, admitted
):
    event_sink.everyone_role_id = driver.role_ids["staff"]
    role = driver.state.add_role(driver.server, "applicants")
    driver.role_ids["applicants"] = role["id"]
    driver.dispatch_guild_event("GUILD_ROLE_CREATE", {"guild_id": driver.server.id, "role": role})
    driver.user_ids["newcomer"] = driver.state.add_user("newcomer")
    driver.server.members[driver.user_ids["newcomer"]] = [role["id"]]
    expected_ids = {driver.resolve_id(admitted)} if admitted in ("newcomer", "applicants") else set()

    room = await apply_overwrites("general", deny=["everyone"], allow=["tactful", admitted])
    assert (room.kind, room.external_ids) == (RoomKind.CLOSED, expected_ids)

    driver.add_thread("ticket", "random", private=True)
    driver.set_overwrites("random", deny=["everyone"], allow=["tactful", "staff", admitted])
    await event_sink.wait_for_event(RoomChanged, 3)
    assert {event.room.name: event.room.external_ids for event in event_sink.events[1:]} == {
        "random": expected_ids,
        "ticket": expected_ids,
    }


async def test_without_a_configured_role_no_reader_is_external(driver, apply_overwrites):
    driver.server.members[driver.resolve_id("ben")] = []
    room = await apply_overwrites("general", deny=["everyone"], allow=["tactful", "staff", "ben"])
    assert room.external_ids == set()


async def test_voice_channel_is_closed_without_connect_permission(driver, apply_overwrites):
    driver.add_room("huddle", VOICE)
    assert (await apply_overwrites("huddle")).kind is RoomKind.OPEN
    assert (await apply_overwrites("huddle", deny=["everyone"], permission=CONNECT)).kind is RoomKind.CLOSED


async def test_only_a_private_thread_is_a_separate_room(driver, ask_bot):
    driver.add_room("help", FORUM)
    driver.add_thread("post", "help")
    driver.add_thread("side-thread", "secret")
    driver.add_thread("private-thread", "general", private=True)
    rooms = [(await ask_bot(room=name))[1].room for name in ("post", "side-thread", "private-thread")]

    assert [(room.id, room.kind) for room in rooms] == [
        (driver.resolve_id("help"), RoomKind.OPEN),
        (driver.resolve_id("secret"), RoomKind.CLOSED),
        (driver.resolve_id("private-thread"), RoomKind.CLOSED),
    ]


async def test_uncached_private_thread_is_fetched(driver, ask_bot):
    thread = driver.state.add_thread(driver.rooms["general"], "old", PRIVATE_THREAD, driver.state.generate_snowflake())
    driver.rooms["old"] = thread
    _, message = await ask_bot(room="old")
    assert message.channel_ref.thread == thread["id"]
    assert (message.room.id, message.room.kind) == (thread["id"], RoomKind.CLOSED)


async def test_message_uses_the_permissions_from_when_it_arrived(driver, event_sink, adapter):
    await driver.send_message("between us", room="secret")
    await driver.set_private("secret", False)

    assert (await event_sink.wait_for_event(RoomChanged)).room.kind is RoomKind.OPEN
    assert event_sink.messages[0].room.kind is RoomKind.CLOSED


async def test_change_to_a_role_is_reported_for_every_channel(driver, event_sink, adapter):
    driver.set_role("managers", MANAGE_SERVER | SEND_MESSAGES)
    driver.set_role("everyone", DEFAULT_PERMISSIONS & ~VIEW_CHANNEL)
    await event_sink.wait_for_event(RoomChanged, 3)
    assert sorted((event.room.name, event.room.kind) for event in event_sink.events) == [
        (name, RoomKind.CLOSED) for name in ("general", "random", "secret")
    ]


async def test_change_to_a_thread_is_reported(driver, event_sink, adapter):
    driver.add_thread("private-thread", "general", private=True)
    thread = driver.rooms["private-thread"]
    thread["thread_metadata"]["archived"] = True
    driver.dispatch_guild_event("THREAD_UPDATE", thread)
    assert (await event_sink.wait_for_event(RoomChanged)).room.id == thread["id"]


async def test_room_that_cannot_be_looked_up_is_unknown(driver, adapter):
    general = driver.resolve_id("general")
    driver.inject_fault("GET /channels/6$", 503)
    id_tuples = [
        (driver.server.id, "5"),
        (driver.server.id, "6"),
        (driver.server.id, general, "7"),
        ("8", general),
        ("x", "y"),
    ]
    for ids in id_tuples:
        assert (await adapter.fetch_room(ChannelRef("discord", *ids))).kind is RoomKind.UNKNOWN
