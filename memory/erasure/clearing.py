"""Erases everything of one owner or workspace. It selects by ownership, so none of their own records is reviewed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from memory.conversation.model import ConversationMessage, collect_owners
from memory.conversation.store import MessageRewriter
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.records import Episode, Fact, Turn
from memory.erasure.executor import PlanExecutor
from memory.erasure.history_filter import record_erasure_time
from memory.erasure.plan import ErasurePlan
from memory.erasure.readers import ReaderReviewer
from memory.erasure.result import ErasureResult
from memory.erasure.working_set import WorkingSet
from memory.recall.retriever import Retriever
from memory.store.changes import ChangeSet
from memory.store.identity import list_person_owners
from memory.store.message_index import MessageIndex, get_history_owner

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Clearer:
    executor: PlanExecutor
    reader_reviewer: ReaderReviewer
    message_index: MessageIndex
    retriever: Retriever

    async def clear_owner(self, owner: Owner) -> ErasureResult:
        """Erase all data of `owner`. For a DM owner, also erase that of the same person in every workspace."""
        store = self.executor.store
        removed_counts: Counter[str] = Counter()
        linked_owners = await store.list_linked_owners(owner)
        for linked_owner in linked_owners:
            # A paused owner has asked not to be remembered, and clearing must not undo that.
            is_paused = (await store.load_state(linked_owner)).profile.is_paused
            removed_counts += await self._clear_single_owner(linked_owner, stays_paused=is_paused)
        # Other members' reviews can take a while, so they come after all of the owner's own data is gone.
        for linked_owner in linked_owners:
            team = await WorkingSet.load(store, linked_owner.team_owner)
            entries = [entry for entry in team.facts.values() if entry.author == linked_owner.user]
            await self.reader_reviewer.remove_entries(team, entries, linked_owner)
        await self.executor.hooks.purge_persisted_data()
        return ErasureResult.from_counts(removed_counts)

    async def clear_workspace(self, workspace_id: WorkspaceId) -> int:
        """Erase every owner and conversation of `workspace_id`, and return the number of indexed owners."""
        indexed_owners = await self.executor.store.owner_index.list_owners(workspace_id)
        history_owner = get_history_owner(workspace_id)
        owner_names = {str(history_owner), *map(str, indexed_owners)}
        for owner in (history_owner, *indexed_owners):
            all_ids = await self.executor.conversation_store.list_conversation_ids(owner)
            local_ids = [conversation_id for conversation_id in all_ids if conversation_id.workspace_id == workspace_id]
            owner_names |= collect_owners(await self._erase_messages(owner, local_ids, lambda _message: None))
        # Clear team memory first, so that no owner need be removed from the readers of each entry.
        for owner in sorted(map(Owner.parse, owner_names), key=lambda owner: not owner.is_team):
            await self._clear_single_owner(owner, stays_paused=False)
        await self.executor.hooks.purge_persisted_data()
        return len(indexed_owners)

    async def _clear_single_owner(self, owner: Owner, *, stays_paused: bool) -> Counter[str]:
        """Erase all data of `owner` but their team entries, and return the number of removed records by tier."""
        store, conversation_store = self.executor.store, self.executor.conversation_store
        started_at = store.clock()
        removed_counts = Counter(
            {record_type.tier: await store.count_records(owner, record_type) for record_type in (Fact, Turn, Episode)}
        )
        entry_readers = self.reader_reviewer.entry_readers
        entry_ids = await store.list_record_ids(owner.team_owner, Fact)
        profile_updates = {"is_paused": True} if stays_paused else {}
        changes = ChangeSet(clears_all=True, profile_updates=profile_updates, renews_ttl=True, marks_due=False)
        await store.commit(owner, changes)
        await self.executor.hooks.clear_external_data(owner)
        self.retriever.evict_owner(owner)
        await (entry_readers.remove_entries if owner.is_team else entry_readers.remove_reader)(owner, entry_ids)
        await self.reader_reviewer.conversation_readers.remove_reader(owner)

        if not owner.is_dm_owner and owner.dm_owner in (person_owners := await list_person_owners(store, owner)):
            # A correction that was made in a DM is stored with the fact that it corrects, in any server.
            for other_owner in person_owners[1:]:
                await self._erase_derived_records(other_owner, owner.workspace)
        await record_erasure_time(store, self.message_index, owner.workspace_id)
        conversation_ids = await conversation_store.list_conversation_ids(owner)
        await self._erase_messages(
            owner, conversation_ids, lambda message: None if message.involves_owner(owner) else message
        )

        await conversation_store.unregister_owner(owner, registered_until=started_at)
        await self.message_index.remove_all_messages(owner)
        await store.owner_index.remove_owner(owner)
        if await store.has_profile(owner):  # The owner is paused, or has already sent another message.
            retention = await store.get_retention(owner.workspace_id)
            await store.owner_index.mark_due(owner, store.clock(), ttl=retention.max_ttl)
        log.info("memory_cleared", owner=str(owner))
        return removed_counts

    async def _erase_derived_records(self, owner: Owner, source_workspace: str) -> None:
        """Erase the records of `owner` that a DM derived from the same person's memory in `source_workspace`."""
        store = self.executor.store
        working_set = await WorkingSet.load(store, owner)
        await self.executor.apply_to_records(working_set, ErasurePlan(source_workspace=source_workspace))
        self.retriever.evict_owner(owner)
        if owner.is_dm_owner:  # Only a DM can have recalled them.
            await self.executor.hooks.delete_checkpoints(owner)
            await record_erasure_time(store, self.message_index, owner.workspace_id)

    async def _erase_messages(
        self, owner: Owner, conversation_ids: Sequence[ConversationId], rewrite_message: MessageRewriter
    ) -> list[ConversationMessage]:
        """Apply `rewrite_message` to each of `conversation_ids`, and return the removed messages."""
        removed_messages: list[ConversationMessage] = []
        for conversation_id in conversation_ids:
            result = await self.executor.conversation_store.rewrite_messages(conversation_id, rewrite_message, [owner])
            removed_messages += result.removed_messages
            await self.executor.store_erased_links(conversation_id, result.removed_messages, cleared_user=owner.user)
            if result.summary_payer:
                await self.executor.hooks.schedule_summary_rebuild(conversation_id, result.summary_payer)
        return removed_messages
