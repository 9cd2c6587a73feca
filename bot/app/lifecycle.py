"""Starts a bot, runs it until a signal or the end of input, and drains it."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import structlog

from adapters.capabilities import get_capabilities
from adapters.contract.protocols import Adapter
from bot.app.composition import Bot
from bot.storage.connection import REDIS_ERRORS
from memory.recall.retriever import Retriever

DRAIN_TIMEOUT_SECONDS = 20
"""With the time to release leases and disconnect, shutdown takes under 25 seconds. Heroku sends SIGKILL after 30."""
CACHE_CHECK_INTERVAL_SECONDS = 2

type CoroutineFactory = Callable[[], Coroutine[Any, Any, object]]

log = structlog.get_logger()


async def run_bot(bot: Bot, background_tasks: Sequence[CoroutineFactory] = ()) -> None:
    """Run `bot` and `background_tasks` until SIGTERM, SIGINT or the end of an adapter's input, then drain.

    If an adapter or a background task raises, the bot stops and the error is raised in an `ExceptionGroup`.
    """
    background_tasks = [
        partial(_evict_stale_caches, bot.services.retriever),
        partial(bot.heartbeat_store.run_heartbeat, bot.adapters),
        *background_tasks,
        bot.tool_registry.maintain_connections,
    ]
    if bot.services.encoder_loader:
        bot.services.encoder_loader.start()

    async with AsyncExitStack() as stack:
        for adapter in bot.adapters:
            stack.push_async_callback(adapter.close)
            await adapter.start(bot.event_handler)
        stop_requested = _install_signal_handlers(bot.adapters)
        async with asyncio.TaskGroup() as group:
            group.create_task(bot.worker_pool.run())
            running = [group.create_task(create_coroutine()) for create_coroutine in background_tasks]
            listeners = [group.create_task(adapter.listen()) for adapter in bot.adapters]
            for listener in listeners:
                listener.add_done_callback(lambda _: stop_requested.set())
            log.info("ready", platforms=[adapter.platform for adapter in bot.adapters])
            await stop_requested.wait()
            log.info("draining")
            # The adapters stay connected meanwhile. What they accept waits in the inbox for the next process.
            deadline = asyncio.get_running_loop().time() + DRAIN_TIMEOUT_SECONDS
            await bot.worker_pool.drain(DRAIN_TIMEOUT_SECONDS)
            await bot.event_handler.drain_commands(deadline)
            for task in (*running, *listeners):
                task.cancel()


def _install_signal_handlers(adapters: Sequence[Adapter]) -> asyncio.Event:
    """Return an event that SIGTERM sets, and SIGINT too unless one of the started `adapters` handles it."""
    stop_requested, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop_requested.set)
    if not any(get_capabilities(adapter.platform).handles_sigint for adapter in adapters):
        loop.add_signal_handler(signal.SIGINT, stop_requested.set)
    return stop_requested


async def _evict_stale_caches(retriever: Retriever) -> None:
    """Free cached text that another process has erased. A recall would notice too, but none may come."""
    while True:
        await asyncio.sleep(CACHE_CHECK_INTERVAL_SECONDS)
        with suppress(*REDIS_ERRORS):
            await retriever.evict_stale()
