import asyncio
import gc
import weakref

import pytest

from bot.app import garbage_collection
from bot.context.builder import PromptContext
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def disable_automatic_collection():
    thresholds = gc.get_threshold()
    gc.collect()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


async def test_a_prompt_context_is_freed_after_its_reply_without_a_collection(bot):
    await bot.send_message("hello")
    await wait_until(lambda: not any(type(instance) is PromptContext for instance in gc.get_objects()), timeout=5)


async def test_a_full_collection_waits_until_few_tasks_are_running(monkeypatch):
    monkeypatch.setattr(garbage_collection, "GC_CHECK_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(garbage_collection, "GC_IDLE_GEN2_THRESHOLD", 0)
    busy_tasks = [asyncio.create_task(asyncio.Event().wait()) for _ in range(garbage_collection.GC_IDLE_TASK_THRESHOLD)]
    collector_task = asyncio.create_task(garbage_collection.collect_garbage_when_idle())
    await wait_until(gc.get_freeze_count)
    cycle = asyncio.Event()
    cycle.self_reference = cycle
    reference = weakref.ref(cycle)
    del cycle
    for _ in range(5):
        await asyncio.sleep(0)
    assert reference()
    for task in busy_tasks:
        task.cancel()
    await wait_until(lambda: not reference())
    collector_task.cancel()
