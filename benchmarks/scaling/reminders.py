"""Measures an idle bot's load with and without pending reminders, and how late due reminders are sent."""

import asyncio
import time
from datetime import timedelta
from itertools import batched
from statistics import median

from benchmarks.support.meters import get_cpu_ms
from benchmarks.support.report import print_table
from bot.reminders.recurrence import Recurrence
from bot.reminders.store import MAX_REMINDERS_PER_OWNER, Reminder
from memory.clock import utc_now
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import start_bot
from tests.support.waiting import wait_until

PENDING_COUNT = 10_000
DUE_COUNT = 100
IDLE_SECONDS = 10
HEADINGS = ("Pending", "Redis commands per second", "Redis CPU, ms/s", "tactful CPU, ms/s", "Redis memory, MB")


async def run_benchmark(options):
    pending_count = 100 if options.is_quick else PENDING_COUNT
    idle_seconds = 1 if options.is_quick else IDLE_SECONDS
    with RedisServer(options.directory) as server:
        async with FakeClaude() as claude, start_bot(server.url, claude) as bot:
            await asyncio.sleep(1)  # Lets the start-up tasks finish.
            empty_cells = await _measure_idle_load(bot.services.redis, server.process.pid, idle_seconds)
            tomorrow = utc_now() + timedelta(days=1)
            for batch in batched(range(pending_count), 50, strict=False):
                await asyncio.gather(*(_add_reminder(bot, i, tomorrow + timedelta(minutes=i)) for i in batch))
            loaded_cells = await _measure_idle_load(bot.services.redis, server.process.pid, idle_seconds)
            delays_ms = await _measure_delays(bot, first_index=pending_count)
    print_table(HEADINGS, [(0, *empty_cells), (f"{pending_count:,}", *loaded_cells)])
    print(f"Delay of {DUE_COUNT} due reminders: median {median(delays_ms):.0f} ms, maximum {max(delays_ms):.0f} ms")


async def _add_reminder(bot, index, due):
    owner = bot.get_owner(f"u{index // MAX_REMINDERS_PER_OWNER}")
    schedule = Recurrence(start=due, zone="UTC")
    reminder = Reminder(id=f"r{index}", owner=owner, text="call the dentist", schedule=schedule, due=due)
    await bot.services.reminder_store.add(reminder, sent_at=utc_now())


async def _measure_idle_load(redis, redis_pid, seconds):
    """Return the table cells for the next `seconds`."""
    start_command_count = (await redis.info())["total_commands_processed"]
    start_redis_ms = get_cpu_ms(redis_pid)
    start_cpu = time.process_time()
    await asyncio.sleep(seconds)
    tactful_ms = 1000 * (time.process_time() - start_cpu)
    redis_ms = get_cpu_ms(redis_pid) - start_redis_ms
    info = await redis.info()
    command_count = info["total_commands_processed"] - start_command_count
    rates = [f"{total / seconds:.1f}" for total in (command_count, redis_ms, tactful_ms)]
    return *rates, f"{info['used_memory'] / 10**6:.1f}"


async def _measure_delays(bot, first_index):
    """Make `DUE_COUNT` reminders fall due over two seconds, and return each one's delay in milliseconds."""
    first_due = utc_now() + timedelta(seconds=2)
    due_times = {first_index + i: first_due + timedelta(seconds=2 * i / DUE_COUNT) for i in range(DUE_COUNT)}
    delays_ms = []

    async def record_delay(_workspace, _user, _panel, *, key):
        index = int(key.split(":")[1].removeprefix("r"))
        delays_ms.append((utc_now() - due_times[index]).total_seconds() * 1000)

    bot.adapter.send_direct_message = record_delay
    for index, due in due_times.items():
        await _add_reminder(bot, index, due)
    await wait_until(lambda: len(delays_ms) == DUE_COUNT)
    return delays_ms
