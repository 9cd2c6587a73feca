"""Restarts processes that exit, as a hosting platform would."""

import asyncio
import math
import time

START_TIMEOUT_SECONDS = 240
POLL_INTERVAL_SECONDS = 0.2


async def poll_until(condition, timeout):
    """Return the value of `condition()` once it is truthy, or its last value after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
    return value


class Supervisor:
    """Runs `tactful` with `arguments`, and starts it again `restart_delay_seconds` after each exit."""

    def __init__(self, process_manager, *arguments, restart_delay_seconds=0.0):
        self._process_manager = process_manager
        self._arguments = arguments
        self._restart_delay_seconds = restart_delay_seconds
        self.process = None

    @property
    def is_running(self):
        return self.process is not None and self.process.exit_code is None

    async def run(self):
        while True:
            self.process = await self._process_manager.start(*self._arguments)
            await poll_until(lambda: not self.is_running, math.inf)
            await asyncio.sleep(self._restart_delay_seconds)

    async def wait_until_running(self):
        """Return the process once it has been started."""
        assert await poll_until(lambda: self.is_running, START_TIMEOUT_SECONDS)
        return self.process

    async def wait_until_ready(self):
        """Return the process once it accepts work."""
        is_ready = await poll_until(lambda: self.is_running and self.process.list_logs("ready"), START_TIMEOUT_SECONDS)
        assert is_ready, self.process.stderr
        return self.process
