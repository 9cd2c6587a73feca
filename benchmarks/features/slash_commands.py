"""Measures each slash command and control on Slack, Discord and the terminal, in CPU milliseconds including Redis's."""

import json
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from statistics import median

from benchmarks.features.interfaces import DRIVER_TYPES, format_cost_cells, get_max_cost, start_seeded_process
from benchmarks.features.owners import MAXIMUM, QUICK, format_fact_id, get_sizes
from benchmarks.features.steps import CONFIRMED_CLEAR, STEPS_BY_ROW
from benchmarks.support.meters import get_cpu_ms, get_peak_megabytes
from benchmarks.support.report import join_numbers, print_table
from bot.app.services import open_services
from bot.commands.registry import COMMANDS
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.fakes.slack import SlackDriver
from tests.support.bot_harness import make_settings
from tests.support.processes import CliProcessManager
from tests.support.waiting import wait_until

ROUND_COUNT = 3
ALL_STEPS = [step for steps in STEPS_BY_ROW.values() for step in steps]
MAXIMUM_SIZE_STEPS = [
    step for step in ALL_STEPS if not step.control and step.line.startswith(("memory", "tactful usage"))
]


@dataclass(frozen=True)
class Measurement:
    costs: dict
    """The median CPU milliseconds of each `Step`."""
    gauges: dict
    """Other values, by the title of their table row."""


class StepRunner:
    """Runs steps as an admin, and records the CPU time that each takes in the processes `pids`."""

    def __init__(self, driver, pids):
        self._driver = driver
        self._pids = pids
        self._ids = {
            "room": driver.resolve_id("general"),
            "person": driver.resolve_id("ben"),
            "role": _ensure_role(driver),
        }
        self._fact_ids = map(format_fact_id, count())
        self.costs = defaultdict(list)
        self.max_response_seconds = 0

    async def run_step(self, step, round_index=0):
        # `round` starts at 2, because the steps use it before plural nouns.
        fields = self._ids | {"round": round_index + 2, "fact": next(self._fact_ids) if "{fact}" in step.line else ""}
        action = self._driver.run_command(step.line.format(**fields), user="root", room="general")
        if step.control:
            panel = await action
            input_text = step.input_text and step.input_text.format(**fields)
            selection = step.selection and step.selection.format(**fields)
            action = panel.click_control(step.control, input_text=input_text, selection=selection)
        file_count = self._count_sent_files()
        start_time = time.monotonic()
        start_ms = get_cpu_ms(*self._pids)
        response = await action
        if "export" in step.name.lower():  # On Discord, the file arrives after the response.
            await wait_until(lambda: self._count_sent_files() > file_count)
        self.costs[step].append(get_cpu_ms(*self._pids) - start_ms)
        self.max_response_seconds = max(self.max_response_seconds, time.monotonic() - start_time)
        is_expected = step.expected in response.text and step.forbidden not in response.text
        assert is_expected, f"Unexpected response to {step.name} on {self._driver.platform}: {response.text}"

    def _count_sent_files(self):
        return len(self._driver.list_sent_files("root"))


async def run_benchmark(options):
    _check_coverage()
    sizes = get_sizes(options)
    round_count = 1 if options.is_quick else ROUND_COUNT
    # The steps list this server but never call it, so it need not be a real one.
    mcp_config = options.directory / "mcp.json"
    mcp_config.write_text(json.dumps({"mcpServers": {"docs": {"command": "true"}}}))
    with RedisServer(options.directory / "redis") as server:
        settings = {"REDIS_URL": server.url, "TACTFUL_MCP_CONFIG": mcp_config}
        async with (
            FakeClaude() as claude,
            open_services(make_settings(server.url, None)) as services,
            CliProcessManager(options.directory, **settings, **claude.env) as manager,
        ):

            async def measure_interface(driver_type, size, steps, round_count):
                async with driver_type() as driver:
                    process = await start_seeded_process(driver, manager, services, size)
                    measurement = await _measure_steps(driver, process, server.process.pid, steps, round_count)
                    await process.kill()
                return measurement

            by_size = [
                [await measure_interface(driver_type, size, ALL_STEPS, round_count) for driver_type in DRIVER_TYPES]
                for size in sizes
            ]
            maximum_size = QUICK if options.is_quick else MAXIMUM
            maximum = await measure_interface(SlackDriver, maximum_size, MAXIMUM_SIZE_STEPS, 1)
    headings = ("CPU ms: Slack / Discord / terminal", *(size.title for size in sizes), "Growth", maximum_size.title)
    print_table(headings, _build_rows(by_size, maximum))


def _check_coverage():
    covered = {" ".join(step.line.split()[:2]) for step in ALL_STEPS}
    registered = {f"{command.name} {subcommand.name}" for command in COMMANDS for subcommand in command.subcommands}
    assert covered == registered, f"STEPS_BY_ROW and COMMANDS differ in {covered ^ registered}"


async def _measure_steps(driver, process, redis_pid, steps, round_count):
    runner = StepRunner(driver, (process.pid, redis_pid))
    initial_megabytes = get_peak_megabytes(process.pid)
    for round_index in range(round_count):
        for step in steps:
            if step.platform in ("", driver.platform):
                await runner.run_step(step, round_index)
    await runner.run_step(CONFIRMED_CLEAR)
    gauges = {
        "Longest response, wall time in ms": 1000 * runner.max_response_seconds,
        "Memory after start-up, MB": initial_megabytes,
        "Peak memory, MB": get_peak_megabytes(process.pid),
    }
    return Measurement({step: median(costs) for step, costs in runner.costs.items()}, gauges)


def _ensure_role(driver):
    """Return the id of a role, after creating a user group on Slack, whose fake starts with none."""
    if driver.platform != "slack":
        return driver.resolve_id("staff")
    driver.team.groups["S0STAFF"] = {"id": "S0STAFF", "name": "staff", "users": []}
    return "S0STAFF"


def _build_rows(measurements_by_size, maximum):
    costs_by_size = [[measurement.costs for measurement in measurements] for measurements in measurements_by_size]
    for title, steps in (STEPS_BY_ROW | {"`clear`, confirmed": [CONFIRMED_CLEAR]}).items():
        yield title, *format_cost_cells(costs_by_size, steps), join_numbers([get_max_cost(maximum.costs, steps)])
    for title, value in maximum.gauges.items():
        cells = [
            join_numbers(measurement.gauges[title] for measurement in measurements)
            for measurements in measurements_by_size
        ]
        yield title, *cells, "", join_numbers([value])
