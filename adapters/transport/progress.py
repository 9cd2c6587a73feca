"""Tells a user that a slow command is still running."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from adapters.contract.components import Panel
from adapters.contract.protocols import PlatformError

PROGRESS_DELAY_SECONDS = 2.0
PROGRESS_PANEL = Panel("Working on it. This can take up to a minute.")


async def run_with_progress(
    command: Coroutine[Any, Any, Panel], show_panel: Callable[[Panel], Awaitable[None]]
) -> Panel:
    """Return the result of `command`, after showing `PROGRESS_PANEL` if it takes over `PROGRESS_DELAY_SECONDS`.

    `show_panel` has finished when this returns, so the progress panel cannot overwrite the result.
    """
    command_task = asyncio.create_task(command)
    try:
        await asyncio.wait([command_task], timeout=PROGRESS_DELAY_SECONDS)
        if not command_task.done():
            with suppress(PlatformError):
                await show_panel(PROGRESS_PANEL)
        return await command_task
    finally:
        command_task.cancel()
