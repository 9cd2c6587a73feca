import asyncio
import fcntl
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from redis.exceptions import RedisError

from bot.errors import SetupError
from bot.settings import Settings
from bot.storage.connection import connect_redis
from bot.storage.local_server import rewrite_aof
from tests.support.waiting import wait_until

CLIENT_SCRIPT = """
import asyncio, signal, sys
from bot.storage.connection import connect_redis
from bot.settings import Settings

async def main():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    async with connect_redis(Settings().redis_config) as redis:
        await redis.incr("users")
        print((await redis.info())["run_id"], flush=True)
        sys.stdin.readline()
        print((await redis.info())["run_id"], flush=True)

asyncio.run(main())
"""


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path)


@asynccontextmanager
async def start_client_process(settings):
    """Yield a process that prints the server's run id on connecting, and again after it reads a line."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        CLIENT_SCRIPT,
        env=os.environ | {"TACTFUL_DATA_DIR": str(settings.data_dir)},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def is_server_running(settings):
    with (settings.data_dir / "redis/server.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read_data_files(settings):
    return b"".join(file.read_bytes() for file in settings.data_dir.rglob("*") if file.is_file())


@pytest.mark.parametrize("directory_name", ["data", "my data #1 100%? é", "long" * 50])
async def test_data_survives_a_restart_for_any_directory_name(tmp_path, directory_name):
    settings = Settings(data_dir=tmp_path / directory_name)
    for run_count in (1, 2):
        async with connect_redis(settings.redis_config) as redis:
            assert await redis.incr("runs") == run_count
        assert not is_server_running(settings)


async def test_only_the_owning_os_user_can_connect(settings):
    async with connect_redis(settings.redis_config) as redis:
        assert (await redis.info())["tcp_port"] == 0
        assert (settings.data_dir / "redis").stat().st_mode & 0o077 == 0


async def test_concurrent_clients_share_one_server_and_the_last_to_exit_stops_it(settings):
    all_connected = asyncio.Barrier(6)

    async def use_server():
        async with connect_redis(settings.redis_config) as redis:
            await all_connected.wait()
            return (await redis.info())["run_id"]

    assert len(set(await asyncio.gather(*(use_server() for _ in range(6))))) == 1
    await wait_until(lambda: not is_server_running(settings))


async def test_repeated_concurrent_starts_and_stops_lose_no_write(settings):
    async def use_server():
        for _ in range(4):
            async with connect_redis(settings.redis_config) as redis:
                await redis.incr("uses")

    await asyncio.gather(use_server(), use_server(), use_server())
    async with connect_redis(settings.redis_config) as redis:
        assert await redis.get("uses") == b"12"


async def test_the_server_outlives_the_process_that_started_it(settings):
    async with start_client_process(settings) as process:
        run_id = await process.stdout.readline()
        async with connect_redis(settings.redis_config) as redis:
            await process.communicate(b"\n")
            assert (await redis.info())["run_id"] == run_id.decode().strip()
    assert not is_server_running(settings)


async def test_the_server_stops_and_keeps_its_data_when_its_last_client_is_killed(settings):
    async with start_client_process(settings) as process:
        await process.stdout.readline()
        process.kill()
        await wait_until(lambda: not is_server_running(settings))
    async with connect_redis(settings.redis_config) as redis:
        assert await redis.get("users") == b"1"


async def test_sigint_to_the_client_does_not_stop_the_server(settings):
    async with start_client_process(settings) as process:
        run_id = await process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        async with connect_redis(settings.redis_config) as redis:
            assert os.getpgid((await redis.info())["process_id"]) != process.pid
        assert (await process.communicate(b"\n"))[0] == run_id


async def test_the_server_restarts_with_its_data_after_sigkill(settings):
    async with connect_redis(settings.redis_config) as redis:
        await redis.set("fact", "kept")
        killed_pid = (await redis.info())["process_id"]
        os.kill(killed_pid, signal.SIGKILL)

        async def read_after_restart():
            with suppress(RedisError):
                return (await redis.info())["process_id"] != killed_pid and await redis.get("fact")

        assert await wait_until(read_after_restart) == b"kept"
    assert not is_server_running(settings)


async def test_rewrite_aof_removes_erased_text_when_an_earlier_rewrite_is_in_progress(settings):
    async with connect_redis(settings.redis_config) as redis:
        await redis.mset({"erased": "canary " * 20, "kept": "sparrow " * 20})
        await redis.config_set("rdb-key-save-delay", 50_000)
        await redis.bgrewriteaof()
        await redis.delete("erased")
        assert b"canary" in read_data_files(settings)
        await asyncio.gather(rewrite_aof(redis, settings.redis_config), rewrite_aof(redis, settings.redis_config))
        assert b"canary" not in read_data_files(settings)
        assert b"sparrow " * 20 in read_data_files(settings)


async def get_connect_error(settings):
    with pytest.raises(SetupError) as exc_info:
        async with connect_redis(settings.redis_config):
            pass
    return str(exc_info.value)


async def test_a_missing_executable_error_names_the_install_command(settings, monkeypatch, tmp_path):
    (tmp_path / "brew").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "run `brew install redis`, or set REDIS_URL" in await get_connect_error(settings)


async def test_a_heroku_dyno_requires_redis_url(settings, monkeypatch):
    monkeypatch.setenv("DYNO", "web.1")
    assert "set REDIS_URL" in await get_connect_error(settings)


async def test_an_unwritable_data_directory_error_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    assert "set TACTFUL_DATA_DIR" in await get_connect_error(Settings(data_dir=tmp_path / "file"))


async def test_a_corrupt_aof_is_not_modified_and_the_error_names_the_log_file(settings):
    async with connect_redis(settings.redis_config):
        pass
    [aof_file] = settings.data_dir.rglob("*.incr.aof")
    aof_file.write_bytes(b"damaged\r\n")
    assert f"see {settings.data_dir}/redis/redis.log" in await get_connect_error(settings)
    assert aof_file.read_bytes() == b"damaged\r\n"
