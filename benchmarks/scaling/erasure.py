"""Measures each kind of erasure as an owner grows: its time, its review's cost, and how long it blocks the event loop.

The owner has one DM, in which every answer was shown everything before it, so each review is as large as it can be.
Times are the CPU time of this process plus Redis's, so they exclude the model's latency and most other load.
"""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import batched
from random import Random

from benchmarks.support.generators import HISTORY_DAYS, TURNS_PER_CONVERSATION
from benchmarks.support.history import EMBEDDING_MODEL, load_indexer
from benchmarks.support.meters import get_cpu_ms
from benchmarks.support.report import print_table
from bot.app.garbage_collection import collect_garbage_when_idle
from bot.app.services import open_services
from memory.conversation.model import ConversationMessage
from memory.conversation.store import MAX_ARCHIVED_MESSAGES
from memory.domain.audience import DM
from memory.domain.ids import ConversationId, get_short_turn_id
from memory.domain.records import MAX_TURNS_PER_OWNER, Episode
from memory.domain.sources import Sources
from memory.erasure.review import MAX_SEARCH_PHRASES
from memory.recall.query import Query, RecallScope
from memory.store.changes import ChangeSet
from memory.store.memory_store import MemoryStore
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import make_settings
from tests.support.erasure_cases import read_erasure_data
from tests.support.factories import ANA, make_fact, make_turn

TURN_COUNTS = (600, 6000, MAX_TURNS_PER_OWNER)
CONVERSATION_ID = ConversationId(ANA.workspace_id, "D1", DM)
RECALLED_RECORDS_PER_ANSWER = 25
PARAGRAPHS_PER_ANSWER = 7
"""About 1,400 characters, which is more than a full review can send of each answer."""
SEARCH_PHRASES = [f"another wording, number {number}" for number in range(MAX_SEARCH_PHRASES)]


async def run_benchmark(options):
    turn_counts = (120,) if options.is_quick else TURN_COUNTS
    rows = defaultdict(list)
    indexer = await load_indexer()
    # The texts repeat, so memoizing shortens the setup. No measurement uses this encoder.
    indexer.encoder.embed_text = cache(indexer.encoder.embed_text)
    with RedisServer(options.directory) as server:
        async with (
            FakeClaude(
                on_structured=lambda _: {"revealing": [1], "search_phrases": SEARCH_PHRASES}, record_requests=False
            ) as claude,
            open_services(make_settings(server.url, claude, embedding_model=EMBEDDING_MODEL)) as services,
        ):
            await services.encoder_loader.wait_until_loaded()
            collector = asyncio.create_task(collect_garbage_when_idle())  # As `tactful serve` does.
            for turn_count in turn_counts:
                await _seed_owner(services, indexer, turn_count)
                for title, cell in (await _measure_erasures(services, turn_count, server.process.pid)).items():
                    rows[title].append(cell)
            collector.cancel()
    headings = ("Stored turns", *(f"{turn_count:,}" for turn_count in turn_counts))
    print_table(headings, [(title, *cells) for title, cells in rows.items()])


async def _measure_erasures(services, turn_count, redis_pid):
    eraser = services.eraser
    erasures = {
        "Forget a fact": eraser.forget_records(ANA, [f"f{turn_count // 2}"]),
        "Delete a recent message": eraser.retract_messages(ANA, [str(turn_count - 10)]),
        "Edit a recent message": eraser.apply_message_edit(ANA, str(turn_count - 20), "I like tea.", DM),
        "Delete the oldest message": eraser.retract_messages(ANA, ["0"]),
        "Clear": services.clearer.clear_owner(ANA),
    }
    cells, blocking_times = {}, []
    for title, coroutine in erasures.items():
        # The member has been chatting, so their index is cached.
        await services.retriever.recall_records([RecallScope(ANA, DM)], Query("What did I say about tea?"))
        dollars_before = services.ledger.dollars_spent
        total_ms, blocking_ms = await _measure_cpu(coroutine, redis_pid)
        cells[title] = f"{total_ms:,.0f} ms, {100 * (services.ledger.dollars_spent - dollars_before):.2f}¢"
        blocking_times.append(blocking_ms)
    return cells | {"Longest block of the event loop": f"{max(blocking_times):.0f} ms"}


async def _measure_cpu(coroutine, redis_pid):
    """Return the total CPU milliseconds of `coroutine`, and the longest wait for an iteration of the event loop."""
    start_ms = 1000 * time.process_time() + get_cpu_ms(redis_pid)
    task = asyncio.create_task(coroutine)
    max_blocking_seconds = 0
    while not task.done():
        iteration_start = time.process_time()
        await asyncio.wait([task], timeout=0.002)
        max_blocking_seconds = max(max_blocking_seconds, time.process_time() - iteration_start)
    task.result()
    return 1000 * time.process_time() + get_cpu_ms(redis_pid) - start_ms, 1000 * max_blocking_seconds


async def _seed_owner(services, indexer, turn_count):
    """Store `turn_count` turns for `ANA`, with a fact for every fifth exchange and an episode for each span."""
    store = MemoryStore(services.redis, indexer, services.workspace_store.get_retention)
    turns = list(_generate_turns(turn_count, services.clock()))
    for span in batched(turns, TURNS_PER_CONVERSATION, strict=False):
        facts = [make_fact(turn.text, id=f"f{turn.id}", at=turn.at, turn=turn.id) for turn in span[::10]]
        episode = Episode(
            id=f"e{span[0].id}",
            audience=DM,
            at=span[-1].at,
            started_at=span[0].at,
            conversation=str(CONVERSATION_ID),
            goal=span[0].text,
            outcome="It was answered.",
            turns=tuple(turn.id for turn in span),
        )
        await store.commit(ANA, ChangeSet(upserts=[*span, *facts, episode], renews_ttl=True))

    fields = {"id", "role", "text", "at", "answers", "sources"}
    messages = [
        ConversationMessage(owner=str(ANA), **turn.model_dump(include=fields))
        for turn in turns[-MAX_ARCHIVED_MESSAGES:]
    ]
    conversation_store = services.conversation_store
    await conversation_store.register_owners(CONVERSATION_ID, [str(ANA)])
    await conversation_store.append_messages(await conversation_store.load_conversation(CONVERSATION_ID), messages)


def _generate_turns(turn_count, now):
    rng = Random(0)
    exchanges = read_erasure_data("background")["exchanges"]
    answers = [" ".join(each["answer"] for each in rng.sample(exchanges, PARAGRAPHS_PER_ANSWER)) for _ in range(100)]
    for index in range(0, turn_count, 2):
        fields = {
            "at": now - timedelta(days=HISTORY_DAYS * (1 - index / turn_count)),
            "conversation": str(CONVERSATION_ID),
        }
        yield make_turn(rng.choice(exchanges)["message"], id=str(index), **fields)
        recalled_ids = (get_short_turn_id(str(rng.randrange(index + 1))) for _ in range(RECALLED_RECORDS_PER_ANSWER))
        sources = Sources.from_source_ids(recalled_ids, since=datetime.fromtimestamp(0, UTC))
        yield make_turn(
            rng.choice(answers),
            id=f"{index}:answer",
            role="assistant",
            answers=(str(index),),
            sources=sources,
            **fields,
        )
