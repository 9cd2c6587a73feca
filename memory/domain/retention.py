"""The TTL of each kind of stored data."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from memory.domain.owner import WorkspaceId

CONVERSATION_IDLE_TIMEOUT = timedelta(hours=6)
"""A span of a conversation ends after this long without a message."""


@dataclass(frozen=True, slots=True)
class RetentionPolicy:
    conversation: timedelta = timedelta(days=7)
    """Counted from the conversation's last message."""
    turn: timedelta = timedelta(days=90)
    """Counted from `Turn.stored_at`."""
    fact: timedelta = timedelta(days=365)
    """Counted from the owner's last message, as are `episode`, `summary` and `profile`."""
    episode: timedelta = timedelta(days=365)
    summary: timedelta = timedelta(days=365)
    profile: timedelta = timedelta(days=365)

    @property
    def max_ttl(self) -> timedelta:
        return max(self.conversation, self.turn, self.fact, self.episode, self.summary, self.profile)


type RetentionGetter = Callable[[WorkspaceId], Awaitable[RetentionPolicy]]
"""Returns a workspace's retention policy, which its admins can shorten."""
