from contextlib import asynccontextmanager
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from bot.app.http_server import run_http_server
from bot.errors import SetupError
from bot.inbox import Inbox
from bot.observability.metrics import time_stage
from bot.settings import Settings
from bot.storage.connection import connect_redis
from memory.clock import utc_now
from scheduler.report import NightlyReport, save_report
from tests.fakes.redis_servers import RedisServer

AUTH_HEADERS = {"Authorization": "Bearer s3cret"}


@asynccontextmanager
async def serve_http(redis, *, checks=None, routes=(), **settings):
    settings = Settings(host="127.0.0.1", port=0, **settings)
    async with (
        run_http_server(settings, redis, Inbox(redis), checks=checks or {}, routes=routes) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):

        async def get(path, headers=None):
            async with session.get(path, headers=headers) as response:
                return response.status, await response.text()

        yield get


async def test_readiness_fails_and_names_a_disconnected_platform(redis):
    sockets = ["open"]
    async with serve_http(redis, checks={"slack": lambda: bool(sockets)}) as get:
        assert await get("/readyz") == (200, '{"redis": true, "slack": true}')
        sockets.clear()
        assert await get("/readyz") == (503, '{"redis": true, "slack": false}')


async def test_a_redis_outage_fails_only_readiness_until_it_ends(tmp_path):
    with RedisServer(tmp_path) as server:
        async with (
            connect_redis(Settings(redis_url=server.url).redis_config) as redis,
            serve_http(redis, metrics_token="s3cret") as get,
        ):
            server.kill()
            assert [(await get(path, AUTH_HEADERS))[0] for path in ("/readyz", "/healthz", "/metrics")] == [
                503,
                200,
                200,
            ]
            server.start()
            assert (await get("/readyz"))[0] == 200


async def test_metrics_require_the_bearer_token(redis):
    async with serve_http(redis) as get:
        assert (await get("/metrics", {"Authorization": "Bearer "}))[0] == 404
    async with serve_http(redis, metrics_token="s3cret") as get:
        for headers in (None, {"Authorization": "Bearer s3cre"}, {"Authorization": "Bearer é"}):
            assert (await get("/metrics", headers))[0] == 401


async def test_metrics_include_queue_depth_stage_timings_and_nightly_age(redis):
    await Inbox(redis).put("slack:C1", "1", "", owner="slack:T1:U1")
    finished_at = utc_now() - timedelta(hours=2)
    await save_report(redis, NightlyReport(started_at=finished_at, finished_at=finished_at))
    with time_stage("web test"):
        pass
    async with serve_http(redis, metrics_token="s3cret") as get:
        _, text = await get("/metrics", AUTH_HEADERS)
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["tactful_queue_depth", "slack"] == 1
    assert values["tactful_stage_seconds_count", "web test"] == 1
    assert values["tactful_nightly_age_seconds",] == pytest.approx(7200, abs=120)


async def test_adapter_routes_are_served(redis):
    async def handle_install(request):
        return web.Response(text="Add to Slack")

    async with serve_http(redis, routes=[web.get("/slack/install", handle_install)]) as get:
        assert await get("/slack/install") == (200, "Add to Slack")


async def test_a_port_in_use_raises_a_setup_error(redis):
    async with run_http_server(Settings(host="127.0.0.1", port=0), redis, Inbox(redis), checks={}) as port:
        with pytest.raises(SetupError, match=rf"127.0.0.1:{port} \(Address already in use\); change PORT"):
            async with run_http_server(Settings(host="127.0.0.1", port=port), redis, Inbox(redis), checks={}):
                pass
