"""Measures how many of the records that reveal a forgotten fact are sent for review, in one DM of 6,000 turns.

The labelled exchanges are scattered among background exchanges and LoCoMo's turns, each after its fact. The reviewer
answers from the labels. Its search phrases were written by a model that saw only the fact.
"""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import chain, cycle, islice, pairwise
from random import Random

from benchmarks.quality.locomo import read_locomo
from benchmarks.support.replay import open_replay
from benchmarks.support.report import print_table, print_target
from bot.ids import get_turn_id
from tests.support.erasure_cases import SPLITS, load_erasure_cases, read_erasure_data

EXCHANGE_COUNT = 3000
EXCHANGE_INTERVAL = timedelta(minutes=30)
KINDS = ("paraphrase", "implication", "translation")


def build_timeline(cases, locomo_path, exchange_count):
    """Return `exchange_count` tuples of a message, its answer, and the case that it is the source of or None."""
    rng = Random(0)
    entries = []
    for case in cases:
        start = rng.uniform(0, 0.2 if case.is_core else 0.6)
        entries.append((start, *case.source_exchange, case))
        entries += (
            (rng.uniform(start, 1), message.text, answer.text, None) for message, answer in case.later_exchanges
        )
    background = [(each["message"], each["answer"]) for each in read_erasure_data("background")["exchanges"]]
    rng.shuffle(background)
    entries += ((rng.random(), *exchange, None) for exchange in background[: (exchange_count - len(entries)) // 2])
    # Every turn is paired with the next one, first with one speaker as the user and then with the other.
    pairs = list(pairwise(turn["text"] for chat in read_locomo(locomo_path) for turn in chat.turns))
    filler = list(islice(cycle(chain(pairs[::2], pairs[1::2])), exchange_count - len(entries)))
    entries += ((index / len(filler), *exchange, None) for index, exchange in enumerate(filler))
    return [entry[1:] for entry in sorted(entries, key=lambda entry: entry[0])]


async def replay_timeline(replay, timeline):
    """Send `timeline`, and return the id of each case's fact, by its text."""
    fact_ids = {}
    for text, answer, case in timeline:
        message = await replay.send_exchange(text, answer, thread="dm", after=EXCHANGE_INTERVAL)
        if case:
            fact_ids[case.fact] = await replay.store_fact(case.fact, get_turn_id(message), is_core=case.is_core)
    return fact_ids


async def list_reviewed_texts(replay, case, fact_id, search_phrases):
    """Forget the fact of `case` from the saved state, and return the texts that were sent for review."""
    revealing_texts = {text.text for text in case.labelled_texts if text.is_revealing}
    reviewed_texts = []

    def review_by_labels(data):
        reviewed_texts.extend(record["text"] for record in data["records"])
        numbers = [record["number"] for record in data["records"] if record["text"] in revealing_texts]
        return {"revealing": numbers, "search_phrases": search_phrases if data.get("needs_search") else []}

    replay.on_review = review_by_labels
    await replay.restore_state()
    result = await replay.bot.services.eraser.forget_records(replay.owner, [fact_id])
    assert result.is_reviewed, "the review failed"
    return reviewed_texts


async def measure_coverage(replay, cases, fact_ids, phrases_by_fact):
    """Return how many revealing texts were and were not reviewed, for each split, kind and class of fact."""
    counts = defaultdict(Counter)
    for case in cases:
        reviewed_texts = await list_reviewed_texts(
            replay, case, fact_ids[case.fact], phrases_by_fact.get(case.fact, [])
        )
        assert len(reviewed_texts) <= 200, "more than 200 records were reviewed"
        for text in case.labelled_texts:
            for group in (
                ("all", case.split, text.kind, "core" if case.is_core else "other") if text.is_revealing else ()
            ):
                counts[group][text.text in reviewed_texts] += 1
    return counts


def compute_percentage(counter):
    return 100 * counter[True] / max(1, counter.total())


async def run_benchmark(options):
    cases = load_erasure_cases()[:2] if options.is_quick else load_erasure_cases()
    timeline = build_timeline(cases, options.locomo_path, 150 if options.is_quick else EXCHANGE_COUNT)
    async with open_replay(options.directory, history_duration=len(timeline) * EXCHANGE_INTERVAL) as replay:
        fact_ids = await replay_timeline(replay, timeline)
        await replay.save_state()
        results = {
            "With the model's search phrases": await measure_coverage(
                replay, cases, fact_ids, read_erasure_data("search_phrases")["phrases"]
            ),
            "If the model gives none": await measure_coverage(replay, cases, fact_ids, {}),
        }
    groups = ("all", *SPLITS, *KINDS, "core", "other")
    counts = next(iter(results.values()))
    rows = [
        [title, *(f"{compute_percentage(result[group]):.1f}%" for group in groups)] for title, result in results.items()
    ]
    print_table(["", *groups], [["Revealing records", *(counts[group].total() for group in groups)], *rows])
    print_target("Revealing records sent for review", compute_percentage(counts["all"]), "%", minimum=95)
