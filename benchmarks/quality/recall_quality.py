"""Measures the share of labelled evidence that recall finds, and the characters recalled for unrelated messages."""

from statistics import mean, median, quantiles

from benchmarks.quality.locomo import TUNING_CHAT_NAMES, read_locomo
from benchmarks.quality.systems import TactfulSystem, build_systems
from benchmarks.support.report import print_table
from tests.fakes.redis_servers import RedisServer
from tests.support.labelled_chats import load_unrelated_messages, load_workplace_chat

HEADINGS = ("Chats", "System", "Questions", "Evidence", "Characters if unrelated: median", "90th percentile")


def run_benchmark(options):
    locomo_chats = read_locomo(options.locomo_path)
    groups = {"Workplace, tuned on": [load_workplace_chat()]}
    if not options.is_quick:
        groups["LoCoMo, tuned on"] = [chat for chat in locomo_chats if chat.name in TUNING_CHAT_NAMES]
        groups["LoCoMo, not tuned on"] = [chat for chat in locomo_chats if chat.name not in TUNING_CHAT_NAMES]
    with RedisServer(options.directory / "redis") as server:
        lexical_only = TactfulSystem(
            f"{server.url}/1", options.directory, name="tactful, no embedding model", TACTFUL_EMBEDDING_MODEL="none"
        )
        systems = [*build_systems(server.url, options), lexical_only]
        rows = (
            (title, system.name, *_measure_system(system, chats))
            for title, chats in groups.items()
            for system in systems
        )
        print_table(HEADINGS, rows)


def _measure_system(system, chats):
    """Return the table cells for `system` on `chats`."""
    recall_scores = []
    unrelated_chars = []
    for chat in chats:
        system.import_chat(chat)
        queries = [question.text for question in chat.questions]
        results = system.search_chat(chat, queries + load_unrelated_messages()).results
        for question, result in zip(chat.questions, results[: len(queries)], strict=True):
            recall_scores.append(question.compute_recall(result["items"]))
        for result in results[len(queries) :]:
            unrelated_chars.append(sum(len(item["text"]) for item in result["items"]))
    return (
        len(recall_scores),
        f"{mean(recall_scores):.1%}",
        f"{median(unrelated_chars):,.0f}",
        f"{quantiles(unrelated_chars, n=10)[-1]:,.0f}",
    )
