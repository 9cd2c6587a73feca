"""The migration waits for the processes of format 1, and for nothing else."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from click.testing import CliRunner
from redis.asyncio import Redis
from structlog.testing import capture_logs

from bot.cli import main
from bot.migration import old_processes
from bot.migration.lease import MigrationLease
from bot.settings import Settings
from bot.storage.connection import connect_redis
from tests.fakes.redis_servers import RedisServer
from tests.support.format1_data import dump_values, write_installation
from tests.support.waiting import wait_until


@pytest.fixture
def redis_url(tmp_path):
    """Override the shared server, which other fixtures are connected to."""
    with RedisServer(tmp_path / "redis") as server:
        yield server.url


@pytest.fixture
async def redis(redis_url, monkeypatch):
    """A client with a name, so that it does not resemble an old process, of a Redis in format 1."""
    monkeypatch.setattr(old_processes, "ACTIVITY_WINDOW_SECONDS", 0.05)
    async with Redis.from_url(redis_url, client_name="test") as client:
        await write_installation(client)
        yield client


@asynccontextmanager
async def run_old_process(url, **options):
    """Connect and check the format as the released code does, and then stay idle."""
    async with Redis.from_url(url, **options) as client:
        await client.get("tactful:format")
        yield client


async def start_new_process(url):
    async with connect_redis(Settings(redis_url=url).redis_config) as redis:
        assert await redis.get("tactful:format") == b"2"


async def start_blocked_process(url):
    """Start a new process, and return its task and the reason that it logs for waiting."""
    with capture_logs() as logs:
        task = asyncio.create_task(start_new_process(url))
        [entry] = await wait_until(lambda: [entry for entry in logs if entry["event"] == "migration_waiting"])
    assert not task.done()
    return task, entry["reason"]


async def forbid_client_command(redis, subcommand="list"):
    await redis.execute_command("ACL", "SETUSER", "default", f"-client|{subcommand}")


async def test_nothing_changes_until_an_idle_old_process_stops(redis, redis_url):
    values = await dump_values(redis)
    async with run_old_process(redis_url) as old_client:
        address = (await old_client.client_info())["addr"]
        await old_client.get("tactful:format")
        task, reason = await start_blocked_process(redis_url)
        assert address in reason
        assert "Stop every process of the previous version" in reason
        assert await dump_values(redis) == values
    await task


async def test_an_old_process_that_starts_just_before_the_migration_is_awaited(redis, redis_url, monkeypatch):
    async def start_old_process_and_acquire(lease):
        monkeypatch.setattr(MigrationLease, "acquire", acquire)
        await stack.enter_async_context(run_old_process(redis_url))
        await acquire(lease)

    values, acquire = await dump_values(redis), MigrationLease.acquire
    monkeypatch.setattr(MigrationLease, "acquire", start_old_process_and_acquire)
    async with AsyncExitStack() as stack:
        task, _ = await start_blocked_process(redis_url)
        # The released code refuses a version that is not a number.
        assert await dump_values(redis) == values | {"tactful:format": b"migrating-to-2"}
    await task


async def test_an_old_server_that_is_still_starting_is_awaited(redis, redis_url):
    async with run_old_process(redis_url) as old_client:
        await old_client.info()  # Its check of the eviction policy.
        task, _ = await start_blocked_process(redis_url)
    await task


async def test_clients_that_cannot_be_tactful_are_not_awaited(redis, redis_url, monkeypatch):
    monkeypatch.setattr(old_processes, "MAX_STARTUP_SECONDS", 0)
    async with (
        run_old_process(redis_url, client_name="shop"),
        run_old_process(redis_url, db=1),
        run_old_process(redis_url, protocol=2),
        run_old_process(redis_url) as monitoring_client,
    ):
        await monitoring_client.info()
        await start_new_process(redis_url)


async def test_the_migrate_command_can_ignore_another_applications_connection(redis, redis_url, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDIS_URL", redis_url)
    monkeypatch.setattr("bot.cli.entrypoint.configure_logging", lambda *_: None)
    async with run_old_process(redis_url):
        task, reason = await start_blocked_process(redis_url)
        assert "tactful migrate --ignore-connections" in reason
        result = await asyncio.to_thread(CliRunner().invoke, main, ["migrate", "--ignore-connections"])
        assert result.exit_code == 0
        assert "The data is in format 2." in result.output
        await task


async def test_a_migrated_process_is_unnamed_so_that_a_later_migration_awaits_it(redis, redis_url):
    async with connect_redis(Settings(redis_url=redis_url).redis_config) as new_client:
        assert not await new_client.client_getname()


async def test_without_client_list_an_old_worker_is_awaited(redis, redis_url):
    async def wait_for_jobs():
        async with run_old_process(redis_url) as old_client:
            while True:
                await old_client.blpop(["tactful:{inbox}:bell:slack", "tactful:{inbox}:bell:upkeep"], 2)

    async def is_worker_blocked():
        return (await redis.info("clients"))["blocked_clients"]

    await forbid_client_command(redis)
    worker_task = asyncio.create_task(wait_for_jobs())
    await wait_until(is_worker_blocked)
    task, reason = await start_blocked_process(redis_url)
    assert "`tactful serve` or `tactful chat`" in reason
    worker_task.cancel()
    await task
    assert not await redis.exists("tactful:{inbox}:bell:upkeep")


@pytest.mark.parametrize(
    ("key", "expected_reason"), [("tactful:night:lease", "scheduler"), ("tactful:{owners}:due", "import")]
)
async def test_without_client_list_a_nightly_job_or_an_import_is_awaited(key, expected_reason, redis, redis_url):
    async def write_forever():
        while True:
            await redis.set(key, 1)

    await forbid_client_command(redis)
    await redis.set(key, 1)
    writer_task = asyncio.create_task(write_forever())
    task, reason = await start_blocked_process(redis_url)
    assert expected_reason in reason
    writer_task.cancel()
    await asyncio.wait([writer_task])
    await redis.delete(key)
    await task


@pytest.mark.parametrize("subcommand", ["list", "setname"])
async def test_without_a_client_command_the_operator_is_warned_and_the_migration_runs(subcommand, redis, redis_url):
    key = "tactful:{owners}:due"
    await redis.zadd(key, {"slack:T1:ana": 0})
    await redis.restore(key, 0, await redis.dump(key), replace=True, idletime=60)
    await forbid_client_command(redis, subcommand)
    with capture_logs() as logs:
        await start_new_process(redis_url)
    assert [entry["event"] for entry in logs if entry["log_level"] == "warning"] == [
        "migration_cannot_list_connections"
    ]
