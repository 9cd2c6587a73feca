"""Runs one fuzz target under atheris, which mutates inputs to cover more branches of the product code.

The long test in `test_targets.py` starts this module as a subprocess, because atheris must instrument the product as
it is imported, and libFuzzer exits the process when it finishes.

Arguments: TARGET REDIS_URL DIRECTORY SEED SECONDS. The case in progress is kept in DIRECTORY/last-case, in hexadecimal.
"""

import asyncio
import io
import os
import sys
from contextlib import AsyncExitStack, redirect_stderr
from pathlib import Path

import atheris

with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["adapters", "bot", "memory"]):
    # The drivers import the adapters lazily, which would be too late for instrumentation.
    import adapters.discord.adapter
    import adapters.slack.adapter  # noqa: F401
    from bot.observability.logging import configure_logging
    from tests.fuzz.fuzz_input import FuzzInput
    from tests.fuzz.targets import CASE_BYTES, TARGETS, generate_cases

CASE_TIMEOUT_SECONDS = 30
MAX_RSS_MEGABYTES = 1024
INITIAL_CORPUS_SIZE = 20


def run_fuzzer(target, redis_url, directory, seed, seconds):
    """Fuzz `target` for `seconds`, then exit the process. The exit code is nonzero if a case failed."""
    corpus_directory = directory / "corpus"
    corpus_directory.mkdir()
    for index, case in enumerate(generate_cases(seed, INITIAL_CORPUS_SIZE)):
        (corpus_directory / str(index)).write_bytes(case)
    flags = {
        "seed": seed,
        "max_total_time": seconds,
        "max_len": CASE_BYTES,
        "timeout": CASE_TIMEOUT_SECONDS,
        "rss_limit_mb": MAX_RSS_MEGABYTES,
        "artifact_prefix": f"{directory}/",
        "print_final_stats": 1,
    }
    last_case_descriptor = os.open(directory / "last-case", os.O_WRONLY | os.O_CREAT)
    loop = asyncio.new_event_loop()
    stack = AsyncExitStack()  # Never closed, because `atheris.Fuzz` does not return.
    check_case = loop.run_until_complete(stack.enter_async_context(TARGETS[target](redis_url)))

    def run_case(case):
        os.pwrite(last_case_descriptor, case.hex().ljust(2 * CASE_BYTES).encode(), 0)
        loop.run_until_complete(check_case(FuzzInput(case)))

    atheris.Setup([target, *(f"-{name}={value}" for name, value in flags.items()), str(corpus_directory)], run_case)
    atheris.Fuzz()


if __name__ == "__main__":
    configure_logging("error", "text")
    sys.excepthook = sys.__excepthook__  # The product's hook omits exception messages, which name the invariant.
    target, redis_url, directory, seed, seconds = sys.argv[1:]
    run_fuzzer(target, redis_url, Path(directory), int(seed), int(seconds))
