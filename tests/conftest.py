"""Command-line options and fixtures for the whole suite."""

import os
import subprocess
import tempfile
from datetime import timedelta
from fnmatch import fnmatch

import pytest
from hypothesis import HealthCheck, settings
from redis import Redis as SyncRedis
from redis.asyncio import BlockingConnectionPool, Redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from adapters.transport import rate_limiter, reconciliation
from memory.recall.embedding.loader import EncoderLoader
from tests.fakes.claude import FakeClaude
from tests.support.bot_harness import start_bot
from tests.support.factories import EMBEDDING_MODEL

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# No test may reach a live service, whatever the developer's environment contains.
for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "SLACK_", "DISCORD_", "TACTFUL_")) or name in {"REDIS_URL", "DYNO", "PORT"}:
        del os.environ[name]

PERSISTENT_KEY_PATTERNS = ("tactful:format", "tactful:*:settings", "tactful:*:installations")
MULTI_PROCESS_DIRECTORIES = ("e2e", "chaos")
MULTI_PROCESS_TIMEOUT_SECONDS = 600


def pytest_addoption(parser):
    group = parser.getgroup("tactful")
    group.addoption("--seed", type=int, default=1, help="random seed of the tests marked `long` (default: 1)")
    group.addoption("--scale", type=float, default=1, help="size factor of the tests marked `long` (default: 1)")
    group.addoption("--fuzz-case", type=bytes.fromhex, metavar="HEX", help="input that replaces the seeded fuzz cases")


def pytest_collection_modifyitems(items):
    """Extend the timeout of tests that start several processes, because a start is slow on a busy machine.

    A `timeout` marker on the test function takes precedence.
    """
    for item in items:
        if item.path.parent.name in MULTI_PROCESS_DIRECTORIES:
            item.add_marker(pytest.mark.timeout(MULTI_PROCESS_TIMEOUT_SECONDS))


@pytest.fixture
def seed(pytestconfig):
    return pytestconfig.getoption("seed")


@pytest.fixture
def scale(pytestconfig):
    return pytestconfig.getoption("scale")


@pytest.fixture
def print_counts(capsys):
    """A function that prints a title and a table of counts, even if the test passes."""

    def print_counts(title, counts):
        with capsys.disabled():
            print(f"\n{title}")
            for name, count in counts.items():
                print(f"{count:>12,}  {name}")

    return print_counts


@pytest.fixture(scope="session")
def redis_server():
    # A path under tmp_path can exceed the 108-byte limit for Unix sockets.
    with tempfile.TemporaryDirectory(prefix="redis-") as directory:
        socket_path = f"{directory}/redis.sock"
        arguments = ["--port", "0", "--unixsocket", socket_path, "--save", "", "--dir", directory]
        with subprocess.Popen(["redis-server", *arguments], stdout=subprocess.DEVNULL) as server:
            try:
                with SyncRedis(unix_socket_path=socket_path, retry=Retry(ConstantBackoff(0.02), 500)) as client:
                    client.ping()
                yield f"unix://{socket_path}"
            finally:
                server.terminate()


@pytest.fixture
def redis_url(redis_server):
    """The URL of an empty Redis. After the test, every key except the persistent ones must have a TTL."""
    with SyncRedis.from_url(redis_server, decode_responses=True) as client:
        client.flushall()
        yield redis_server
        keys_without_ttl = [key for key in client.scan_iter(count=1000) if client.ttl(key) == -1]
        assert [key for key in keys_without_ttl if not _is_persistent(key)] == []


def _is_persistent(key):
    return any(fnmatch(key, pattern) for pattern in PERSISTENT_KEY_PATTERNS)


@pytest.fixture
async def redis(redis_url):
    async with Redis.from_pool(BlockingConnectionPool.from_url(redis_url)) as client:
        yield client


@pytest.fixture
async def claude():
    async with FakeClaude() as fake:
        yield fake


@pytest.fixture
async def bot(redis_url, claude):
    async with start_bot(redis_url, claude) as harness:
        yield harness


@pytest.fixture(scope="session")
def embedder():
    embedder = EncoderLoader(EMBEDDING_MODEL)
    embedder.start().result()
    assert not embedder.error_message
    return embedder


@pytest.fixture
def fast_reconciliation(monkeypatch):
    """Remove the overlap of a backfill and the delays between its requests."""
    # Imported here, so that other tests do not wait for the SDKs to load.
    from adapters.discord import backfill as discord_backfill
    from adapters.slack import backfill as slack_backfill

    monkeypatch.setattr(slack_backfill, "BACKFILL_OVERLAP_SECONDS", 0)
    monkeypatch.setattr(discord_backfill, "BACKFILL_OVERLAP", timedelta(0))
    monkeypatch.setattr(discord_backfill, "RECONCILIATION_RATE_LIMIT", rate_limiter.RateLimit(40, 1))
    monkeypatch.setattr(rate_limiter, "MAX_PREVIEWS_PER_BURST", 30)
    monkeypatch.setattr(reconciliation, "RETRY_DELAYS_SECONDS", (0, 0))
