from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs

from adapters.contract.events import ChannelRef, MembershipChanged, MessageDeleted, MessageEdited, MessagesDeleted
from adapters.discord import event_queue
from tests.fakes.discord.state import DISCORD_BOT_ID
from tests.fakes.driver import SentMessage
from tests.fakes.event_sink import MessageIdRecorder
from tests.support.waiting import wait_until

without_intent = pytest.mark.parametrize("driver", [{"message_content": False}], indirect=True)


@pytest.fixture
def wait_for_ignore_reason(adapter, event_sink):
    """Return a function that waits until a message is ignored, and returns the logged reason."""
    with capture_logs() as logs:

        async def wait_for_ignore_reason(sent):
            entries = await wait_until(lambda: [entry for entry in logs if entry.get("message") == sent.id])
            return entries[0]["reason"]

        yield wait_for_ignore_reason


async def send_reply(adapter, driver, sent, message):
    async with adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        await reply.send_final_text("An answer")
    return SentMessage(driver.list_reply_messages(sent)[0]["id"], "bot", sent.room, sent.thread)


async def test_ids_in_message_text_are_replaced_with_names(driver, ask_bot):
    ben, staff, random = map(driver.resolve_id, ("ben", "staff", "random"))
    sent, message = await ask_bot(f"ask <@{ben}> of <@&{staff}> in <#{random}> <:wave:123> at <t:0:R>", room="general")

    assert message.text == "ask @Ben of @staff in #random :wave: at 1970-01-01 00:00 UTC"
    assert (message.id, message.author.name) == (sent.id, "Ana")
    assert message.channel_ref == ChannelRef("discord", driver.server.id, driver.resolve_id("general"))


async def test_conversation_key_is_per_thread_per_dm_or_per_user_in_a_channel(ask_bot):
    root, first = await ask_bot(room="general")
    _, second = await ask_bot(room="general")
    _, by_ben = await ask_bot(room="general", user="ben")
    _, in_thread = await ask_bot(parent=root)
    _, by_ben_in_thread = await ask_bot(parent=root, user="ben")
    _, dm = await ask_bot()

    assert first.conversation_key == second.conversation_key
    assert in_thread.conversation_key == by_ben_in_thread.conversation_key
    assert len({message.conversation_key for message in (first, by_ben, in_thread, dm)}) == 4
    assert (in_thread.channel_ref.channel, in_thread.channel_ref.thread) == (first.channel_ref.channel, root.id)
    assert dm.channel_ref.workspace == "dm"


async def test_mention_of_the_bot_role_addresses_the_bot(driver, ask_bot):
    _, message = await ask_bot(f"<@&{driver.role_ids['tactful']}> hello", room="general", mention=False)
    assert message.text == "hello"


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("@everyone lunch", {"mention": False}, "it does not mention the bot"),
        ("hello", {"user": "robot"}, "it is from a bot"),
        ("hello", {"webhook_id": "5"}, "it is from a bot"),
        ("", {"type": 6}, "it is a system message"),
    ],
)
async def test_ignored_message_is_logged_with_a_reason(
    driver, event_sink, wait_for_ignore_reason, text, options, reason
):
    assert await wait_for_ignore_reason(await driver.send_message(text, room="general", **options)) == reason
    assert event_sink.events == []


async def test_reply_to_the_bot_needs_no_mention(driver, adapter, ask_bot):
    bot_message = await send_reply(adapter, driver, *await ask_bot(room="general"))
    _, message = await ask_bot("and then?", room="general", user="ben", mention=False, reply_to=bot_message)
    assert (message.text, message.reply_to_id) == ("and then?", bot_message.id)


async def test_thread_follow_up_requires_a_subscription(driver, event_sink, ask_bot, wait_for_ignore_reason):
    root, _ = await ask_bot(room="general")
    assert "not subscribed" in await wait_for_ignore_reason(
        await driver.send_message("one", parent=root, mention=False)
    )
    event_sink.subscribed = True
    _, message = await ask_bot("two", parent=root, mention=False)

    assert message.text == "two"
    assert event_sink.subscription_queries == [(message.channel_ref, driver.resolve_id("ana"), False)] * 2


async def test_message_to_another_user_is_ignored_after_the_subscription_query(
    driver, event_sink, wait_for_ignore_reason
):
    event_sink.subscribed = True
    root = await driver.send_message("root", room="general", mention=False)
    to_ana = await driver.send_message(
        f"<@{driver.resolve_id('ana')}> have a look", parent=root, user="ben", mention=False
    )
    to_ben = await driver.send_message("will do", parent=root, mention=False, reply_to=to_ana)

    assert await wait_for_ignore_reason(to_ana) == await wait_for_ignore_reason(to_ben) == "it addresses somebody else"
    assert [user for _, user, _ in event_sink.subscription_queries] == [
        driver.resolve_id("ben"),
        driver.resolve_id("ana"),
    ]


@without_intent
async def test_without_the_intent_mentions_and_dms_work_and_follow_ups_are_ignored(
    driver, event_sink, ask_bot, wait_for_ignore_reason
):
    event_sink.subscribed = True
    root, mention = await ask_bot("one", room="general")
    _, dm = await ask_bot("two")

    assert (mention.text, dm.text) == ("one", "two")
    assert "Message Content" in await wait_for_ignore_reason(
        await driver.send_message("three", parent=root, mention=False)
    )


async def test_forwarded_message_is_quoted(ask_bot):
    forwarded = {"type": 0, "content": "disk full\non db1", "embeds": [], "attachments": []}
    forwarded |= {"timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None}
    _, message = await ask_bot("", message_snapshots=[{"message": forwarded}])
    assert message.text == "> Forwarded:\n> disk full\n> on db1"


async def test_only_a_change_of_text_is_an_edit(driver, event_sink, ask_bot):
    sent, message = await ask_bot("see https://example.org", room="general")
    driver.update_message(sent, embeds=[{"title": "Example"}])
    await driver.edit_message(sent, "see this")
    driver.update_message(sent, pinned=True)
    await ask_bot(room="general")

    (edited,) = event_sink.list_events(MessageEdited)
    assert (edited.message.text, edited.message.at, edited.is_addressed) == ("see this", message.at, True)


async def test_pinning_an_uncached_message_with_an_old_edit_is_ignored(driver, wait_for_ignore_reason):
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    old = driver.state.add_message(
        driver.rooms["general"], driver.resolve_id("ana"), f"<@{DISCORD_BOT_ID}>", edited_timestamp=yesterday
    )
    sent = SentMessage(old["id"], "ana", "general")
    driver.update_message(sent, pinned=True)
    assert await wait_for_ignore_reason(sent) == "its edit is old"


@without_intent
async def test_edit_can_add_or_remove_the_mention(driver, event_sink, adapter):
    sent = await driver.send_message("hello", room="general", mention=False)
    await driver.edit_message(sent, "hello")
    await driver.edit_message(sent, "hello", mention=False)
    await event_sink.wait_for_event(MessageEdited, 2)

    assert [(event.message.text, event.is_addressed) for event in event_sink.events] == [("hello", True), ("", False)]


async def test_deletions_have_the_channel_ref_of_the_message(driver, event_sink, ask_bot):
    root, _ = await ask_bot(room="general")
    sent, message = await ask_bot(parent=root)
    await driver.delete_message(sent)
    driver.gateway.dispatch_channel_event(
        driver.state.channels[root.id], "MESSAGE_DELETE_BULK", lambda _: {"ids": ["7", "8"]}
    )
    await event_sink.wait_for_event(MessagesDeleted)

    assert event_sink.list_events(MessageDeleted | MessagesDeleted) == [
        MessageDeleted(message.channel_ref, sent.id),
        MessagesDeleted(message.channel_ref, ("7", "8")),
    ]


async def test_removal_from_a_server_is_reported_and_an_outage_is_not(driver, event_sink, adapter):
    server = driver.server
    driver.gateway.dispatch_event("GUILD_DELETE", {"id": server.id, "unavailable": True})
    driver.gateway.dispatch_event("GUILD_CREATE", driver.state.serialize_full_server(server) | {"unavailable": False})
    driver.set_installed(server, False)
    driver.set_installed(server, True)
    await event_sink.wait_for_event(MembershipChanged, 2)

    assert event_sink.events == [
        MembershipChanged("discord", server.id, False),
        MembershipChanged("discord", server.id, True),
    ]


async def test_messages_keep_their_order_while_enqueue_fails(driver, event_sink, adapter):
    event_sink.enqueue_error = ConnectionError()
    with capture_logs() as logs:
        for number in range(10):
            await driver.send_message(str(number))
        await wait_until(lambda: any(entry["event"] == "discord_event_retry_scheduled" for entry in logs))
    event_sink.enqueue_error = None
    await event_sink.wait_for_event(count=10)

    assert [message.text for message in event_sink.messages] == list("0123456789")


async def test_author_is_notified_when_a_message_is_dropped(driver, event_sink, ask_bot, monkeypatch):
    monkeypatch.setattr(event_queue, "RETRY_TIMEOUT_SECONDS", 0)
    event_sink.enqueue_error = ConnectionError()
    sent = await driver.send_message("lost")
    (notice,) = await wait_until(lambda: driver.list_replies(sent))
    event_sink.enqueue_error = None

    assert "send it again" in notice
    assert (await ask_bot("next"))[1].text == "next"


async def test_malformed_and_unknown_events_do_not_close_the_connection(driver, event_sink, ask_bot):
    sent, _ = await ask_bot(room="general")
    payload = driver.get_message(sent) | {"guild_id": driver.server.id}
    driver.gateway.dispatch_event("SOMETHING_NEW", {})
    for event in ("MESSAGE_CREATE", "MESSAGE_UPDATE", "MESSAGE_DELETE", "CHANNEL_UPDATE", "INTERACTION_CREATE"):
        for field in payload:
            driver.gateway.dispatch_event(event, {key: value for key, value in payload.items() if key != field})
            driver.gateway.dispatch_event(event, payload | {field: None})
    await driver.send_message("still here", room="general")

    await wait_until(lambda: "still here" in [message.text for message in event_sink.messages])
    assert (driver.gateway.identify_count, driver.gateway.resume_count) == (1, 0)
