"""Deletes each user message of the LoCoMo chats, one at a time from the same state, and counts what is withheld.

Each session is a conversation. Every deletion runs twice: with a review that names nothing, and with one that fails.
"""

import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from statistics import median, quantiles

from benchmarks.quality.locomo import read_locomo
from benchmarks.support.replay import open_replay
from benchmarks.support.report import print_table
from bot.ids import get_turn_id
from bot.observability.logging import configure_logging
from memory.domain.records import Turn

SESSION_INTERVAL = timedelta(days=2)


@dataclass(frozen=True)
class Deletion:
    reviewed_count: int
    duration_ms: float
    other_erased_count: int
    """Turns other than the message and its answer."""
    left_withheld_count: int
    withheld_count_on_failure: int


async def replay_chat(replay, chat):
    """Send each of the first speaker's turns that the second answered, and return the turn ids."""
    turn_ids, session = [], None
    for turn, next_turn in pairwise(chat.turns):
        if (turn["role"], next_turn["role"], turn["conversation"]) == ("user", "assistant", next_turn["conversation"]):
            after = timedelta(minutes=1) if turn["conversation"] == session else SESSION_INTERVAL
            session = turn["conversation"]
            turn_ids.append(
                get_turn_id(await replay.send_exchange(turn["text"], next_turn["text"], thread=session, after=after))
            )
    return turn_ids


async def measure_deletion(replay, turn_id):
    services, owner = replay.bot.services, replay.owner
    reviewed_records = []
    await replay.restore_state()
    turn_count = await services.memory_store.count_records(owner, Turn)
    replay.on_review = lambda data: reviewed_records.extend(data["records"])
    start = time.perf_counter()
    await services.eraser.retract_messages(owner, [turn_id])
    duration_ms = 1000 * (time.perf_counter() - start)
    other_erased_count = turn_count - 2 - await services.memory_store.count_records(owner, Turn)
    left_withheld_count = len(await services.memory_store.search_index.list_withheld_refs(owner))

    await replay.restore_state()
    replay.on_review = lambda _data: "Not JSON"
    await services.eraser.retract_messages(owner, [turn_id])
    withheld_count = len(await services.memory_store.search_index.list_withheld_refs(owner))
    return Deletion(len(reviewed_records), duration_ms, other_erased_count, left_withheld_count, withheld_count)


def summarize_values(values):
    return [f"{value:,.0f}" for value in (median(values), quantiles(values, n=10, method="inclusive")[-1], max(values))]


async def run_benchmark(options):
    configure_logging("error", "text")  # Half of the reviews fail on purpose.
    deletions = []
    for chat in read_locomo(options.locomo_path)[: 1 if options.is_quick else None]:
        if options.is_quick:
            del chat.turns[20:]
        session_count = len({turn["conversation"] for turn in chat.turns})
        directory = options.directory / chat.name
        directory.mkdir()
        async with open_replay(directory, history_duration=session_count * SESSION_INTERVAL) as replay:
            turn_ids = await replay_chat(replay, chat)
            await replay.save_state()
            deletions += [await measure_deletion(replay, turn_id) for turn_id in turn_ids]
    fields_by_title = {
        "Withheld, and left so if the review fails": "withheld_count_on_failure",
        "Sent for review, in both rounds": "reviewed_count",
        "Milliseconds until release, with an instant model": "duration_ms",
        "Left withheld after a review that names nothing": "left_withheld_count",
        "Other turns erased by such a review": "other_erased_count",
    }
    print_table(
        [f"Over {len(deletions):,} deletions", "Median", "90th percentile", "Maximum"],
        [
            [title, *summarize_values([getattr(each, name) for each in deletions])]
            for title, name in fields_by_title.items()
        ],
    )
