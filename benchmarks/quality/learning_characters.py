"""Counts the characters that learning sends to the model, for each exchange in LoCoMo's chats.

LoCoMo has a time for each session but not for each message, so the replay runs at several message intervals.
"""

import json
import re
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

from benchmarks.quality.locomo import read_locomo
from benchmarks.support.report import print_table
from bot.app.services import open_services
from bot.jobs.producer import MAX_DEBOUNCE_PERIODS
from bot.settings import Settings
from memory.domain.owner import Owner
from memory.store.changes import ChangeSet
from tests.fakes.claude import API_KEY, FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.factories import FakeClock, make_turn
from tests.support.nightly_harness import make_add_proposal

MESSAGE_INTERVALS_SECONDS = (30, 60, 100, 300)
HEADINGS = (
    "Seconds between messages",
    "Exchanges",
    "Calls",
    "Characters per exchange",
    "With the output schema",
    "Embedding model loaded",
)


async def run_benchmark(options):
    chats = read_locomo(options.locomo_path, with_captions=False)
    intervals = MESSAGE_INTERVALS_SECONDS
    if options.is_quick:
        chats = [replace(chats[0], turns=chats[0].turns[:40])]
        intervals = intervals[:1]
    with RedisServer(options.directory) as server:
        print_table(HEADINGS, [await _replay_chats(chats, seconds, server.url) for seconds in intervals])


async def _replay_chats(chats, interval_seconds, redis_url):
    """Learn from the user's messages in `chats`, sent `interval_seconds` apart, and return a table row."""
    clock = FakeClock()
    exchange_count = 0
    async with FakeClaude(on_structured=_propose_core_facts) as claude:
        settings = Settings(redis_url=redis_url, anthropic_api_key=API_KEY, anthropic_base_url=claude.url)
        debounce = timedelta(seconds=settings.learn_debounce_seconds)
        async with open_services(settings, clock=clock) as services:
            has_encoder = services.encoder_loader is not None and await services.encoder_loader.wait_until_loaded()
            for chat in chats:
                owner = Owner("slack", f"T{interval_seconds}", chat.name)
                turns = list(_build_turns(chat, interval_seconds))
                answers = [turn for turn in turns if turn.role == "assistant"]
                await services.memory_store.commit(owner, ChangeSet(upserts=answers, renews_ttl=True))
                for batch in _batch_turns((turn for turn in turns if turn.role == "user"), debounce):
                    clock.now = batch[-1].at
                    exchange_count += len(batch)
                    pending = {turn.id: turn.at for turn in batch}
                    change = ChangeSet(upserts=batch, pending_learning=pending, renews_ttl=True)
                    await services.memory_store.commit(owner, change)
                    await services.learner.learn_pending_turns(owner)
    requests = claude.structured_requests
    text_chars = sum(len(request.system_text) + len(request.user_text) for request in requests)
    schema_chars = sum(len(json.dumps(request.schema, separators=(",", ":"))) for request in requests)
    return (
        interval_seconds,
        f"{exchange_count:,}",
        f"{len(requests):,}",
        f"{text_chars / exchange_count:,.0f}",
        f"{(text_chars + schema_chars) / exchange_count:,.0f}",
        "yes" if has_encoder else "no",
    )


def _build_turns(chat, interval_seconds):
    """Yield the turns of `chat`. The user's are `interval_seconds` apart within a session, and each is one exchange."""
    for session, turns in groupby(chat.turns, itemgetter("conversation")):
        user_turn_count = 0
        for turn in turns:
            is_user = turn["role"] == "user"
            offset = timedelta(seconds=(user_turn_count - (0 if is_user else 0.5)) * interval_seconds)
            user_turn_count += is_user
            sent_at = datetime.fromisoformat(turn["at"]) + offset
            fields = {name: turn[name] for name in ("id", "role", "speaker")}
            yield make_turn(turn["text"], at=sent_at, conversation=session, **fields)


def _batch_turns(turns, debounce):
    """Yield `turns` in the batches that the bot learns: after `debounce` of silence, or `MAX_DEBOUNCE_PERIODS`."""
    batch = []
    for turn in turns:
        if batch and turn.at >= min(batch[-1].at + debounce, batch[0].at + MAX_DEBOUNCE_PERIODS * debounce):
            yield batch
            batch = []
        batch.append(turn)
    yield batch


def _propose_core_facts(request):
    """Return one core fact for every message, so that the known facts in later requests fill their budgets."""
    changes = []
    for message in json.loads(request.last_text)["messages"]:
        longest_sentence = max(re.split(r"(?<=[.!?]) ", message["text"]), key=len)
        changes.append(make_add_proposal(longest_sentence[:120]) | {"is_core": True})
    return {"changes": changes, "style": []}
