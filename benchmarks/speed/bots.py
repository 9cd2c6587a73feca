"""Starts tactful or the baseline bot as a real process, each with its own fake Slack and fake Claude."""

import asyncio
import json
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import override

from redis.asyncio import Redis

from benchmarks.peers.environment import PEER_ENVIRONMENT, REPOSITORY_DIRECTORY, ensure_mem0_python
from benchmarks.speed.script import ANSWER_TAG_PATTERN, ClaudeScript
from benchmarks.support.history import EMBEDDING_MODEL, build_history, store_histories
from benchmarks.support.meters import get_cpu_ms
from bot.inbox import Inbox
from memory.domain.owner import Owner
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.fakes.slack.driver import SlackDriver
from tests.fakes.slack.limits import extract_block_text
from tests.fakes.slack.server import FakeSlack
from tests.fakes.slack.state import get_user_id
from tests.support.processes import UNCAPPED_SETTINGS, CliProcess, CliProcessManager

REPLY_TIMEOUT_SECONDS = 45
IMMEDIATE_LEARNING_SETTINGS = {"TACTFUL_LEARN_DEBOUNCE_SECONDS": 0}
"""Makes tactful learn after every message, as mem0 does. By default it learns from many messages in one call."""


class InstrumentedSlack(FakeSlack):
    """Signals each complete answer. It enforces no rate limits: tactful observes them anyway, the baseline does not."""

    def __init__(self):
        super().__init__()
        self.enforces_rate_limits = False
        self.answer_events = defaultdict(asyncio.Event)
        """By sequence number."""

    @override
    def record_pings(self, message):
        super().record_pings(message)
        for number in ANSWER_TAG_PATTERN.findall(extract_block_text(message.get("blocks") or [])):
            self.answer_events[int(number)].set()


@dataclass(frozen=True)
class RunningBot:
    process: CliProcess
    driver: SlackDriver
    claude: FakeClaude
    script: ClaudeScript
    redis: Redis | None = None
    """None for the baseline bot."""

    async def exchange_message(self, user, text):
        """Send `text` in a DM and wait for the whole answer. Return the seconds until the request reached Claude."""
        number, tagged_text = self.script.tag_message(text)
        start_time = time.perf_counter()
        await self.driver.send_message(tagged_text, user=user)
        try:
            await asyncio.wait_for(self.driver.slack.answer_events[number].wait(), REPLY_TIMEOUT_SECONDS)
        except TimeoutError:
            log_tail = self.process.stderr[-3000:]
            raise AssertionError(f"Message {number} had no answer in {REPLY_TIMEOUT_SECONDS} s:\n{log_tail}") from None
        return self.script.arrival_times[number] - start_time

    async def wait_until_idle(self):
        """Wait until every message so far has been recorded and learned from."""

        async def is_idle():
            if self.redis:
                return not (await Inbox(self.redis).get_stats()).partition_count
            return len(self.list_samples("added_count")) == len(self.script.arrival_times)

        await self.process.wait_until(lambda: self.script.learned_numbers == self.script.arrival_times.keys())
        await self.process.wait_until(is_idle)

    async def get_cpu_seconds(self):
        """Return the CPU time of the process, plus that of its Redis if it has one."""
        seconds = get_cpu_ms(self.process.pid) / 1000
        if self.redis:
            info = await self.redis.info("cpu")
            seconds += info["used_cpu_user"] + info["used_cpu_sys"]
        return seconds

    def list_samples(self, name):
        """Return the value of `name` in each JSON line that the process has printed with that key."""
        return [json.loads(line)[name] for line in self.process.stdout.split("\n")[:-1] if f'"{name}"' in line]


@asynccontextmanager
async def start_tactful(directory, turn_counts, *, appendfsync="everysec", **settings):
    """Yield a `RunningBot`. `turn_counts` maps each user's name to their number of stored turns."""
    async with AsyncExitStack() as stack:
        driver, claude, script = await _start_fakes(stack, turn_counts)
        directory.mkdir()
        server = stack.enter_context(RedisServer(directory / "redis", appendonly="yes", appendfsync=appendfsync))
        redis = await stack.enter_async_context(Redis.from_url(server.url))
        histories = {
            Owner.parse(driver.get_owner(name)): build_history(turn_count)
            for name, turn_count in turn_counts.items()
            if turn_count
        }
        if histories:
            await store_histories(redis, histories)
        manager = CliProcessManager(
            directory,
            command=(sys.executable, "-m", "benchmarks.speed.instrumented_cli"),
            PYTHONPATH=REPOSITORY_DIRECTORY,
            REDIS_URL=server.url,
            TACTFUL_EMBEDDING_MODEL=EMBEDDING_MODEL,
            **(settings | UNCAPPED_SETTINGS | driver.env | claude.env),
        )
        await stack.enter_async_context(manager)
        process = await manager.start_server()
        bot = RunningBot(process, driver, claude, script, redis)
        assert await process.wait_until(lambda: bot.list_samples("has_encoder")) == [True], process.stderr
        yield bot


@asynccontextmanager
async def start_baseline(directory, turn_counts):
    """Yield the baseline bot as a `RunningBot`. `turn_counts` is as in `start_tactful`."""
    command = (ensure_mem0_python(), "-m", "benchmarks.speed.baseline_bot")
    async with AsyncExitStack() as stack:
        driver, claude, script = await _start_fakes(stack, turn_counts)
        settings = PEER_ENVIRONMENT | driver.env | claude.env
        # tactful sets OPENBLAS_NUM_THREADS for itself.
        manager = CliProcessManager(directory, command=command, OPENBLAS_NUM_THREADS=1, **settings)
        await stack.enter_async_context(manager)
        process = await manager.start()
        histories = {
            get_user_id(name): [{"role": turn.role, "content": turn.text} for turn in build_history(turn_count)]
            for name, turn_count in turn_counts.items()
        }
        process.write_stdin(json.dumps(histories) + "\n")
        await process.wait_until(lambda: driver.slack.delivery.sockets)
        yield RunningBot(process, driver, claude, script)


async def _start_fakes(stack, user_names):
    script = ClaudeScript()
    claude = FakeClaude(script.respond_to_chat, script.respond_to_structured, record_requests=False)
    await stack.enter_async_context(claude)
    driver = await stack.enter_async_context(SlackDriver(slack=InstrumentedSlack()))
    for name in user_names:
        driver.team.add_user(name)
    return driver, claude, script
