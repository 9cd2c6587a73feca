from contextlib import asynccontextmanager

import pytest

from tests.fakes.mcp_server import serve_mcp, write_mcp_config
from tests.support.bot_harness import start_bot


@pytest.fixture
async def mcp_url(tmp_path):
    async with serve_mcp(tmp_path) as url:
        yield url


@pytest.fixture
def start_bot_with_mcp(redis_url, claude, tmp_path, mcp_url):
    """Return a context manager that starts a bot with the fake MCP server, named `desk`, enabled everywhere."""

    @asynccontextmanager
    async def start_configured_bot(**settings):
        config = write_mcp_config(tmp_path, desk={"url": mcp_url})
        async with start_bot(redis_url, claude, mcp_config=config, **settings) as bot:
            await bot.run_command("tactful mcp desk add everywhere", user="root", room="general")
            yield bot

    return start_configured_bot
