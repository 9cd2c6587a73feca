"""The HTTP server of `tactful serve`: `/healthz`, `/readyz`, `/metrics` and the adapters' routes."""

import asyncio
import hmac
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest
from redis.asyncio import Redis

from bot.errors import SetupError
from bot.inbox import Inbox
from bot.settings import Settings
from bot.storage.connection import REDIS_ERRORS
from memory.clock import utc_now
from scheduler.report import load_last_report

type ReadinessChecks = Mapping[str, Callable[[], bool]]
type _Handler = Callable[[web.Request], Awaitable[web.Response]]

_REDIS_TIMEOUT_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 2

_QUEUE_DEPTH = Gauge("tactful_queue_depth", "Partitions that are due and have no worker.", ["queue"])
_QUEUE_AGE = Gauge("tactful_queue_age_seconds", "How long the oldest waiting partition has been due.", ["queue"])
_NIGHTLY_AGE = Gauge("tactful_nightly_age_seconds", "Time since the nightly job last finished, or NaN if it never has.")


@asynccontextmanager
async def run_http_server(
    settings: Settings,
    redis: Redis,
    inbox: Inbox,
    *,
    checks: ReadinessChecks,
    routes: Iterable[web.AbstractRouteDef] = (),
) -> AsyncIterator[int]:
    """Serve HTTP until the block exits, and yield the bound port, which the OS chooses if `settings.port` is 0.

    `/readyz` returns 503 unless Redis responds and each of `checks` returns True. Raises `SetupError` if the address
    cannot be bound.
    """
    handlers = _MonitoringHandlers(redis, inbox, checks)
    app = web.Application()
    app.router.add_get("/healthz", handlers.handle_health)
    app.router.add_get("/readyz", handlers.handle_readiness)
    app.add_routes(routes)
    if settings.metrics_token:
        token = settings.metrics_token.get_secret_value()
        app.router.add_get("/metrics", _require_bearer_token(handlers.handle_metrics, token))
    # The access log is disabled because a URL can contain an OAuth code.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
            raise SetupError(
                f"tactful cannot listen on {settings.host}:{settings.port} ({reason}); change PORT or TACTFUL_HOST."
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def update_shared_gauges(redis: Redis, inbox: Inbox) -> None:
    """Update the gauges that describe the whole installation. Every process reports the same values for them."""
    for queue in await inbox.list_queues():
        stats = await inbox.get_stats(queue)
        _QUEUE_DEPTH.labels(queue).set(stats.depth)
        _QUEUE_AGE.labels(queue).set(stats.oldest_age.total_seconds())
    report = await load_last_report(redis)
    _NIGHTLY_AGE.set((utc_now() - report.finished_at).total_seconds() if report and report.finished_at else math.nan)


class _MonitoringHandlers:
    def __init__(self, redis: Redis, inbox: Inbox, checks: ReadinessChecks) -> None:
        self._redis = redis
        self._inbox = inbox
        self._checks = checks

    async def handle_health(self, _request: web.Request) -> web.Response:
        """Return 200 without checking Redis, because restarting this process would not fix a Redis outage."""
        return web.Response(text="ok\n")

    async def handle_readiness(self, _request: web.Request) -> web.Response:
        results = {"redis": False} | {name: check() for name, check in self._checks.items()}
        with suppress(*REDIS_ERRORS, TimeoutError):
            async with asyncio.timeout(_REDIS_TIMEOUT_SECONDS):
                results["redis"] = bool(await self._redis.ping())
        return web.json_response(results, status=200 if all(results.values()) else 503)

    async def handle_metrics(self, _request: web.Request) -> web.Response:
        with suppress(*REDIS_ERRORS, TimeoutError):
            async with asyncio.timeout(_REDIS_TIMEOUT_SECONDS):
                await update_shared_gauges(self._redis, self._inbox)
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _require_bearer_token(handler: _Handler, token: str) -> _Handler:
    async def handle_request(request: web.Request) -> web.Response:
        authorization = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(authorization, f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return handle_request
