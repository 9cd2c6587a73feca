"""Defers full garbage collections, which pause the whole process, until few replies are in progress.

The thresholds apply to the generational collector. Python 3.14.0 to 3.14.4 have an incremental collector, which ignores
the third threshold and runs no automatic full collection, so only `gc.freeze` has an effect there.
"""

import asyncio
import gc

GC_CHECK_INTERVAL_SECONDS = 5
GC_IDLE_TASK_THRESHOLD = 100
"""The tasks of about 15 replies. With 1,000 replies in progress, a full collection takes tenths of a second."""
GC_IDLE_GEN2_THRESHOLD = 10
"""Python's default: the number of middle-generation collections between full collections."""
GC_FORCED_GEN2_THRESHOLD = 300
"""The same threshold for a busy process, which must still free memory even if it is never idle."""


async def collect_garbage_when_idle() -> None:
    """Run full collections when the process is idle, until cancelled. Start it after imports and initialization."""
    gc.freeze()  # Most objects so far belong to the SDKs' classes, and never become garbage.
    gc.set_threshold(*gc.get_threshold()[:2], GC_FORCED_GEN2_THRESHOLD)
    while True:
        await asyncio.sleep(GC_CHECK_INTERVAL_SECONDS)
        if gc.get_count()[2] >= GC_IDLE_GEN2_THRESHOLD and len(asyncio.all_tasks()) < GC_IDLE_TASK_THRESHOLD:
            gc.collect()
