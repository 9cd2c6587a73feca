"""`ReplyPipeline` can answer a request that did not come from the inbox."""

import asyncio

from bot.app.composition import open_bot
from bot.context.request import AgentRequest, Cancellation
from bot.jobs.producer import build_message_job_id
from memory.domain.records import Turn
from tests.fakes.adapter import FakeAdapter
from tests.support.bot_harness import BotHarness, make_settings


class InMemoryProgress:
    """A `ReplyProgress` that is not backed by a job."""

    def __init__(self):
        self.message_ids = ()
        self._checkpoint = None

    @property
    def has_checkpoint(self):
        return self._checkpoint is not None

    def load_checkpoint(self):
        return self._checkpoint

    async def save_checkpoint(self, checkpoint):
        self._checkpoint = checkpoint.model_copy(deep=True)

    async def save_message_ids(self, message_ids):
        self.message_ids = message_ids

    async def resolve_cancellation(self):
        return Cancellation.STOPPED


async def test_request_without_inbox_job_is_answered_and_stored(redis_url, claude):
    claude.on_chat = lambda _: "Hello there"
    adapter = FakeAdapter("slack")
    progress = InMemoryProgress()
    # The bot is not started, so no worker runs.
    async with open_bot(make_settings(redis_url, claude), lambda *_: [adapter]) as bot:
        message = await BotHarness(bot.services, adapter, claude).create_message("hi")
        request = AgentRequest(
            adapter=adapter,
            messages=[message],
            reply_to=message,
            sent_at=message.at,
            cancelled=asyncio.Event(),
            progress=progress,
        )

        room_context = await bot.pipeline.run(request)

        turns = await bot.services.memory_store.load_all_records(request.owner, Turn)
        assert not await bot.services.inbox.has_seen_job(build_message_job_id(message))
    assert room_context.owner == request.owner
    assert adapter.replies[message.id].text == "Hello there"
    assert {turn.role: turn.text for turn in turns.values()} == {"user": "hi", "assistant": "Hello there"}
    assert progress.message_ids
    assert progress.load_checkpoint().is_final
