import asyncio
import itertools

import pytest
from hypothesis import given

from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError, ReplyStoppedError
from adapters.streaming.paged_reply import MessageNotFoundError, PagedReply
from adapters.streaming.splitter import split_markdown
from tests.fakes.event_sink import MessageIdRecorder
from tests.support.markdown_samples import chunk_sizes, malformed_documents, split_into_chunks, valid_documents
from tests.support.waiting import wait_until

LONG_TEXT = "A sentence of some length.\n\n" * 20


class FakeMessageWriter:
    """A `MessageWriter` that stores its messages in a dict. Clearing a gate blocks the calls that wait on it."""

    max_size = 200

    def __init__(self):
        self.messages = {}
        self.sent_texts = []
        self.failures = []
        self.id_recorder = MessageIdRecorder()
        self.preview_gate = asyncio.Event()
        self.response_gate = asyncio.Event()
        self.preview_gate.set()
        self.response_gate.set()
        self._ids = map(str, itertools.count())

    def open_reply(self, **options):
        options = {"save_message_ids": self.id_recorder, "sleep": lambda _: asyncio.sleep(0)} | options
        return PagedReply(self, message_ids=self.id_recorder.message_ids, **options)

    @property
    def texts(self):
        return list(self.messages.values())

    def measure_size(self, markdown, footer=""):
        return len(markdown + footer)

    async def acquire_preview_permit(self, message_id):
        await self.preview_gate.wait()

    async def create_message(self, update):
        message_id = next(self._ids)
        await self._write_message(message_id, update)
        return message_id

    async def edit_message(self, message_id, update, previous):
        if message_id not in self.messages:
            raise MessageNotFoundError
        await self._write_message(message_id, update)

    async def delete_message(self, message_id):
        self.messages.pop(message_id, None)

    async def _write_message(self, message_id, update):
        if self.failures:
            raise self.failures.pop()
        self.messages[message_id] = update.page.text + update.footer
        self.sent_texts.append(self.messages[message_id])
        await self.response_gate.wait()


@pytest.fixture
def writer():
    return FakeMessageWriter()


@given(valid_documents | malformed_documents, chunk_sizes)
def test_any_stream_ends_with_one_message_per_page(text, sizes):
    async def stream_reply():
        writer = FakeMessageWriter()
        async with writer.open_reply() as reply:
            for chunk in split_into_chunks(text, [size + len(text) // 40 for size in sizes]):
                reply.append_text(chunk)
                await asyncio.sleep(0)
            await reply.send_final_text(text)
        return writer

    writer = asyncio.run(stream_reply())
    assert writer.texts == [page.text for page in split_markdown(text, writer.max_size)]
    assert writer.id_recorder.message_ids == tuple(writer.messages)
    assert all(0 < len(sent_text) <= writer.max_size for sent_text in writer.sent_texts)


async def test_first_text_is_sent_immediately_and_later_text_waits_for_the_interval(writer):
    async with writer.open_reply(preview_interval_seconds=3600, sleep=asyncio.sleep) as reply:
        reply.append_text("Hi")
        await wait_until(lambda: writer.texts == ["Hi"])
        for _ in range(50):
            reply.append_text(".")
            await asyncio.sleep(0)
        await reply.send_final_text("Hi there")
    assert writer.sent_texts == ["Hi", "Hi there"]


async def test_the_final_text_does_not_wait_for_a_preview_permit(writer):
    writer.preview_gate.clear()
    async with writer.open_reply() as reply:
        reply.append_text("Draft")
        await asyncio.sleep(0)
        await reply.send_final_text("Final")
    assert writer.sent_texts == ["Final"]


async def test_finishing_while_the_first_message_is_being_created_does_not_duplicate_it(writer):
    writer.response_gate.clear()
    async with writer.open_reply() as reply:
        reply.append_text("Draft")
        await wait_until(lambda: writer.sent_texts)
        asyncio.get_running_loop().call_soon(writer.response_gate.set)
        await reply.send_final_text("Final")
    assert writer.texts == ["Final"]


async def test_a_retry_reuses_the_saved_messages_and_deletes_the_extra_ones(writer):
    async with writer.open_reply() as reply:
        reply.append_text(LONG_TEXT)
        await wait_until(lambda: len(writer.id_recorder.message_ids) == 3)
    first_id = writer.id_recorder.message_ids[0]
    async with writer.open_reply() as reply:
        await reply.send_final_text("Short")
    assert writer.messages == {first_id: "Short"}
    assert writer.id_recorder.message_ids == (first_id,)


async def test_a_deleted_page_is_posted_again_in_order(writer):
    async with writer.open_reply() as reply:
        reply.append_text("First. " + LONG_TEXT)
        await wait_until(lambda: len(writer.id_recorder.message_ids) == 3)
        del writer.messages[writer.id_recorder.message_ids[0]]
        await reply.send_final_text("First. " + LONG_TEXT)
    assert "".join(writer.texts) == "First. " + LONG_TEXT


async def test_an_outage_delays_the_preview_and_the_final_text_but_loses_neither(writer):
    async with writer.open_reply() as reply:
        writer.failures = [PlatformUnavailableError()] * 2
        reply.append_text("Draft")
        await wait_until(lambda: writer.texts == ["Draft"])
        writer.failures = [PlatformUnavailableError()] * 3
        await reply.send_final_text(LONG_TEXT)
    assert "".join(writer.texts) == LONG_TEXT


@pytest.mark.parametrize("failures", [[PlatformUnavailableError()] * 4, [PlatformRefusedError()]])
async def test_a_final_text_that_cannot_be_delivered_raises(writer, failures):
    writer.failures = list(failures)
    async with writer.open_reply() as reply:
        with pytest.raises(type(failures[0])):
            await reply.send_final_text("Final")


async def test_a_stop_request_interrupts_appending_and_the_final_text_can_still_be_sent(writer):
    writer.failures = [ReplyStoppedError()]
    async with writer.open_reply() as reply:
        with pytest.raises(ReplyStoppedError):
            await wait_until(lambda: reply.append_text("more "))
        await reply.send_final_text("more ", footer="Stopped.")
    assert writer.texts == ["more Stopped."]


async def test_a_failed_save_is_raised_by_append_text(writer):
    async def fail_to_save(message_ids):
        raise ConnectionError

    async with writer.open_reply(save_message_ids=fail_to_save) as reply:
        with pytest.raises(ConnectionError):
            await wait_until(lambda: reply.append_text("more "))


async def test_a_footer_that_does_not_fit_gets_its_own_message(writer):
    async with writer.open_reply() as reply:
        await reply.send_final_text("x" * 199, footer="Cut short.")
    assert writer.texts == ["x" * 199, "Cut short."]


async def test_previews_stop_at_the_page_limit_and_an_empty_final_text_deletes_them(writer):
    async with writer.open_reply(max_preview_pages=1) as reply:
        reply.append_text(LONG_TEXT)
        await wait_until(lambda: writer.texts)
        await reply.send_final_text("")
    assert (len(writer.sent_texts), writer.texts, writer.id_recorder.message_ids) == (1, [], ())
