"""Gives mem0 the input and output formats of `tactful memory import` and `search`. It runs in mem0's environment.

python -m benchmarks.peers.mem0_cli DIRECTORY import < transcript
python -m benchmarks.peers.mem0_cli DIRECTORY search TOP_K BUDGET_CHARS < queries
"""

import json
import sys
import time
from pathlib import Path

from benchmarks.peers.mem0_memory import open_memory

USER_ID = "owner"


def import_turns(memory):
    for turn in map(json.loads, sys.stdin):
        text = f"{turn.get('speaker') or turn['role'].title()}: {turn['text']}"
        messages = [{"role": turn["role"], "content": text}]
        memory.add(messages, user_id=USER_ID, metadata={"turn": turn["id"]}, infer=False)


def search_turns(memory, top_k, budget_chars):
    for query in sys.stdin.read().splitlines():
        start_time = time.perf_counter()
        results = memory.search(query, top_k=top_k, filters={"user_id": USER_ID})["results"]
        elapsed_ms = (time.perf_counter() - start_time) * 1000
        items = []
        remaining_chars = budget_chars
        for result in results:
            if len(result["memory"]) <= remaining_chars:
                remaining_chars -= len(result["memory"])
                items.append({"kind": "turn", "id": result["metadata"]["turn"], "text": result["memory"]})
        print(json.dumps({"query": query, "ms": elapsed_ms, "items": items}))


if __name__ == "__main__":
    _, directory, command, *arguments = sys.argv
    run_command = {"import": import_turns, "search": search_turns}[command]
    run_command(open_memory(Path(directory)), *map(int, arguments))
