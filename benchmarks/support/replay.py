"""Builds a history by sending it through the whole bot, so that each answer has the sources of a real prompt."""

import json
from contextlib import asynccontextmanager
from datetime import timedelta

from memory.clock import utc_now
from memory.store.changes import ChangeSet
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import start_bot
from tests.support.factories import EMBEDDING_MODEL, FakeClock, make_fact
from tests.support.reviews import REVIEW_SCHEMA


class Replay:
    def __init__(self, bot, clock):
        self.bot = bot
        self.owner = bot.get_owner()
        self.on_review = lambda _data: None
        """Receives the parsed input of each review call, and returns its output."""
        self._clock = clock
        self._saved_keys = {}
        bot.claude.on_structured = self._answer_structured

    async def send_exchange(self, text, answer, *, thread, after):
        """Send `text` once `after` has passed, have it answered with `answer`, and return the message."""
        self._clock.now += after
        self.bot.claude.on_chat = lambda _: answer
        message = await self.bot.send_message(text, thread=thread)
        self.bot.adapter.threads.clear()
        return message

    async def store_fact(self, text, turn_id, **fields):
        """Store a fact as if it had been learned from `turn_id`, and return its id."""
        fact = make_fact(text, at=self._clock(), turn=turn_id, **fields)
        await self.bot.services.memory_store.commit(self.owner, ChangeSet(upserts=[fact]))
        return fact.id

    async def save_state(self):
        """Remember the owner's memory and conversations, for `restore_state`."""
        await self.bot.wait_until_idle()
        redis = self.bot.services.redis
        keys = [*await redis.keys(f"tactful:{{{self.owner}}}:*"), *await redis.keys("tactful:{conversation:*")]
        self._saved_keys = {key: await redis.dump(key) for key in keys}

    async def restore_state(self):
        redis = self.bot.services.redis
        await redis.unlink(*self._saved_keys, *await redis.keys(f"tactful:{{{self.owner}}}:*"))
        for key, value in self._saved_keys.items():
            await redis.restore(key, 86_400_000, value)
        self.bot.services.retriever.evict_owner(self.owner)

    def _answer_structured(self, request):
        if request.schema_title == REVIEW_SCHEMA:
            return self.on_review(json.loads(request.user_text))
        return {"summary": "They talked."} if request.schema_title == "RollingSummary" else None


@asynccontextmanager
async def open_replay(directory, *, history_duration):
    """Yield a `Replay` on a new Redis. Its clock starts `history_duration` ago, and it learns no facts."""
    clock = FakeClock(utc_now() - history_duration - timedelta(days=1))
    with RedisServer(directory) as server:
        async with (
            FakeClaude(record_requests=False) as claude,
            start_bot(server.url, claude, clock=clock, embedding_model=EMBEDDING_MODEL) as bot,
        ):
            if not await bot.services.encoder_loader.wait_until_loaded():
                raise SystemExit(bot.services.encoder_loader.error_message)
            yield Replay(bot, clock)
