import asyncio

import aiohttp
import pytest
from structlog.testing import capture_logs

from adapters.contract.events import StopRequested
from adapters.contract.protocols import PlatformRefusedError, ReplyStoppedError
from adapters.discord import reply as discord_reply
from adapters.discord import sdk_patches
from adapters.streaming import paged_reply
from tests.fakes.discord.state import ATTACH_FILES, READ_HISTORY, SEND_MESSAGES
from tests.fakes.event_sink import MessageIdRecorder
from tests.support.waiting import wait_until

LONG_TEXT = "\n\n".join(f"Paragraph {number}. " + "word " * 150 for number in range(20))


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(discord_reply, "PREVIEW_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(paged_reply, "RETRY_DELAYS_SECONDS", (0.01,) * 3)


@pytest.fixture
def open_reply(adapter):
    def open_reply(message, message_ids=(), recorder=None):
        return adapter.open_reply(message, message_ids=message_ids, save_message_ids=recorder or MessageIdRecorder())

    return open_reply


@pytest.fixture
def send_reply(open_reply):
    async def send_reply(message, text, footer=""):
        async with open_reply(message) as reply:
            await reply.send_final_text(text, footer=footer)

    return send_reply


async def test_reply_shows_typing_then_previews_then_final_text_in_one_message(driver, ask_bot, open_reply):
    sent, message = await ask_bot(room="general")
    async with open_reply(message) as reply:
        await wait_until(lambda: driver.list_calls("POST", "/typing"))
        reply.append_text("Hello")
        await wait_until(lambda: driver.list_replies(sent) == ["Hello"])
        reply.append_text(" @every")
        reply.append_text("one at https://example.org")
        await wait_until(lambda: "example" in driver.list_replies(sent)[0])
        await reply.send_final_text(f"Hello <@{driver.resolve_id('ben')}> at https://example.org", footer="Saved")

    assert driver.list_replies(sent) == [f"Hello <@{driver.resolve_id('ben')}> at https://example.org\n-# Saved"]


async def test_typing_shows_again_while_a_tool_runs(driver, ask_bot, open_reply):
    sent, message = await ask_bot()
    async with open_reply(message) as reply:
        reply.append_text("Let me look.")
        await wait_until(lambda: driver.list_replies(sent))
        typing_count = len(driver.list_calls("POST", "/typing"))
        reply.show_activity("Searching memory")
        await wait_until(lambda: len(driver.list_calls("POST", "/typing")) > typing_count)


async def test_only_the_author_can_stop_and_the_final_text_removes_the_button(driver, event_sink, ask_bot, open_reply):
    sent, message = await ask_bot(room="general")
    async with open_reply(message) as reply:
        reply.append_text("Once upon")
        assert await driver.click_stop(sent, user="ben") == "Only the person who asked can use that button or menu."
        reply.append_text(" a time")
        assert await driver.click_stop(sent) == ""
        await event_sink.wait_for_event(StopRequested)
        with pytest.raises(ReplyStoppedError):
            reply.append_text(" there")
        await reply.send_final_text("Once upon")

    assert event_sink.list_events(StopRequested) == [
        StopRequested(message.channel_ref, message.conversation_key, message.author.id)
    ]
    assert [post["components"] for post in driver.list_reply_messages(sent)] == [[]]


async def test_multi_page_reply_is_posted_in_full(driver, ask_bot, send_reply):
    sent, message = await ask_bot()
    await send_reply(message, LONG_TEXT[:5000])
    assert " ".join(driver.list_replies(sent)).split() == LONG_TEXT[:5000].split()
    assert not any(post["attachments"] for post in driver.list_reply_messages(sent))


async def test_reply_over_the_page_limit_is_attached_as_a_file(driver, ask_bot, open_reply):
    sent, message = await ask_bot()
    async with open_reply(message) as reply:
        reply.append_text(LONG_TEXT)
        await wait_until(lambda: len(driver.list_replies(sent)) == 3)
        await reply.send_final_text(LONG_TEXT, footer="Saved")

    *_, last = posts = driver.list_reply_messages(sent)
    assert len(posts) == 3
    assert driver.list_attachments(last) == [("answer.md", LONG_TEXT.encode())]
    assert last["content"].endswith("-# The whole answer is in the file.\n-# Saved")


async def test_long_reply_uses_more_messages_without_attach_permission(driver, ask_bot, send_reply):
    driver.set_overwrites("general", deny=["tactful"], permission=ATTACH_FILES)
    sent, message = await ask_bot(room="general")
    await send_reply(message, LONG_TEXT)
    assert " ".join(driver.list_replies(sent)).split() == LONG_TEXT.split()


async def test_message_with_an_unsaved_id_is_reused_and_not_duplicated(driver, ask_bot, open_reply, send_reply):
    sent, message = await ask_bot()
    async with open_reply(message) as crashed_reply:
        crashed_reply.append_text("Half")
        await wait_until(lambda: driver.list_replies(sent))
    await send_reply(message, "Whole")
    assert driver.list_replies(sent) == ["Whole"]


@pytest.mark.parametrize("is_saved", [True, False])
async def test_deleted_preview_is_posted_again(driver, ask_bot, open_reply, is_saved):
    sent, message = await ask_bot()
    recorder = MessageIdRecorder()
    async with open_reply(message, recorder=recorder) as reply:
        reply.append_text("Half")
        await wait_until(lambda: recorder.message_ids)
    driver.rest.remove_message(driver.get_channel("dm"), recorder.message_ids[0])
    async with open_reply(message, recorder.message_ids if is_saved else ()) as reply:
        await reply.send_final_text("Whole")
    assert driver.list_replies(sent) == ["Whole"]


@pytest.mark.parametrize("fault", [429, 500, 503, "lost", "stall"])
async def test_final_text_is_posted_once_despite_a_fault(driver, ask_bot, send_reply, monkeypatch, fault):
    sent, message = await ask_bot()
    monkeypatch.setattr(sdk_patches, "HTTP_TIMEOUT", aiohttp.ClientTimeout(sock_read=0.3))
    injected_fault = driver.inject_fault("POST .*/messages", fault)
    await send_reply(message, "Done")
    assert (driver.list_replies(sent), injected_fault.remaining_count) == (["Done"], 0)


async def test_call_cancelled_during_a_global_limit_does_not_block_later_ones(driver, ask_bot, open_reply):
    sent, message = await ask_bot()
    driver.inject_fault("/typing", 429, retry_after=20, is_global=True)
    async with open_reply(message) as reply:
        await wait_until(lambda: any(call.status == 429 for call in driver.traffic.calls))
        await driver.run_command("memory show")
        async with asyncio.timeout(10):
            await reply.send_final_text("Done")
    assert driver.list_replies(sent) == ["Done"]


async def test_deleted_question_can_still_be_answered(driver, ask_bot, send_reply):
    sent, message = await ask_bot(room="general")
    await driver.delete_message(sent)
    await send_reply(message, "Done")
    assert driver.list_replies(sent) == ["Done"]


async def test_reply_omits_the_reference_without_history_permission(driver, ask_bot, send_reply):
    driver.set_overwrites("general", deny=["tactful"], permission=READ_HISTORY)
    await send_reply((await ask_bot(room="general"))[1], "Done")
    assert list(driver.state.messages[driver.resolve_id("general")].values())[-1]["content"] == "Done"


async def test_missing_permission_is_refused_and_logged_once_with_its_fix(driver, ask_bot, send_reply):
    driver.set_overwrites("general", deny=["tactful"], permission=SEND_MESSAGES)
    with capture_logs() as logs:
        for _ in range(2):
            with pytest.raises(PlatformRefusedError, match="permission"):
                await send_reply((await ask_bot(room="general"))[1], "Done")
    assert [entry["fix"] for entry in logs if "fix" in entry] == [
        "Give the bot the Send Messages permission in this channel."
    ]


async def test_deleted_channel_is_refused(driver, ask_bot, send_reply):
    _, message = await ask_bot(room="general")
    del driver.state.channels[message.channel_ref.channel]
    with pytest.raises(PlatformRefusedError, match="no longer exists"):
        await send_reply(message, "Done")


async def test_hundred_concurrent_replies_stay_within_rate_limits(driver, event_sink, open_reply):
    """Half of the replies share one channel, and half have a thread each. The driver fails the test on any 429."""
    roots = [await driver.send_message("root", room="random", mention=False) for _ in range(50)]
    questions = [await driver.send_message("hi", parent=root) for root in roots]
    questions += [await driver.send_message("hi", room="general") for _ in range(50)]
    await event_sink.wait_for_event(count=100)

    async def stream_reply(message):
        async with open_reply(message) as reply:
            for _ in range(50):
                reply.append_text("word ")
                await asyncio.sleep(0.01)
            await reply.send_final_text(f"Answer to {message.id}")

    await asyncio.gather(*map(stream_reply, event_sink.messages))
    assert all(driver.list_replies(sent) == [f"Answer to {sent.id}"] for sent in questions)
    assert driver.list_calls("PATCH"), "no preview was ever shown"
