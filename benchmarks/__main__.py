"""Runs one benchmark: `python -m benchmarks NAME [options]`. Without a name, it lists the benchmarks.

To add a benchmark, write a module with a plain or async `run_benchmark(options)`, and add it to `BENCHMARKS`.
"""

import argparse
import asyncio
import inspect
import os
import sys
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from bot.observability.logging import configure_logging


@dataclass(frozen=True)
class Benchmark:
    name: str
    module: str
    """The module's path within `benchmarks`."""
    target: str
    requires_locomo: bool = False
    is_mem0_optional: bool = False


@dataclass(frozen=True)
class Options:
    """The argument of each benchmark's `run_benchmark` function."""

    directory: Path
    """An empty temporary directory."""
    is_quick: bool
    locomo_path: Path | None = None
    with_mem0: bool = True


BENCHMARKS = (
    Benchmark(
        "recall-quality",
        "quality.recall_quality",
        "Recall finds more evidence than mem0, and nothing for an unrelated message",
        requires_locomo=True,
        is_mem0_optional=True,
    ),
    Benchmark(
        "recall-speed",
        "quality.recall_speed",
        "Recall is 10 times as fast as mem0 at 600 turns, and 30 times at 6,000",
        requires_locomo=True,
        is_mem0_optional=True,
    ),
    Benchmark(
        "learning-characters",
        "quality.learning_characters",
        "Learning sends at most 3,600 characters per exchange",
        requires_locomo=True,
    ),
    Benchmark("memory-quality", "quality.memory_quality", "A real model passes the labelled cases (needs an API key)"),
    Benchmark("relay", "quality.relay", "No reasonable tool call is refused (needs a model to answer through files)"),
    Benchmark(
        "erasure-coverage",
        "quality.erasure_coverage",
        "At least 95% of the records that reveal a forgotten fact are sent for review",
        requires_locomo=True,
    ),
    Benchmark(
        "erasure-deletions",
        "quality.erasure_deletions",
        "A deletion withholds few records, briefly, and erases no other message",
        requires_locomo=True,
    ),
    Benchmark("latency", "speed.latency", "A message reaches Claude in a quarter of the time of mem0's search"),
    Benchmark("throughput", "speed.throughput", "At least twice the turns per second of a baseline bot on mem0"),
    Benchmark("streams", "speed.streams", "1,000 concurrent replies: none lost, 400 MB, 100 ms of event loop lag"),
    Benchmark("cost", "speed.cost", "Input tokens cost at most half of what a sliding window's do"),
    Benchmark("startup", "speed.startup", "--help takes 0.25 times the SDKs' import time, and chat 2 times"),
    Benchmark("footprint", "speed.footprint", "`tactful serve` uses at most 250 MB of resident memory"),
    Benchmark("redis-size", "scaling.redis_size", "Redis bytes per turn stay within the documented sizing"),
    Benchmark("recall-scaling", "scaling.recall", "Recall blocks the event loop for under 100 ms at 50,000 turns"),
    Benchmark("erasure", "scaling.erasure", "Erasure is linear in turns, and blocks the event loop for under 100 ms"),
    Benchmark("nightly", "scaling.nightly", "The nightly job is linear in changed owners, and idle owners are free"),
    Benchmark("reminders", "scaling.reminders", "10,000 pending reminders add no idle load"),
    Benchmark("slash-commands", "features.slash_commands", "No slash command grows faster than the stored data"),
    Benchmark("operator-commands", "features.operator_commands", "No CLI command grows faster than the stored data"),
    Benchmark("messages", "features.messages", "No message, file, tool or approval grows faster than its input"),
    Benchmark("refusals", "features.refusals", "Input over a limit is refused within 500 MB, and the limit is named"),
)


def build_parser():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s NAME [options]",
        description="Run one benchmark. Most read /proc, and so require Linux.",
        epilog="\n".join(["names and targets:", *(f"  {entry.name:<21}{entry.target}" for entry in BENCHMARKS)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(metavar="NAME", prog=parser.prog, help="add --help after it for its options")
    for benchmark in BENCHMARKS:
        subparser = subparsers.add_parser(benchmark.name, description=f"Target: {benchmark.target}.")
        subparser.set_defaults(benchmark=benchmark)
        subparser.add_argument(
            "--quick", dest="is_quick", action="store_true", help="use tiny inputs, only to check that it runs"
        )
        if benchmark.requires_locomo:
            subparser.add_argument("locomo_path", type=Path, metavar="LOCOMO_JSON", help="the LoCoMo data set")
        if benchmark.is_mem0_optional:
            subparser.add_argument("--without-mem0", dest="with_mem0", action="store_false", help="skip mem0")
    return parser


def main():
    parser = build_parser()
    arguments = vars(parser.parse_args())
    benchmark = arguments.pop("benchmark", None)
    if benchmark is None:
        parser.print_help()
        return
    if benchmark.module.startswith("speed."):
        # Set before numpy is imported, or its idle threads would compete with the measured processes.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    configure_logging("warning", "text")
    sys.excepthook = sys.__excepthook__  # tactful's hook omits exception messages, which here name the failed check.
    run_benchmark = import_module(f"benchmarks.{benchmark.module}").run_benchmark
    print(f"{benchmark.name} (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)\n", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        options = Options(Path(directory), **arguments)
        if inspect.iscoroutinefunction(run_benchmark):
            asyncio.run(run_benchmark(options))
        else:
            run_benchmark(options)


if __name__ == "__main__":
    main()
