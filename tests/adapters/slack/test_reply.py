import asyncio
import gc
import weakref

import pytest
from structlog.testing import capture_logs

from adapters.contract.events import StopRequested
from adapters.contract.protocols import PlatformRefusedError, ReplyStoppedError
from adapters.slack.message_ids import PENDING_POST_MARKER
from adapters.transport.write_guard import set_write_guard
from tests.fakes.event_sink import MessageIdRecorder
from tests.fakes.slack import limits
from tests.support.waiting import wait_until


async def append_and_wait(driver, sent, reply, text, expected_text):
    reply.append_text(text)
    await wait_until(lambda: driver.list_replies(sent) == [expected_text])


@pytest.mark.parametrize("room", ["dm", "general"])
async def test_reply_shows_a_status_and_streams_in_the_message_thread(
    driver, adapter, send_and_receive, id_recorder, room
):
    sent, message = await send_and_receive(room=room)
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await wait_until(lambda: driver.get_status(sent) == "processing")
        reply.show_activity("Searching memory")
        await append_and_wait(driver, sent, reply, "One", "One")
        await append_and_wait(driver, sent, reply, " two", "One two")
        await reply.send_final_text("One two three", footer="Saved, see [why](https://example.com)")

    assert driver.list_replies(sent) == ["One two three\nSaved, see <https://example.com|why>"]
    assert [entry["ts"] for entry in driver.get_channel(room).list_thread(sent.id)] == [
        sent.id,
        *id_recorder.message_ids,
    ]
    await wait_until(lambda: driver.get_status(sent) == "active")
    unused_methods = ("chat.postMessage", "chat.update", "conversations.replies")
    assert [driver.slack.count_calls(method) for method in unused_methods] == [0, 0, 0]


async def test_reply_uses_a_reaction_and_edits_without_streaming_or_agent_view(
    driver, adapter, send_and_receive, id_recorder
):
    driver.team.can_stream = driver.team.is_agent = False
    sent, message = await send_and_receive(room="general")
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await wait_until(lambda: driver.team.reactions == {(sent.id, "eyes")})
        await append_and_wait(driver, sent, reply, "One", "One")
        await append_and_wait(driver, sent, reply, " two", "One two")
        await reply.send_final_text("One two three")

    assert driver.list_replies(sent) == ["One two three"]
    await wait_until(lambda: not driver.team.reactions)

    sent, message = await send_and_receive(room="general")
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "Again", "Again")
    assert driver.slack.count_calls("chat.startStream") == 1


async def test_group_dm_reply_is_not_threaded(driver, adapter, send_and_receive, id_recorder):
    channel = driver.team.add_channel("trio", ["ana", "ben"], is_mpim=True, is_private=True)
    sent, message = await send_and_receive(room="trio")
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "Hi", "Hi")
        await reply.send_final_text("Hi both")

    assert driver.list_replies(sent) == ["Hi both"]
    assert "thread_ts" not in channel.messages[id_recorder.message_ids[0]]


async def test_expired_stream_continues_with_edits(driver, adapter, send_and_receive, id_recorder):
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "One", "One")
        driver.slack.clock_offset_seconds += limits.MAX_STREAM_SECONDS + 1
        await append_and_wait(driver, sent, reply, " two", "One two")
        await reply.send_final_text("One two three")

    assert driver.list_replies(sent) == ["One two three"]


@pytest.mark.parametrize(("final_text", "expected_replies"), [("Something else", ["Something else"]), ("", [])])
async def test_final_text_replaces_the_streamed_text(
    driver, adapter, send_and_receive, id_recorder, final_text, expected_replies
):
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "Let me see", "Let me see")
        await reply.send_final_text(final_text)

    assert driver.list_replies(sent) == expected_replies
    assert len(id_recorder.message_ids) == len(expected_replies)


async def test_long_reply_is_split_with_balanced_code_fences(driver, adapter, send_and_receive, id_recorder):
    lines = [f"    line_{number} = f(**kwargs)  # {'é' * 40}" for number in range(300)]
    text = "```python\n" + "\n".join(lines) + "\n```"
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        reply.append_text(text[:11_990])
        await wait_until(lambda: driver.list_replies(sent))
        reply.append_text(text[11_990:])
        await wait_until(lambda: len(driver.list_replies(sent)) == 2)
        await reply.send_final_text(text)

    pages = [page.splitlines() for page in driver.list_replies(sent)]
    assert [(page[0], page[-1]) for page in pages] == [("```python", "```")] * 2
    assert [line for page in pages for line in page[1:-1]] == lines
    assert {stream.state for stream in driver.team.streams.values()} == {"ended"}


async def test_markdown_that_expands_into_too_many_blocks_is_sent_as_plain_text(
    driver, adapter, send_and_receive, id_recorder
):
    text = "\n".join(f"# Heading {number}\nWords" for number in range(60))
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await reply.send_final_text(text)

    assert driver.list_replies(sent) == [text]


async def test_mention_split_across_chunks_is_escaped(driver, adapter, send_and_receive, id_recorder):
    sent, message = await send_and_receive(room="general")
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "Hey <", "Hey")
        await append_and_wait(driver, sent, reply, "!channel> and @he", "Hey <\u200b!channel> and")
        await reply.send_final_text("Hey <!channel> and @here <@U0BEN>", footer="<!subteam^S1> @everyone")

    visible_text = driver.list_replies(sent)[0].replace("\u200b", "")
    assert visible_text == "Hey <!channel> and @here <@U0BEN>\n<!subteam^S1> @everyone"
    assert driver.slack.count_calls("chat.update") == 0


async def test_stop_button_stops_the_reply_and_clears_the_status(
    driver, adapter, send_and_receive, id_recorder, event_sink
):
    sent, message = await send_and_receive(room="general")
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "One", "One")
        await driver.click_stop(sent)
        with pytest.raises(ReplyStoppedError):
            reply.append_text(" two")
        await reply.send_final_text("One", footer="Stopped")

    assert event_sink.list_events(StopRequested) == [
        StopRequested(message.channel_ref, message.conversation_key, "U0ANA")
    ]
    assert driver.list_replies(sent) == ["One\nStopped"]
    await wait_until(lambda: driver.get_status(sent) == "active")


async def test_stop_event_delivered_to_another_process_is_detected_from_the_stream(
    driver, adapter, send_and_receive, id_recorder
):
    sent, message = await send_and_receive()

    def is_stopped():
        try:
            reply.append_text(" more")
        except ReplyStoppedError:
            return True
        return False

    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "One", "One")
        await wait_until(lambda: id_recorder.message_ids != (PENDING_POST_MARKER,))
        driver.team.streams[id_recorder.message_ids[0]].state = "stopped"
        await wait_until(is_stopped)


@pytest.mark.parametrize("can_stream", [True, False])
@pytest.mark.parametrize("was_saved", [True, False])
async def test_next_attempt_reuses_a_message_even_if_its_id_was_not_saved(
    driver, adapter, send_and_receive, id_recorder, can_stream, was_saved
):
    driver.team.can_stream = can_stream
    earlier, message = await send_and_receive("first", room="general")
    sent, second = await send_and_receive("second", parent=earlier)
    async with adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        await reply.send_final_text("An earlier answer")

    saved_versions = []

    async def save_message_ids(message_ids):
        saved_versions.append(message_ids)

    driver.slack.inject_fault("chat.stopStream", 500)  # Leaves the stream open, as a crash would.
    async with adapter.open_reply(second, message_ids=(), save_message_ids=save_message_ids) as reply:
        await append_and_wait(driver, sent, reply, "Half", "Half")
    driver.slack.clear_faults()
    async with adapter.open_reply(
        second, message_ids=saved_versions[-1 if was_saved else 0], save_message_ids=id_recorder
    ) as reply:
        await reply.send_final_text("Whole")

    assert (driver.list_replies(earlier), driver.list_replies(sent)) == (["An earlier answer"], ["Whole"])
    assert len(driver.get_channel("general").messages) == 4
    assert driver.slack.count_calls("conversations.replies") == (0 if was_saved else 1)


@pytest.mark.parametrize("fault", [500, "lose_answer", "internal_error"])
@pytest.mark.parametrize("method", ["startStream", "appendStream", "stopStream", "postMessage", "update"])
async def test_one_failed_call_leaves_one_complete_reply(driver, adapter, send_and_receive, id_recorder, method, fault):
    driver.team.can_stream = "Stream" in method
    driver.slack.inject_fault(f"chat.{method}", fault)
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "One", "One")
        await append_and_wait(driver, sent, reply, " two", "One two")
        await reply.send_final_text("One two three")

    assert driver.list_replies(sent) == ["One two three"]


async def test_orphaned_message_is_found_even_if_the_first_search_fails(driver, adapter, send_and_receive, id_recorder):
    sent, message = await send_and_receive()
    driver.slack.inject_fault("chat.postMessage", "lose_answer")
    driver.slack.inject_fault("conversations.replies", 500)
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await reply.send_final_text("Once")

    assert driver.list_replies(sent) == ["Once"]


async def test_rate_limit_delays_the_final_text_without_losing_it(driver, adapter, send_and_receive, id_recorder):
    driver.slack.inject_fault("chat.postMessage", 429)
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await reply.send_final_text("Done")

    assert driver.list_replies(sent) == ["Done"]
    first, second = (call.at for call in driver.slack.calls if call.method == "chat.postMessage")
    assert second - first >= 1


async def test_rate_limited_stream_stops_are_retried_as_soon_as_allowed(driver, adapter, send_and_receive):
    names = [f"person{number}" for number in range(limits.MAX_CALLS_PER_MINUTE["chat.stopStream"])]
    for name in names:
        driver.team.add_user(name)
    questions = await asyncio.gather(*(send_and_receive(user=name) for name in names))
    all_streaming = asyncio.Barrier(len(names))

    async def send_reply(sent, message):
        async with adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
            await append_and_wait(driver, sent, reply, "One", "One")
            await all_streaming.wait()
            await reply.send_final_text("One two")

    driver.slack.inject_fault("chat.stopStream", 429, times=2)
    async with asyncio.timeout(30):  # Half the rate limit window, which a refused call must not consume.
        await asyncio.gather(*(send_reply(*question) for question in questions))

    assert [driver.list_replies(sent) for sent, _ in questions] == [["One two"]] * len(names)


async def test_no_stream_starts_while_another_waits_to_stop(driver, adapter, send_and_receive, id_recorder):
    (first, earlier), (second, later) = await send_and_receive(), await send_and_receive(room="general")
    async with adapter.open_reply(earlier, message_ids=(), save_message_ids=MessageIdRecorder()) as first_reply:
        await append_and_wait(driver, first, first_reply, "One", "One")
        driver.slack.inject_fault("chat.stopStream", 429, times=2)
        finish_task = asyncio.create_task(first_reply.send_final_text("One"))
        await wait_until(lambda: driver.slack.count_calls("chat.stopStream") == 2)
        async with adapter.open_reply(later, message_ids=(), save_message_ids=id_recorder) as reply:
            await append_and_wait(driver, second, reply, "Two", "Two")
        await finish_task

    assert driver.slack.count_calls("chat.startStream") == 1


async def test_post_blocked_by_the_write_guard_causes_no_orphan_search(driver, adapter, send_and_receive, id_recorder):
    sent, message = await send_and_receive()
    pending_expiries = [True]
    set_write_guard(lambda: bool(pending_expiries and pending_expiries.pop()))
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await reply.send_final_text("Once")

    assert (driver.list_replies(sent), pending_expiries) == (["Once"], [])
    assert driver.slack.count_calls("conversations.replies") == 0


async def test_deleted_reply_is_posted_again(driver, adapter, send_and_receive, id_recorder):
    sent, message = await send_and_receive()
    async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
        await append_and_wait(driver, sent, reply, "One", "One")
        driver.get_channel("dm").messages.popitem()
        await reply.send_final_text("One two")

    assert driver.list_replies(sent) == ["One two"]


async def test_missing_scope_raises_and_is_logged_once_with_its_fix(driver, adapter, send_and_receive, id_recorder):
    driver.team.scopes.remove("chat:write")
    with capture_logs() as logs:
        for _ in range(2):
            _, message = await send_and_receive()
            async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
                with pytest.raises(PlatformRefusedError, match="add the chat:write scope"):
                    await reply.send_final_text("Hi")

    assert ["chat:write" in entry["fix"] for entry in logs if entry["log_level"] == "warning"] == [True]


async def test_hundred_concurrent_replies_are_delivered_within_rate_limits(driver, adapter, send_and_receive):
    names = [f"person{number}" for number in range(100)]
    for name in names:
        driver.team.add_user(name)
    questions = await asyncio.gather(*(send_and_receive(user=name) for name in names))

    async def send_reply(message):
        async with adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
            for _ in range(20):
                reply.append_text("word ")
                await asyncio.sleep(0.01)
            await reply.send_final_text("word " * 20 + message.author.id)

    await asyncio.gather(*(send_reply(message) for _, message in questions))

    assert [driver.list_replies(sent) for sent, _ in questions] == [
        ["word " * 20 + entry.author.id] for _, entry in questions
    ]
    assert driver.slack.count_calls("chat.startStream") == 20
    assert driver.slack.rate_limited_methods == []
    await wait_until(lambda: "processing" not in driver.team.statuses.values())


async def test_finished_reply_releases_its_message_without_garbage_collection(adapter, send_and_receive):
    _, message = await send_and_receive()
    id_recorder = MessageIdRecorder()
    recorder_ref = weakref.ref(id_recorder)  # Anything that references the message also references the recorder.
    gc.disable()
    try:
        async with adapter.open_reply(message, message_ids=(), save_message_ids=id_recorder) as reply:
            await reply.send_final_text("Done")
        del reply, id_recorder
        await wait_until(lambda: not recorder_ref(), timeout=5)
    finally:
        gc.enable()
