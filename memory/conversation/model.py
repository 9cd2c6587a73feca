"""A conversation's messages and rolling summary, and the limits on their size."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from memory.domain.ids import ConversationId, RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.domain.sources import Sources
from memory.domain.stored_model import StoredModel

COMPRESSION_THRESHOLD_CHARS = 32_000
COMPRESSION_TARGET_CHARS = 10_000
"""A conversation above the threshold is compressed to this size. Rare, large steps preserve the prompt cache."""
MAX_CONVERSATION_CHARS = 2 * COMPRESSION_THRESHOLD_CHARS
"""The most that a prompt holds, apart from the last exchange, when compression is behind."""
MESSAGE_OVERHEAD_CHARS = 60


class ConversationMessage(StoredModel):
    id: str
    """The turn id, whether or not a turn was stored."""
    role: Literal["user", "assistant", "bystander"]
    """A `bystander` message was read from the platform and was not addressed to the bot."""
    owner: str
    """The author or, for an answer, the owner who asked."""
    name: str = ""
    text: str
    at: AwareDatetime
    answers: tuple[str, ...] = ()
    provenance: Annotated[tuple[str, ...], Field(alias="shown")] = ()
    """For an answer, the owners whose messages or memory were in its prompt."""
    sources: Sources | None = None
    """For a message from the bot, the rest of its prompt. None means unknown."""
    is_untrusted: bool = False
    """For an answer, whether its prompt held untrusted text, which the answer may repeat."""
    original_id: str = ""
    """For one of the bot's posts that was read back from the platform, the id of the answer that it shows."""
    withheld_by: tuple[str, ...] = ()
    """The ids of the erasures whose content it may reveal. It enters no prompt until each of them has released it."""
    files: tuple[str, ...] = ()
    """JSON objects from which the bot can fetch each attachment again. Memory reads only their `id`."""

    @property
    def is_from_bot(self) -> bool:
        """Whether the bot wrote it: an answer, or one of its posts that was read back from the platform."""
        return self.role == "assistant" or self.owner in self.provenance

    @property
    def ref(self) -> RecordRef:
        return RecordRef(Turn.tier, self.id)

    @property
    def files_by_id(self) -> dict[str, str]:
        return {json.loads(reference)["id"]: reference for reference in self.files}

    def involves_owner(self, owner: Owner) -> bool:
        """Return whether `owner` may erase the message: they wrote it, or its prompt held their data."""
        return str(owner) in (self.owner, *self.provenance)


@dataclass(frozen=True, slots=True)
class Conversation:
    id: ConversationId
    messages: tuple[ConversationMessage, ...] = ()
    summary: str = ""
    summary_owners: frozenset[str] = frozenset()
    """The owners whose messages or memory the summary is derived from."""
    is_summary_untrusted: bool = False
    """Whether the summary covers an answer that `is_untrusted`."""
    archived_count: int = 0
    """How many stored messages are no longer sent in prompts. They are kept so that the summary can be rebuilt."""
    summarized_count: int = 0
    """How many archived messages the summary covers. It is less than `archived_count` only during a rebuild."""
    is_trimmed: bool = False
    """Whether the summary covers messages that are no longer stored."""
    erasure_count: int = 0
    compression_count: int = 0
    revision: int = 0


def collect_owners(messages: Sequence[ConversationMessage]) -> frozenset[str]:
    """Return the authors of `messages` and the owners in their provenance."""
    return frozenset(owner for message in messages for owner in (message.owner, *message.provenance))


def find_cut_index(messages: Sequence[ConversationMessage], budget_chars: int) -> int:
    """Return the index at which the newest whole exchanges that fit `budget_chars` begin.

    The last exchange is included whatever its size.
    """
    cut_index = len(messages)
    used_chars = 0
    for index in reversed(range(len(messages))):
        used_chars += len(messages[index].text) + MESSAGE_OVERHEAD_CHARS
        if used_chars > budget_chars and cut_index < len(messages):
            return cut_index
        starts_exchange = messages[index].role != "assistant" and (index == 0 or messages[index - 1].role != "user")
        if starts_exchange:
            cut_index = index
    return 0


def count_chars(messages: Sequence[ConversationMessage]) -> int:
    """Return the size of `messages` in a prompt."""
    return sum(len(message.text) + MESSAGE_OVERHEAD_CHARS for message in messages)
