"""Translates an `ErasurePlan` into the one commit that applies it to an owner's records. It performs no I/O."""

from collections.abc import Iterable, Set
from datetime import datetime

from memory.domain.audience import intersect_audiences
from memory.domain.fact_view import relink_facts
from memory.domain.ids import RecordRef
from memory.domain.records import Episode, Fact, Record, Summary
from memory.erasure.plan import ErasurePlan
from memory.erasure.scope import build_record_link
from memory.erasure.working_set import LoadedRecord, LoadedTurn, WorkingSet
from memory.store.changes import ChangeSet

WITHHELD_INPUT = "input"
"""Stands in `withheld_by` of an episode or a summary for as long as one of its inputs is withheld."""


def list_rewritten_turn_ids(working_set: WorkingSet, plan: ErasurePlan) -> list[str]:
    """Return the ids of the turns that `plan` stores again, which must be loaded in full first."""
    edited_id = plan.edit.turn_id if plan.edit else None
    return [
        turn.id
        for turn in plan.select_affected_turns(working_set.turns.values())
        if turn.id == edited_id or _get_withheld_by(plan, turn) != turn.withheld_by
    ]


def build_erasure_change_set(working_set: WorkingSet, plan: ErasurePlan) -> ChangeSet:
    """Return the write that applies `plan` to `working_set`, and that queues what must be rebuilt."""
    builder = _ChangeSetBuilder(working_set, plan)
    builder.change_turns()
    builder.change_facts()
    builder.change_digests(working_set.episodes.values())
    builder.change_digests(working_set.summaries.values())
    return builder.build_change_set()


class _ChangeSetBuilder:
    """Each step reads the outcome of the earlier ones, because a tier derives only from those before it."""

    def __init__(self, working_set: WorkingSet, plan: ErasurePlan) -> None:
        self._working_set = working_set
        self._plan = plan
        self._erased: list[LoadedRecord] = []
        self._upserts: dict[RecordRef, Record] = {}
        self._reworded_refs: set[RecordRef] = set()
        self._erased_turn_ids = set(plan.erased_turn_ids)
        self._retracted_ids = set(self._erased_turn_ids)
        """The ids of everything that is erased or reworded."""
        self._withheld_ids: set[str] = set()
        self._released_ids: set[str] = set()

    def change_turns(self) -> None:
        plan, edit = self._plan, self._plan.edit
        for turn in plan.select_affected_turns(self._working_set.turns.values()):
            if plan.source_workspace in turn.source_workspaces or plan.should_erase_turn(turn):
                self._erase_record(turn)
                self._erased_turn_ids.add(turn.id)
            elif edit and edit.turn_id == turn.id and edit.text != turn.text:
                audience = intersect_audiences(turn.audience, edit.audience)
                self._update_record(turn, _get_withheld_by(plan, turn), text=edit.text, audience=audience)
            else:
                self._update_record(turn, _get_withheld_by(plan, turn))

    def change_facts(self) -> None:
        plan, facts = self._plan, self._working_set.facts
        erased_ids = {fact.id for fact in facts.values() if self._should_erase_fact(fact)}
        relinked_facts = {fact.id: fact for fact in relink_facts(facts, erased_ids)}
        self._upserts |= {fact.ref: fact for fact in relinked_facts.values()}
        for fact in (facts | relinked_facts).values():
            if fact.id in erased_ids:
                self._erase_record(fact)
                continue
            updates = plan.corrections[fact.ref]._asdict() if fact.ref in plan.corrections else {}
            if fact.is_pinned and not fact.is_by_admin and updates.get("text", fact.text) != fact.text:
                updates["is_pinned"] = False  # An admin vouched for the old wording only.
            if fact.turn in self._erased_turn_ids:
                updates["quote"] = ""
            self._update_record(fact, _get_withheld_by(plan, fact), **updates)

    def change_digests(self, digests: Iterable[Episode | Summary]) -> None:
        """Withdraw the episodes or summaries that have an erased input, and withhold those with a withheld one."""
        plan = self._plan
        for digest in digests:
            input_ids = build_record_link(digest).input_ids
            is_selected = digest.ref in plan.refs or plan.source_workspace in digest.source_workspaces
            if is_selected or not input_ids.isdisjoint(self._retracted_ids):
                self._erase_record(digest)
                continue
            withheld_by = _get_withheld_by(plan, digest)
            if not input_ids.isdisjoint(self._withheld_ids):
                withheld_by = tuple(dict.fromkeys((*withheld_by, WITHHELD_INPUT)))
            elif not input_ids.isdisjoint(self._released_ids):
                # An input that expired while it was withheld was never released, so that case leaves the marker.
                withheld_by = tuple(review_id for review_id in withheld_by if review_id != WITHHELD_INPUT)
            self._update_record(digest, withheld_by)

    def build_change_set(self) -> ChangeSet:
        plan, working_set = self._plan, self._working_set
        withdrawn_turn_ids = {
            turn_id for record in self._erased if isinstance(record, Episode) for turn_id in record.turns
        }
        links = map(build_record_link, self._erased)
        return ChangeSet(
            upserts=list(self._upserts.values()),
            reused_entry_refs=self._upserts.keys() - self._reworded_refs,
            removed_refs=[record.ref for record in self._erased],
            pending_learning=self._build_queue_entries({plan.edit.turn_id} if plan.edit else set()),
            pending_episode=self._build_queue_entries(withdrawn_turn_ids),
            erased_turn_ids=[] if working_set.owner.is_team else sorted(self._erased_turn_ids),
            erased_links_json=[link.to_json() for link in links if link.parent_ids or link.sources],
            is_erasure=plan.interrupts_replies,
            ends_review=not plan.interrupts_replies,
            renews_ttl=working_set.state.renewed_at is None,
        )

    def _should_erase_fact(self, fact: Fact) -> bool:
        plan = self._plan
        if fact.ref in plan.refs or plan.source_workspace in fact.source_workspaces:
            return True
        return fact.turn in plan.source_turn_ids and plan.is_unplanned(fact.ref)

    def _erase_record(self, record: LoadedRecord) -> None:
        self._erased.append(record)
        self._retracted_ids.add(record.id)

    def _update_record(self, record: LoadedRecord, withheld_by: tuple[str, ...], **updates: object) -> None:
        """Store `record` again with `withheld_by` and `updates`, unless it already has those values."""
        if withheld_by:
            self._withheld_ids.add(record.id)
        elif record.withheld_by:
            self._released_ids.add(record.id)
        if withheld_by == record.withheld_by and all(getattr(record, name) == updates[name] for name in updates):
            return
        assert isinstance(record, Record), "a rewritten turn must be loaded in full"
        self._upserts[record.ref] = record.model_copy(update={"withheld_by": withheld_by, **updates})
        if updates.get("text", record.text) != record.text:
            self._reworded_refs.add(record.ref)
            self._retracted_ids.add(record.id)

    def _build_queue_entries(self, turn_ids: Set[str]) -> dict[str, datetime]:
        turns = self._working_set.turns
        return {turn_id: turns[turn_id].at for turn_id in turn_ids - self._erased_turn_ids if turn_id in turns}


def _get_withheld_by(plan: ErasurePlan, record: LoadedRecord) -> tuple[str, ...]:
    is_model_text = not isinstance(record, LoadedTurn) or record.role == "assistant"
    return plan.get_withheld_by(record.ref, record.withheld_by, is_model_text=is_model_text)
