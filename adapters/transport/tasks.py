"""Background tasks that outlive an event handler."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import structlog

from adapters.contract.protocols import PlatformError

_DRAIN_TIMEOUT_SECONDS = 1.0

log = structlog.get_logger()


class BackgroundTasks:
    """Keeps a reference to each running task, logs its failure, and cancels it on `close`."""

    def __init__(self) -> None:
        self._drain_by_task: dict[asyncio.Task[Any], bool] = {}

    def start_task(self, coroutine: Coroutine[Any, Any, Any], *, drain_on_close: bool = False) -> asyncio.Task[Any]:
        """Run `coroutine` in a task. With `drain_on_close`, `close` waits briefly for it before cancelling it."""
        task = asyncio.create_task(coroutine, name=getattr(coroutine, "__qualname__", None))
        self._drain_by_task[task] = drain_on_close
        task.add_done_callback(self._handle_task_done)
        return task

    async def close(self) -> None:
        if tasks_to_drain := [task for task, should_drain in self._drain_by_task.items() if should_drain]:
            await asyncio.wait(tasks_to_drain, timeout=_DRAIN_TIMEOUT_SECONDS)
        while self._drain_by_task:
            for task in self._drain_by_task:
                task.cancel()
            await asyncio.wait(self._drain_by_task)

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        del self._drain_by_task[task]
        error = None if task.cancelled() else task.exception()
        if isinstance(error, PlatformError | TimeoutError):
            log.info("platform_call_failed", task=task.get_name(), reason=str(error) or "timed out")
        elif error:
            log.error("background_task_failed", task=task.get_name(), exc_info=error)
