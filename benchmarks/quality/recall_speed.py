"""Measures the time and peak memory of recall beside mem0, on LoCoMo's chats and questions."""

from collections import defaultdict
from statistics import median, quantiles

from benchmarks.quality.locomo import read_locomo
from benchmarks.quality.systems import build_systems
from benchmarks.support.history import repeat_chats
from benchmarks.support.report import print_table
from tests.fakes.redis_servers import RedisServer

TURN_COUNTS = (600, 6000)
QUERY_COUNT = 100
ROUND_COUNT = 3
COLD_START_COUNT = 5
TOP_K = 10
"""This favors mem0, which needs its slower top 100 to fill the character budget."""
HEADINGS = ("Turns", "System", "Median, ms", "95th percentile, ms", "First recall, ms", "Peak memory, MB")


def run_benchmark(options):
    chats = read_locomo(options.locomo_path)
    with RedisServer(options.directory / "redis") as server:
        systems = build_systems(server.url, options)
        rows = []
        for turn_count in (20,) if options.is_quick else TURN_COUNTS:
            rows += _measure_chat(systems, repeat_chats(chats, turn_count), options.is_quick)
    print_table(HEADINGS, rows)


def _measure_chat(systems, chat, is_quick):
    """Yield a table row for each of `systems`."""
    queries = [question.text for question in chat.questions[:: len(chat.questions) // QUERY_COUNT]]
    for system in systems:
        system.import_chat(chat)
    runs = defaultdict(list)
    # The systems alternate, so that changes in the machine's load affect them equally.
    for _ in range(1 if is_quick else ROUND_COUNT):
        for system in systems:
            runs[system].append(system.search_chat(chat, queries, top_k=TOP_K))
    cold_queries = queries[: 1 if is_quick else COLD_START_COUNT]
    for system in systems:
        warm_ms = [result["ms"] for search_run in runs[system] for result in search_run.results[1:]]
        cold_ms = [system.search_chat(chat, [query], top_k=TOP_K).results[0]["ms"] for query in cold_queries]
        yield (
            f"{len(chat.turns):,}",
            system.name,
            f"{median(warm_ms):.2f}",
            f"{quantiles(warm_ms, n=20)[-1]:.2f}",
            f"{median(cold_ms):,.0f}",
            f"{max(search_run.peak_megabytes for search_run in runs[system]):.0f}",
        )
