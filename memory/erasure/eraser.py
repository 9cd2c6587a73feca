"""The entry point of every erasure but `clear`: forgetting, deletions, edits, and the decisions on withheld items.

`procedure.py` describes the steps that they share.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime

from memory.domain.audience import DM, Audience
from memory.domain.fact_view import FactView, find_ancestor_ids
from memory.domain.ids import FILE_ID_PREFIX, RecordRef, get_source_id
from memory.domain.owner import Owner
from memory.domain.records import Fact, Turn
from memory.erasure.executor import PlanExecutor
from memory.erasure.history_filter import record_erasure_time
from memory.erasure.items import Item, ItemKind
from memory.erasure.lineage import Link
from memory.erasure.plan import ErasurePlan, TurnEdit
from memory.erasure.planner import (
    ErasureRequest,
    list_file_ids,
    plan_confirmed_erasure,
    plan_edit,
    plan_forget,
    plan_retraction,
)
from memory.erasure.procedure import ErasureProcedure, OpenErasure, ReviewOutcome
from memory.erasure.readers import ReaderReviewer
from memory.erasure.result import ErasureResult
from memory.erasure.review import Subject
from memory.erasure.scope import ErasureScope, build_record_link
from memory.erasure.working_set import WorkingSet
from memory.store.changes import ChangeSet
from memory.store.message_index import MessageIndex


@dataclass(frozen=True, slots=True)
class Eraser:
    executor: PlanExecutor
    procedure: ErasureProcedure
    reader_reviewer: ReaderReviewer
    message_index: MessageIndex

    async def forget_records(
        self, owner: Owner, ids: Collection[str], *, request_turn_ids: Collection[str] = ()
    ) -> ErasureResult | None:
        """Erase the person's facts, team entries, episodes and turns with `ids`. Return None if they have none of them.

        `request_turn_ids` are the turns that asked for the erasure. They are erased too, because they name its subject.
        """
        scope = await self.executor.scope_loader.load_scope(owner)
        request = await asyncio.to_thread(plan_forget, scope, ids, request_turn_ids)
        if request is None:
            return None
        result = await self._run_erasure(scope, request)
        await self.executor.hooks.purge_persisted_data()
        return result

    async def forget_record(
        self, actor: Owner, record_owner: Owner, ref: RecordRef, *, request_turn_ids: Collection[str] = ()
    ) -> ErasureResult:
        """Erase the record `ref` for `actor`. If it is another member's team entry, its author's own messages stay."""
        result = await self.forget_records(actor, [get_source_id(*ref)], request_turn_ids=request_turn_ids)
        if result is None and record_owner.is_team:
            team = await WorkingSet.load(self.executor.store, record_owner)
            if entry := team.facts.get(ref.id):
                entries = [entry, *(team.facts[ancestor_id] for ancestor_id in find_ancestor_ids(team.facts, entry))]
                await self.reader_reviewer.remove_entries(team, entries, actor)
                if request_turn_ids:
                    await self.retract_messages(actor, request_turn_ids)
                await self.executor.hooks.purge_persisted_data()
                return ErasureResult(fact_count=len(entries))
        return result or ErasureResult()

    async def retract_messages(self, owner: Owner, turn_ids: Collection[str]) -> ErasureResult:
        """Erase the deleted messages, posts and files `turn_ids`. The facts that they superseded become current."""
        posts = await self.message_index.find_posts(owner.workspace_id, list(turn_ids))
        file_ids = {turn_id.removeprefix(FILE_ID_PREFIX) for turn_id in turn_ids if turn_id.startswith(FILE_ID_PREFIX)}
        message_ids = {posts[turn_id].answer_id if turn_id in posts else turn_id for turn_id in turn_ids}
        message_ids = {turn_id for turn_id in message_ids if not turn_id.startswith(FILE_ID_PREFIX)}
        scope = await self._load_scope_from(owner, message_ids, has_files=bool(file_ids))
        refs = {RecordRef(Turn.tier, turn_id) for turn_id in message_ids}
        result = await self._run_erasure(scope, await asyncio.to_thread(plan_retraction, scope, refs, file_ids))
        await self.message_index.remove_messages(owner, list(turn_ids))
        return result

    async def apply_message_edit(
        self, owner: Owner, turn_id: str, text: str, audience: Audience, *, file_ids: Collection[str] | None = None
    ) -> ErasureResult:
        """Change the message `turn_id` to `text`, retract what it no longer says, and queue it for learning.

        `audience` is that of the message's room at the time of the edit. `file_ids` are the files that it still has.
        """
        scope = await self._load_scope_from(owner, {turn_id})
        if file_ids is not None and (removed_ids := list_file_ids(scope, {turn_id}).difference(file_ids)):
            await self.retract_messages(owner, [FILE_ID_PREFIX + file_id for file_id in removed_ids])
            await self.executor.scope_loader.refresh_scope(scope)
        if not text:
            return await self.retract_messages(owner, [turn_id])
        if any(message.text == text for message in scope.find_items([RecordRef(Turn.tier, turn_id)])):
            return ErasureResult()
        request = await asyncio.to_thread(plan_edit, scope, TurnEdit(turn_id, text, audience))
        return await self._run_erasure(scope, request)

    async def undo_fact(self, actor: Owner, fact_owner: Owner, fact_id: str) -> None:
        """Remove a fact that a tool stored for `actor`, and restore what it replaced."""
        store = self.executor.store
        working_set = await WorkingSet.load(store, fact_owner, since=store.clock())
        fact = working_set.facts.get(fact_id)
        if fact is None:
            return
        # Learning from its message would store the fact again.
        await store.commit(actor, ChangeSet(learned_turn_ids=[fact.turn], marks_due=False))
        if fact_owner.is_team:
            await self.reader_reviewer.remove_entries(working_set, [fact], actor)
        else:
            await self.executor.apply_to_records(working_set, ErasurePlan(refs={fact.ref}))

    async def erase_items(self, owner: Owner, items: Sequence[Item]) -> ErasureResult:
        """Erase the withheld `items` of `owner`."""
        scope = await self.executor.scope_loader.load_scope(owner)
        request = await asyncio.to_thread(plan_confirmed_erasure, scope, {item.ref for item in items})
        result = await self._run_erasure(scope, request)
        await self.executor.hooks.purge_persisted_data()
        return result

    async def release_items(self, owner: Owner, items: Sequence[Item]) -> None:
        """Let the withheld `items` of `owner` be used again."""
        scope = await self.executor.scope_loader.load_scope(owner, since=self.executor.store.clock())
        plan = ErasurePlan(released_refs={item.ref for item in items}, interrupts_replies=False)
        await self.executor.apply_plan(scope, plan)
        await self.procedure.release_scope(scope)

    async def _load_scope_from(self, owner: Owner, turn_ids: Set[str], *, has_files: bool = False) -> ErasureScope:
        """Return the scope of `owner`, without the turns that precede all of the messages `turn_ids`."""
        turns = await self.executor.store.load_records(owner, Turn, list(turn_ids))
        since: datetime | None = None
        # The time of a file, or of a message that is no longer a turn, is not known before the scope is loaded.
        if turn_ids and len(turns) == len(turn_ids) and not has_files:
            since = min(min(turn.at, turn.stored_at) for turn in turns.values())
        return await self.executor.scope_loader.load_scope(owner, since=since)

    async def _run_erasure(self, scope: ErasureScope, request: ErasureRequest) -> ErasureResult:
        """Run all steps of `request` for the person of `scope`, and extend them to any other member it affects."""
        owner, plan = scope.owners[0], request.plan
        corrected_entries = _find_entries(scope, plan.corrections.keys())
        # A team entry is only withheld at first. It is removed once the answers of its readers have been reviewed.
        entry_roots: list[Link] = []
        for team, entries in _find_entries(scope, plan.refs):
            await self.reader_reviewer.withhold_entries(team, entries)
            entry_roots += map(build_record_link, entries)
        entry_refs = {root.ref for root in entry_roots}
        own_request = replace(request, plan=replace(plan, refs=plan.refs - entry_refs))

        erasure = await self.procedure.prepare_erasure(scope, own_request, extra_roots=entry_roots)
        # Colleagues come first: after a crash, the erased text still exists and the erasure can be repeated.
        propagation = self.reader_reviewer.create_propagation(request.subject, owner)
        await propagation.withhold_for_participants(erasure)
        await self.procedure.begin_erasure(erasure)
        for person_owner in scope.owners:
            await record_erasure_time(self.executor.store, self.message_index, person_owner.workspace_id)
        await self.executor.hooks.schedule_purge()

        outcome = await self.procedure.finish_erasure(erasure, owner)
        for team, entries in corrected_entries:
            for entry in entries:
                subject = Subject.from_texts([entry.text], kept_text=plan.corrections[entry.ref].text)
                await self.reader_reviewer.review_entry_readers(
                    team.owner, [entry], subject, owner, excluded_owners=scope.owners
                )
        for team, entries in _find_entries(scope, entry_refs | {item.ref for item in outcome.unsupported_items}):
            await self.reader_reviewer.remove_entries(team, entries, owner, excluded_owners=scope.owners)
        await propagation.queue_affected_owners(erasure, outcome)
        await propagation.run_reviews()
        await self.executor.hooks.schedule_purge()
        erasure.removed_refs |= entry_refs
        return _build_result(erasure, outcome)


def _find_entries(scope: ErasureScope, refs: Set[RecordRef]) -> list[tuple[WorkingSet, list[Fact]]]:
    """Return each team memory of `scope` with its entries among `refs`."""
    return [(team, [each for each in team.facts.values() if each.ref in refs]) for team in scope.team_working_sets]


def _build_result(erasure: OpenErasure, outcome: ReviewOutcome) -> ErasureResult:
    scope = erasure.scope
    current_facts = FactView({fact.id: fact for fact in scope.iter_own_facts()}, DM).current
    siblings = scope.find_items(sorted(erasure.request.sibling_refs))
    return replace(
        ErasureResult.from_counts(Counter(ref.tier for ref in erasure.removed_refs)),
        is_reviewed=outcome.is_complete,
        withheld_items=[item for item in outcome.undecided_items if item.owner in scope.owners],
        sibling_facts=[item for item in siblings if item.ref.id in current_facts],
        cancelled_reminders=[item for item in outcome.unsupported_items if item.kind is ItemKind.REMINDER],
    )
