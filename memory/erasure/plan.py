"""The description of one write by an erasure: what it erases, rewrites, withholds and releases."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from memory.conversation.model import ConversationMessage
from memory.domain.audience import Audience
from memory.domain.ids import RecordRef
from memory.domain.records import Turn
from memory.domain.sources import Sources
from memory.erasure.working_set import LoadedTurn


@dataclass(frozen=True, slots=True)
class TurnEdit:
    turn_id: str
    text: str
    audience: Audience
    """The audience of the room at the time of the edit, which may be narrower than when the message was sent."""


class Correction(NamedTuple):
    """The new wording of a fact or a reminder, after a typo was fixed in the message that it came from."""

    text: str
    quote: str = ""


@dataclass(frozen=True, kw_only=True)
class ErasurePlan:
    refs: Set[RecordRef] = frozenset()
    """What is erased. A turn is blocked from being stored again even if it was never stored or has expired."""
    source_turn_ids: Set[str] = frozenset()
    """The erased or edited messages. A fact that was learned from one of them after planning is erased too."""
    file_ids: Set[str] = frozenset()
    """The deleted files. An answer that was shown one is erased."""
    source_workspace: str = ""
    """If set, every record that was derived from this workspace's memory is erased."""
    edit: TurnEdit | None = None
    corrections: Mapping[RecordRef, Correction] = field(default_factory=dict)

    review_id: str = ""
    withheld_refs: Set[RecordRef] = frozenset()
    """What gains `review_id` in its `withheld_by`."""
    planned_refs: Set[RecordRef] | None = None
    """Everything that existed at planning. Whatever a model writes before the erasure's commit is withheld as well."""
    released_refs: Set[RecordRef] = frozenset()
    """What loses `review_id` from its `withheld_by`, or every id if `review_id` is empty."""
    interrupts_replies: bool = True
    """False if it changes only withheld items, which no reply or job in progress can have read."""

    @cached_property
    def erased_turn_ids(self) -> Set[str]:
        return {ref.id for ref in self.refs if ref.tier == Turn.tier}

    def is_unplanned(self, ref: RecordRef) -> bool:
        return self.planned_refs is not None and ref not in self.planned_refs

    def should_erase_turn(self, turn: LoadedTurn | ConversationMessage) -> bool:
        """Return whether `turn` is erased itself, answers an erased message, or was shown a deleted file."""
        if turn.id in self.erased_turn_ids or not self.erased_turn_ids.isdisjoint(turn.answers):
            return True
        return turn.sources is not None and self.has_deleted_file(turn.sources)

    def select_affected_turns(self, turns: Iterable[LoadedTurn]) -> list[LoadedTurn]:
        """Return those of `turns` that this plan may change, or that are withheld. Of 50,000, that is only a few."""
        named_ids = {ref.id for ref in self.withheld_refs} | ({self.edit.turn_id} if self.edit else set())
        planned_refs = self.planned_refs if self.review_id else None
        return [
            turn
            for turn in turns
            if turn.id in named_ids
            or turn.withheld_by
            or self.source_workspace in turn.source_workspaces
            or (planned_refs is not None and (Turn.tier, turn.id) not in planned_refs)
            or self.should_erase_turn(turn)
        ]

    def get_withheld_by(self, ref: RecordRef, withheld_by: tuple[str, ...], *, is_model_text: bool) -> tuple[str, ...]:
        """Return the new value of `withheld_by` for the item `ref`."""
        if ref in self.withheld_refs or (self.review_id and is_model_text and self.is_unplanned(ref)):
            return withheld_by if self.review_id in withheld_by else (*withheld_by, self.review_id)
        if withheld_by and ref in self.released_refs:
            return tuple(other for other in withheld_by if self.review_id not in ("", other))
        return withheld_by

    def apply_to_message(self, message: ConversationMessage) -> ConversationMessage | None:
        """Return `message` as this plan leaves it, or None if it is erased."""
        if self.should_erase_turn(message) or message.original_id in self.erased_turn_ids:
            return None
        updates: dict[str, object] = {}
        if self.edit and self.edit.turn_id == message.id:
            updates["text"] = self.edit.text
        if message.files and not self.file_ids.isdisjoint(message.files_by_id):
            files = message.files_by_id.items()
            updates["files"] = tuple(reference for file_id, reference in files if file_id not in self.file_ids)
        withheld_by = self.get_withheld_by(message.ref, message.withheld_by, is_model_text=message.is_from_bot)
        if withheld_by != message.withheld_by:
            updates["withheld_by"] = withheld_by
        return message.model_copy(update=updates) if updates else message

    def has_deleted_file(self, sources: Sources) -> bool:
        return bool(self.file_ids) and any(file_id in self.file_ids for _, file_id in sources.files)
