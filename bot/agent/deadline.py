"""Divides a reply's timeout between tool calls and the final answer."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

FINAL_ANSWER_TIME_FRACTION = 0.25
"""The fraction of the timeout that tools may not use, so that Claude can still answer after a slow tool."""


class ReplyDeadline:
    def __init__(self, timeout: asyncio.Timeout) -> None:
        """Wrap `timeout`, which must already be entered and must cover the whole reply."""
        self._timeout = timeout
        self._reserved_seconds = FINAL_ANSWER_TIME_FRACTION * self._remaining_seconds

    @property
    def remaining_tool_seconds(self) -> float:
        return max(0, self._remaining_seconds - self._reserved_seconds)

    @contextmanager
    def pause_timer(self) -> Iterator[None]:
        """Exclude the enclosed block from the timeout, such as while waiting for the user's approval."""
        remaining_seconds = self._remaining_seconds
        self._timeout.reschedule(None)
        try:
            yield
        finally:
            self._timeout.reschedule(asyncio.get_running_loop().time() + remaining_seconds)

    @property
    def _remaining_seconds(self) -> float:
        deadline = self._timeout.when()
        assert deadline is not None
        return deadline - asyncio.get_running_loop().time()
