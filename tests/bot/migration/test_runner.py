"""The migration runs once and completely: with several processes, after a kill, and on every kind of Redis."""

import asyncio
import subprocess
import sys
from itertools import count

import pytest
from redis.asyncio import Redis, RedisCluster
from redis.exceptions import OutOfMemoryError
from structlog.testing import capture_logs

from bot.doctor.runner import run_checks
from bot.errors import SetupError
from bot.migration import lease, migrate_storage, runner
from bot.migration.lease import LEASE_KEY
from bot.settings import Settings
from bot.storage.connection import connect_redis
from tests.fakes.redis_servers import RedisServer, start_cluster, wait_for_cluster
from tests.support.format1_data import (
    EXPIRES_AT_MS,
    TEAM,
    dump_expiry_times,
    dump_values,
    make_entry,
    to_json,
    write_installation,
)
from tests.support.waiting import wait_until


class KilledError(BaseException):
    """Stands in for SIGKILL."""


class KillableRedis(Redis):
    """Sends no command once `remaining_command_count` is zero."""

    remaining_command_count = 0

    async def execute_command(self, *args, **options):
        if not self.remaining_command_count:
            raise KilledError
        self.remaining_command_count -= 1
        return await super().execute_command(*args, **options)


@pytest.fixture
async def expected_values(redis, migrate_format1):
    """The result of an uninterrupted migration of `write_installation`, which is then written again."""
    await write_installation(redis)
    await migrate_format1()
    values = await dump_values(redis)
    await redis.flushall()
    await write_installation(redis)
    return values


async def connect_and_dump(url):
    async with connect_redis(Settings(redis_url=url).redis_config) as redis:
        return await dump_values(redis)


async def test_an_empty_redis_gets_the_current_version(product_url):
    assert await connect_and_dump(product_url) == {"tactful:format": b"2"}


async def test_a_migrated_redis_costs_one_get_and_no_import(redis, redis_url):
    await redis.set("tactful:format", 2)
    await redis.config_resetstat()
    async with connect_redis(Settings(redis_url=redis_url).redis_config):
        statistics = await redis.info("commandstats")
    connection_commands = ("cmdstat_config", "cmdstat_hello", "cmdstat_client", "cmdstat_info")
    assert {name: row["calls"] for name, row in statistics.items() if not name.startswith(connection_commands)} == {
        "cmdstat_get": 1
    }
    code = "import sys, bot.storage.connection; sys.exit('bot.migration' in sys.modules)"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("version", ["3", "migrating-to-3"])
async def test_a_newer_format_is_refused_and_unchanged(version, redis, product_url):
    await write_installation(redis)
    await redis.set("tactful:format", version)
    values = await dump_values(redis)
    with pytest.raises(SetupError, match="newer format"):
        await connect_and_dump(product_url)
    assert await dump_values(redis) == values


async def test_every_expiry_time_is_preserved(redis, migrate_format1):
    await write_installation(redis)
    expiry_times = await dump_expiry_times(redis)
    await migrate_format1()
    readers_expiry_times = {f"tactful:{{{TEAM}}}:readers:{entry_id}": EXPIRES_AT_MS for entry_id in ("e1", "e2")}
    assert await dump_expiry_times(redis) == expiry_times | readers_expiry_times


async def test_concurrent_processes_migrate_once_and_none_proceeds_early(expected_values, product_url):
    with capture_logs() as logs:
        results = await asyncio.gather(*(connect_and_dump(product_url) for _ in range(5)))
    assert results == [expected_values] * 5
    assert [entry["event"] for entry in logs].count("migration_finished") == 1


async def test_a_kill_after_any_command_is_resumed_with_the_same_result(expected_values, redis, product_url):
    serialized_values = {key: await redis.dump(key) async for key in redis.scan_iter(match="tactful:{*")}
    stored_versions = set()
    for command_count in count():
        async with redis.pipeline() as pipeline:
            pipeline.flushall().set("tactful:format", 1)
            for key, serialized_value in serialized_values.items():
                pipeline.restore(key, EXPIRES_AT_MS, serialized_value, absttl=True)
            await pipeline.execute()
        async with KillableRedis.from_url(product_url) as killable_redis:
            killable_redis.remaining_command_count = command_count
            try:
                await migrate_storage(killable_redis)
                break
            except KilledError:
                stored_versions.add(await redis.get("tactful:format"))
        await redis.delete(LEASE_KEY)  # As its expiry would.
        assert await connect_and_dump(product_url) == expected_values
    assert stored_versions == {b"1", b"migrating-to-2", b"2"}


async def test_a_process_waits_for_the_lease_of_a_killed_one(expected_values, redis, product_url):
    await lease.MigrationLease(redis).acquire()
    assert 0 < await redis.ttl(LEASE_KEY) <= lease.LEASE_TTL_SECONDS
    with capture_logs() as logs:
        task = asyncio.create_task(connect_and_dump(product_url))
        await wait_until(lambda: logs)
    assert "Another process is migrating" in logs[0]["reason"]
    assert not task.done()
    await redis.delete(LEASE_KEY)
    assert await task == expected_values


async def test_a_process_that_outlasts_its_lease_converts_no_new_data(redis, product_url, monkeypatch):
    async def migrate_facts_after_takeover(store, owner):
        await redis.delete(LEASE_KEY)
        await redis.set("tactful:format", 2)
        await redis.hset(facts_key, "new", new_entry)
        await migrate_facts(store, owner)

    await write_installation(redis)
    facts_key, new_entry = f"tactful:{{{TEAM}}}:fact", to_json(make_entry("new")).encode()
    migrate_facts = runner.facts.migrate_facts
    monkeypatch.setattr(lease, "_RENEWALS_PER_TTL", float("inf"))  # Every renewal is due, as after a suspension.
    monkeypatch.setattr(runner, "STEPS_BY_KEY_PATTERN", {r"tactful:\{(.+\*team)\}:fact": migrate_facts_after_takeover})
    assert (await connect_and_dump(product_url))[facts_key][b"new"] == new_entry


async def test_doctor_reports_a_pending_migration_and_changes_nothing(redis, product_url):
    await write_installation(redis)
    values = await dump_values(redis)
    results = [result async for section, result in run_checks(Settings(redis_url=product_url)) if section == "Redis"]
    assert results[0].status == "FAIL"
    assert "migration to this version's format is pending" in results[0].message
    assert await dump_values(redis) == values


async def test_a_redis_at_maxmemory_is_migrated(expected_values, tmp_path):
    with RedisServer(tmp_path) as server:
        async with Redis.from_url(server.url, client_name="test") as redis:
            await write_installation(redis)
            await redis.config_set("maxmemory", 1)
            with pytest.raises(OutOfMemoryError):
                await redis.set("key", 1)
        assert await connect_and_dump(server.url) == expected_values


async def test_the_private_server_is_migrated(expected_values, tmp_path):
    config = Settings(data_dir=tmp_path).redis_config
    async with connect_redis(config) as redis:
        await write_installation(redis)
    async with connect_redis(config) as redis:
        assert await dump_values(redis) == expected_values


async def test_a_cluster_is_migrated_once_its_old_process_stops(expected_values, tmp_path):
    with start_cluster(tmp_path) as nodes, capture_logs() as logs:
        await wait_for_cluster(nodes)
        async with RedisCluster.from_url(nodes[0].url) as old_client:
            await write_installation(old_client)
            tasks = [asyncio.create_task(connect_and_dump(node.url)) for node in nodes]
            await wait_until(lambda: len(logs) == len(tasks))
            assert await old_client.get("tactful:format") == b"1"
        assert await asyncio.gather(*tasks) == [expected_values] * len(tasks)
