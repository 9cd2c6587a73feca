"""Reads a process's CPU time and peak memory on Linux. Run as a script, it is `tactful`, and logs both at exit."""

import asyncio
import atexit
import json
import os
import re
import sys
import time
from pathlib import Path

METERED_COMMAND = (sys.executable, "-P", __file__)
IDLE_CPU_MS_PER_SECOND = 30


def get_cpu_ms(*pids):
    """Return the total CPU time of all threads of `pids`. Unlike wall time, it excludes the machine's other load."""
    # This is the clock id that clock_getcpuclockid(3) returns, which Python does not expose.
    return 1000 * sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def get_peak_megabytes(pid):
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return kibibytes * 1024 // 10**6


async def is_cpu_idle(pid, *, seconds=0.3):
    start_ms = get_cpu_ms(pid)
    await asyncio.sleep(seconds)
    return get_cpu_ms(pid) - start_ms < IDLE_CPU_MS_PER_SECOND * seconds


def _log_usage():
    pid = os.getpid()
    usage = {"event": "resource_usage", "cpu_ms": get_cpu_ms(pid), "peak_megabytes": get_peak_megabytes(pid)}
    print(json.dumps(usage), file=sys.stderr)


if __name__ == "__main__":
    from bot.cli import main

    atexit.register(_log_usage)
    main()
