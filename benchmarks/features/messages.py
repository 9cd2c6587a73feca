"""Measures messages, files, tools and approvals on Slack, Discord and the terminal, in CPU ms including Redis's."""

import asyncio
from dataclasses import replace
from statistics import median

from benchmarks.features.interfaces import DRIVER_TYPES, format_cost_cells, start_seeded_process
from benchmarks.features.message_scenarios import ScenarioRunner
from benchmarks.features.owners import ensure_template, get_sizes
from benchmarks.support.meters import get_peak_megabytes
from benchmarks.support.report import join_numbers, print_table
from bot.app.services import open_services
from tests.fakes.claude import FakeClaude
from tests.fakes.mcp_server import read_call_log, serve_mcp, write_mcp_config
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import make_settings
from tests.support.processes import UNCAPPED_SETTINGS, CliProcessManager

ROUND_COUNT = 3
SETTINGS = UNCAPPED_SETTINGS | {"TACTFUL_LEARN_DEBOUNCE_SECONDS": 86_400}
"""Learning is deferred so that it does not add to other steps. The `operator-commands` benchmark measures it."""


async def run_benchmark(options):
    sizes = get_sizes(options)
    round_count = 1 if options.is_quick else ROUND_COUNT
    # Generated first, or each of the concurrent runs below would generate its own copy.
    with RedisServer(options.directory / "redis") as server:
        async with open_services(make_settings(server.url, None)) as services:
            for size in sizes:
                await ensure_template(services, size)
    costs_by_size = []
    memory_cells = []
    for size in sizes:
        # Concurrent, each on its own Redis, because most of the wall time is spent on the platforms' rate limits.
        runs = [_measure_interface(driver_type, options.directory, size, round_count) for driver_type in DRIVER_TYPES]
        costs, peaks = zip(*await asyncio.gather(*runs), strict=True)
        costs_by_size.append(costs)
        memory_cells.append(join_numbers(peaks))
    rows = [(title, *format_cost_cells(costs_by_size, [title])) for title in costs_by_size[0][0]]
    headings = ("CPU ms with the whole reply: Slack / Discord / terminal", *(size.title for size in sizes), "Growth")
    print_table(headings, [*rows, ("Peak memory, MB", *memory_cells)])


async def _measure_interface(driver_type, parent_directory, size, round_count):
    """Return the median CPU milliseconds of each scenario by its title, and the process's peak megabytes."""
    directory = parent_directory / f"{driver_type.platform}{size.turn_count}"
    directory.mkdir()
    with RedisServer(directory / "redis") as server:
        async with (
            driver_type() as driver,
            FakeClaude() as claude,
            serve_mcp(directory) as mcp_url,
            open_services(make_settings(server.url, None)) as services,
            CliProcessManager(
                directory,
                REDIS_URL=server.url,
                TACTFUL_MCP_CONFIG=write_mcp_config(directory, desk={"url": mcp_url}),
                **SETTINGS,
                **claude.env,
            ) as manager,
        ):
            # Each round sets a reminder, which must not exceed the limit per owner.
            seed_size = replace(size, reminder_count=size.reminder_count - round_count)
            process = await start_seeded_process(driver, manager, services, seed_size)
            for line in ("tactful mcp desk add everywhere", "tactful search on"):
                await driver.run_command(line, user="root", room="general")
            runner = ScenarioRunner(
                driver=driver,
                process=process,
                claude=claude,
                store=services.memory_store,
                redis_pid=server.process.pid,
                input_scale=size.input_scale,
            )
            for round_index in range(round_count):
                await runner.run_round(round_index)
            assert sum(entry.startswith("write") for entry in read_call_log(directory)) == round_count
            return {title: median(costs) for title, costs in runner.costs.items()}, get_peak_megabytes(process.pid)
