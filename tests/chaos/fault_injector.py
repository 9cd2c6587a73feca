"""The faults, in groups. The groups run concurrently, and each injects its faults one at a time in a seeded order."""

import asyncio
import time
from collections import Counter
from functools import partial

from redis.asyncio import Redis

from tests.chaos.supervisor import poll_until
from tests.fakes.claude import Disconnect, HttpError, Stall, StreamError

SLACK_METHODS = (
    "chat.postMessage",
    "chat.update",
    "chat.startStream",
    "chat.appendStream",
    "chat.stopStream",
    "conversations.replies",
    "conversations.history",
)
DISCORD_ROUTES = ("POST .*/messages$", "PATCH /channels/", "GET .*/messages$")


class FaultInjector:
    def __init__(self, *, servers, schedulers, redis_server, script, slack, discord, timeline, lease_seconds):
        self._servers = servers
        self._schedulers = schedulers
        self._redis_server = redis_server
        self._script = script
        self._slack = slack
        self._discord = discord
        self._timeline = timeline
        self._lease_seconds = lease_seconds
        self.fault_counts = Counter()
        self.outages = []
        """The start and end of each period in which Redis was down or full, in `time.monotonic` seconds."""

    async def inject_faults(self, round_count, duration_seconds, create_rng, excluded_prefixes):
        """Inject each fault `round_count` times over `duration_seconds`, unless its name has an excluded prefix."""

        async def run_group(faults):
            rng = create_rng(min(faults))
            names = sorted(name for name in faults if not name.startswith(excluded_prefixes))
            schedule = [name for _ in range(round_count) for name in rng.sample(names, len(names))]
            started_at = self._timeline.now
            for index, name in enumerate(schedule):
                offset_seconds = (index + rng.random() / 2) * duration_seconds / len(schedule)
                await self._timeline.sleep_until(started_at + offset_seconds)
                await faults[name](rng)
                self.fault_counts[name] += 1

        await asyncio.gather(*map(run_group, self._build_fault_groups()))

    def clear_faults(self):
        """Remove the faults that were injected into a service but have not been triggered."""
        self._script.pending_faults.clear()
        self._slack.slack.clear_faults()
        for fault in self._discord.traffic.faults:
            fault.clear_fault()

    def _build_fault_groups(self):
        """Return dicts that map the name of a fault to an async function of the random number generator."""
        lease_seconds = self._lease_seconds
        claude_faults = {status: HttpError(status) for status in (429, 500, 529)}
        claude_faults |= {"stall": Stall(), "disconnect": Disconnect(), "stream error": StreamError()}
        return (
            {
                "serve killed": partial(self._kill_process, self._choose_server),
                "serve suspended past its lease": partial(
                    self._suspend_process, self._choose_server, 1.5 * lease_seconds
                ),
                "serve terminated": partial(self._terminate_process, self._choose_server),
                "both serve processes killed": self._kill_all_servers,
            },
            {
                "scheduler killed": partial(self._kill_process, self._choose_scheduler),
                "scheduler suspended past its lease": partial(
                    self._suspend_process, self._choose_scheduler, 2.5 * lease_seconds
                ),
                "scheduler terminated": partial(self._terminate_process, self._choose_scheduler),
            },
            {"Redis killed and restarted": self._restart_redis, "Redis full": self._fill_redis},
            {
                "Slack's sockets dropped": self._drop_slack_sockets,
                "Discord's sockets dropped": partial(self._drop_discord_sockets, resumable=True),
                "Discord's sessions lost": partial(self._drop_discord_sockets, resumable=False),
            },
            {f"Claude: {name}": partial(self._fail_claude_calls, fault) for name, fault in claude_faults.items()},
            {f"Slack: {kind}": partial(self._fail_slack_calls, kind) for kind in (429, 500, "stall", "lose_answer")},
            {f"Discord: {kind}": partial(self._fail_discord_calls, kind) for kind in (429, 500, "stall", "lost")},
        )

    async def _choose_server(self, rng):
        """Return a random `serve` process once it is ready. The timeline is paused until then."""
        with self._timeline.pause_clock():
            return await rng.choice(self._servers).wait_until_ready()

    async def _choose_scheduler(self, rng):
        """Return a running scheduler process, after waiting up to one lease for a nightly run to be in progress."""
        await poll_until(self._script.is_scheduler_active, self._lease_seconds)
        running = [supervisor for supervisor in self._schedulers if supervisor.is_running]
        return await rng.choice(running or self._schedulers).wait_until_running()

    async def _kill_process(self, choose_process, rng):
        process = await choose_process(rng)
        await process.kill()

    async def _terminate_process(self, choose_process, rng):
        process = await choose_process(rng)
        await process.terminate()

    async def _suspend_process(self, choose_process, seconds, rng):
        process = await choose_process(rng)
        process.suspend()
        await asyncio.sleep(seconds)
        process.resume()

    async def _kill_all_servers(self, rng):
        await self._choose_server(rng)
        await asyncio.gather(*(supervisor.process.kill() for supervisor in self._servers))

    async def _restart_redis(self, rng):
        await self._choose_server(rng)
        self._redis_server.kill()
        await self._wait_through_outage(rng)
        await asyncio.to_thread(self._redis_server.start)

    async def _fill_redis(self, rng):
        await self._choose_server(rng)
        async with Redis.from_url(self._redis_server.url) as redis:
            await redis.config_set("maxmemory", 1)
            await self._wait_through_outage(rng)
            await redis.config_set("maxmemory", 0)

    async def _wait_through_outage(self, rng):
        started_at = time.monotonic()
        await asyncio.sleep(rng.uniform(0.2, 0.6) * self._lease_seconds)
        self.outages.append((started_at, time.monotonic()))

    async def _drop_slack_sockets(self, rng):
        self._slack.slack.delivery.drop_sockets()

    async def _drop_discord_sockets(self, rng, *, resumable):
        self._discord.gateway.drop_connections(resumable=resumable)

    async def _fail_claude_calls(self, fault, rng):
        self._script.pending_faults.extend([fault] * rng.randint(2, 8))

    async def _fail_slack_calls(self, kind, rng):
        for method in SLACK_METHODS:
            self._slack.slack.inject_fault(method, kind, times=1 if kind == "stall" else rng.randint(1, 3))

    async def _fail_discord_calls(self, kind, rng):
        for route in DISCORD_ROUTES:
            self._discord.inject_fault(route, kind, times=1 if kind == "stall" else rng.randint(1, 6))
