import pytest
from structlog.testing import capture_logs

from adapters.discord import history
from tests.fakes.discord.state import FORUM, READ_HISTORY
from tests.fakes.event_sink import MessageIdRecorder

NOTES_FILES = [("notes.txt", "text/plain; charset=utf-8", b"some notes")]


def list_texts(thread_history):
    return [message.text for message in thread_history.messages]


async def test_long_thread_is_truncated_to_its_root_and_newest_replies(driver, adapter, ask_bot):
    root = await driver.send_message("the question", room="general", user="ben", mention=False)
    for number in range(59):
        await driver.send_message(f"reply {number}", parent=root, mention=False)
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root))[1], after="")

    assert list_texts(thread_history) == ["the question", *(f"reply {number}" for number in range(9, 59))]
    assert (thread_history.messages[0].name, thread_history.is_truncated) == ("Ben", True)


async def test_only_messages_after_the_given_id_are_read(driver, adapter, ask_bot):
    root = await driver.send_message("root", room="general", mention=False)
    _, first = await ask_bot(parent=root)
    async with adapter.open_reply(first, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        await reply.send_final_text("my answer")
    await driver.send_message(
        f"<@{driver.resolve_id('ana')}> look", parent=root, user="ben", mention=False, files=NOTES_FILES
    )
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root))[1], after=first.id)

    assert [(message.text, message.is_own_message) for message in thread_history.messages] == [
        ("my answer", True),
        ("@Ana look", False),
    ]
    assert (thread_history.messages[1].attachments[0].name, thread_history.is_truncated) == ("notes.txt", False)


async def test_text_in_embeds_and_layout_components_is_read(driver, adapter, ask_bot):
    embed = {"title": "Disk full", "fields": [{"name": "Host", "value": "db1"}], "footer": {"text": "monitor"}}
    layout = {"type": 17, "components": [{"type": 10, "content": "Page the DBA"}]}
    root = await driver.send_message(
        "", room="general", user="robot", mention=False, embeds=[embed], components=[layout]
    )
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root))[1], after="")
    assert list_texts(thread_history) == ["Disk full\nHost: db1\nmonitor\nPage the DBA"]


async def test_truncated_forum_post_keeps_its_title_and_first_message(driver, adapter, ask_bot, monkeypatch):
    monkeypatch.setattr(history, "MAX_MESSAGES_PER_THREAD", 1)
    driver.add_room("help", FORUM)
    driver.add_thread("Why is it slow?", "help")
    post = driver.rooms["Why is it slow?"]
    driver.state.add_message(post, driver.resolve_id("ben"), "Since Monday", id=post["id"])
    for text in ("same here", "and here"):
        await driver.send_message(text, room=post["name"], mention=False)
    thread_history = await adapter.fetch_thread_history((await ask_bot(room=post["name"]))[1], after="")
    assert list_texts(thread_history) == ["Why is it slow?\nSince Monday", "and here"]


async def test_forum_post_that_mentions_the_bot_includes_its_title(driver, ask_bot):
    driver.add_room("help", FORUM)
    driver.add_thread("Why is it slow?", "help")
    post = driver.rooms["Why is it slow?"]
    assert (await ask_bot("", room=post["name"], id=post["id"]))[1].text == "Why is it slow?"
    assert (await ask_bot("Since Monday", room=post["name"]))[1].text == "Since Monday"


async def test_reply_chain_skips_unrelated_messages(driver, adapter, ask_bot):
    chain = [None]
    for text in ("one", "two", "three"):
        chain.append(await driver.send_message(text, room="general", user="ben", mention=False, reply_to=chain[-1]))
        await driver.send_message("chatter", room="general", mention=False)
    _, message = await ask_bot(room="general", reply_to=chain[-1])

    assert list_texts(await adapter.fetch_thread_history(message, after="")) == ["one", "two", "three"]
    assert list_texts(await adapter.fetch_thread_history(message, after=chain[1].id)) == ["two", "three"]
    assert list_texts(await adapter.fetch_thread_history(message, after=chain[3].id)) == []

    await driver.delete_message(chain[2])
    thread_history = await adapter.fetch_thread_history(message, after="")
    assert (list_texts(thread_history), thread_history.is_truncated) == (["three"], True)


async def test_referenced_message_is_read_beyond_the_thread_limit(driver, adapter, ask_bot, monkeypatch):
    monkeypatch.setattr(history, "MAX_MESSAGES_PER_THREAD", 1)
    root = await driver.send_message("root", room="general", mention=False)
    early, *_ = [await driver.send_message(text, parent=root, mention=False) for text in ("early", "middle", "late")]
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root, reply_to=early))[1], after="")
    assert (list_texts(thread_history), thread_history.is_truncated) == (["root", "early", "late"], True)


async def test_long_reply_chain_is_truncated(driver, adapter, ask_bot):
    previous = None
    for number in range(21):
        previous = await driver.send_message(str(number), room="general", mention=False, reply_to=previous)
    thread_history = await adapter.fetch_thread_history((await ask_bot(room="general", reply_to=previous))[1], after="")
    assert (list_texts(thread_history), thread_history.is_truncated) == ([str(number) for number in range(1, 21)], True)


async def test_rate_limited_read_times_out_with_partial_history(driver, adapter, ask_bot, monkeypatch):
    monkeypatch.setattr(history, "HISTORY_TIMEOUT_SECONDS", 0.5)
    root = await driver.send_message("root", room="general", mention=False)
    await driver.send_message("reply", parent=root, mention=False)
    driver.inject_fault(f"GET .*/messages/{root.id}", 429, retry_after=25)
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root))[1], after="")
    assert (list_texts(thread_history), thread_history.is_truncated) == (["reply"], True)


async def test_forbidden_history_is_truncated_and_logged_once(driver, adapter, ask_bot):
    driver.set_overwrites("general", deny=["tactful"], permission=READ_HISTORY)
    _, message = await ask_bot(parent=await driver.send_message("root", room="general", mention=False))
    with capture_logs() as logs:
        thread_histories = [await adapter.fetch_thread_history(message, after=after) for after in ("1", "")]

    assert [(thread_history.messages, thread_history.is_truncated) for thread_history in thread_histories] == [
        ((), True)
    ] * 2
    assert ["Read Message History" in entry["fix"] for entry in logs] == [True]


@pytest.mark.parametrize("driver", [{"message_content": False}], indirect=True)
async def test_without_the_intent_history_omits_unreadable_messages(driver, adapter, ask_bot):
    root, _ = await ask_bot("root", room="general")
    await driver.send_message("hidden", parent=root, user="ben", mention=False)
    thread_history = await adapter.fetch_thread_history((await ask_bot(parent=root))[1], after="")
    assert (list_texts(thread_history), thread_history.is_truncated) == (["root"], True)
