"""Measures complete turns per second beside the baseline bot. Each user sends a DM as soon as the last is answered."""

import asyncio
import time

from benchmarks.speed.bots import IMMEDIATE_LEARNING_SETTINGS, start_baseline, start_tactful
from benchmarks.speed.script import STATEMENTS
from benchmarks.support.meters import get_peak_megabytes
from benchmarks.support.report import print_target
from memory.domain.owner import Owner
from memory.store.keys import OwnerKeys

USER_COUNT = 80
"""Enough that Slack's limit of one post per second in each DM is not the bottleneck."""
TURNS_PER_USER = 4


async def run_benchmark(options):
    # No user has stored turns, which would slow mem0 more than tactful.
    users = {f"p{index}": 0 for index in range(2 if options.is_quick else USER_COUNT)}
    async with start_tactful(options.directory / "tactful", users, **IMMEDIATE_LEARNING_SETTINGS) as bot:
        tactful_rate = await _measure_throughput("tactful", bot, users)
        owners = [Owner.parse(bot.driver.get_owner(name)) for name in users]
        _check_fact_count(bot, sum([await bot.redis.hlen(OwnerKeys.for_owner(owner).fact) for owner in owners]))
    async with start_baseline(options.directory / "baseline", users) as bot:
        baseline_rate = await _measure_throughput("Baseline bot", bot, users)
        _check_fact_count(bot, sum(bot.list_samples("added_count")))
    print_target("turns per second, relative to the baseline bot", tactful_rate / baseline_rate, minimum=2)


def _check_fact_count(bot, fact_count):
    message_count = len(bot.script.arrival_times)
    assert fact_count == message_count, f"{fact_count} facts were stored for {message_count} messages"


async def _measure_throughput(title, bot, users):
    """Print the measurements of `bot`, and return its turns per second."""

    async def run_user(user_index, user, turn_indexes):
        for turn_index in turn_indexes:
            await bot.exchange_message(user, STATEMENTS[(user_index * TURNS_PER_USER + turn_index) % len(STATEMENTS)])

    async def run_all_users(turn_indexes):
        await asyncio.gather(*(run_user(index, user, turn_indexes) for index, user in enumerate(users)))
        await bot.wait_until_idle()

    await run_all_users([TURNS_PER_USER])  # A warm-up turn, which loads the models and sends the privacy notices.
    start_cpu = await bot.get_cpu_seconds()
    start_call_count = bot.script.learning_call_count
    start_time = time.perf_counter()
    await run_all_users(range(TURNS_PER_USER))
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = await bot.get_cpu_seconds() - start_cpu
    turn_count = len(users) * TURNS_PER_USER
    print(
        f"{title}: {turn_count / wall_seconds:.1f} turns per second, "
        f"{cpu_seconds / turn_count * 1000:.1f} ms of CPU per turn, "
        f"{bot.script.learning_call_count - start_call_count} learning calls for {turn_count} turns, "
        f"{get_peak_megabytes(bot.process.pid)} MB",
        flush=True,
    )
    return turn_count / wall_seconds
