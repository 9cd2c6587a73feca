"""Measures lost replies, peak memory and event loop lag while 1,000 replies stream concurrently."""

import asyncio
import time

from benchmarks.speed.bots import start_tactful
from benchmarks.speed.script import STATEMENTS, build_answer, parse_message_number
from benchmarks.support.meters import get_peak_megabytes
from benchmarks.support.report import print_target
from bot.inbox import Inbox
from tests.fakes.claude import Pause

STREAM_COUNT = 1000
CONCURRENCY = 1200
"""Above `STREAM_COUNT`, because one workspace may use only 90% of the workers."""
CHUNKS_PER_STREAM = 20
CHUNK_INTERVAL_SECONDS = 0.25
GROUP_COUNT = 25
"""The streams are divided into groups that get their chunks in rotation, which spreads the chunks over time."""


class PacedStreams:
    """Holds each of the fake Claude's responses open after its first chunk, until `release_chunks` runs."""

    def __init__(self):
        self.open_numbers = set()
        self._ticks = [asyncio.Event() for _ in range(CHUNKS_PER_STREAM * GROUP_COUNT)]

    def respond_to_chat(self, request):
        number = parse_message_number(request)
        self.open_numbers.add(number)
        text = build_answer(number)
        parts = []
        for index, tick in enumerate(self._ticks[number % GROUP_COUNT :: GROUP_COUNT]):
            start = len(text) * index // CHUNKS_PER_STREAM
            end = len(text) * (index + 1) // CHUNKS_PER_STREAM
            parts += [text[start:end], Pause(tick)]
        return parts

    async def release_chunks(self):
        for tick in self._ticks:
            tick.set()
            await asyncio.sleep(CHUNK_INTERVAL_SECONDS / GROUP_COUNT)


async def run_benchmark(options):
    users = {f"p{index}": 0 for index in range(10 if options.is_quick else STREAM_COUNT)}
    async with start_tactful(options.directory / "tactful", users, TACTFUL_CONCURRENCY=CONCURRENCY) as bot:

        async def send_message(index, user):
            number, text = bot.script.tag_message(STATEMENTS[index % len(STATEMENTS)])
            return number, await bot.driver.send_message(text, user=user)

        async def is_queue_empty():
            return not (await Inbox(bot.redis).get_stats("slack")).partition_count

        await bot.exchange_message("ana", STATEMENTS[0])
        streams = PacedStreams()
        bot.claude.on_chat = streams.respond_to_chat
        startup_sample_count = len(bot.list_samples("lag_seconds"))
        start_time = time.perf_counter()
        messages = dict(await asyncio.gather(*(send_message(index, user) for index, user in enumerate(users))))
        await bot.process.wait_until(lambda: len(streams.open_numbers) == len(users))
        print(f"All {len(users):,} streams were open after {time.perf_counter() - start_time:.1f} s", flush=True)
        collection_count = len(bot.list_samples("collected_count"))
        await streams.release_chunks()
        await bot.process.wait_until(is_queue_empty)
        print(f"All were answered and recorded after {time.perf_counter() - start_time:.1f} s")

        # The burst defers a full garbage collection, which is part of its cost. A quick run is too small to need one.
        if not options.is_quick:
            await bot.process.wait_until(lambda: len(bot.list_samples("collected_count")) > collection_count)
            print(f"The deferred garbage collection freed {bot.list_samples('collected_count')[-1]:,} objects")
        # One more exchange ensures that the monitor has reported the collection's lag.
        bot.claude.on_chat = bot.script.respond_to_chat
        await bot.exchange_message("ana", STATEMENTS[1])
        _print_results(bot, messages, startup_sample_count)


def _print_results(bot, messages, startup_sample_count):
    failure_count = 0
    for number, message in messages.items():
        replies = bot.driver.list_replies(message)
        if len(replies) != 1 or not replies[0].startswith(build_answer(number)):
            failure_count += 1
    lag_ms = 1000 * max(bot.list_samples("lag_seconds")[startup_sample_count:], default=0)
    loop_cpu_ms = 1000 * max(bot.list_samples("loop_cpu_seconds")[startup_sample_count:], default=0)
    print_target("replies lost, truncated or duplicated", failure_count, "", maximum=0)
    print_target("peak memory", get_peak_megabytes(bot.process.pid), " MB", maximum=400)
    print_target("longest event loop lag", lag_ms, " ms", maximum=100)
    print(f"Most CPU time of the event loop's thread during one lag: {loop_cpu_ms:.0f} ms")
