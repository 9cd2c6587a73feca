"""Runs coroutines concurrently, and leaves none of them running after a failure."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def gather_or_cancel[ResultT](coroutines: Iterable[Coroutine[Any, Any, ResultT]]) -> list[ResultT]:
    """Return the results of `coroutines` in order. If one raises, cancel the others, wait for them, and raise that.

    A `TaskGroup` would wrap the error in an exception group, which callers do not catch.
    """
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        return await asyncio.gather(*tasks)
    finally:
        if cancelled_tasks := [task for task in tasks if task.cancel()]:
            await asyncio.wait(cancelled_tasks)
