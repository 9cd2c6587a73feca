"""The writer's half of the erasure protocol: nothing that is erased while a reply is in progress gets stored by it.

No Redis script can span an owner and a conversation, so the two halves meet through counters:

1. The writer registers the conversation under each owner whose data it will read, and reads the erasure counters of
   the owner and of the conversation. Only then does it recall anything.
2. An erasure (see `executor.py`) increments the owner's counter, and that of every conversation registered under them.
3. The writer's commits are conditional on the counters that it read.

The order of Redis operations in this module is what makes that work.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from memory.conversation.model import Conversation, ConversationMessage, collect_owners
from memory.conversation.store import ConversationStore
from memory.domain.ids import FILE_ID_PREFIX, ConversationId
from memory.domain.owner import Owner
from memory.domain.records import Fact, Profile, Turn
from memory.erasure.history_filter import HistoryFilter
from memory.recall.query import RecallResult
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.conversation_readers import ConversationReaderStore
from memory.store.entry_readers import EntryReaderStore
from memory.store.memory_store import MemoryStore
from memory.store.message_index import MessageIndex, MessageLocation
from memory.store.queued_marks import QueuedMarkStore

type ErasureCounters = tuple[int, int]
"""The owner's erasure count, then the conversation's."""

TEAM_RENEWAL_INTERVAL = timedelta(hours=1)


class Provenance:
    """The owners and the recalled records in one prompt. An erasure by any of those owners must reach its answer."""

    def __init__(self, conversation_store: ConversationStore, conversation_id: ConversationId) -> None:
        self._conversation_store = conversation_store
        self._conversation_id = conversation_id
        self._owners: set[str] = set()
        self.source_ids: set[str] = set()

    @property
    def owners(self) -> Set[str]:
        return self._owners

    def add_owners(self, owners: Iterable[str]) -> None:
        """Add `owners`, under whom the conversation is already registered."""
        self._owners.update(owners)

    async def register_owners(self, owners: Set[str]) -> None:
        """Register the conversation under `owners`, so that their next erasure finds it, and add them."""
        await self._conversation_store.register_owners(self._conversation_id, owners)
        self._owners.update(owners)


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasureGuardFactory:
    """Opens one `ErasureGuard` for each attempt at a reply."""

    memory_store: MemoryStore
    conversation_store: ConversationStore
    message_index: MessageIndex
    entry_readers: EntryReaderStore
    conversation_readers: ConversationReaderStore
    queued_marks: QueuedMarkStore
    history_filter: HistoryFilter

    async def open_guard(
        self, recallable_owners: Sequence[Owner], conversation_id: ConversationId, *, sent_at: datetime, timezone: str
    ) -> tuple[ErasureGuard, Conversation, Profile]:
        """Register the conversation under `recallable_owners`, record the activity, and read what the guard covers.

        The first of those owners is the speaker, whose earliest unanswered message was sent at `sent_at`. Call this
        before any recall: an erasure that has not reached the owner or the conversation yet will change a counter.
        """
        owner = recallable_owners[0]
        _, owner_state, conversation = await asyncio.gather(
            self.conversation_store.register_owners(conversation_id, map(str, recallable_owners)),
            self.memory_store.record_activity(owner, conversation_id, timezone=timezone),
            self.conversation_store.load_conversation(conversation_id),
        )
        guard = ErasureGuard(self, owner, owner_state, conversation, sent_at)
        return guard, conversation, owner_state.profile


class ErasureGuard:
    """Tracks what one reply has read, and refuses its writes once any of that may have been erased."""

    def __init__(
        self,
        factory: ErasureGuardFactory,
        owner: Owner,
        owner_state: OwnerState,
        conversation: Conversation,
        sent_at: datetime,
    ) -> None:
        self.provenance = Provenance(factory.conversation_store, conversation.id)
        self._memory_store = factory.memory_store
        self._conversation_store = factory.conversation_store
        self._message_index = factory.message_index
        self._entry_readers = factory.entry_readers
        self._conversation_readers = factory.conversation_readers
        self._queued_marks = factory.queued_marks
        self._history_filter = factory.history_filter
        self._owner = owner
        self._owner_erasure_count = owner_state.erasure_count
        self._was_queued_during_erasure = owner_state.erased_at is not None and owner_state.erased_at >= sent_at
        self._conversation = conversation
        self._sent_at = sent_at

    @property
    def counters(self) -> ErasureCounters:
        """The counters as they were read. Save them with any text that is derived from the prompt."""
        return self._owner_erasure_count, self._conversation.erasure_count

    def is_unchanged_since(self, counters: ErasureCounters) -> bool:
        """Return whether nothing was erased between an earlier guard's `counters` and this guard's."""
        return counters == self.counters

    async def is_owner_current(self) -> bool:
        """Return whether the owner has erased nothing since the guard was opened or refreshed."""
        return (await self._memory_store.load_state(self._owner)).erasure_count == self._owner_erasure_count

    async def is_conversation_current(self) -> bool:
        """Return whether no erasure by any registered owner has reached the conversation since the guard was opened."""
        return not await self._conversation_store.has_erasures_since(self._conversation)

    async def refresh_owner(self) -> None:
        """Accept the owner's erasures so far. Call it after the reply's own `forget`."""
        self._owner_erasure_count = (await self._memory_store.load_state(self._owner)).erasure_count

    async def track_recall(self, result: RecallResult) -> bool:
        """Add `result` and its owners to the provenance. Return False if it is already stale: recall again."""
        owner, hits = self._owner, (*result.core_facts, *result.summaries, *result.hits)
        own_hits = [hit for hit in hits if not hit.owner.is_team]
        self.provenance.source_ids.update(hit.record.source_id for hit in hits)
        self.provenance.add_owners(str(hit.owner) for hit in own_hits)
        self.provenance.add_owners(
            str(replace(owner, workspace=workspace)) for hit in own_hits for workspace in hit.record.source_workspaces
        )
        texts_by_entry_id = {hit.record.id: hit.record.text for hit in hits if hit.owner.is_team}
        return not texts_by_entry_id or await self._track_team_entries(texts_by_entry_id)

    async def _track_team_entries(self, texts_by_entry_id: Mapping[str, str]) -> bool:
        """Index the owner as a reader of each entry, and return whether all of them are still as they were recalled."""
        store, team_owner = self._memory_store, self._owner.team_owner
        # Register first and check afterwards, so that a removal either finds this reader or is seen here.
        retention = await store.get_retention(team_owner.workspace_id)
        await self._entry_readers.add_reader(self._owner, texts_by_entry_id, retention.fact)
        entries, team_state = await asyncio.gather(
            store.load_records(team_owner, Fact, list(texts_by_entry_id)), store.load_state(team_owner)
        )
        # Team memory has no messages of its own, so it is use that keeps it from expiring.
        if team_state.renewed_at and store.clock() - team_state.renewed_at > TEAM_RENEWAL_INTERVAL:
            await store.commit(team_owner, ChangeSet(renews_ttl=True))
        return texts_by_entry_id == {entry.id: entry.text for entry in entries.values() if not entry.withheld_by}

    async def track_derived_record(self) -> None:
        """Let the other participants' erasures find a record that is about to be stored for the owner."""
        retention = await self._memory_store.get_retention(self._owner.workspace_id)
        await self._conversation_readers.add_reader(self._owner, self._conversation.id, retention.max_ttl)

    async def track_thread_history(
        self, messages: Sequence[ConversationMessage], location: MessageLocation
    ) -> list[ConversationMessage]:
        """Make `messages`, which were read from the platform, erasable, and return those that are not erased.

        A later edit or deletion of one of them is queued in the partition of `location`.
        """
        workspace_id = self._owner.workspace_id
        # The first filter keeps an owner who has cleared from being registered again. The second catches an erasure
        # that ran between the first and the registration.
        messages = await self._history_filter.filter_erased(workspace_id, messages)
        await self._conversation_store.register_owners(self._conversation.id, collect_owners(messages))
        ttl = (await self._memory_store.get_retention(workspace_id)).conversation
        authors = {
            turn_id: Owner.parse(message.owner)
            for message in messages
            if not message.is_from_bot
            for turn_id in (message.id, *(FILE_ID_PREFIX + file_id for file_id in message.files_by_id))
        }
        await self._message_index.register_messages(authors, location, ttl)
        return await self._history_filter.filter_erased(workspace_id, messages)

    async def commit_exchange(
        self,
        *,
        thread_history: Sequence[ConversationMessage],
        user_messages: Sequence[ConversationMessage],
        answer: ConversationMessage | None,
        turns_by_id: Mapping[str, Turn],
    ) -> list[ConversationMessage]:
        """Append the exchange to the conversation, store `turns_by_id` for the owner, and return what was added.

        If anything was erased since the guard was opened, `answer` may repeat it, so only the `user_messages` that are
        not themselves erased are stored. Repeating the call stores no turn twice.
        """
        if self._was_queued_during_erasure:
            user_messages = await self._apply_queued_marks(user_messages)
        # The answer to a withheld message has not been reviewed, and may repeat it.
        has_answer = answer and not any(message.withheld_by for message in user_messages)
        own_messages = [*user_messages, *([answer] if answer and has_answer else [])]
        exchange = [*thread_history, *own_messages]
        # The owner's counter may have been read just after an erasure, and the conversation just before it.
        _, is_current = await asyncio.gather(
            self.provenance.register_owners(self.provenance.owners), self.is_conversation_current()
        )
        if (
            is_current
            and await self._commit_turns(own_messages, turns_by_id, self._owner_erasure_count)
            and await self._conversation_store.append_messages(self._conversation, exchange)
        ):
            return exchange

        conversation = await self._conversation_store.load_conversation(self._conversation.id)
        user_messages = await self._apply_queued_marks(user_messages)
        remaining = [message for message in user_messages if await self._commit_turns([message], turns_by_id, None)]
        if remaining:
            await self._conversation_store.append_messages(conversation, remaining)
        return remaining

    async def _apply_queued_marks(self, messages: Sequence[ConversationMessage]) -> list[ConversationMessage]:
        """Return `messages`, with those withheld that an erasure found while they were waiting for their answer."""
        marks = await self._queued_marks.load_marks(self._owner)
        return [message.model_copy(update={"withheld_by": marks.get(message.id, ())}) for message in messages]

    async def _commit_turns(
        self, messages: Sequence[ConversationMessage], turns_by_id: Mapping[str, Turn], erasure_count: int | None
    ) -> bool:
        """Store the turns of `messages`. Return False if an erasure forbids storing the messages anywhere."""
        turns = [
            turns_by_id[message.id].model_copy(update={"withheld_by": message.withheld_by})
            for message in messages
            if message.id in turns_by_id
        ]
        preconditions = Preconditions(
            erasure_count=erasure_count,
            not_cleared_since=self._sent_at,
            unerased_turn_ids=[message.id for message in messages],
        )

        async def commit_new_turns(new_turns: Sequence[Turn]) -> bool:
            changes = ChangeSet(
                upserts=new_turns,
                pending_learning={turn.id: turn.at for turn in new_turns if turn.role == "user"},
                pending_episode={turn.id: turn.at for turn in new_turns},
                renews_ttl=True,
            )
            new_ids = [turn.id for turn in new_turns]
            return await self._memory_store.commit(self._owner, changes, preconditions.with_unstored_turns(new_ids))

        if await commit_new_turns(turns):
            return True
        # An earlier attempt may have stored some of them. Those must not be learned from or summarized again.
        stored = await self._memory_store.load_records(self._owner, Turn, [turn.id for turn in turns])
        return await commit_new_turns([turn for turn in turns if turn.id not in stored])


async def is_source_erased(
    memory_store: MemoryStore, owner: Owner, turn_ids: Sequence[str], *, sent_at: datetime | None = None
) -> bool:
    """Return whether any of `turn_ids` is erased or, given `sent_at`, whether `owner` has cleared their memory since.

    For data that is stored outside memory. Write it first and call this afterwards: a concurrent erasure is then
    either seen here or finds the data.
    """
    if sent_at and (await memory_store.load_state(owner)).is_cleared_since(sent_at):
        return True
    return bool(await memory_store.find_erased_turn_ids(owner, turn_ids))
