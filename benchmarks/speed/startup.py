"""Measures the start-up time of `tactful --help` and `tactful chat`, relative to importing the three SDKs."""

import asyncio
import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.support.report import print_target
from tests.fakes.claude import FakeClaude
from tests.support.processes import EXECUTABLE_PATH

ROUND_COUNT = 5
IMPORT_STATEMENT = "import anthropic, discord, slack_bolt.async_app"


async def run_benchmark(options):
    async with FakeClaude() as claude:
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "HF_HOME") if name in os.environ}
        environment = inherited | claude.env | {"TACTFUL_DATA_DIR": options.directory, "TERM": "xterm"}
        popen_options = {"cwd": options.directory, "env": environment}
        round_count = 1 if options.is_quick else ROUND_COUNT
        # On a thread, so that the fake Claude can respond to the API key check.
        rounds = [await asyncio.to_thread(_time_round, popen_options) for _ in range(round_count)]
    import_seconds, help_seconds, chat_seconds = map(median, zip(*rounds, strict=True))
    print(f"Importing the SDKs {import_seconds:.2f} s, --help {help_seconds:.2f} s, chat {chat_seconds:.2f} s")
    print_target("--help, relative to the imports", help_seconds / import_seconds, maximum=0.25)
    print_target("chat's prompt, relative to the imports", chat_seconds / import_seconds, maximum=2)


def _time_round(popen_options):
    return (
        _time_command([sys.executable, "-c", IMPORT_STATEMENT], popen_options),
        _time_command([EXECUTABLE_PATH, "--help"], popen_options),
        _time_chat_prompt(popen_options),
    )


def _time_command(command, popen_options):
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **popen_options)
    return time.perf_counter() - start_time


def _time_chat_prompt(popen_options):
    """Return the seconds until `chat` prompts on a terminal, including its key check and starting a private Redis."""
    controller_fd, terminal_fd = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal_fd)
    start_time = time.perf_counter()
    with subprocess.Popen([EXECUTABLE_PATH, "chat"], **streams, **popen_options):
        os.close(terminal_fd)
        output = b""
        while b"dm>" not in output:
            output += os.read(controller_fd, 4096)
        seconds = time.perf_counter() - start_time
        os.write(controller_fd, b"/quit\r")
    os.close(controller_fd)
    return seconds
