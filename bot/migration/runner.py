"""Runs the migration once, however many processes start, and only while no process of format 1 is running."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import structlog
from redis.asyncio import Redis

from bot.migration import facts, provenance, reminders
from bot.migration.lease import LeaseLostError, MigrationLease
from bot.migration.old_processes import OldProcessDetector
from bot.migration.store import MigrationStore
from memory.store.keys import STORAGE_FORMAT_VERSION, is_migration_pending

type MigrationStep = Callable[[MigrationStore, str], Awaitable[None]]

_OWNER = r"[^\s:{}]+:[^\s:{}]+:[^\s:{}]+"
STEPS_BY_KEY_PATTERN: Mapping[str, MigrationStep] = {
    rf"tactful:\{{({_OWNER})\}}:fact": facts.migrate_facts,
    rf"tactful:\{{({_OWNER})\}}:reminders": reminders.migrate_reminders,
    r"tactful:\{([^\s:{}]+:[^\s:{}]+:\*team)\}:windows": provenance.migrate_team_conversations,
    r"tactful:\{inbox\}:progress:(.+)": provenance.migrate_checkpoint,
}
"""Each step is called for every key that matches its pattern, with the pattern's one group as its argument.

Keys come in any order, and again after an interruption, so a step must be idempotent and independent of the others.
It works on raw JSON, because the models describe only the current format.
"""

POLL_INTERVAL_SECONDS = 0.25
LOG_INTERVAL_SECONDS = 30
_OTHER_MIGRATOR_REASON = "Another process is migrating the data. This one starts when it has finished."

log = structlog.get_logger()


async def migrate_storage(redis: Redis, *, ignores_connections: bool = False) -> None:
    """Return once `redis` holds the current format, whichever process migrates it. Raises `NewerFormatError`.

    Nothing is changed while an old process is running, so a deploy that is abandoned at that point can be rolled back.
    With `ignores_connections`, an old process is detected only by its activity.
    """
    detector = OldProcessDetector(redis, ignores_connections=ignores_connections)
    previous_reason, next_log_at = None, 0.0
    while await is_migration_pending(redis):
        reason = await detector.describe_old_process() or await _try_migration(redis, detector)
        if reason is None:
            continue
        # A new process resembles an old one until it names its connection, so a reason must be seen twice.
        if reason == previous_reason and time.monotonic() >= next_log_at:
            log.warning("migration_waiting", reason=reason)
            next_log_at = time.monotonic() + LOG_INTERVAL_SECONDS
        previous_reason = reason
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
    await detector.restore_connection_name()


async def _try_migration(redis: Redis, detector: OldProcessDetector) -> str | None:
    """Migrate the data and return None, or return the reason why this process must wait."""
    lease = MigrationLease(redis)
    with suppress(LeaseLostError):
        await lease.acquire()
        # No old process can start from here on, but one may have started since the previous check.
        if reason := await detector.describe_old_process():
            await lease.release()
            return reason
        log.info("migration_started", format=STORAGE_FORMAT_VERSION)
        started_at = time.monotonic()
        await _run_steps(MigrationStore(redis, lease))
        await lease.complete_migration()
        log.info("migration_finished", format=STORAGE_FORMAT_VERSION, seconds=round(time.monotonic() - started_at, 1))
        return None
    return _OTHER_MIGRATOR_REASON


async def _run_steps(store: MigrationStore) -> None:
    steps = [(re.compile(pattern, re.DOTALL), step) for pattern, step in STEPS_BY_KEY_PATTERN.items()]
    async for key in store.scan_keys():
        for pattern, step in steps:
            if match := pattern.fullmatch(key):
                await step(store, match[1])
