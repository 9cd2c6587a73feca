"""A server for ANTHROPIC_BASE_URL that does not implement the Messages API correctly."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer


@asynccontextmanager
async def serve_incompatible_api(status, text, content_type="application/json"):
    """Yield the URL and a list of the requested paths. Every response is `text`, with `PATH` replaced by the path."""
    paths = []

    async def handle_request(request):
        paths.append(request.path)
        await request.read()
        return web.Response(status=status, text=text.replace("PATH", request.path), content_type=content_type)

    async with RawTestServer(handle_request) as server:
        yield str(server.make_url("")), paths
