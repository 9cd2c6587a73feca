"""Running the installed `tactful` command as real processes in a temporary directory.

Example:
    async with CliProcessManager(tmp_path, REDIS_URL=redis_url) as tactful:
        chat = await tactful.run("chat", stdin="hello\\n")
        server = await tactful.start_server(DISCORD_TOKEN=...)
        await server.kill()
"""

import asyncio
import fcntl
import json
import math
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import aiohttp

from tests.support.waiting import wait_until

EXECUTABLE_PATH = Path(sys.executable).with_name("tactful")
PROCESS_TIMEOUT_SECONDS = 90
"""A start takes two seconds on an idle machine, and many times as long on a busy one."""
UNCAPPED_SETTINGS = {
    f"TACTFUL_{name}": 10**6
    for name in ("USER_MESSAGES_PER_MINUTE", "USER_DAILY_USD", "WORKSPACE_DAILY_USD", "INSTALLATION_DAILY_USD")
}
"""Settings that raise the rate limit and the spending caps so far that no run reaches them."""
_SETTING_PREFIXES = ("ANTHROPIC_", "SLACK_", "DISCORD_", "TACTFUL_", "REDIS_URL", "DYNO", "PORT")


class CliProcess:
    """One run of the command. Its output goes to files, which can be read at any time and never fill a pipe."""

    def __init__(self, process, stdout_path, stderr_path):
        self._process = process
        self._stdout_path = stdout_path
        self._stderr_path = stderr_path
        self.pid = process.pid

    @property
    def exit_code(self):
        """The exit code, or None while the process is running."""
        return self._process.returncode

    @property
    def stdout(self):
        return self._stdout_path.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr_path.read_text(errors="replace")

    def list_logs(self, event=None):
        """Return the parsed log lines written so far, or only those of `event`."""
        marker = f'"event": "{event}"' if event else '"event": '
        return [json.loads(line) for line in self.stderr.split("\n")[:-1] if marker in line]

    async def wait_until(self, condition):
        """Return the first truthy value of `condition`. Fail with the log on a timeout or if the process exits."""
        deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS

        async def check_condition():
            has_exited = self.exit_code is not None  # Read first: the condition may become true just before the exit.
            value = condition()
            value = await value if asyncio.iscoroutine(value) else value
            assert value or not has_exited, f"tactful exited with code {self.exit_code}:\n{self.stderr}"
            assert value or time.monotonic() < deadline, f"Timed out waiting for tactful:\n{self.stdout}\n{self.stderr}"
            return value

        return await wait_until(check_condition, timeout=math.inf)

    async def http_get(self, path, **headers):
        """Request `path` from the process's HTTP server, and return the status and the body."""
        [serving_log] = await self.wait_until(lambda: self.list_logs("serving"))
        url = f"http://127.0.0.1:{serving_log['port']}{path}"
        async with aiohttp.request("GET", url, headers=headers) as response:
            return response.status, await response.text()

    async def is_ready(self):
        return (await self.http_get("/readyz"))[0] == 200

    def write_stdin(self, text):
        self._process.stdin.write(text.encode())

    async def wait_for_exit(self):
        """Close standard input, wait for the process to exit, and return this object."""
        if self._process.stdin:
            self._process.stdin.close()
        async with asyncio.timeout(PROCESS_TIMEOUT_SECONDS):
            await self._process.wait()
        return self

    async def kill(self):
        self.send_signal(signal.SIGKILL)
        return await self.wait_for_exit()

    async def terminate(self):
        self.send_signal(signal.SIGTERM)
        return await self.wait_for_exit()

    def suspend(self):
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def send_signal(self, signal_number):
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)


class CliProcessManager:
    """Starts processes that share a working directory and settings. A setting whose value is None is left unset.

    Leaving the context kills the processes and waits for their private Redis to stop.
    """

    def __init__(self, directory, *, command=(EXECUTABLE_PATH,), **settings):
        self.directory = Path(directory)
        self.processes = []
        self.settings = {
            "PORT": "0",
            "TACTFUL_HOST": "127.0.0.1",
            "TACTFUL_DATA_DIR": self.directory / "data",
            "TACTFUL_EMBEDDING_MODEL": "none",
            **settings,
        }
        self._command = command
        self._process_count = 0

    async def __aenter__(self):
        (self.directory / "output").mkdir(parents=True, exist_ok=True)
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(*(process.kill() for process in self.processes))
        await wait_until(lambda: not self.has_private_redis(), timeout=PROCESS_TIMEOUT_SECONDS)

    async def start(self, *arguments, terminal=None, **settings):
        """Start the command with `arguments`, and return its `CliProcess`.

        `terminal` is a file descriptor to use for standard input and output. The log still goes to a file.
        """
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_SETTING_PREFIXES)}
        overrides = {name: str(value) for name, value in (self.settings | settings).items() if value is not None}
        self._process_count += 1
        stdout_path = self.directory / "output" / f"{self._process_count}.out"
        stderr_path = stdout_path.with_suffix(".err")
        with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
            child = await asyncio.create_subprocess_exec(
                *self._command,
                *arguments,
                cwd=self.directory,
                env=inherited | overrides,
                stdin=terminal or asyncio.subprocess.PIPE,
                stdout=terminal or stdout,
                stderr=stderr,
            )
        process = CliProcess(child, stdout_path, stderr_path)
        self.processes.append(process)
        return process

    async def run(self, *arguments, stdin="", **settings):
        """Run the command with `stdin` as its input, and return its `CliProcess` after it exits."""
        process = await self.start(*arguments, **settings)
        process.write_stdin(stdin)
        return await process.wait_for_exit()

    async def start_server(self, arguments=("serve",), **settings):
        """Start the command, and return its `CliProcess` once /readyz responds with status 200."""
        process = await self.start(*arguments, **settings)
        await process.wait_until(process.is_ready)
        return process

    def has_private_redis(self):
        """Return whether a private Redis server in the directory is running, and so holds its lock file."""
        for lock_path in self.directory.glob("**/server.lock"):
            with lock_path.open("rb") as lock_file:
                try:
                    fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False
