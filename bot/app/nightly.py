"""Constructs the scheduler of the nightly job. Import it only where it runs: APScheduler is slow to import."""

from datetime import timedelta
from functools import partial

from bot.app.services import Services
from bot.storage.local_server import rewrite_aof
from memory.nightly.job import NightlyJob
from scheduler.schedule import Scheduler


def build_scheduler(services: Services) -> Scheduler:
    settings = services.settings
    return Scheduler(
        NightlyJob(services.memory_store, services.retriever, services.claude),
        services.redis,
        hour_utc=settings.nightly_hour,
        # So that expired and deleted text leaves the private server's disk within a day.
        maintenance_tasks={"rewriting Redis's files": partial(rewrite_aof, services.redis, settings.redis_config)},
        get_dollars_spent=lambda: services.ledger.dollars_spent,
        lease_ttl=timedelta(seconds=2 * settings.lease_seconds),
    )
