"""Persists the message ids of one reply, so that the next attempt can find all of its messages."""

from adapters.contract.protocols import SaveMessageIds

PENDING_POST_MARKER = "posting"
"""Saved among the ids while a message may exist whose id is unknown.

The next attempt searches the thread only if it finds this marker. Slack's rate limit is too low to search for every
reply that a crash interrupts.
"""


class MessageIdTracker:
    def __init__(self, saved_ids: tuple[str, ...], save_message_ids: SaveMessageIds) -> None:
        self.previous_attempt_ids = tuple(message_id for message_id in saved_ids if message_id != PENDING_POST_MARKER)
        self.may_have_orphans = PENDING_POST_MARKER in saved_ids
        """An orphan is a message whose id was never saved, because the process died or Slack's response was lost."""
        self._saved_ids = saved_ids
        self._save_message_ids = save_message_ids

    async def save_message_ids(self, message_ids: tuple[str, ...]) -> None:
        await self._save_if_changed((*message_ids, PENDING_POST_MARKER) if self.may_have_orphans else message_ids)

    async def mark_post_pending(self) -> None:
        """Save `PENDING_POST_MARKER`. Call this before creating a message."""
        if PENDING_POST_MARKER not in self._saved_ids:
            await self._save_if_changed((*self._saved_ids, PENDING_POST_MARKER))

    async def _save_if_changed(self, message_ids: tuple[str, ...]) -> None:
        if message_ids != self._saved_ids:
            await self._save_message_ids(message_ids)
            self._saved_ids = message_ids
