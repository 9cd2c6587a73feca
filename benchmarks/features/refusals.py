"""Sends input far over each limit to a process with capped memory, and checks that the refusal names the limit."""

import json

from benchmarks.support.meters import METERED_COMMAND, get_cpu_ms, get_peak_megabytes, is_cpu_idle
from benchmarks.support.report import join_numbers, print_table
from bot.attachments.loader import MAX_BYTES_PER_FILE
from bot.inbox.queue import MAX_JOBS_PER_PARTITION
from memory.domain.records import MAX_FACTS_PER_OWNER
from tests.fakes.claude import FakeClaude, Stall
from tests.fakes.discord import DiscordDriver
from tests.fakes.redis_servers import RedisServer
from tests.fakes.slack import SlackDriver
from tests.support.processes import CliProcessManager

MEMORY_LIMIT_MEGABYTES = 500
INPUT_FILE_NAME = "input"
LIMITED_COMMAND = (
    "sh",
    "-c",
    f'ulimit -d {MEMORY_LIMIT_MEGABYTES * 1024}; exec "$@" < {INPUT_FILE_NAME}',
    "sh",
    *METERED_COMMAND,
)
GIGABYTE = 10**9
MEGABYTE_TEXT = "word " * 200_000


async def run_benchmark(options):
    """Print the cost of each refusal. A quick run has the same inputs, but skips Discord."""
    driver_types = (SlackDriver,) if options.is_quick else (SlackDriver, DiscordDriver)
    platform_results = []
    with RedisServer(options.directory / "redis") as server:
        settings = {"REDIS_URL": server.url, "TACTFUL_USER_MESSAGES_PER_MINUTE": 100_000}
        async with (
            FakeClaude() as claude,
            CliProcessManager(options.directory, command=LIMITED_COMMAND, **settings, **claude.env) as manager,
        ):
            stdin_rows = await _measure_stdin_refusals(manager)
            for driver_type in driver_types:
                async with driver_type() as driver:
                    platform_results.append(await _measure_platform_refusals(driver, manager, claude))
    platform_rows = []
    for case in platform_results[0]:
        cpu_times, peaks = zip(*(results[case] for results in platform_results), strict=True)
        platform_rows.append((*case, f"{join_numbers(cpu_times)} ms", f"{join_numbers(peaks)} MB"))
    print_table(("Input", "Limit", "CPU", "Peak memory"), [*platform_rows, *stdin_rows])


async def _measure_stdin_refusals(manager):
    """Return a table row for each oversized input that a command reads from standard input."""
    import_command = "memory import - --owner slack:T1:U1"
    valid_line = json.dumps({"at": "2026-05-08T13:56:00Z", "role": "user", "text": "hi"}) + "\n"
    facts = json.dumps({"facts": [f"Fact {index}" for index in range(100 * MAX_FACTS_PER_OWNER)]})
    cases = {
        "`tactful chat` with no input, for comparison": ("chat", "", 0, ""),
        "A message of 1 GB piped to it": ("chat", "hello", GIGABYTE, "40,000 characters"),
        "A command of 1 GB piped to it": ("chat", "/memory remember ", GIGABYTE, "8,000 characters"),
        "Importing a line of 1 GB": (import_command, valid_line + '{"text": "', GIGABYTE, "20,000,000 characters"),
        "Importing a JSON document of 1 GB": (import_command, '[\n{"text": "', GIGABYTE, "20,000,000 characters"),
        "Importing 1,000,000 facts": (import_command, facts, 0, "10,000 are allowed"),
    }
    rows = []
    for title, (command, prefix, size_bytes, limit) in cases.items():
        _write_sparse_file(manager.directory / INPUT_FILE_NAME, prefix, size_bytes)
        process = await manager.run(*command.split())
        assert limit in process.stdout + process.stderr, f"{title}: {process.stdout[-500:]}{process.stderr[-500:]}"
        [usage] = process.list_logs("resource_usage")
        rows.append((title, limit, f"{usage['cpu_ms'] / 1000:.1f} s", f"{usage['peak_megabytes']} MB"))
    return rows


def _write_sparse_file(path, prefix, size_bytes):
    """Write `prefix`, and extend the file to `size_bytes` with a hole, which reads as NULs and uses no disk space."""
    with path.open("w") as file:
        file.write(prefix)
        file.truncate(max(size_bytes, file.tell()))


async def _measure_platform_refusals(driver, manager, claude):
    """Return the CPU milliseconds and peak megabytes of each refusal, by its title and limit."""
    process = await manager.start_server(**driver.env)
    results = {}

    async def expect_reply(text, expected, **message_options):
        message = await driver.send_message(text, **message_options)
        await process.wait_until(lambda: expected in "".join(driver.list_replies(message)))

    async def send_long_command():
        assert "8,000 characters" in (await driver.run_command(f"memory remember {MEGABYTE_TEXT}")).text

    async def overflow_partition():
        await driver.send_message("Again", user="ben")
        await process.wait_until(lambda: "already waiting" in "".join(driver.list_private_texts("ben")))

    async def measure_refusal(title, limit, coroutine):
        start_ms = get_cpu_ms(process.pid)
        await coroutine
        results[title, limit] = get_cpu_ms(process.pid) - start_ms, get_peak_megabytes(process.pid)

    claude.on_chat = lambda request: "It is too big." if "over 20 MB" in request.text else "Hello there."
    await expect_reply("Hello", "Hello there")
    await measure_refusal("A message of 1 MB", "40,000 characters", expect_reply(MEGABYTE_TEXT, "40,000 characters"))
    await measure_refusal("A command of 1 MB", "8,000 characters", send_long_command())
    files = [("big.txt", "text/plain", bytes(5 * MAX_BYTES_PER_FILE))]
    await measure_refusal(
        "A file of 100 MB, with the reply", "20 MB", expect_reply("Read this", "too big", files=files)
    )

    claude.on_chat = lambda _request: Stall()
    for _ in range(MAX_JOBS_PER_PARTITION):
        await driver.send_message("Again", user="ben")
    await process.wait_until(lambda: is_cpu_idle(process.pid))
    limit = f"{MAX_JOBS_PER_PARTITION:,} waiting"
    await measure_refusal("One more message in a full conversation", limit, overflow_partition())
    await process.kill()
    return results
