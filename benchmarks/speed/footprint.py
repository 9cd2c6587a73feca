"""Measures the peak memory and Redis connections of `serve` and `schedule`, with both platforms and embeddings."""

import asyncio

from redis.asyncio import Redis

from benchmarks.support.meters import get_peak_megabytes
from benchmarks.support.report import print_target
from tests.fakes.claude import FakeClaude
from tests.fakes.discord import DiscordDriver
from tests.fakes.redis_servers import RedisServer
from tests.fakes.slack import SlackDriver
from tests.support.processes import CliProcessManager

EXCHANGES_PER_PLATFORM = 5


async def run_benchmark(options):
    exchange_count = 1 if options.is_quick else EXCHANGES_PER_PLATFORM
    with RedisServer(options.directory / "redis") as server:
        async with FakeClaude() as claude, SlackDriver() as slack, DiscordDriver() as discord:
            settings = claude.env | slack.env | discord.env | {"REDIS_URL": server.url, "TACTFUL_EMBEDDING_MODEL": None}
            async with CliProcessManager(options.directory, **settings) as manager, Redis.from_url(server.url) as redis:
                serve = await manager.start_server()
                schedule = await manager.start("schedule")
                await schedule.wait_until(lambda: schedule.list_logs("nightly_run_finished"))
                for number in range(1, exchange_count + 1):
                    await asyncio.gather(slack.send_message(f"Hello {number}"), discord.send_message(f"Hello {number}"))
                    await serve.wait_until(lambda expected=2 * number: len(claude.chat_requests) >= expected)
                    await asyncio.sleep(1)
                print_target("peak memory of serve", get_peak_megabytes(serve.pid), " MB", maximum=250)
                print(f"Peak memory of schedule: {get_peak_megabytes(schedule.pid)} MB")
                print(f"Redis connections of both: {(await redis.info())['connected_clients'] - 1}")
