"""Drives tactful and mem0 through their command lines, with a new process for each import or list of queries."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from benchmarks.peers.environment import MEM0_VERSION, PEER_ENVIRONMENT, ensure_mem0_python
from tests.support.processes import EXECUTABLE_PATH

BUDGET_CHARS = 4000


@dataclass(frozen=True)
class SearchRun:
    results: list[dict]
    """One for each query, with the recalled `items` and the time in `ms`."""
    peak_megabytes: float


class TactfulSystem:
    def __init__(self, redis_url, directory, *, name="tactful", **settings):
        self.name = name
        self._directory = directory
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TACTFUL_")}
        self._environment = inherited | {"REDIS_URL": redis_url} | settings

    def import_chat(self, chat):
        self._run_command(["import", "-"], [json.dumps(turn | {"owner": _format_owner(chat)}) for turn in chat.turns])

    def search_chat(self, chat, queries, *, top_k=None):
        """Return a `SearchRun`. `top_k` is ignored, because only the character budget limits tactful's results."""
        return self._run_command(["search", _format_owner(chat), "--json", f"--budget-chars={BUDGET_CHARS}"], queries)

    def _run_command(self, arguments, input_lines):
        command = [EXECUTABLE_PATH, "memory", *arguments]
        return _run_process(command, input_lines, env=self._environment, cwd=self._directory)


class Mem0System:
    """Keeps a separate store for each chat, because a search in local Qdrant reads every stored point."""

    name = f"mem0 {MEM0_VERSION}"

    def __init__(self, directory):
        self._directory = directory
        self._python = ensure_mem0_python()

    def import_chat(self, chat):
        self._run_command(chat, ["import"], map(json.dumps, chat.turns))

    def search_chat(self, chat, queries, *, top_k=100):
        return self._run_command(chat, ["search", str(top_k), str(BUDGET_CHARS)], queries)

    def _run_command(self, chat, arguments, input_lines):
        command = [self._python, "-m", "benchmarks.peers.mem0_cli", self._directory / chat.name, *arguments]
        return _run_process(command, input_lines, env=os.environ | PEER_ENVIRONMENT)


def build_systems(redis_url, options):
    """Return tactful, followed by mem0 unless `options` excludes it."""
    systems = [TactfulSystem(redis_url, options.directory)]
    if options.with_mem0:
        systems.append(Mem0System(options.directory))
    return systems


def _format_owner(chat):
    return f"slack:benchmark:{chat.name}"


def _run_process(command, input_lines, **popen_options):
    """Run `command`, and return the JSON objects that it printed with its peak memory. Exits if the command fails."""
    with tempfile.TemporaryFile() as input_file:
        input_file.write("".join(f"{line}\n" for line in input_lines).encode())
        input_file.seek(0)
        with subprocess.Popen(command, stdin=input_file, stdout=subprocess.PIPE, **popen_options) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Command exited with status {os.waitstatus_to_exitcode(status)}: {' '.join(map(str, command))}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return SearchRun([json.loads(line) for line in output.splitlines() if line.startswith(b"{")], peak_bytes / 10**6)
