"""Serves the Slack adapter's HTTP routes to the fake Slack."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from adapters.slack.manifest import EVENTS_PATH, REDIRECT_PATH
from tests.fakes.event_sink import run_adapter


@asynccontextmanager
async def serve_adapter(driver, adapter, event_sink):
    """Run `adapter` behind an HTTP server that is the fake Slack's request URL. Yield the server's base URL."""
    app = web.Application()
    app.add_routes(adapter.build_routes())
    async with TestServer(app) as server, run_adapter(adapter, event_sink):
        url = str(server.make_url("")).rstrip("/")
        driver.slack.delivery.request_url = url + EVENTS_PATH
        driver.slack.oauth.redirect_url = url + REDIRECT_PATH
        yield url
