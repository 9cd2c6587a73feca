"""Checks that Redis is durable, and that the queued jobs and the nightly job are being run."""

from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import timedelta
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ReadOnlyError, ResponseError

from bot.app.services import Services
from bot.doctor.results import DiagnosticResult
from bot.errors import SetupError
from bot.storage.connection import describe_redis_error, load_server_info, require_noeviction_policy
from scheduler.report import load_last_report

_MAX_MEMORY_FRACTION = 0.9
_MAX_QUEUE_AGE = timedelta(minutes=5)
_MAX_NIGHTLY_AGE = timedelta(hours=26)
_SCHEDULER_FIX = "keep `tactful schedule` or `tactful` running, or run `tactful schedule --once`"


async def check_redis(services: Services) -> AsyncIterator[DiagnosticResult]:
    servers = await load_server_info(services.redis)
    description = f"A Cluster of {len(servers)} primaries" if servers[0].get("cluster_enabled") else "The server"
    if not services.settings.redis_url:
        description = f"The private server in {services.settings.data_dir}"
    yield DiagnosticResult("ok", f"{description} is reachable and runs Redis {servers[0]['redis_version']}.")
    try:
        await require_noeviction_policy(services.redis)
        yield DiagnosticResult("ok", "It evicts nothing.")
    except SetupError as error:
        yield DiagnosticResult("FAIL", str(error))
    if all(server.get("aof_enabled") for server in servers):
        yield DiagnosticResult("ok", "It logs every write to an append-only file (AOF).")
    else:
        yield await _check_snapshots(services.redis)
    for message in dict.fromkeys(problem for server in servers for problem in _find_server_problems(server)):
        yield DiagnosticResult("FAIL", message)


async def _check_snapshots(redis: Redis) -> DiagnosticResult:
    try:
        config = await redis.config_get("save")
    except ResponseError:
        return DiagnosticResult(
            "warn", "Redis has AOF disabled, and may not persist any data; ask your provider to enable AOF."
        )
    if config.get("save"):
        return DiagnosticResult(
            "warn", "A crash of Redis would lose all writes since its last snapshot; set appendonly to yes."
        )
    return DiagnosticResult(
        "FAIL", "A restart of Redis would lose all memory; set appendonly to yes, or use a plan with persistence."
    )


def _find_server_problems(server: Mapping[str, Any]) -> Iterator[str]:
    if server.get("role") == "slave":
        yield describe_redis_error(ReadOnlyError())
    if "err" in (server.get("aof_last_write_status"), server.get("rdb_last_bgsave_status")):
        yield "Redis cannot write to its disk; free some disk space, and check the Redis log."
    if server.get("maxmemory") and server["used_memory"] > _MAX_MEMORY_FRACTION * server["maxmemory"]:
        yield f"Redis is over {_MAX_MEMORY_FRACTION:.0%} full; raise maxmemory, or the bot will reject messages."


async def check_background_jobs(services: Services) -> AsyncIterator[DiagnosticResult]:
    for queue in await services.inbox.list_queues():
        if (stats := await services.inbox.get_stats(queue)).oldest_age > _MAX_QUEUE_AGE:
            yield DiagnosticResult(
                "warn",
                f"A job in the {queue} queue has waited {stats.oldest_age // timedelta(minutes=1):,} minutes; "
                "start tactful or, if it is running, raise TACTFUL_CONCURRENCY.",
            )
    now = services.clock()
    report = await load_last_report(services.redis)
    if report is None or report.finished_at is None:
        if await services.memory_store.owner_index.list_due_owners(now - _MAX_NIGHTLY_AGE):
            yield DiagnosticResult("FAIL", f"The nightly job is overdue and has never run; {_SCHEDULER_FIX}.")
        else:
            yield DiagnosticResult("ok", "The nightly job has not run yet, and is not overdue.")
        return
    last_run = f"The nightly job last finished at {report.finished_at:%Y-%m-%d %H:%M} UTC"
    if now - report.finished_at > _MAX_NIGHTLY_AGE:
        yield DiagnosticResult("FAIL", f"{last_run}; {_SCHEDULER_FIX}.")
    elif report.problems:
        yield DiagnosticResult(
            "warn", f"{last_run} with problems, such as {report.problems[0]}; check the scheduler's log."
        )
    else:
        yield DiagnosticResult("ok", f"{last_run}.")
    for reason, owner_count in report.waiting.items():
        yield DiagnosticResult("warn", f"The nightly job deferred {owner_count:,} of {report.due:,} owners: {reason}")
