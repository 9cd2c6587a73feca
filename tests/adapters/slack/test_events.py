import asyncio
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from adapters.contract.events import MembershipChanged, MemberType, Message, MessageDeleted, MessageEdited
from tests.fakes.slack.state import BOT_USER_ID, generate_ts
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("adapter")


def collect_ignore_reasons(logs):
    return {entry["reason"] for entry in logs if entry["event"] == "slack_event_ignored"}


async def test_duplicate_events_and_retries_of_a_mention_produce_equal_messages(driver, event_sink, send_and_receive):
    sent, message = await send_and_receive("hi", room="general")
    assert event_sink.messages == [message]
    await driver.emit_event(driver.get_channel("general").messages[sent.id], driver.get_channel("general"))
    assert event_sink.messages == [message, message]


async def test_mention_is_received_without_the_history_scope(driver, event_sink, send_and_receive):
    driver.team.scopes.remove("channels:history")
    sent, message = await send_and_receive("hi", room="general")
    await driver.edit_message(sent, "ho")
    assert (message.text, [edited.message.text for edited in event_sink.list_events(MessageEdited)]) == ("hi", ["ho"])


async def test_event_is_not_acknowledged_until_it_is_enqueued(driver, event_sink):
    driver.slack.delivery.ack_timeout_seconds = 0.05
    event_sink.enqueue_error = ConnectionError("Redis is down")
    with capture_logs():
        unacknowledged = await driver.send_message("one")
    driver.slack.delivery.ack_timeout_seconds = 3
    event_sink.enqueue_error = None
    await driver.send_message("two")
    assert driver.unacknowledged_ids == [unacknowledged.id]


async def test_conversation_key_is_shared_within_a_channel_thread_and_within_a_dm(send_and_receive):
    root, first = await send_and_receive(room="general")
    _, reply = await send_and_receive(parent=root, user="ben")
    _, another = await send_and_receive(room="general")
    assert first.conversation_key == reply.conversation_key != another.conversation_key
    assert first.channel_ref == reply.channel_ref

    top, top_level_message = await send_and_receive()
    _, threaded = await send_and_receive(parent=top)
    _, later = await send_and_receive()
    assert top_level_message.conversation_key == threaded.conversation_key == later.conversation_key


async def test_message_without_a_mention_makes_no_api_call_and_logs_the_reason(driver, event_sink):
    call_count = len(driver.slack.calls)
    with capture_logs() as logs:
        root = await driver.send_message("lunch?", room="general", mention=False)
        await driver.send_message("yes", parent=root, user="ben", mention=False)
    assert (event_sink.events, len(driver.slack.calls)) == ([], call_count)
    assert [
        (channel_ref.thread, user, is_group_dm) for channel_ref, user, is_group_dm in event_sink.subscription_queries
    ] == [(root.id, "U0BEN", False)]
    assert collect_ignore_reasons(logs) == {"it does not mention the bot", "the bot is not in this conversation"}


@pytest.mark.parametrize("raw", ["<@U0BEN> have a look", "cc <!subteam^S1|@ops>", "<!here> anyone?"])
async def test_message_that_mentions_others_is_ignored_in_a_subscribed_thread(
    driver, event_sink, send_and_receive, raw
):
    event_sink.subscribed = True
    root, message = await send_and_receive(room="general")
    await driver.send_message("", raw=raw, parent=root)
    assert (event_sink.messages, len(event_sink.subscription_queries)) == ([message], 1)


async def test_subscribed_group_dm_is_one_conversation_and_needs_no_mention(driver, event_sink, send_and_receive):
    driver.team.add_channel("trio", ["ana", "ben"], is_mpim=True, is_private=True)
    _, first = await send_and_receive(room="trio")
    event_sink.subscribed = True
    _, second = await send_and_receive(room="trio", user="ben", mention=False)
    assert first.conversation_key == second.conversation_key
    assert event_sink.subscription_queries == [(first.channel_ref, "U0BEN", True)]


@pytest.mark.parametrize("room", ["dm", "general"])
@pytest.mark.parametrize("fields", [{"bot_id": "B0OTHER"}, {"bot_id": "B0OTHER", "subtype": "bot_message"}])
async def test_bot_messages_produce_no_events_except_their_deletion(driver, event_sink, room, fields):
    event_sink.subscribed = True
    sent = await driver.send_message("hi", room=room, **fields)
    await driver.edit_message(sent, "ho")
    assert (event_sink.events, driver.unacknowledged_ids) == ([], [])
    await driver.delete_message(sent)
    assert [(type(event), event.message_id) for event in event_sink.events] == [(MessageDeleted, sent.id)]


@pytest.mark.parametrize(("user_id", "event_count"), [("USLACK", 0), ("USLACKBOT", 0), ("U0ANA", 1)])
async def test_slacks_own_notices_in_a_dm_are_ignored(driver, event_sink, user_id, event_count):
    await driver.send_notice("Ben archived a channel", user_id)
    assert len(event_sink.events) == event_count


async def test_link_unfurl_is_not_reported_as_an_edit(driver, event_sink, send_and_receive):
    sent, message = await send_and_receive("https://example.com", room="general")
    await driver.edit_message(sent, "see https://example.com")
    channel = driver.get_channel("general")
    before = channel.messages[sent.id]
    change = {"message": before | {"attachments": [{"title": "Example"}]}, "previous_message": before}
    await driver.emit_event({"type": "message", "subtype": "message_changed", "ts": generate_ts(), **change}, channel)
    assert [type(event) for event in event_sink.events] == [Message, MessageEdited]
    assert event_sink.events[1].message == replace(message, text="see https://example.com")


async def test_edit_reports_whether_it_addresses_the_bot(driver, event_sink):
    sent = await driver.send_message("teh", room="general", mention=False)
    await driver.edit_message(sent, "the", mention=False)
    await driver.edit_message(sent, "the")
    assert [edited.is_addressed for edited in event_sink.events] == [False, True]


async def test_tombstoned_thread_root_is_reported_as_a_deletion(driver, event_sink, send_and_receive):
    root, message = await send_and_receive(room="general")
    await send_and_receive(parent=root)
    await driver.delete_message(root)
    assert event_sink.events[-1] == MessageDeleted(message.channel_ref, root.id)


async def test_deletion_is_enqueued_after_its_message(driver, event_sink):
    driver.slack.inject_fault("users.info", 429)
    send_task = asyncio.create_task(driver.send_message("oops"))
    await wait_until(lambda: driver.slack.count_calls("users.info"))
    [ts] = driver.get_channel("dm").messages
    await driver.emit_event(
        {"type": "message", "subtype": "message_deleted", "deleted_ts": ts}, driver.get_channel("dm")
    )
    await send_task
    assert [type(event) for event in event_sink.events] == [Message, MessageDeleted]


async def test_text_is_converted_to_markdown_with_names_in_place_of_ids(send_and_receive):
    raw = (
        f"<@{BOT_USER_ID}>: ask <@U0BEN> in <#C0RANDOM|> or <!subteam^S1|@ops> about *this* ~one~, <https://a.example|it>"
        " &amp;lt; `*args* <http://b.example|b.example>` 2*3*4 <@U0NOBODY>"
    )
    shared = [{"is_share": True, "author_name": "Ben", "text": "a\nb"}]
    _, message = await send_and_receive(raw=raw, room="general", attachments=shared)
    assert message.text == (
        "ask @Ben in #random or @ops about **this** ~~one~~, [it](https://a.example)"
        " &lt; `*args* b.example` 2*3*4 @U0NOBODY\n\n> Ben: a\n> b"
    )


async def test_author_has_member_type_timezone_and_user_groups(driver, send_and_receive):
    driver.team.groups["S1"] = {"id": "S1", "name": "Ops", "users": ["U0ANA"]}
    _, message = await send_and_receive()
    author = message.author
    assert (author.name, author.member_type) == ("Ana", MemberType.MEMBER)
    assert (author.timezone, author.roles) == ("Europe/Lisbon", {"S1"})
    driver.team.groups["S1"]["users"] = []
    await driver.emit_event({"type": "subteam_members_changed", "subteam_id": "S1"})
    assert (await send_and_receive())[1].author.roles == frozenset()


async def test_deactivation_and_reactivation_are_reported(driver, event_sink):
    for deleted in (True, False):
        await driver.emit_event({"type": "user_change", "user": driver.team.users["U0BEN"] | {"deleted": deleted}})
    assert event_sink.events == [
        MembershipChanged("slack", "T0TEAM", is_active, "U0BEN") for is_active in (False, True)
    ]


async def test_only_revoking_the_bot_token_counts_as_an_uninstall(driver, event_sink):
    await driver.emit_event({"type": "tokens_revoked", "tokens": {"oauth": ["U0ANA"], "bot": []}})
    assert event_sink.events == []
    await driver.emit_event({"type": "tokens_revoked", "tokens": {"bot": [BOT_USER_ID]}})
    await driver.emit_event({"type": "app_uninstalled"})
    assert set(event_sink.events) == {MembershipChanged("slack", "T0TEAM", is_active=False)}


async def test_unknown_event_is_acknowledged_and_ignored(driver, event_sink):
    with capture_logs() as logs:
        assert await driver.emit_event({"type": "invented_next_year"})
    assert (event_sink.events, collect_ignore_reasons(logs)) == ([], {"it is of an unknown type, or lacks a field"})


ORIGINAL_MESSAGE = {
    "ts": "1700000000.000100",
    "user": "U0ANA",
    "text": f"<@{BOT_USER_ID}> hi",
    "thread_ts": "1700000000.000001",
}
EDITED_MESSAGE = ORIGINAL_MESSAGE | {"edited": {"ts": "1700000001.000000"}, "files": [{"id": "F1", "name": "a"}]}
EVENTS = [
    {"type": "message", "channel_type": "channel", **EDITED_MESSAGE},
    {"type": "app_mention", **EDITED_MESSAGE},
    {
        "type": "message",
        "subtype": "message_changed",
        "message": EDITED_MESSAGE,
        "previous_message": ORIGINAL_MESSAGE | {"text": ""},
    },
    {
        "type": "message",
        "subtype": "message_deleted",
        "deleted_ts": ORIGINAL_MESSAGE["ts"],
        "previous_message": ORIGINAL_MESSAGE,
    },
    {"type": "member_joined_channel", "user": "U0BEN"},
    {"type": "user_change", "user": {"id": "U0BEN", "team_id": "T0TEAM", "profile": {"real_name": "Ben"}}},
    {"type": "agent_session_stopped", "user": "U0ANA", "thread_ts": ORIGINAL_MESSAGE["ts"]},
    {"type": "app_home_opened", "user": "U0ANA", "tab": "home"},
]


def iterate_incomplete_copies(node):
    """Yield copies of `node` in which one field, at any depth, is missing or null."""
    if isinstance(node, list):
        yield from ([incomplete] for incomplete in iterate_incomplete_copies(node[0]))
    elif isinstance(node, dict):
        for name in node.keys() - {"type"}:
            yield {other: value for other, value in node.items() if other != name}
            yield from (node | {name: incomplete} for incomplete in (None, *iterate_incomplete_copies(node[name])))


async def test_event_missing_any_one_field_is_acknowledged_without_errors(driver, send_and_receive):
    driver.slack.delivery.ack_timeout_seconds = 1
    events = [
        incomplete for event in EVENTS for incomplete in iterate_incomplete_copies(event | {"channel": "C0GENERAL"})
    ]
    with capture_logs() as logs:
        acknowledged = await asyncio.gather(*map(driver.emit_event, events))
    assert [event for event, is_acknowledged in zip(events, acknowledged, strict=True) if not is_acknowledged] == []
    assert [entry for entry in logs if entry["log_level"] == "error"] == []
    assert (await send_and_receive("still there?"))[1].text == "still there?"
