"""The protocols that connect the core to a platform.

An adapter implements `Adapter` and `Reply`. The core implements `EventSink`, and uses an adapter in this order:

1. It awaits `Adapter.start`, and then runs `Adapter.listen` in a task.
2. The adapter converts each platform event to an `Event`, passes it to `EventSink.enqueue_event`, and only then
   acknowledges it to the platform.
3. A worker answers a `Message` through `Adapter.open_reply`. The worker may be in another process, so an adapter must
   be able to reply given nothing but the `Message`.
4. At shutdown, the core cancels `listen` and awaits `Adapter.close`.

Only the types in this package cross the boundary, never an SDK object or an SDK exception. A new adapter also needs an
entry in `adapters/capabilities.py` and in `bot/app/platforms.py`, and a driver in `tests/adapters/contract/`.
"Add an adapter" in CONTRIBUTING.md lists every step.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from adapters.contract.components import Command, Panel
from adapters.contract.events import (
    Attachment,
    ChannelRef,
    Event,
    Member,
    Message,
    Room,
    StoredMessageRef,
    ThreadHistory,
)

if TYPE_CHECKING:
    from aiohttp import web


class PlatformError(Exception):
    """A platform call failed. The message is one sentence that names the cause and the fix, and contains no secret."""


class PlatformUnavailableError(PlatformError):
    """The same call may succeed later: an outage, a timeout, or a rate limit that outlasted the adapter's retries."""


class PlatformRefusedError(PlatformError):
    """A retry would fail too: for example, an invalid token, a missing permission or a deleted channel."""


class ReplyStoppedError(PlatformError):
    """The user asked to stop the reply in progress."""


type SaveMessageIds = Callable[[tuple[str, ...]], Awaitable[None]]
"""Stores the ids of a reply's platform messages. Await it whenever they change, so that a retry can reuse them."""
type GetLastHeartbeat = Callable[[], Awaitable[datetime | None]]
"""Returns when the bot was last known to be connected, which is where a backfill starts, or None for no backfill."""
type CheckResult = tuple[bool, str]
"""One result for `tactful doctor`: whether the check passed, and a sentence that names the fix if it failed."""


class Reply(Protocol):
    """One answer in progress: a preview that grows, and then a final text that replaces it.

    All text is Markdown, and the adapter must ensure that it neither notifies anyone nor unfurls a link. On a platform
    that can create, edit and delete messages, `adapters.streaming.paged_reply.PagedReply` implements this protocol.
    """

    def show_activity(self, activity: str) -> None:
        """Show `activity`, such as "Searching memory", until more text follows. Must not block."""

    def append_text(self, text: str) -> None:
        """Append `text` to the preview. Must not block. Raises `ReplyStoppedError` once the user has asked to stop."""

    async def send_final_text(self, text: str, *, footer: str = "") -> None:
        """Replace the preview with `text`, which need not extend it, and show `footer` in small type below.

        If `text` and `footer` are both empty, delete the reply. This must also work after a `ReplyStoppedError`.
        Raises `PlatformError` if the text cannot be delivered.
        """


class EventSink(Protocol):
    """The core's methods that an adapter calls."""

    async def enqueue_event(self, event: Event) -> None:
        """Store `event` durably. Duplicates are ignored. If this raises, do not acknowledge the event."""

    async def is_subscribed(self, channel_ref: ChannelRef, user_id: str, *, is_group_dm: bool) -> bool:
        """Return whether the bot should answer a message from `user_id` that does not mention it.

        Call it for a message in a thread or, with `is_group_dm`, for one in a group DM outside any thread.
        """

    async def list_recent_messages(self, platform: str, workspace: str) -> Sequence[StoredMessageRef]:
        """Return the most recently stored messages of `workspace`, to check for missed edits and deletions."""

    async def run_command(self, command: Command) -> Panel:
        """Run a slash command, or the command line of a control. Show the result only to `command.author`.

        It can take a minute, so acknowledge the command to the platform first.
        """

    async def get_everyone_role(self, platform: str, workspace: str) -> str:
        """Return the id of the role that an admin of `workspace` chose to count as everyone, or "" if there is none."""


class Adapter(Protocol):
    """The connection to one platform. Its methods raise only `PlatformError` and its subclasses.

    An adapter calls `check_write_guard` immediately before each write request, including a retry.
    """

    platform: str
    """The platform's name, such as "slack". It is part of every stored owner id, so it can never change."""

    @property
    def is_ready(self) -> bool:
        """Whether the adapter is connected and receiving events. `/readyz` reports it."""

    @property
    def is_backfill_complete(self) -> bool:
        """False while the adapter is fetching the messages and changes that it missed while disconnected.

        The core writes no heartbeat in that time, so that the next process repeats an unfinished backfill.
        """

    async def start(self, event_sink: EventSink) -> None:
        """Validate the credentials, connect, and begin passing events to `event_sink`. It is the first call made."""

    async def listen(self) -> None:
        """Stay connected until cancelled.

        Return only if there can be no more events, as at the end of a terminal's input. The process then shuts down.
        """

    async def close(self) -> None:
        """Release every connection. It is called even if `start` raised."""

    async def fetch_room(self, channel_ref: ChannelRef) -> Room:
        """Return the current state of the room at `channel_ref`.

        Never raises: if the lookup fails, the room's kind is `RoomKind.UNKNOWN`.
        """

    async def fetch_member(self, channel_ref: ChannelRef, member: Member) -> Member:
        """Return `member` with the type and roles that they now have in the workspace of `channel_ref`.

        Never raises: if the lookup fails, the member's type is `MemberType.UNKNOWN`.
        """

    def open_reply(
        self, message: Message, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> AbstractAsyncContextManager[Reply]:
        """Return a context manager that yields the reply to `message`.

        On entry, start a status indicator, such as "typing", without waiting for the platform. `message_ids` are the
        ids that an earlier attempt passed to `save_message_ids`: edit those messages instead of creating new ones.
        An exit without `Reply.send_final_text` stops the preview and the indicator, and leaves the messages for the
        next attempt.
        """

    async def fetch_thread_history(self, message: Message, *, after: str) -> ThreadHistory:
        """Return the messages that precede `message` in its thread or reply chain.

        Include only those newer than the message id `after`, or all if it is "". Never raises, and never waits for a
        rate limit: return the messages fetched so far, with `is_truncated` set.
        """

    async def fetch_permalink(self, channel_ref: ChannelRef, message_id: str) -> str:
        """Return the URL of the message `message_id` at `channel_ref`, or "" if it has none. Never raises."""

    async def download_attachment(self, channel_ref: ChannelRef, attachment: Attachment, *, max_bytes: int) -> bytes:
        """Return the content of `attachment`.

        Raises `PlatformRefusedError` if its URL is not on one of the platform's own hosts, or if the content exceeds
        `max_bytes`, whatever `attachment.size` says.
        """

    async def send_ephemeral(self, channel_ref: ChannelRef, user_id: str, panel: Panel) -> None:
        """Show `panel` only to `user_id`: at `channel_ref` if the platform can do that privately, otherwise by DM."""

    async def send_direct_message(self, workspace: str, user_id: str, panel: Panel, *, key: str) -> None:
        """Send `panel` to `user_id` as a persistent DM.

        `key` is an idempotency key: a call that repeats a recent one's `key` must not send a second message.
        """

    async def list_admins(self, workspace: str) -> tuple[Member, ...]:
        """Return a few admins of `workspace`, who receive its spending alerts."""


@runtime_checkable
class HttpRouteProvider(Protocol):
    """An optional protocol for an adapter that receives HTTP requests."""

    def build_routes(self) -> Sequence[web.AbstractRouteDef]:
        """Return the routes for `tactful serve` to add to its HTTP server. It is called before `Adapter.start`."""
