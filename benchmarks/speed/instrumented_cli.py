"""The `tactful` command with a monitor task, which prints model loading, event loop lag and full GC runs as JSON."""

import asyncio
import gc
import json
import os
import sys
import time
from functools import partial

from bot.cli import main

POLL_SECONDS = 0.01
MIN_REPORTED_LAG_SECONDS = 0.005


def report_collection(phase, info):
    if phase == "stop" and info["generation"] == 2:
        # os.write, because a collection can start inside `print`, which is not reentrant.
        os.write(1, f"{json.dumps({'collected_count': info['collected']})}\n".encode())


async def monitor_process(services):
    gc.callbacks.append(report_collection)
    print(json.dumps({"has_encoder": await services.encoder_loader.wait_until_loaded()}), flush=True)
    while True:
        due_time = time.perf_counter() + POLL_SECONDS
        start_cpu = time.thread_time()
        await asyncio.sleep(POLL_SECONDS)
        if (lag := time.perf_counter() - due_time) > MIN_REPORTED_LAG_SECONDS:
            print(json.dumps({"lag_seconds": lag, "loop_cpu_seconds": time.thread_time() - start_cpu}), flush=True)


async def run_monitored_bot(run_bot, bot, background_tasks):
    await run_bot(bot, [*background_tasks, partial(monitor_process, bot.services)])


if __name__ == "__main__":
    # Loaded through the CLI, so that the module is imported in the same way as in production.
    serve_module = sys.modules[main.get_command(None, "serve").callback.__module__]
    serve_module.run_bot = partial(run_monitored_bot, serve_module.run_bot)
    main()
