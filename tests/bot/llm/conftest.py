import pytest

from tests.fakes.claude import FakeClaude
from tests.support.claude_calls import make_client, make_ledger


@pytest.fixture
async def server():
    async with FakeClaude() as server:
        yield server


@pytest.fixture
async def client(server, redis):
    async with make_client(server.url, make_ledger(redis)) as client:
        yield client
