"""Starts tactful on Slack, Discord or the terminal with a generated admin, and compares costs between sizes."""

from pathlib import Path

from benchmarks.features.owners import seed_workspace
from benchmarks.features.terminal import ChatProcessDriver
from benchmarks.support.history import EMBEDDING_MODEL
from benchmarks.support.meters import is_cpu_idle
from benchmarks.support.report import join_numbers
from memory.domain.owner import Owner
from tests.fakes.discord import DiscordDriver
from tests.fakes.slack import SlackDriver

DRIVER_TYPES = (SlackDriver, DiscordDriver, ChatProcessDriver)


async def start_seeded_process(driver, manager, services, size):
    """Seed a workspace of `size`, and return a new tactful process once its embedding model has loaded.

    Each interface and size gets a separate process, so that its peak memory is its own.
    """
    await seed_workspace(services, Owner.parse(driver.get_owner("root")), size)
    if driver.platform == "slack":
        for name in size.member_names:
            driver.team.add_user(name)
    if isinstance(driver, ChatProcessDriver):
        process = await driver.start_process(manager, TACTFUL_EMBEDDING_MODEL=EMBEDDING_MODEL)
    else:
        process = await manager.start_server(TACTFUL_EMBEDDING_MODEL=EMBEDDING_MODEL, **driver.env)
    await process.wait_until(lambda: _has_imported_onnxruntime(process.pid) and is_cpu_idle(process.pid))
    return process


def format_cost_cells(costs_by_size, steps):
    """Return a cell for each size with the highest cost among `steps`, then a cell with their highest growth.

    `costs_by_size` has a list for each size, which has a mapping from step to cost for each of `DRIVER_TYPES`.
    """
    cells = [join_numbers(get_max_cost(costs, steps) for costs in interfaces) for interfaces in costs_by_size]
    pairs = zip(costs_by_size[0], costs_by_size[-1], strict=True)
    growth = max(large[step] / small[step] for small, large in pairs for step in steps if step in small)
    return *cells, f"{growth:.1f}×"


def get_max_cost(costs, steps):
    """Return the highest of `costs` among `steps`, or None if none of them ran."""
    return max((costs[step] for step in steps if step in costs), default=None)


def _has_imported_onnxruntime(pid):
    return "onnxruntime" in Path(f"/proc/{pid}/maps").read_text()
