"""Streaming, batching, cancellation and retries, from an incoming message to its delivered reply."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from redis.exceptions import OutOfMemoryError

from adapters.contract.events import StopRequested
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from bot.agent import admission, pipeline
from bot.context.builder import PromptContextBuilder
from bot.handlers.messages import POST_REFUSED_MESSAGE
from bot.ids import get_turn_id
from bot.jobs.producer import build_message_job_id
from memory.domain.records import Turn
from memory.store.changes import ChangeSet
from tests.fakes.claude import (
    Disconnect,
    HttpError,
    Pause,
    Stall,
    respond_in_order,
)
from tests.support.bot_harness import start_bot
from tests.support.factories import EMBEDDING_MODEL, make_turn
from tests.support.redis_scan import find_keys_containing
from tests.support.waiting import wait_until


async def load_turn_texts(bot):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), Turn)
    return sorted(turn.text for turn in records.values())


async def test_answer_streams_before_it_is_finished(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = lambda _: ["Hello ", Pause(resume), "there"]
    message = await bot.enqueue_message("hi")
    await wait_until(lambda: bot.adapter.replies[message.id].preview == "Hello ")
    resume.set()
    assert (await bot.wait_for_reply(message)).text == "Hello there"
    assert await load_turn_texts(bot) == ["Hello there", "hi"]


async def test_duplicate_events_are_answered_once(bot, claude):
    message = await bot.send_message("hi")
    await asyncio.gather(*(bot.adapter.event_sink.enqueue_event(message) for _ in range(2)))
    await bot.wait_until_idle()
    assert (bot.adapter.replies[message.id].finish_count, len(claude.chat_requests)) == (1, 1)


async def test_messages_sent_during_a_reply_are_answered_as_one_batch(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = respond_in_order(["One", Pause(resume)], "All three")
    await bot.enqueue_message("first", thread="t")
    await wait_until(lambda: claude.chat_requests)
    batch = [await bot.enqueue_message(text, thread="t") for text in ("apples", "pears", "plums")]
    resume.set()
    assert (await bot.wait_for_reply(batch[-1])).text == "All three"
    assert len(claude.chat_requests) == 2
    assert all(fruit in claude.chat_requests[-1].last_text for fruit in ("apples", "pears", "plums"))
    assert len(await load_turn_texts(bot)) == 6


async def test_batch_with_backfilled_message_is_in_chronological_order(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = respond_in_order(["One", Pause(resume)], "Both")
    await bot.enqueue_message("first", thread="t")
    await wait_until(lambda: claude.chat_requests)
    backfilled = await bot.create_message("apples", thread="t")
    newest = await bot.enqueue_message("pears", thread="t")
    await bot.adapter.event_sink.enqueue_event(backfilled)
    resume.set()
    assert (await bot.wait_for_reply(newest)).text == "Both"
    assert claude.chat_requests[-1].last_text.index("apples") < claude.chat_requests[-1].last_text.index("pears")


async def test_message_sent_during_failed_attempt_gets_separate_answer(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = respond_in_order(["One", Pause(resume), Disconnect()], "For the first", "For the second")
    first = await bot.enqueue_message("first", thread="t")
    await wait_until(lambda: bot.adapter.replies[first.id].preview)
    second = await bot.enqueue_message("second", thread="t")
    resume.set()
    assert (await bot.wait_for_reply(first)).text == "For the first"
    assert (await bot.wait_for_reply(second)).text == "For the second"


async def test_answer_after_undelivered_error_message_is_stored(bot, claude):
    claude.on_chat = respond_in_order(*[HttpError(529)] * 4, "At last")
    message = await bot.create_message("hi")
    reply = bot.adapter.replies[message.id]

    async def fail_once(text, *, footer=""):
        del reply.send_final_text
        raise PlatformUnavailableError("Unavailable.")

    reply.send_final_text = fail_once
    await bot.adapter.event_sink.enqueue_event(message)
    assert (await bot.wait_for_reply(message)).text == "At last"
    assert await load_turn_texts(bot) == ["At last", "hi"]


async def test_two_users_in_a_thread_are_answered_separately_and_in_order(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = respond_in_order([Pause(resume), "a"], "b", "c")
    messages = [
        await bot.enqueue_message("hi", user=user, room="general", thread="t") for user in ("ana", "ben", "ana")
    ]
    resume.set()
    assert [(await bot.wait_for_reply(message)).text for message in messages] == ["a", "b", "c"]


async def test_slow_conversation_does_not_block_others(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = lambda request: [Pause(resume), "slow"] if "slow request" in request.last_text else "quick"
    slow_message = await bot.enqueue_message("slow request")
    assert (await bot.get_reply("fast request", user="ben")).text == "quick"
    resume.set()
    assert (await bot.wait_for_reply(slow_message)).text == "slow"


async def test_stop_request_aborts_stream_and_keeps_partial_text(bot, claude):
    claude.on_chat = lambda _: ["So far", Stall()]
    message = await bot.enqueue_message("hi", room="general")
    await wait_until(lambda: bot.adapter.replies[message.id].preview)
    await bot.adapter.event_sink.enqueue_event(StopRequested(message.channel_ref, message.conversation_key, "ben"))
    assert (await bot.services.inbox.get_stats("slack")).partition_count == 1
    await bot.adapter.event_sink.enqueue_event(StopRequested(message.channel_ref, message.conversation_key, "ana"))
    reply = await bot.wait_for_reply(message)
    assert (reply.text, reply.footer) == ("So far", pipeline.STOPPED_FOOTER)
    await wait_until(lambda: claude.chat_requests[0].is_aborted)


async def test_deleting_message_cancels_and_removes_its_reply(bot, claude, redis):
    claude.on_chat = lambda _: ["About the walrus", Stall()]
    message = await bot.enqueue_message("my walrus")
    await wait_until(lambda: bot.adapter.replies[message.id].preview)
    await bot.delete_message(message)
    assert (bot.adapter.replies[message.id].text, bot.adapter.replies[message.id].footer) == ("", "")
    await wait_until(lambda: claude.chat_requests[0].is_aborted)
    assert await find_keys_containing(redis, "walrus") == []


async def test_deleting_one_message_of_a_batch_still_answers_the_others(bot, claude):
    resume = asyncio.Event()
    claude.on_chat = respond_in_order([Pause(resume), "One"], Stall(), "Pears it is")
    await bot.enqueue_message("first", thread="t")
    await wait_until(lambda: claude.chat_requests)
    apples, pears = await bot.enqueue_message("apples", thread="t"), await bot.enqueue_message("pears", thread="t")
    resume.set()
    await wait_until(lambda: len(claude.chat_requests) == 2)
    await bot.delete_message(apples)
    assert (await bot.wait_for_reply(pears)).text == "Pears it is"
    assert "apples" not in claude.chat_requests[-1].text


async def test_reply_interrupted_by_full_redis_is_not_batched_with_later_messages(bot, claude):
    claude.on_chat = lambda _: "Answer"
    first, second = await bot.create_message("apples", thread="t"), await bot.create_message("pears", thread="t")
    open_reply = bot.adapter.open_reply

    @asynccontextmanager
    async def fail_open_reply_once(*_, **__):
        bot.adapter.open_reply = open_reply
        await bot.adapter.event_sink.enqueue_event(second)
        raise OutOfMemoryError
        yield

    bot.adapter.open_reply = fail_open_reply_once
    await bot.adapter.event_sink.enqueue_event(first)
    await bot.wait_for_reply(second)
    assert bot.adapter.replies[first.id].finish_count == 1


async def test_edit_that_adds_mention_is_answered_once_and_later_edit_is_not(bot, claude):
    message = await bot.create_message("what tmie is it", room="general")
    await bot.edit_message(message, "what tmie is it?")
    await bot.edit_message(message, "what time is it?")
    assert bot.adapter.replies[message.id].finish_count == len(claude.chat_requests) == 1


async def test_delivery_retry_repeats_neither_model_call_nor_turn(bot, claude):
    claude.on_chat = lambda _: "Answer"
    message = await bot.create_message("hi")
    reply = bot.adapter.replies[message.id]
    failures = [PlatformUnavailableError("down")]
    send_final_text = reply.send_final_text

    async def send_unless_failing(text, *, footer=""):
        if failures:
            raise failures.pop()
        await send_final_text(text, footer=footer)

    reply.send_final_text = send_unless_failing
    await bot.adapter.event_sink.enqueue_event(message)
    assert (await bot.wait_for_reply(message)).text == "Answer"
    assert len(claude.chat_requests) == 1
    assert await load_turn_texts(bot) == ["Answer", "hi"]
    assert (await bot.capture_prompt("next", thread=message.id)).count("\nAnswer") == 1


async def test_turn_stored_by_earlier_attempt_is_not_queued_for_learning_again(bot, claude):
    claude.on_chat = lambda _: "Answer"
    message = await bot.create_message("hi")
    stored_turn = make_turn("hi", id=get_turn_id(message), at=message.at)
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=[stored_turn], renews_ttl=True))
    await bot.adapter.event_sink.enqueue_event(message)
    await bot.wait_for_reply(message)
    assert await load_turn_texts(bot) == ["Answer", "hi"]
    assert await bot.services.memory_store.load_unlearned_turns(bot.get_owner(), limit=0) == []


async def test_refused_post_is_reported_in_ephemeral_message(bot):
    message = await bot.create_message("hi", room="general")

    async def refuse_post(text, *, footer=""):
        raise PlatformRefusedError("no permission")

    bot.adapter.replies[message.id].send_final_text = refuse_post
    await bot.adapter.event_sink.enqueue_event(message)
    await bot.wait_until_idle()
    assert bot.adapter.ephemerals["ana"][-1].text == POST_REFUSED_MESSAGE


async def test_error_message_is_sent_after_max_attempts(bot, monkeypatch):
    async def raise_error(*_):
        raise RuntimeError

    monkeypatch.setattr(PromptContextBuilder, "build_prompt_context", raise_error)
    monkeypatch.setattr(admission, "MAX_REPLY_ATTEMPTS", 1)
    assert (await bot.get_reply("hi")).text == admission.REPLY_FAILED_MESSAGE


async def test_message_is_not_enqueued_if_indexing_fails(bot, monkeypatch):
    async def raise_out_of_memory(*_):
        raise OutOfMemoryError

    monkeypatch.setattr(bot.services.message_index, "register_messages", raise_out_of_memory)
    message = await bot.create_message("hello")
    with pytest.raises(OutOfMemoryError):
        await bot.adapter.event_sink.enqueue_event(message)
    assert not await bot.services.inbox.has_seen_job(build_message_job_id(message))


async def test_message_is_embedded_once_for_recall_and_storage(redis_url, claude, monkeypatch):
    async with start_bot(redis_url, claude, embedding_model=EMBEDDING_MODEL) as bot:
        assert await bot.services.encoder_loader.wait_until_loaded()
        await bot.send_message("My dog is called Rex")
        encoder = bot.services.encoder_loader.encoder
        encode_text = encoder._compute_embedding
        texts = []

        def record_and_encode(text):
            texts.append(text)
            return encode_text(text)

        monkeypatch.setattr(encoder, "_compute_embedding", record_and_encode)
        assert "Rex" in await bot.capture_prompt("What is my pet called?")
        assert texts.count("What is my pet called?") == 1
        await wait_until(lambda: not encoder.embedding_cache)
