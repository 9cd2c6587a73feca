"""Starts, joins and stops the private Redis server that tactful runs when REDIS_URL is not set.

Two file locks coordinate the processes, and the kernel releases both however their holders exit. Every tactful process
holds a shared lock on `users.lock`, so a process that acquires it exclusively may stop the server. The server holds
`server.lock`, so a process that acquires it may start one: two servers in one directory would silently diverge.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from redis.asyncio import Redis
from redis.exceptions import BusyLoadingError, RedisError, ResponseError

from bot.errors import SetupError
from bot.storage.config import RedisConfig

_SOCKET_FILENAME = "redis.sock"
_LOG_FILENAME = "redis.log"
_CLIENT_LOCK_FILENAME = "users.lock"
_SERVER_LOCK_FILENAME = "server.lock"
_MAX_SOCKET_PATH_BYTES = 100
"""macOS allows 103 bytes, and Linux 107."""
_SERVER_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.01
_SERVER_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET_FILENAME,
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "maxmemory-policy": "noeviction",
    "save": "",  # An RDB snapshot would be a second copy of the data, which an AOF rewrite does not erase.
    "rdbcompression": "no",  # Lets a text search of the directory verify an erasure.
}


@asynccontextmanager
async def open_local_server(data_dir: Path) -> AsyncIterator[str]:
    """Start or join the server in `data_dir`, and yield its URL. The last process to exit the block stops it."""
    if "DYNO" in os.environ:
        raise SetupError("A Heroku dyno's disk is erased on every restart, which would lose all data; set REDIS_URL.")
    directory = (data_dir / "redis").absolute()
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            client_lock = stack.enter_context((directory / _CLIENT_LOCK_FILENAME).open("ab"))
            url = "unix://" + quote(str(stack.enter_context(_open_socket_path(directory))))
        except OSError as error:
            raise SetupError(
                f"Cannot write to {directory} ({error.strerror}); set TACTFUL_DATA_DIR to a writable directory."
            ) from None
        await _wait_for_lock(client_lock, fcntl.LOCK_SH)
        await _start_or_join_server(directory, url)
        try:
            yield url
        finally:
            if _try_lock(client_lock, fcntl.LOCK_EX):
                await _stop_server(directory, url)


async def rewrite_aof(redis: Redis, config: RedisConfig) -> None:
    """Rewrite the private server's append-only file, so that no data deleted before this call remains on disk.

    Does nothing if REDIS_URL is set, because the operator manages that server's files. Raises `RedisError` on failure.
    """
    if config.url:
        return
    # A rewrite already in progress copies the data as of its start, so wait for it and then start another.
    while True:
        await _wait_for_rewrite(redis)
        try:
            await redis.bgrewriteaof()
            break
        except ResponseError as error:
            if "in progress" not in str(error):
                raise
    if await _wait_for_rewrite(redis) != "ok":
        raise ResponseError("The append-only file could not be rewritten.")


async def _wait_for_rewrite(redis: Redis) -> str:
    """Wait until no AOF rewrite is running or scheduled, and return the status of the last one."""
    while True:
        persistence = await redis.info("persistence")
        if not persistence["aof_rewrite_in_progress"] and not persistence["aof_rewrite_scheduled"]:
            return str(persistence["aof_last_bgrewrite_status"])
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


async def _start_or_join_server(directory: Path, url: str) -> None:
    deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
    has_started = False
    async with Redis.from_url(url) as client:
        while time.monotonic() < deadline:
            try:
                await client.ping()
                return
            except BusyLoadingError:
                deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
            except RedisError:
                with (directory / _SERVER_LOCK_FILENAME).open("ab") as server_lock:
                    if _try_lock(server_lock, fcntl.LOCK_EX):
                        if has_started:
                            break
                        await asyncio.to_thread(_launch_server, directory, server_lock)
                        has_started = True
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    raise SetupError(f"The private Redis server did not start; see {directory / _LOG_FILENAME}, or set REDIS_URL.")


def _launch_server(directory: Path, server_lock: IO[bytes]) -> None:
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    if executable is None:
        raise SetupError(f"redis-server is not installed; run `{_get_install_command()}`, or set REDIS_URL.")
    supervisor_command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
    server_command = [str(Path(executable).absolute())]
    for name, value in _SERVER_OPTIONS.items():
        server_command += (f"--{name}", value)
    with (directory / _LOG_FILENAME).open("wb") as log_file:
        subprocess.run(
            [*supervisor_command, str(server_lock.fileno()), _CLIENT_LOCK_FILENAME, *server_command],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=[server_lock.fileno()],
            start_new_session=True,  # Ctrl-C must reach only tactful, which still needs Redis to finish its work.
            check=False,
        )


def _get_install_command() -> str:
    commands = {
        "apt-get": "sudo apt-get install redis-server",
        "brew": "brew install redis",
        "dnf": "sudo dnf install valkey",
        "pacman": "sudo pacman -S valkey",
    }
    for package_manager, command in commands.items():
        if shutil.which(package_manager):
            return command
    return "conda install -c conda-forge redis-server"


async def _stop_server(directory: Path, url: str) -> None:
    # If this fails, the supervisor stops the server as soon as this process releases `users.lock`.
    with suppress(RedisError, OSError, TimeoutError), (directory / _SERVER_LOCK_FILENAME).open("rb") as server_lock:
        async with asyncio.timeout(_SERVER_TIMEOUT_SECONDS), Redis.from_url(url) as client:
            await client.shutdown()
            await _wait_for_lock(server_lock, fcntl.LOCK_EX)


@contextmanager
def _open_socket_path(directory: Path) -> Iterator[Path]:
    """Yield the path of the socket in `directory`, or of a temporary symlink to it if that path is too long."""
    if len(bytes(directory / _SOCKET_FILENAME)) <= _MAX_SOCKET_PATH_BYTES:
        yield directory / _SOCKET_FILENAME
        return
    # Not under TMPDIR, whose path can also be too long.
    with tempfile.TemporaryDirectory(prefix="tactful-", dir="/tmp") as short_directory:
        link = Path(short_directory, _SOCKET_FILENAME)
        link.symlink_to(directory / _SOCKET_FILENAME)
        yield link


def _try_lock(file: IO[bytes], lock_mode: int) -> bool:
    try:
        fcntl.flock(file, lock_mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _wait_for_lock(file: IO[bytes], lock_mode: int) -> None:
    while not _try_lock(file, lock_mode):  # noqa: ASYNC110 - a thread blocked in flock could not be cancelled
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
