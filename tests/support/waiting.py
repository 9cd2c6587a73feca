"""Polling for a condition, with a deadline."""

import asyncio
import inspect

POLL_INTERVAL_SECONDS = 0.01


async def wait_until(condition, *, timeout=20):
    """Poll `condition`, which may be async, and return its first truthy value. Fail after `timeout` seconds."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert loop.time() < deadline, f"Timed out after {timeout} seconds waiting for: {_get_source(condition)}"
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _get_source(condition):
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
