"""The clock by which a run schedules its messages and faults."""

import asyncio
import time
from contextlib import contextmanager


class Timeline:
    """Counts the seconds since the start of the run.

    It is paused while a fault waits for a process to start, so that faults overlap traffic on a slow machine too.
    """

    def __init__(self):
        self._origin = time.monotonic()
        self._pause_count = 0
        self._paused_at = 0.0

    @property
    def now(self):
        return self._paused_at if self._pause_count else time.monotonic() - self._origin

    async def sleep_until(self, deadline):
        while (remaining_seconds := deadline - self.now) > 0:  # noqa: ASYNC110
            await asyncio.sleep(max(remaining_seconds, 0.1))

    @contextmanager
    def pause_clock(self):
        self._paused_at = self.now
        self._pause_count += 1
        try:
            yield
        finally:
            self._pause_count -= 1
            self._origin = time.monotonic() - self._paused_at
