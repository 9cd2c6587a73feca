"""One view of the different things that an erasure can erase, withhold or list."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from memory.domain.audience import Audience
from memory.domain.ids import RecordRef, get_short_turn_id
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.erasure.lineage import Link


class ItemKind(StrEnum):
    """The values are sent to the review model. For all but turns, they are also the tier of the item's ref."""

    MESSAGE = "message"
    ANSWER = "answer"
    FACT = "fact"
    EPISODE = "episode"
    SUMMARY = "summary"
    REMINDER = "reminder"
    ACTION = "action"
    """A tool call that awaits approval."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    ref: RecordRef
    kind: ItemKind
    owner: Owner
    """Who decides about it: its author or, for an answer, the owner who asked."""
    audience: Audience
    at: datetime
    text: str
    detail: str = ""
    """For a reminder, when it is due."""
    withheld_by: tuple[str, ...] = ()

    @property
    def needs_confirmation(self) -> bool:
        """Whether it is a member's own, so that a model's verdict alone must not erase it."""
        return self.kind in (ItemKind.MESSAGE, ItemKind.FACT, ItemKind.REMINDER)

    @property
    def display_id(self) -> str:
        return get_short_turn_id(self.ref.id) if self.ref.tier == Turn.tier else self.ref.id


@dataclass(frozen=True, slots=True)
class ExternalRecord:
    """A reminder, a pending action or a queued message. The bot stores these outside memory."""

    item: Item
    link: Link
