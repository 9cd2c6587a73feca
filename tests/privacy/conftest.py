"""Fixtures for the privacy tests."""

import pytest

from tests.support.bot_harness import start_bot


@pytest.fixture
async def discord(redis_url, claude):
    """A bot on Discord, whose users are members of the servers W1 and W2."""
    async with start_bot(redis_url, claude, platform="discord") as harness:
        harness.servers = ("W1", "W2")
        yield harness
