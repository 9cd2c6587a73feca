"""Indicates that a reply is in progress, with the agent session status or else a reaction."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.slack.web_api import NEW_STATUS_RATE_KEY, RateLimitedError
from adapters.slack.workspace import SlackWorkspace

_SET_STATUS_METHOD = "agents.sessions.setStatus"
_CLEAR_TIMEOUT_SECONDS = 1.0
_SHOW_DELAY_SECONDS = 0.03
"""Imperceptible to the user, but long enough for the request to Claude to be sent first."""

type _RemoveIndicator = Callable[[], Awaitable[object]]


@asynccontextmanager
async def show_status(workspace: SlackWorkspace, channel: str, thread: str, message_id: str) -> AsyncIterator[None]:
    """Show an indicator for `message_id` during the block. Never raises, and never delays it for a rate limit."""
    is_finished = asyncio.Event()

    async def add_after_delay() -> _RemoveIndicator | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHOW_DELAY_SECONDS):
                await is_finished.wait()
        # Add it even if the reply has finished, because removing it also removes one left by an earlier attempt.
        return await _add_indicator(workspace, channel, thread, message_id)

    add_task = workspace.background_tasks.start_task(add_after_delay(), drain_on_close=True)

    async def remove_when_added() -> None:
        if remove_indicator := await add_task:
            await remove_indicator()

    try:
        yield
    finally:
        is_finished.set()
        # Wait briefly, so that the removal does not clear the status of the next reply in this thread.
        remove_task = workspace.background_tasks.start_task(remove_when_added(), drain_on_close=True)
        await asyncio.wait([remove_task], timeout=_CLEAR_TIMEOUT_SECONDS)


async def clear_status(workspace: SlackWorkspace, channel: str, thread: str) -> None:
    # An uncleared status stays visible for an hour, so retry once.
    send_request = partial(
        workspace.api.call_with_retry, _SET_STATUS_METHOD, channel_id=channel, thread_ts=thread, status="active"
    )
    try:
        await send_request()
    except PlatformUnavailableError:
        await send_request()


async def _add_indicator(
    workspace: SlackWorkspace, channel: str, thread: str, message_id: str
) -> _RemoveIndicator | None:
    """Set the status or else add a reaction. Return the function that removes it, or None if both failed."""
    api = workspace.api
    status = {"channel_id": channel, "thread_ts": thread, "status": "processing"}
    if (
        thread
        and api.try_acquire_permit(NEW_STATUS_RATE_KEY)
        and await _may_have_succeeded(api.call_without_waiting(_SET_STATUS_METHOD, **status))
    ):
        return partial(clear_status, workspace, channel, thread)
    reaction = {"channel": channel, "timestamp": message_id, "name": "eyes"}
    if await _may_have_succeeded(api.call_without_waiting("reactions.add", **reaction)):
        return partial(api.call_with_retry, "reactions.remove", **reaction)
    return None


async def _may_have_succeeded(call: Awaitable[object]) -> bool:
    """Await `call`, and return False only if it is known to have had no effect."""
    try:
        await call
    except PlatformRefusedError, RateLimitedError:
        return False
    except PlatformUnavailableError:
        return True
    return True
