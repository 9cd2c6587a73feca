"""Measures the time from Slack sending a DM to its request reaching Claude, beside the baseline bot."""

import asyncio
from collections import defaultdict
from statistics import median

from benchmarks.speed.bots import IMMEDIATE_LEARNING_SETTINGS, start_baseline, start_tactful
from benchmarks.speed.script import QUESTIONS
from benchmarks.support.report import print_table, print_target

MESSAGE_COUNT = 41
MESSAGE_INTERVAL_SECONDS = 0.28
"""Lets a bot finish recording. Four intervals also keep each DM within Slack's limit of one post per second."""


async def run_benchmark(options):
    directory = options.directory
    small_count, large_count = (10, 100) if options.is_quick else (600, 6000)
    small_title = f"tactful, {small_count:,} turns"
    large_title = f"tactful, {large_count:,} turns"
    search_title = "mem0's search alone"
    users = {"small": small_count}
    async with (
        start_tactful(directory / "tactful", users | {"large": large_count}, **IMMEDIATE_LEARNING_SETTINGS) as tactful,
        start_tactful(directory / "durable", users, appendfsync="always", **IMMEDIATE_LEARNING_SETTINGS) as durable,
        start_baseline(directory / "baseline", users) as baseline,
    ):
        cases = {
            small_title: (tactful, "small"),
            large_title: (tactful, "large"),
            f"{small_title}, with appendfsync=always as on the private Redis": (durable, "small"),
            f"Baseline bot, {small_count:,} turns": (baseline, "small"),
        }
        latencies = defaultdict(list)
        # The bots alternate, so that changes in the machine's load affect them equally.
        for question in QUESTIONS[: 3 if options.is_quick else MESSAGE_COUNT]:
            for title, (bot, user) in cases.items():
                interval = asyncio.sleep(MESSAGE_INTERVAL_SECONDS)
                seconds, _ = await asyncio.gather(bot.exchange_message(user, question), interval)
                latencies[title].append(seconds)
            await baseline.wait_until_idle()
        latencies[search_title] = baseline.list_samples("search_seconds")

    rows = []
    medians = {}
    for title, (cold, *warm) in latencies.items():
        medians[title] = median(warm)
        rows.append((title, *(f"{seconds * 1000:.1f}" for seconds in (median(warm), min(warm), cold))))
    print_table(("", "Median, ms", "Minimum, ms", "First, ms"), rows)
    print_target("speedup over mem0's search alone", medians[search_title] / medians[small_title], minimum=4)
    print_target("latency at ten times the turns", medians[large_title] / medians[small_title], maximum=1.5)
