"""Measures each CLI command as a new process: CPU seconds including start-up and Redis's, and peak memory."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from benchmarks.features.owners import MAXIMUM, get_sizes, seed_workspace
from benchmarks.support.generators import (
    HISTORY_DAYS,
    TURNS_PER_CONVERSATION,
    TextGenerator,
    generate_structured_output,
)
from benchmarks.support.history import EMBEDDING_MODEL
from benchmarks.support.meters import METERED_COMMAND, get_cpu_ms
from benchmarks.support.report import print_table
from bot.app.services import open_services
from memory.domain.owner import Owner
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import make_settings
from tests.support.processes import UNCAPPED_SETTINGS, CliProcessManager
from tests.support.waiting import wait_until

OWNER = Owner("slack", "T1", "U1")
COMMAND_TIMEOUT_SECONDS = 600
"""Embedding 6,000 turns on a busy machine can take longer than the tests' process timeout."""


@dataclass(frozen=True)
class Invocation:
    arguments: str
    expected: str
    """Text that standard output must contain."""
    with_embeddings: bool = True
    exit_code: int = 0
    output_file: str = ""
    """If set, standard output is saved under this name for a later invocation to read."""


async def run_benchmark(options):
    sizes = get_sizes(options) if options.is_quick else (*get_sizes(options), MAXIMUM)
    rows = defaultdict(list)
    with RedisServer(options.directory / "redis") as server:
        settings = UNCAPPED_SETTINGS | {"REDIS_URL": server.url}
        async with (
            FakeClaude(on_structured=generate_structured_output) as claude,
            open_services(make_settings(server.url, None)) as services,
            CliProcessManager(options.directory, command=METERED_COMMAND, **settings, **claude.env) as manager,
        ):
            for size in sizes:
                await services.redis.flushall()
                await seed_workspace(services, OWNER, size)
                invocations = _build_basic_invocations(size)
                if size is not MAXIMUM:
                    _write_transcript(options.directory / "transcript.jsonl", size, services.clock())
                    _write_agent_state(options.directory / "state.json", size)
                    invocations |= _build_other_invocations(size)
                for title, invocation in invocations.items():
                    rows[title].append(await _measure_invocation(invocation, manager, server.process.pid))
    print_table(("`tactful`", *(size.title for size in sizes)), [(title, *cells) for title, cells in rows.items()])


def _build_basic_invocations(size):
    """Return the invocations that run at every size, in execution order, by the title of their table row."""
    return {
        "`memory show`": Invocation(f"memory show {OWNER}", f"of {size.turn_count:,}"),
        "`memory search`": Invocation(f"memory search {OWNER} billing", "turn"),
        "`memory export`": Invocation(f"memory export {OWNER}", '"tier": "episode"', output_file="export.jsonl"),
        "`memory owners`": Invocation("memory owners", str(OWNER)),
        "`usage --days 30`": Invocation("usage --days 30", "Spent"),
        "`memory erase`": Invocation(f"memory erase {OWNER} --yes", "Erased"),
    }


def _build_other_invocations(size):
    """Return the invocations that are skipped at `MAXIMUM`. Each nightly run visits only the latest imported owner."""
    import_command = "memory import transcript.jsonl --owner"
    turn_total = f"turn {size.turn_count:,}"
    visit_total = "Owners visited: 1\n"
    return {
        "`manifest`": Invocation("manifest", "Create the Slack app"),
        # `doctor` fails because this Redis has no persistence.
        "`doctor`, with no platform": Invocation("doctor", "It evicts nothing", exit_code=1),
        "`memory import` of a transcript": Invocation(f"{import_command} slack:T1:U2", turn_total),
        "The same import again, which adds nothing": Invocation(f"{import_command} slack:T1:U2", "added: none"),
        "`schedule --once` on that import, with a scripted Claude": Invocation("schedule --once", visit_total),
        "`memory erase` of that owner": Invocation("memory erase slack:T1:U2 --yes", "Erased"),
        "That import with no embedding model, as in all rows below": Invocation(
            f"{import_command} slack:T1:U3", turn_total, with_embeddings=False
        ),
        "`schedule --dry-run` on it": Invocation("schedule --dry-run", visit_total, with_embeddings=False),
        "`schedule --once` on it": Invocation("schedule --once", visit_total, with_embeddings=False),
        "`memory import` of the export": Invocation("memory import export.jsonl", turn_total, with_embeddings=False),
        "`memory import` of an agent's state": Invocation(
            "memory import state.json --owner slack:T1:U4", f"fact {size.fact_count:,}", with_embeddings=False
        ),
    }


async def _measure_invocation(invocation, manager, redis_pid):
    """Run `invocation`, check its result, and return its table cell."""
    start_redis_ms = get_cpu_ms(redis_pid)
    model = EMBEDDING_MODEL if invocation.with_embeddings else "none"
    process = await manager.start(*invocation.arguments.split(), TACTFUL_EMBEDDING_MODEL=model)
    await wait_until(lambda: process.exit_code is not None, timeout=COMMAND_TIMEOUT_SECONDS)
    is_expected = (
        process.exit_code == invocation.exit_code
        and invocation.expected in process.stdout
        and not re.search("Failures: [^0]", process.stdout)
    )
    assert is_expected, f"Unexpected result of {invocation}: {process.stdout[-1000:]}{process.stderr[-1000:]}"
    if invocation.output_file:
        (manager.directory / invocation.output_file).write_text(process.stdout)
    [usage] = process.list_logs("resource_usage")
    cpu_ms = usage["cpu_ms"] + get_cpu_ms(redis_pid) - start_redis_ms
    return f"{cpu_ms / 1000:.2f} s, {usage['peak_megabytes']} MB"


def _write_transcript(path, size, now):
    generator = TextGenerator(f"import {size.turn_count}")
    with path.open("w") as file:
        for index in range(size.turn_count):
            conversation = index // TURNS_PER_CONVERSATION
            age = timedelta(days=HISTORY_DAYS * (1 - conversation * TURNS_PER_CONVERSATION / size.turn_count))
            turn = {"conversation": conversation, "at": str(now - age + timedelta(seconds=index))}
            if index % 2:
                turn |= {"role": "assistant", "text": generator.generate_answer()}
            else:
                turn |= {"role": "user", "text": generator.generate_message()}
            print(json.dumps(turn), file=file)


def _write_agent_state(path, size):
    generator = TextGenerator(f"state {size.fact_count}")
    path.write_text(json.dumps({"facts": [generator.generate_sentences(1) for _ in range(size.fact_count)]}))
