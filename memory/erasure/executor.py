"""Writes an `ErasurePlan` to Redis. This is the eraser's half of the protocol that `guard.py` describes."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched

from memory.conversation.model import ConversationMessage
from memory.conversation.store import ConversationStore
from memory.domain.ids import ConversationId, RecordRef
from memory.domain.owner import Owner
from memory.erasure.change_set import build_erasure_change_set, list_rewritten_turn_ids
from memory.erasure.hooks import ErasureHooks
from memory.erasure.items import Item, ItemKind
from memory.erasure.plan import ErasurePlan
from memory.erasure.scope import MAX_CONCURRENT_CONVERSATIONS, ErasureScope, ScopeLoader, build_message_link
from memory.erasure.working_set import WorkingSet
from memory.store.changes import ChangeSet, Preconditions
from memory.store.memory_store import MemoryStore
from memory.store.message_index import get_history_owner


@dataclass(frozen=True, slots=True)
class PlanExecutor:
    store: MemoryStore
    conversation_store: ConversationStore
    scope_loader: ScopeLoader
    hooks: ErasureHooks

    async def apply_plan(self, scope: ErasureScope, plan: ErasurePlan) -> set[RecordRef]:
        """Apply `plan` to everything in `scope`, update `scope`, and return the refs of what was removed."""
        removed_refs: set[RecordRef] = set()
        for working_set in scope.team_working_sets:
            # Other members' new entries are none of this plan's concern.
            removed_refs |= await self.apply_to_records(working_set, replace(plan, planned_refs=None), is_optional=True)
        # The owners' records are written in the middle: after a crash before that, they still exist and the erasure can
        # be repeated, and the pass after it finds what a reply stored while it could still recall them.
        removed_refs |= await self._apply_outside_records(scope, plan)
        # The DM owner is last: until every server's owner is erased, a reply in a DM can still recall from one of them.
        for working_set in sorted(scope.working_sets, key=lambda working_set: working_set.owner.is_dm_owner):
            removed_refs |= await self.apply_to_records(working_set, plan, is_optional=not plan.interrupts_replies)
        if plan.interrupts_replies:
            for owner in scope.owners:
                await self.hooks.delete_checkpoints(owner)
            removed_refs |= await self._apply_outside_records(scope, plan)
        return removed_refs

    async def apply_to_records(
        self, working_set: WorkingSet, plan: ErasurePlan, *, is_optional: bool = False
    ) -> set[RecordRef]:
        """Apply `plan` to one owner's records, and return the refs of those that were removed.

        Unless it `is_optional`, the commit is made even if it changes no record, to increment the erasure counter. A
        record may be stored between the read and that commit, so a second commit follows if it has anything to change.
        """
        removed_refs: set[RecordRef] = set()
        commit_count = 0
        while commit_count < 2:
            await working_set.load_full_turns(self.store, list_rewritten_turn_ids(working_set, plan))
            changes = await asyncio.to_thread(build_erasure_change_set, working_set, plan)
            if (is_optional or commit_count) and not (changes.upserts or changes.removed_refs):
                break
            if await self.store.commit(working_set.owner, changes, Preconditions.from_state(working_set.state)):
                removed_refs.update(changes.removed_refs)
                commit_count += 1
            await working_set.refresh_records(self.store)
        return removed_refs

    async def store_erased_links(
        self,
        conversation_id: ConversationId,
        removed_messages: Sequence[ConversationMessage],
        *,
        cleared_user: str = "",
    ) -> None:
        """Store the link of each removed answer that was kept only in its conversation, for each owner in its prompt.

        A fact or a reminder may repeat such an answer, and a later erasure by one of those owners must still reach it.
        Nothing is stored for `cleared_user`.
        """
        excluded_users = (cleared_user, get_history_owner(conversation_id.workspace_id).user)
        links_by_owner: defaultdict[Owner, list[str]] = defaultdict(list)
        for message in removed_messages:
            owners = [Owner.parse(name) for name in message.provenance]
            if message.is_from_bot and len({owner.user for owner in owners}) > 1:
                for owner in owners:
                    if owner.user not in excluded_users:
                        links_by_owner[owner].append(build_message_link(conversation_id, message).to_json())
        for owner, links in links_by_owner.items():
            await self.store.commit(owner, ChangeSet(erased_links_json=links, marks_due=False))

    async def _apply_outside_records(self, scope: ErasureScope, plan: ErasurePlan) -> set[RecordRef]:
        """Apply `plan` to the conversations and the external records, and return the refs of those removed."""
        removed_refs: set[RecordRef] = set()
        conversation_ids = await self.scope_loader.list_conversation_ids(scope)
        for batch in batched(conversation_ids, MAX_CONCURRENT_CONVERSATIONS, strict=False):
            results = await asyncio.gather(*(self._apply_to_conversation(scope, plan, each) for each in batch))
            removed_refs.update(message.ref for messages in results for message in messages)

        await self.scope_loader.load_external_records(scope)
        for ref, record in list(scope.external_records.items()):
            is_unplanned = plan.is_unplanned(ref)
            is_from_source = not plan.source_turn_ids.isdisjoint(record.link.parent_ids)
            if ref in plan.refs or (is_unplanned and (is_from_source or record.item.kind is ItemKind.ACTION)):
                await self.hooks.delete_external_record(record.item)
                del scope.external_records[ref]
                removed_refs.add(ref)
            elif (item := _update_item(record.item, plan)) != record.item:
                await self.hooks.update_external_record(item)
                scope.external_records[ref] = replace(record, item=item)
        return removed_refs

    async def _apply_to_conversation(
        self, scope: ErasureScope, plan: ErasurePlan, conversation_id: ConversationId
    ) -> Sequence[ConversationMessage]:
        def rewrite_message(message: ConversationMessage) -> ConversationMessage | None:
            return plan.apply_to_message(message) if scope.involves_message(message) else message

        erasing_owners = scope.owners if plan.interrupts_replies else []
        result = await self.conversation_store.rewrite_messages(conversation_id, rewrite_message, erasing_owners)
        scope.conversations[conversation_id] = result.conversation
        if result.summary_payer:
            scope.summary_payers[conversation_id] = result.summary_payer
        await self.store_erased_links(conversation_id, result.removed_messages)
        return result.removed_messages


def _update_item(item: Item, plan: ErasurePlan) -> Item:
    text = plan.corrections[item.ref].text if item.ref in plan.corrections else item.text
    withheld_by = plan.get_withheld_by(item.ref, item.withheld_by, is_model_text=item.kind is ItemKind.REMINDER)
    return replace(item, text=text, withheld_by=withheld_by)
