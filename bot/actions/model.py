"""The stored form of a tool call that changes state, and of what its button would do."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter

from adapters.contract.events import ChannelRef, Member, Room
from bot.jobs.stored_names import STORED_JSON_CONFIG
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.domain.stored_model import StoredModel

APPROVAL_TTL = timedelta(hours=1)
UNDO_TTL = timedelta(days=1)
OUTCOME_TTL = timedelta(days=7)
"""How long later prompts show what became of an action."""


class ActionStatus(StrEnum):
    """The values are stored, and are shown to Claude."""

    PENDING = "pending"
    DONE = "done"
    DENIED = "denied"
    UNDONE = "undone"
    EXPIRED = "expired"
    FAILED = "failed"


class Action(StoredModel):
    """One call of `remember`, `forget` or `set_reminder`. It holds no text, so it may outlast an erasure."""

    code: str
    tool: str
    requester: Owner
    conversation_id: str
    turn_ids: tuple[str, ...]
    """The messages that were being answered."""
    at: AwareDatetime
    expires_at: AwareDatetime
    """When its button stops working."""
    status: ActionStatus
    provenance: tuple[str, ...] = ()
    """The other owners whose messages were in the prompt. An erasure by any of them must find it."""

    def may_decide(self, owner: Owner) -> bool:
        # On Discord the panel is a DM, so its buttons run outside the server where the message was sent.
        return owner in (self.requester, self.requester.dm_owner)


class RequestOrigin(BaseModel):
    """Who asked and where, as it was at the time."""

    model_config = STORED_JSON_CONFIG

    channel_ref: ChannelRef
    room: Room
    author: Member


class StoreFactOffer(StoredModel):
    kind: Literal["store_fact"] = "store_fact"
    owner: Owner
    """The owner to store `fact` under, which is the team's for a team entry."""
    fact: Fact
    origin: RequestOrigin
    scope_label: str
    """Where the fact could be recalled, as shown to the member."""


class ForgetOffer(StoredModel):
    kind: Literal["forget"] = "forget"
    owner: Owner
    ref: RecordRef
    origin: RequestOrigin


class UndoFactOffer(StoredModel):
    kind: Literal["undo_fact"] = "undo_fact"
    owner: Owner
    fact_id: str
    scope_label: str


class UndoReminderOffer(StoredModel):
    kind: Literal["undo_reminder"] = "undo_reminder"
    reminder_id: str


ApprovalOffer = StoreFactOffer | ForgetOffer
UndoOffer = UndoFactOffer | UndoReminderOffer
Offer = ApprovalOffer | UndoOffer
"""What pressing an action's button does. Only a `StoreFactOffer` holds text."""

OFFER_ADAPTER: TypeAdapter[Offer] = TypeAdapter(Annotated[Offer, Field(discriminator="kind")])
