"""What the reply pipeline is asked to answer. Nothing here depends on where the request came from."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from adapters.contract.events import Message
from adapters.contract.protocols import Adapter
from bot.context.checkpoint import Checkpoint
from bot.ids import build_owner
from memory.domain.owner import Owner


class Cancellation(Enum):
    """Why a reply was cancelled, which decides what becomes of the text that is already posted."""

    STOPPED = auto()
    """The user pressed stop. The partial text stays."""
    DELETED = auto()
    """The user deleted the message. The reply is removed."""
    REQUEUED = auto()
    """Only some of the messages were cancelled. The next attempt answers the others in the same posts."""


class ReplyProgress(Protocol):
    """The state of one reply that outlives an attempt at it."""

    @property
    def message_ids(self) -> tuple[str, ...]:
        """The platform messages that earlier attempts posted."""

    @property
    def has_checkpoint(self) -> bool: ...

    def load_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint that an earlier attempt saved, if any."""

    async def save_checkpoint(self, checkpoint: Checkpoint) -> None: ...

    async def save_message_ids(self, message_ids: tuple[str, ...]) -> None: ...

    async def resolve_cancellation(self) -> Cancellation:
        """Return why the reply was cancelled, after scheduling another attempt if any message still needs one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentRequest:
    """One attempt to answer consecutive messages from one user in one conversation."""

    adapter: Adapter
    messages: Sequence[Message]
    """Oldest first, with secrets redacted. Never empty."""
    reply_to: Message
    """The message that the reply is posted under: the last of `messages` when the reply was first posted."""
    sent_at: datetime
    """When the first of `messages` was sent, on the clock that erasures are timed by."""
    is_too_long: bool = False
    """The last message was over the size limit, and its text was dropped."""
    attempt: int = 1
    cancelled: asyncio.Event
    """Set when a message is deleted or the user presses stop."""
    progress: ReplyProgress

    @property
    def last_message(self) -> Message:
        return self.messages[-1]

    @property
    def owner(self) -> Owner:
        return build_owner(self.last_message.channel_ref, self.last_message.author.id)
