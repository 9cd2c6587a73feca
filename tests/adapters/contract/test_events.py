"""The contract of every adapter for events, rooms, members, thread history and attachments."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from adapters.contract.events import MemberType, Message, MessageDeleted, MessageEdited, RoomChanged, RoomKind
from adapters.contract.protocols import PlatformRefusedError
from tests.support.adapter_harness import on_chat_platforms
from tests.support.waiting import wait_until


async def test_a_message_arrives_once_with_its_text_owner_and_room_kind(harness, driver):
    text = "is 1 < 2 & `a > b` naïve? 🙂"
    for room, kind in (("dm", RoomKind.DM), ("general", RoomKind.OPEN), ("secret", RoomKind.CLOSED)):
        _, message = await harness.complete_exchange(text, room=room)
        channel_ref = message.channel_ref
        assert (message.text, message.room.kind) == (text, kind)
        assert f"{channel_ref.platform}:{channel_ref.workspace}:{message.author.id}" == driver.get_owner("ana", room)
        assert await harness.adapter.fetch_room(channel_ref) == message.room
        assert message.at.tzinfo
        type_adapter = TypeAdapter(Message)
        assert type_adapter.validate_json(type_adapter.dump_json(message)) == message
    assert (
        len({message.conversation_key for message in harness.event_sink.messages})
        == len(harness.event_sink.messages)
        == 3
    )


async def test_each_users_dm_is_one_separate_conversation(harness):
    first, second, other = [(await harness.complete_exchange(user=user))[1] for user in ("ana", "ana", "ben")]
    assert first.id != second.id
    assert first.conversation_key == second.conversation_key != other.conversation_key
    assert first.room.id == second.room.id != other.room.id


async def test_admins_are_distinguished_from_members(harness):
    _, member = await harness.complete_exchange(room="general")
    _, admin = await harness.complete_exchange(user="root", room="general")
    assert (member.author.member_type, admin.author.member_type) == (MemberType.MEMBER, MemberType.ADMIN)
    assert [admin_member.id for admin_member in await harness.adapter.list_admins(admin.channel_ref.workspace)] == [
        admin.author.id
    ]


async def test_a_room_that_cannot_be_looked_up_is_unknown(harness):
    _, message = await harness.receive_message(room="general")
    room = await harness.adapter.fetch_room(replace(message.channel_ref, channel="404", thread=""))
    assert room.kind is RoomKind.UNKNOWN


@on_chat_platforms
async def test_only_messages_addressed_to_the_bot_are_enqueued(harness, driver):
    await driver.send_message("between us", room="general", mention=False)
    root, _ = await harness.receive_message("root", room="general")
    await driver.send_message("still between us", parent=root, mention=False)
    await wait_until(lambda: harness.event_sink.subscription_queries)
    harness.event_sink.subscribed = True
    await harness.receive_message("follow-up", parent=root, mention=False)
    assert [message.text for message in harness.event_sink.messages] == ["root", "follow-up"]


@on_chat_platforms
async def test_edits_and_deletions_are_enqueued_except_the_bots_own_edits(harness, driver):
    sent, message = await harness.complete_exchange("teh", room="general")
    await driver.edit_message(sent, "the")
    edited = await harness.event_sink.wait_for_event(MessageEdited)
    assert (edited.message, edited.is_addressed) == (replace(message, text="the"), True)
    await driver.delete_message(sent)
    deleted = await harness.event_sink.wait_for_event(MessageDeleted)
    assert (deleted.channel_ref.channel, deleted.message_id) == (message.channel_ref.channel, message.id)
    assert {event.message.id for event in harness.event_sink.list_events(MessageEdited)} == {message.id}
    assert harness.event_sink.messages == [message]


@on_chat_platforms
async def test_a_room_that_becomes_private_is_reported_as_closed(harness, driver):
    _, message = await harness.receive_message(room="general")
    await driver.set_private("general", True)
    changed = await harness.event_sink.wait_for_event(RoomChanged)
    assert (changed.room.id, changed.room.kind) == (message.room.id, RoomKind.CLOSED)
    assert (await harness.adapter.fetch_room(message.channel_ref)).kind is RoomKind.CLOSED


@on_chat_platforms
async def test_a_guest_is_never_a_member(harness):
    _, message = await harness.receive_message(user="guest")
    assert message.author.member_type in {MemberType.EXTERNAL, MemberType.UNSERVED}


@on_chat_platforms
async def test_thread_history_contains_the_earlier_messages(harness, driver):
    root = await driver.send_message("the question", user="ben", room="general", mention=False)
    await driver.send_message("an aside", user="root", parent=root, mention=False)
    _, message = await harness.receive_message("well?", parent=root)
    history = await harness.adapter.fetch_thread_history(message, after="")
    assert [(entry.user, entry.text) for entry in history.messages] == [
        (harness.get_user_id("ben"), "the question"),
        (harness.get_user_id("root"), "an aside"),
    ]
    assert not history.is_truncated
    assert (await harness.adapter.fetch_thread_history(message, after=root.id)).messages == history.messages[1:]


@on_chat_platforms
async def test_a_file_is_downloaded_only_within_the_size_limit(harness):
    _, message = await harness.receive_message(files=[("notes.txt", "text/plain", b"0123456789")])
    [file] = message.attachments
    assert (file.name, file.size, file.message_id) == ("notes.txt", 10, message.id)
    assert await harness.adapter.download_attachment(message.channel_ref, file, max_bytes=10) == b"0123456789"
    with pytest.raises(PlatformRefusedError):
        await harness.adapter.download_attachment(message.channel_ref, replace(file, size=1), max_bytes=9)


@on_chat_platforms
async def test_nothing_is_downloaded_from_another_host(harness):
    _, message = await harness.receive_message(files=[("notes.txt", "text/plain", b"x")])
    connections = []
    async with await asyncio.start_server(lambda _, writer: connections.append(writer.close()), "127.0.0.1") as other:
        url = f"http://127.0.0.1:{other.sockets[0].getsockname()[1]}/notes.txt"
        with pytest.raises(PlatformRefusedError):
            await harness.adapter.download_attachment(
                message.channel_ref, replace(message.attachments[0], url=url), max_bytes=9
            )
    assert connections == []


@on_chat_platforms
async def test_fetched_member_has_the_type_of_that_members_messages(harness):
    _, message = await harness.receive_message(room="general")
    stale_member = replace(message.author, member_type=MemberType.UNKNOWN)
    member = await harness.adapter.fetch_member(message.channel_ref, stale_member)
    assert (member.id, member.member_type) == (message.author.id, message.author.member_type)
