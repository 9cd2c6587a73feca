"""Streams a reply: a typing indicator, then a few messages that are edited in place, and a file if it is long."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, override

import discord

from adapters.contract.components import File
from adapters.contract.events import Message
from adapters.contract.protocols import PlatformError, PlatformRefusedError, SaveMessageIds
from adapters.discord.client import DiscordClient
from adapters.discord.components import build_stop_button
from adapters.discord.errors import ForbiddenError, NotFoundError, map_errors
from adapters.discord.markup import render_markdown
from adapters.discord.outgoing import MAX_MESSAGE_CHARS, build_nonce, build_upload
from adapters.discord.rooms import get_messageable
from adapters.streaming.paged_reply import MessageNotFoundError, PagedReply, PageUpdate
from adapters.streaming.splitter import count_utf16_units, split_markdown
from adapters.transport.once_logger import OnceLogger
from adapters.transport.rate_limiter import RateLimit, RateLimiter

MAX_MESSAGES_PER_REPLY = 4
"""A longer reply is posted as its first three pages, with the full text attached as a file."""
PREVIEW_INTERVAL_SECONDS = 1.5
TYPING_INTERVAL_SECONDS = 8
"""Discord shows a typing indicator for ten seconds."""
_MAX_MEASURED_CHARS = 4 * MAX_MESSAGES_PER_REPLY * MAX_MESSAGE_CHARS
"""A prefix of this length is enough to tell whether a text has too many pages."""
_REPLY_NEEDS_HISTORY_ERROR_CODE = 160002


@dataclass(frozen=True, slots=True)
class ReplyRateLimiters:
    """Limits on previews and typing, shared by all replies. A final text waits only for Discord's own rate limits."""

    channel: RateLimiter = field(default_factory=lambda: RateLimiter(RateLimit(5, 5)))
    previews: RateLimiter = field(default_factory=lambda: RateLimiter(RateLimit(40, 1)))
    typing: RateLimiter = field(default_factory=lambda: RateLimiter(RateLimit(15, 1)))


class _RenderedPage(NamedTuple):
    content: str
    has_stop_button: bool
    has_file: bool


class DiscordMessageWriter:
    """The `MessageWriter` of one reply. Every message references `reply_to`, which keeps a busy channel readable."""

    max_size = MAX_MESSAGE_CHARS

    def __init__(
        self, client: DiscordClient, reply_to: Message, rate_limiters: ReplyRateLimiters, once_logger: OnceLogger
    ) -> None:
        self._client = client
        self._reply_to = reply_to
        self._rate_limiters = rate_limiters
        self._once_logger = once_logger
        self._channel = get_messageable(client, reply_to.channel_ref)
        self._deleted_message_ids: set[int] = set()
        self._typing_task: asyncio.Task[None] | None = None
        self._file: File | None = None

    def measure_size(self, markdown: str, footer: str = "") -> int:
        return count_utf16_units(render_markdown(markdown, footer))

    def set_file(self, file: File | None) -> None:
        """Attach `file` to the last page of the final text."""
        self._file = file

    def start_typing(self) -> None:
        """Show the typing indicator until the next write or `stop_typing`."""
        self._typing_task = self._typing_task or asyncio.create_task(self._run_typing_loop())

    def stop_typing(self) -> None:
        if self._typing_task:
            self._typing_task.cancel()
            self._typing_task = None

    async def acquire_preview_permit(self, message_id: str | None) -> None:
        await self._rate_limiters.channel.acquire_preview((self._channel.id, "edit" if message_id else "post"))
        await self._rate_limiters.previews.acquire_preview(None)

    async def create_message(self, update: PageUpdate) -> str:
        self._prepare_write(update, "post")
        replaced_id = 0
        while True:
            # Every attempt at this page uses the same nonce, so Discord returns a message whose id was never saved
            # instead of duplicating it. If that message has been deleted, its id goes into the next nonce.
            nonce = build_nonce(self._channel.id, self._reply_to.id, update.index, replaced_id)
            message = await self._send_message(update, nonce)
            if message.id not in self._deleted_message_ids:
                posted_page = _RenderedPage(message.content, bool(message.components), bool(message.attachments))
                with suppress(MessageNotFoundError):
                    if posted_page != self._render_page(update):
                        await self.edit_message(str(message.id), update, None)
                    return str(message.id)
            replaced_id = message.id

    async def edit_message(self, message_id: str, update: PageUpdate, previous: PageUpdate | None) -> None:
        page = self._render_page(update)
        if previous and not page.has_file and self._render_page(previous) == page:
            return
        self._prepare_write(update, "edit")
        try:
            with self._map_write_errors(page):
                # Unlike `Message.edit`, `PartialMessage.edit` leaves link previews suppressed.
                await self._channel.get_partial_message(int(message_id)).edit(
                    content=page.content, view=self._build_view(page), attachments=self._build_uploads(page)
                )
        except NotFoundError as error:
            self._deleted_message_ids.add(int(message_id))
            raise MessageNotFoundError(str(error)) from None

    async def delete_message(self, message_id: str) -> None:
        with suppress(NotFoundError), map_errors("delete a message"):
            await self._channel.get_partial_message(int(message_id)).delete()
        self._deleted_message_ids.add(int(message_id))

    async def _send_message(self, update: PageUpdate, nonce: str) -> discord.Message:
        """Post `update` as a reply to the user's message, or as a plain message if the bot may not read history."""
        page = self._render_page(update)
        parent = self._channel.get_partial_message(int(self._reply_to.id))

        async def send_with_reference(reference: discord.MessageReference | None) -> discord.Message:
            return await self._channel.send(
                page.content,
                files=self._build_uploads(page),
                view=self._build_view(page),  # type: ignore[arg-type]
                reference=reference,  # type: ignore[arg-type]
                nonce=nonce,
                suppress_embeds=True,
            )

        with self._map_write_errors(page):
            try:
                return await send_with_reference(parent.to_reference(fail_if_not_exists=False))
            except discord.HTTPException as error:
                if error.code != _REPLY_NEEDS_HISTORY_ERROR_CODE:
                    raise
                self._log_missing_permission("Read Message History")
                return await send_with_reference(None)

    def _render_page(self, update: PageUpdate) -> _RenderedPage:
        return _RenderedPage(
            content=render_markdown(update.page.text, update.footer) or "…",
            has_stop_button=update.is_last and not update.is_final,
            has_file=update.is_last and update.is_final and bool(self._file),
        )

    def _prepare_write(self, update: PageUpdate, operation: Literal["post", "edit"]) -> None:
        self.stop_typing()
        if update.is_final:
            # A final text does not wait for a permit, but uses one so that previews slow down.
            self._rate_limiters.channel.try_acquire((self._channel.id, operation))

    def _build_view(self, page: _RenderedPage) -> discord.ui.View | None:
        if not page.has_stop_button:
            return None
        return build_stop_button(self._reply_to.author.id, self._reply_to.conversation_key)

    def _build_uploads(self, page: _RenderedPage) -> list[discord.File]:
        return [build_upload(self._file)] if self._file and page.has_file else []

    @contextmanager
    def _map_write_errors(self, page: _RenderedPage) -> Iterator[None]:
        """Apply `map_errors`, and on a 403 log the permission that writing `page` most likely lacks."""
        try:
            with map_errors("post a message"):
                yield
        except ForbiddenError:
            send_permission = "Send Messages in Threads" if self._reply_to.channel_ref.thread else "Send Messages"
            self._log_missing_permission("Attach Files" if page.has_file else send_permission)
            raise

    def _log_missing_permission(self, permission: str) -> None:
        self._once_logger.warn_once(
            "permission_missing",
            fix=f"Give the bot the {permission} permission in this channel.",
            permission=permission,
            channel=self._reply_to.channel_ref.channel,
        )

    async def _run_typing_loop(self) -> None:
        with suppress(PlatformError):
            while True:
                # If the channel has no permit left, other replies are already showing the indicator.
                if self._rate_limiters.channel.try_acquire((self._channel.id, "typing")):
                    await self._rate_limiters.typing.acquire(None)
                    with map_errors("show typing"):
                        await self._client.http.send_typing(self._channel.id)
                await asyncio.sleep(TYPING_INTERVAL_SECONDS)


class DiscordReply(PagedReply):
    """A `PagedReply` that shows the typing indicator, and sends a long final text as a file."""

    def __init__(
        self, writer: DiscordMessageWriter, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> None:
        super().__init__(
            writer,
            message_ids=message_ids,
            save_message_ids=save_message_ids,
            preview_interval_seconds=PREVIEW_INTERVAL_SECONDS,
            max_preview_pages=MAX_MESSAGES_PER_REPLY - 1,
        )
        self._discord_writer = writer

    @override
    async def __aenter__(self) -> Self:
        self._discord_writer.start_typing()
        return await super().__aenter__()

    @override
    async def __aexit__(self, *exc_info: object) -> None:
        self._discord_writer.stop_typing()
        await super().__aexit__(*exc_info)

    @override
    def show_activity(self, activity: str) -> None:
        self._discord_writer.start_typing()
        super().show_activity(activity)

    @override
    async def send_final_text(self, text: str, *, footer: str = "") -> None:
        writer = self._discord_writer
        writer.stop_typing()
        pages = split_markdown(text[:_MAX_MEASURED_CHARS], MAX_MESSAGE_CHARS, writer.measure_size)
        if len(pages) > MAX_MESSAGES_PER_REPLY:
            writer.set_file(File("answer.md", text.encode(errors="replace")))
            first_pages = "".join(page.body for page in pages[: MAX_MESSAGES_PER_REPLY - 1])
            # If Discord refuses the file, fall back to posting every page.
            with suppress(PlatformRefusedError):
                return await super().send_final_text(first_pages, footer=f"The whole answer is in the file.\n{footer}")
            writer.set_file(None)
        return await super().send_final_text(text, footer=footer)
