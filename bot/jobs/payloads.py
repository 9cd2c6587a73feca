"""The payload of each kind of job. These are stored in Redis, under the names in `stored_names.py`."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from adapters.contract.events import Message
from bot.ids import build_owner
from bot.jobs.stored_names import STORED_JSON_CONFIG
from memory.domain.audience import DM, Audience
from memory.domain.owner import Owner

_MAX_CLOCK_SKEW = timedelta(seconds=5)


class _StoredJob(BaseModel):
    model_config = STORED_JSON_CONFIG


class MessageJob(_StoredJob):
    """Answer a message."""

    kind: Literal["asked"] = "asked"
    message: Message
    accepted_at: datetime
    is_too_long: bool = False
    """The message was over the size limit, and its text was dropped."""

    @property
    def owner(self) -> Owner:
        return build_owner(self.message.channel_ref, self.message.author.id)

    @property
    def sent_at(self) -> datetime:
        """The time to compare with an erasure's: `accepted_at`, or the platform's time if the message arrived late."""
        return min(self.accepted_at, self.message.at + _MAX_CLOCK_SKEW)


class MessageChangeJob(_StoredJob):
    """Apply an edit or a deletion to memory. It is queued in the message's partition, so it runs after the answer."""

    kind: Literal["amended"] = "amended"
    owner: Owner
    turn_id: str
    text: str | None = None
    """The new text, or None if the message was deleted."""
    audience: Audience = DM
    """The room's audience at the time of the edit."""
    file_ids: tuple[str, ...] | None = None
    """The files that the message still has after the edit, or None if that is not known."""


class BulkDeletionJob(_StoredJob):
    """Erase several deleted messages of one owner, none of which is waiting for an answer."""

    kind: Literal["bulk_deletion"] = "bulk_deletion"
    owner: Owner
    turn_ids: tuple[str, ...]


class ChannelDeletionJob(_StoredJob):
    """Queue the erasure of every message in a deleted thread or, if `thread` is empty, in a deleted channel."""

    kind: Literal["channel_deletion"] = "channel_deletion"
    platform: str
    workspace: str
    channel: str
    thread: str
    thread_ids: tuple[str, ...]
    """The known threads of a deleted channel."""
    kept_turn_id: str
    """The root of a deleted thread if it remains in the channel, and otherwise ""."""


class LearnJob(_StoredJob):
    """Learn facts from an owner's pending turns."""

    kind: Literal["learn"] = "learn"
    owner: Owner


class CompressJob(_StoredJob):
    """Bring a conversation's rolling summary up to date."""

    kind: Literal["compress"] = "compress"
    conversation_id: str
    """A `ConversationId` in its stored form."""
    payer: Owner


class OffboardingJob(_StoredJob):
    """Erase a deactivated member or, if `user` is empty, a workspace that removed the app."""

    kind: Literal["departed"] = "departed"
    platform: str
    workspace: str
    user: str
    at: datetime


class ReminderJob(_StoredJob):
    """Deliver a reminder if it still exists and is due."""

    kind: Literal["alarm"] = "alarm"
    owner: Owner
    reminder_id: str


class PurgeJob(_StoredJob):
    """Remove erased text from the private Redis server's files."""

    kind: Literal["purge"] = "purge"


class WithheldNoticeJob(_StoredJob):
    """Tell a member which of their items another member's erasure has withheld."""

    kind: Literal["withheld_notice"] = "withheld_notice"
    owner: Owner


JobPayload = (
    MessageJob
    | MessageChangeJob
    | BulkDeletionJob
    | ChannelDeletionJob
    | LearnJob
    | CompressJob
    | OffboardingJob
    | ReminderJob
    | PurgeJob
    | WithheldNoticeJob
)

_PAYLOAD_ADAPTER: TypeAdapter[JobPayload] = TypeAdapter(Annotated[JobPayload, Field(discriminator="kind")])

POSTED_REPLY_ADAPTER: TypeAdapter[tuple[Message, tuple[str, ...]]] = TypeAdapter(
    tuple[Message, tuple[str, ...]], config=STORED_JSON_CONFIG
)
"""The progress field `posted` of a `MessageJob`: the message replied to, without content, and the reply's post ids."""


def parse_job_payload(stored: str) -> JobPayload:
    return _PAYLOAD_ADAPTER.validate_json(stored)
