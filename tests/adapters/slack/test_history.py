import pytest

from adapters.slack import history
from adapters.slack.history import MAX_HISTORY_MESSAGES
from tests.fakes.driver import SentMessage

NOTES_FILE = ("notes.txt", "text/plain", b"0123456789")


def insert_thread(driver, reply_count, **root_fields):
    channel = driver.get_channel("general")
    root = SentMessage(
        driver.insert_message(channel, "the question", user="ben", **root_fields)["ts"], "ben", "general"
    )
    for number in range(1, reply_count + 1):
        driver.insert_message(channel, f"reply {number}", parent=root)
    return root


@pytest.mark.parametrize("reply_count", [59, 1200])
async def test_long_thread_is_truncated_to_its_root_and_newest_replies(driver, adapter, send_and_receive, reply_count):
    _, message = await send_and_receive(parent=insert_thread(driver, reply_count))
    thread_history = await adapter.fetch_thread_history(message, after="")
    newest = [f"reply {number}" for number in range(reply_count - MAX_HISTORY_MESSAGES + 2, reply_count + 1)]
    assert ([entry.text for entry in thread_history.messages], thread_history.is_truncated) == (
        ["the question", *newest],
        True,
    )


async def test_alert_text_is_extracted_from_attachments_and_blocks(driver, adapter, send_and_receive):
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": "Disk full"}},
        {"type": "section", "fields": [{"type": "mrkdwn", "text": "Owner: <@U0ROOT>"}]},
        {"type": "actions", "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Ack"}}]},
    ]
    attachments = [
        {"title": "db-1", "text": "97% &gt; 95%", "fields": [{"title": "Zone", "value": "eu"}], "fallback": "db-1…"},
        {"fallback": "Only a fallback"},
    ]
    bot_fields = {"bot_id": "B0PAGER", "username": "Pager", "raw": ""}
    _, message = await send_and_receive(
        parent=insert_thread(driver, 0, blocks=blocks, attachments=attachments, **bot_fields)
    )
    [alert] = (await adapter.fetch_thread_history(message, after="")).messages
    assert alert.name == "Pager"
    assert alert.text.split("\n") == ["Disk full", "Owner: @Root", "db-1", "97% > 95%", "Zone", "eu", "Only a fallback"]


async def test_history_contains_the_messages_between_two_mentions(driver, adapter, send_and_receive, id_recorder):
    root, first = await send_and_receive("first", room="general")
    async with adapter.open_reply(first, message_ids=(), save_message_ids=id_recorder) as reply:
        await reply.send_final_text("If a < b")
    await driver.send_message("not for the bot", user="ben", parent=root, mention=False, files=[NOTES_FILE])
    _, second = await send_and_receive("second", parent=root)
    await driver.send_message("too late", user="ben", parent=root, mention=False)
    bot_reply, unaddressed = (await adapter.fetch_thread_history(second, after=first.id)).messages
    assert (bot_reply.text, bot_reply.is_own_message) == ("If a < b", True)
    assert (unaddressed.name, unaddressed.text, unaddressed.is_own_message) == ("Ben", "not for the bot", False)
    assert unaddressed.attachments[0].name == "notes.txt"


async def test_group_dm_history_is_fetched_and_a_new_thread_makes_no_api_call(driver, adapter, send_and_receive):
    for room in ("dm", "general"):
        assert (await adapter.fetch_thread_history((await send_and_receive(room=room))[1], after="")).messages == ()
    assert driver.slack.count_calls("conversations.history") + driver.slack.count_calls("conversations.replies") == 0

    driver.team.add_channel("trio", ["ana", "ben"], is_mpim=True, is_private=True)
    for text in ("one", "two"):
        await driver.send_message(text, room="trio", user="ben", mention=False)
    thread_history = await adapter.fetch_thread_history((await send_and_receive(room="trio"))[1], after="")
    assert [entry.text for entry in thread_history.messages] == ["one", "two"]


@pytest.mark.parametrize("fault", [429, 500, "stall", "missing_scope"])
async def test_failed_history_fetch_returns_truncated_without_waiting(
    driver, adapter, send_and_receive, monkeypatch, fault
):
    monkeypatch.setattr(history, "HISTORY_TIMEOUT_SECONDS", 0.05)
    driver.slack.inject_fault("conversations.replies", fault)
    thread_history = await adapter.fetch_thread_history(
        (await send_and_receive(parent=insert_thread(driver, 2)))[1], after=""
    )
    assert (thread_history.messages, thread_history.is_truncated) == ((), True)


async def test_unlisted_app_keeps_the_single_page_that_its_rate_limit_allows(driver, adapter, send_and_receive):
    driver.team.is_unlisted = True
    _, message = await send_and_receive(parent=insert_thread(driver, 40))
    thread_history = await adapter.fetch_thread_history(message, after="")
    assert (thread_history.messages[0].text, len(thread_history.messages), thread_history.is_truncated) == (
        "the question",
        16,
        True,
    )
    await adapter.fetch_thread_history(message, after="")
    assert driver.slack.rate_limited_methods == ["conversations.replies"]
