"""Implements `Reply` for any platform that can create, edit and delete messages."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

import structlog

from adapters.contract.protocols import (
    PlatformError,
    PlatformRefusedError,
    PlatformUnavailableError,
    ReplyStoppedError,
    SaveMessageIds,
)
from adapters.streaming.splitter import MarkdownSplitter, Page, split_markdown

RETRY_DELAYS_SECONDS = (0.5, 2.0, 5.0)
"""The delay before each retry of a final text. After the last one, the error is raised and the core retries the job."""
ACTIVITY_DELAY_SECONDS = 1.0
"""An activity is shown once it has lasted this long. A shorter one would only flicker and consume the rate limit."""
_EXIT_TIMEOUT_SECONDS = 5.0

log = structlog.get_logger()


class MessageNotFoundError(PlatformRefusedError):
    """Raised by `MessageWriter.edit_message` for a deleted message. Its page is then sent as a new message."""


@dataclass(frozen=True, slots=True)
class PageUpdate:
    """The content that one message of a reply should now have."""

    index: int
    page: Page
    """Show `page.text`. An append-only stream omits `page.suffix`, and must handle a later update that does not extend
    this one: the end of a page can move to the next page, and the final text can differ from the preview."""
    is_last: bool
    is_final: bool = False
    """False for a preview."""
    footer: str = ""
    """Set on the last page only. In a preview, it is the current activity. `page` is empty if only the footer fits."""


class MessageWriter(Protocol):
    """Writes the platform messages of one reply. Calls never overlap, and may raise only `PlatformError`.

    A preview update has already passed `acquire_preview_permit`, and should be tried once. A final update must wait
    for the rate limit itself (`RateLimiter.acquire`). Any call may raise `ReplyStoppedError` to report a stop request.
    """

    @property
    def max_size(self) -> int:
        """The size limit of one message, in the unit of `measure_size`."""

    def measure_size(self, markdown: str, footer: str = "") -> int:
        """Return the size of the message that `markdown` and `footer` render to."""

    async def acquire_preview_permit(self, message_id: str | None) -> None:
        """Wait until a preview may edit `message_id` or, for None, create a message. The final text cancels this."""

    async def create_message(self, update: PageUpdate) -> str:
        """Send a new message and return its id."""

    async def edit_message(self, message_id: str, update: PageUpdate, previous: PageUpdate | None) -> None:
        """Replace the content of `message_id` with `update`. Raises `MessageNotFoundError` if it was deleted.

        `previous` is the current content, or None if that is unknown: after a failed call, or for a message from an
        earlier attempt. Every message gets a final update, even with the same text, so skip the platform call if
        nothing would change.
        """

    async def delete_message(self, message_id: str) -> None:
        """Delete `message_id`. Do not raise if it is already deleted."""


class PagedReply:
    """A `Reply` that is split across messages. Use it with `async with`.

    The first text is sent immediately, and later previews are at least `preview_interval_seconds` apart. Pages beyond
    `max_preview_pages` are sent only by `send_final_text`, which a subclass can override to send a file instead.
    """

    def __init__(
        self,
        message_writer: MessageWriter,
        *,
        message_ids: tuple[str, ...],
        save_message_ids: SaveMessageIds,
        preview_interval_seconds: float = 1.0,
        max_preview_pages: int | None = None,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._message_writer = message_writer
        self._message_ids = list(message_ids)
        self._save_message_ids = save_message_ids
        self._preview_interval_seconds = preview_interval_seconds
        self._max_preview_pages = max_preview_pages
        self._sleep = sleep
        self._splitter = MarkdownSplitter(message_writer.max_size, message_writer.measure_size)
        self._sent_updates: dict[str, PageUpdate] = {}
        self._preview_changed = asyncio.Event()
        self._write_lock = asyncio.Lock()
        self._preview_task: asyncio.Task[None] | None = None
        self._pending_error: Exception | None = None
        self._activity = ""
        self._activity_timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        self._preview_task = asyncio.create_task(self._run_previews())
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT_SECONDS):
                await self._stop_previews()

    def show_activity(self, activity: str) -> None:
        self._cancel_activity_timer()
        loop = asyncio.get_running_loop()
        self._activity_timer = loop.call_later(ACTIVITY_DELAY_SECONDS, self._set_activity, activity)

    def append_text(self, text: str) -> None:
        if self._pending_error:
            raise self._pending_error
        self._cancel_activity_timer()
        self._activity = ""
        self._splitter.append_text(text)
        self._preview_changed.set()

    def request_stop(self) -> None:
        """Make the next `append_text` raise `ReplyStoppedError`, for a stop request that arrives as an event."""
        self._pending_error = ReplyStoppedError("The user stopped the reply.")

    async def send_final_text(self, text: str, *, footer: str = "") -> None:
        await self._stop_previews()
        pages = split_markdown(text, self._message_writer.max_size, self._message_writer.measure_size)
        updates = self._build_updates(pages, footer, is_final=True)
        for delay_seconds in RETRY_DELAYS_SECONDS:
            try:
                return await self._send_final_updates(updates)
            except PlatformUnavailableError, ReplyStoppedError:
                await self._sleep(delay_seconds)
        return await self._send_final_updates(updates)

    def _set_activity(self, activity: str) -> None:
        self._activity = f"{activity}…"
        self._preview_changed.set()

    def _cancel_activity_timer(self) -> None:
        if self._activity_timer:
            self._activity_timer.cancel()

    async def _stop_previews(self) -> None:
        """Cancel the preview task after any write in progress, which could otherwise leave an unsaved message id."""
        self._cancel_activity_timer()
        if preview_task := self._preview_task:
            try:
                async with self._write_lock:
                    self._preview_task = None
            finally:
                preview_task.cancel()
            await asyncio.wait([preview_task])

    async def _run_previews(self) -> None:
        try:
            while True:
                await self._preview_changed.wait()
                self._preview_changed.clear()
                try:
                    await self._send_next_preview()
                except PlatformUnavailableError:
                    self._preview_changed.set()
                    await self._sleep(max(self._preview_interval_seconds, RETRY_DELAYS_SECONDS[0]))
        except ReplyStoppedError:
            self.request_stop()
        except PlatformError as error:
            log.debug("previews_abandoned", reason=str(error))
        except Exception as error:  # noqa: BLE001 - such as a failed save, which `append_text` must raise
            self._pending_error = error

    async def _send_next_preview(self) -> None:
        if not (changed := self._find_changed_preview()):
            return
        await self._message_writer.acquire_preview_permit(self._get_message_id(changed.index))
        # More text may have been appended during the wait.
        updates = self._build_preview_updates()
        if changed.index < len(updates):
            async with self._write_lock:
                await self._send_update(updates[changed.index])
        self._preview_changed.set()
        # Showing an activity must not delay the text that follows it.
        if not any(update.footer for update in updates):
            await self._sleep(self._preview_interval_seconds)

    def _find_changed_preview(self) -> PageUpdate | None:
        for update in self._build_preview_updates():
            sent = self._get_sent_update(update.index)
            if sent is None or (sent.page, sent.footer) != (update.page, update.footer):
                return update
        return None

    def _build_preview_updates(self) -> list[PageUpdate]:
        return self._build_updates(self._splitter.build_pages(), self._activity)[: self._max_preview_pages]

    def _build_updates(self, pages: list[Page], footer: str, *, is_final: bool = False) -> list[PageUpdate]:
        """Return an update for each of `pages`, with `footer` on the last, or on an extra page if it does not fit."""
        writer = self._message_writer
        if footer and (not pages or writer.measure_size(pages[-1].text, footer) > writer.max_size):
            pages = [*pages, Page("")]
        last_index = len(pages) - 1
        return [
            PageUpdate(index, page, index == last_index, is_final, footer if index == last_index else "")
            for index, page in enumerate(pages)
        ]

    async def _send_final_updates(self, updates: list[PageUpdate]) -> None:
        for update in updates:
            if self._get_sent_update(update.index) != update:
                await self._send_update(update)
        await self._delete_messages_from(len(updates))

    async def _send_update(self, update: PageUpdate) -> None:
        if message_id := self._get_message_id(update.index):
            try:
                # Removed first, because the message's content is unknown if the edit fails.
                await self._message_writer.edit_message(message_id, update, self._sent_updates.pop(message_id, None))
            except MessageNotFoundError:
                # The later pages are deleted too, or they would appear before this one's new message.
                await self._delete_messages_from(update.index)
            else:
                self._sent_updates[message_id] = update
                return
        message_id = await self._message_writer.create_message(update)
        self._message_ids.append(message_id)
        self._sent_updates[message_id] = update
        await self._save_message_ids(tuple(self._message_ids))

    async def _delete_messages_from(self, index: int) -> None:
        while len(self._message_ids) > index:
            await self._message_writer.delete_message(self._message_ids[-1])
            self._sent_updates.pop(self._message_ids.pop(), None)
            await self._save_message_ids(tuple(self._message_ids))

    def _get_message_id(self, index: int) -> str | None:
        return self._message_ids[index] if index < len(self._message_ids) else None

    def _get_sent_update(self, index: int) -> PageUpdate | None:
        return self._sent_updates.get(self._get_message_id(index) or "")
