"""Tracks the commands in progress, so that a shutdown answers each of them. A command is not stored in the inbox."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from adapters.contract.components import Panel

COMMAND_INTERRUPTED_MESSAGE = "I am restarting, so that may not have finished. Check `/memory show` in a minute."

log = structlog.get_logger()


class RunningCommands:
    def __init__(self) -> None:
        self._timeouts: set[asyncio.Timeout] = set()
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._is_closed = False

    async def run_command(self, run: Callable[[], Awaitable[Panel]]) -> Panel:
        """Return the result of `run`, or a notice if `drain_commands` interrupts it or has already ended."""
        if self._is_closed:
            return Panel(COMMAND_INTERRUPTED_MESSAGE)
        timeout = asyncio.timeout(None)
        self._timeouts.add(timeout)
        self._is_idle.clear()
        try:
            async with timeout:
                return await run()
        except TimeoutError:
            if timeout.expired():
                return Panel(COMMAND_INTERRUPTED_MESSAGE)
            raise
        finally:
            self._timeouts.remove(timeout)
            if not self._timeouts:
                self._is_idle.set()

    async def drain_commands(self, deadline: float) -> None:
        """Wait until no command is running. At `deadline`, in the event loop's time, interrupt those that still are."""
        if self._timeouts:
            log.info("draining_commands", command_count=len(self._timeouts))
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while self._timeouts:
                    await self._is_idle.wait()
        self._is_closed = True
        for timeout in self._timeouts:
            timeout.reschedule(deadline)
        await self._is_idle.wait()
