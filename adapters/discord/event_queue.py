"""Runs the callbacks of gateway events in order within each channel, and retries those that fail."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import structlog

from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

type EventCallback = Callable[[], Awaitable[None]]

RETRY_TIMEOUT_SECONDS = 120.0
"""Discord never redelivers an event, so one is retried for this long while Redis restarts or fails over."""
_INITIAL_RETRY_DELAY_SECONDS = 0.05
_MAX_RETRY_DELAY_SECONDS = 2.0
_MALFORMED_EVENT_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""Not retried: a malformed event would fail again, and block its channel."""


class ChannelEventQueue:
    def __init__(self, background_tasks: BackgroundTasks) -> None:
        self._background_tasks = background_tasks
        self._locks_by_channel: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def submit(self, channel_id: int, callback: EventCallback, *, on_failure: EventCallback | None = None) -> None:
        """Run `callback`, which must be idempotent, after all that were submitted earlier for `channel_id`.

        `on_failure` runs if the event is dropped. An event without a channel passes another id as `channel_id`.
        """
        lock = self._locks_by_channel.setdefault(channel_id, asyncio.Lock())
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        self._background_tasks.start_task(
            _run_with_retries(channel_id, lock, callback, on_failure, deadline), drain_on_close=True
        )


async def _run_with_retries(
    channel_id: int, lock: asyncio.Lock, callback: EventCallback, on_failure: EventCallback | None, deadline: float
) -> None:
    async with lock:
        delay_seconds = _INITIAL_RETRY_DELAY_SECONDS
        while True:
            try:
                await callback()
                return
            except Exception as error:  # noqa: BLE001 - the adapter does not know the event sink's exception types
                if isinstance(error, _MALFORMED_EVENT_ERRORS) or time.monotonic() >= deadline:
                    log.error("discord_event_dropped", channel=str(channel_id), error=type(error).__name__)
                    break
                log.debug("discord_event_retry_scheduled", channel=str(channel_id), error=type(error).__name__)
            await asyncio.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 2, _MAX_RETRY_DELAY_SECONDS)
    if on_failure:
        await on_failure()
