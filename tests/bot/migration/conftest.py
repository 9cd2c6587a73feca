"""Fixtures for the tests of the migration."""

import pytest

from bot.migration import runner
from bot.settings import Settings
from bot.storage.connection import connect_redis


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr(runner, "POLL_INTERVAL_SECONDS", 0.01)


@pytest.fixture
def product_url(redis_url):
    """The product's REDIS_URL. Its client name keeps the test's own connections from resembling an old process."""
    return f"{redis_url}?client_name=product"


@pytest.fixture
def migrate_format1(redis, product_url):
    """A function that marks the data as format 1 and connects, which migrates it."""

    async def migrate_format1():
        await redis.set("tactful:format", 1)
        async with connect_redis(Settings(redis_url=product_url).redis_config):
            pass

    return migrate_format1
