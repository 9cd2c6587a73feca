"""One run: start the processes, send messages while injecting faults, wait for the replies, and check the result."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from random import Random

from bot.app.services import open_services
from bot.settings import Settings
from tests.chaos import checks
from tests.chaos.claude_script import ClaudeScript
from tests.chaos.conversations import DiscordConversation, SlackConversation
from tests.chaos.fault_injector import FaultInjector
from tests.chaos.supervisor import POLL_INTERVAL_SECONDS, Supervisor, poll_until
from tests.chaos.timeline import Timeline
from tests.fakes.claude import FakeClaude
from tests.fakes.discord import DiscordDriver
from tests.fakes.redis_servers import RedisServer
from tests.fakes.slack import SlackDriver
from tests.support.processes import UNCAPPED_SETTINGS, CliProcessManager

SCHEDULER_RESTART_DELAY_SECONDS = 20
"""Each scheduler runs `--once` repeatedly, so that the nightly job processes conversations while they grow."""


@dataclass(frozen=True, kw_only=True)
class FaultPlan:
    """The size of a run. `seed` fixes the messages and the faults, but not which process handles what."""

    seed: int
    conversation_count: int
    messages_per_conversation: int
    duration_seconds: float
    round_count: int
    """How often each fault is injected."""
    lease_seconds: float
    timeout_seconds: float
    """The maximum wait for the last replies. Slack backfill reads about 30 conversations per minute."""
    excluded_faults: tuple[str, ...] = ()
    """Prefixes of the names of faults to omit."""

    def create_rng(self, name):
        """Return a generator for the task `name`, so that concurrent tasks do not affect each other's choices."""
        return Random(f"{self.seed} {name}")


@dataclass(frozen=True)
class FaultRunResult:
    metrics: dict[str, int]
    fault_counts: Counter
    violations: list[str]


async def run_fault_plan(plan, directory):
    """Run `plan` and return a `FaultRunResult`. The logs and Redis's files are left in `directory`."""
    async with AsyncExitStack() as stack:
        script = ClaudeScript(answer_seconds=plan.lease_seconds / 4)
        claude = FakeClaude(script.handle_chat, script.handle_structured, record_requests=False)
        await stack.enter_async_context(claude)
        slack = await stack.enter_async_context(SlackDriver())
        discord = await stack.enter_async_context(DiscordDriver())
        redis_server = stack.enter_context(RedisServer(directory / "redis", appendonly="yes", appendfsync="always"))
        settings = {
            **claude.env,
            **slack.env,
            **discord.env,
            **UNCAPPED_SETTINGS,
            "REDIS_URL": redis_server.url,
            "TACTFUL_LEASE_SECONDS": plan.lease_seconds,
            "TACTFUL_LEARN_DEBOUNCE_SECONDS": plan.lease_seconds / 2,
            "TACTFUL_REPLY_DEADLINE_SECONDS": 3 * plan.lease_seconds,
        }
        process_manager = await stack.enter_async_context(CliProcessManager(directory, **settings))
        services = await stack.enter_async_context(
            open_services(Settings(redis_url=redis_server.url, embedding_model="none"))
        )
        return await _FaultRun(plan, script, slack, discord, redis_server, process_manager, services).run()


class _FaultRun:
    def __init__(self, plan, script, slack, discord, redis_server, process_manager, services):
        self._plan = plan
        self._script = script
        self._process_manager = process_manager
        self._services = services
        self._timeline = Timeline()
        self._conversations = [
            DiscordConversation(discord, index) if index % 2 else SlackConversation(slack, index)
            for index in range(plan.conversation_count)
        ]
        self._servers = [Supervisor(process_manager, "serve") for _ in range(2)]
        self._schedulers = [
            Supervisor(process_manager, "schedule", "--once", restart_delay_seconds=SCHEDULER_RESTART_DELAY_SECONDS)
            for _ in range(2)
        ]
        self._injector = FaultInjector(
            servers=self._servers,
            schedulers=self._schedulers,
            redis_server=redis_server,
            script=script,
            slack=slack,
            discord=discord,
            timeline=self._timeline,
            lease_seconds=plan.lease_seconds,
        )

    async def run(self):
        started_at = time.monotonic()
        await self._run_traffic_and_faults()
        processes = self._process_manager.processes
        await asyncio.gather(*(process.terminate() for process in processes))
        nightly_run = await self._process_manager.run("schedule", "--once")
        run_metrics = {"Seconds": round(time.monotonic() - started_at), "Processes started": len(processes)}

        audits = self._audit_replies()
        violations = [f"the last nightly run failed: {nightly_run.stderr[-200:]}"] if nightly_run.exit_code else []
        violations += checks.check_processes(processes)
        violations += await self._check_conversations(audits)
        violations += [violation async for violation in checks.check_key_ttls(self._services.redis)]
        return FaultRunResult(self._count_messages(audits) | run_metrics, self._injector.fault_counts, violations)

    async def _run_traffic_and_faults(self):
        plan = self._plan
        async with asyncio.TaskGroup() as group:
            server_tasks = [group.create_task(supervisor.run()) for supervisor in self._servers]
            for supervisor in self._servers:
                await supervisor.wait_until_ready()

            # Discord does not list a bot's DMs, so a user's first DM cannot be backfilled. Send it before the faults.
            await self._send_messages(1, plan.duration_seconds / 10, phase="first")
            scheduler_tasks = [group.create_task(supervisor.run()) for supervisor in self._schedulers]
            await poll_until(self._has_replies_everywhere, plan.timeout_seconds)

            await asyncio.gather(
                self._send_messages(plan.messages_per_conversation - 1, plan.duration_seconds, phase="rest"),
                self._injector.inject_faults(
                    plan.round_count, plan.duration_seconds, plan.create_rng, plan.excluded_faults
                ),
            )

            self._injector.clear_faults()
            for task in scheduler_tasks:
                task.cancel()
            await self._wait_until_idle()
            for task in server_tasks:
                task.cancel()

    async def _send_messages(self, count, duration_seconds, *, phase):
        async with asyncio.TaskGroup() as group:
            for conversation in self._conversations:
                rng = self._plan.create_rng(f"{phase} {conversation.user}")
                group.create_task(conversation.send_messages(count, duration_seconds, self._timeline, rng))

    def _has_replies_everywhere(self):
        return all(conversation.get_replies() for conversation in self._conversations)

    async def _wait_until_idle(self):
        """Wait for every reply and an empty inbox. After a timeout, the checks report what is missing."""
        deadline = time.monotonic() + self._plan.timeout_seconds
        await poll_until(lambda: all(audit.is_complete for audit in self._audit_replies()), self._plan.timeout_seconds)
        await self._services.redis.connection_pool.disconnect()  # Redis has restarted since the pool connected.
        while time.monotonic() < deadline:
            stats = await self._services.inbox.get_stats("slack", "discord")
            if not stats.partition_count:
                break
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def _audit_replies(self):
        return [checks.ReplyAudit(conversation, self._script.batches) for conversation in self._conversations]

    async def _check_conversations(self, audits):
        all_violations = []
        for conversation, audit in zip(self._conversations, audits, strict=True):
            platform = conversation.driver.platform
            violations = list(checks.check_replies(audit))
            violations += [violation async for violation in checks.check_memory(self._services, conversation, audit)]
            if platform == "slack":
                violations += checks.check_acknowledgements(conversation.messages, self._injector.outages)
            all_violations += [f"{platform}: {violation}" for violation in violations]
        return all_violations

    def _count_messages(self, audits):
        messages = [tracked for audit in audits for tracked in audit.messages]
        unacknowledged_outcomes = [
            audit.count_outcomes(tracked)
            for audit in audits
            for tracked in audit.messages
            if not tracked.is_acknowledged
        ]
        return {
            "Messages": len(messages),
            "Sent while Redis was down or full": len(checks.list_sent_during(messages, self._injector.outages)),
            "Answered": sum(audit.answer_counts.total() for audit in audits),
            "Received an apology": sum(audit.apology_counts.total() for audit in audits),
            "Never acknowledged to Slack": len(unacknowledged_outcomes),
            "Of those, answered by backfill": sum(unacknowledged_outcomes),
            "Replies": sum(len(audit.replies) for audit in audits),
        }
