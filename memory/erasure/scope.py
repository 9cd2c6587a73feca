"""Everything that one erasure examines: a person's records, conversations, reminders and pending actions."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import batched

from memory.conversation.model import Conversation, ConversationMessage
from memory.conversation.store import ConversationStore
from memory.domain.ids import ConversationId, RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Summary, Turn
from memory.domain.sources import UNKNOWN_SOURCES
from memory.erasure.hooks import ErasureHooks
from memory.erasure.items import ExternalRecord, Item, ItemKind
from memory.erasure.lineage import Link
from memory.erasure.working_set import LoadedRecord, LoadedTurn, WorkingSet
from memory.store.identity import list_person_owners
from memory.store.memory_store import MemoryStore

MAX_CONCURRENT_CONVERSATIONS = 20


@dataclass(slots=True)
class ErasureScope:
    """An in-memory copy, which `PlanExecutor` updates as it writes."""

    working_sets: Sequence[WorkingSet]
    """One for each of the person's owners: a Discord DM recalls from, and shares with, every server."""
    team_working_sets: Sequence[WorkingSet]
    expiry_cutoff: datetime
    """A turn that was stored until this time has expired."""
    conversations: dict[ConversationId, Conversation] = field(default_factory=dict)
    """With their archived messages."""
    external_records: dict[RecordRef, ExternalRecord] = field(default_factory=dict)
    summary_payers: dict[ConversationId, Owner] = field(default_factory=dict)
    """Who pays to rebuild each rolling summary that the erasure has deleted."""

    @property
    def owners(self) -> list[Owner]:
        return [working_set.owner for working_set in self.working_sets]

    def involves_message(self, message: ConversationMessage) -> bool:
        return any(message.involves_owner(working_set.owner) for working_set in self.working_sets)

    def iter_messages(self) -> Iterator[tuple[ConversationId, ConversationMessage]]:
        """Yield each conversation message that the person wrote, or whose prompt held their data."""
        for conversation in self.conversations.values():
            yield from ((conversation.id, message) for message in filter(self.involves_message, conversation.messages))

    def iter_turns(self) -> Iterator[LoadedTurn | ConversationMessage]:
        """Yield the person's stored turns, and then their conversation messages."""
        for working_set in self.working_sets:
            yield from working_set.turns.values()
        yield from (message for _, message in self.iter_messages())

    def iter_own_facts(self) -> Iterator[Fact]:
        """Yield the person's facts, and the team entries that they stored."""
        user = self.owners[0].user
        for working_set in (*self.working_sets, *self.team_working_sets):
            yield from (fact for fact in working_set.facts.values() if fact.author in ("", user))

    def iter_foreign_entries(self) -> Iterator[Fact]:
        """Yield the team entries that other members stored."""
        for team in self.team_working_sets:
            yield from (entry for entry in team.facts.values() if entry.author != self.owners[0].user)

    def iter_links(self) -> Iterator[Link]:
        """Yield a link for every item. One that is both a turn and a conversation message has two."""
        for working_set in (*self.working_sets, *self.team_working_sets):
            yield from map(build_record_link, working_set.iter_records())
        yield from (build_message_link(conversation_id, message) for conversation_id, message in self.iter_messages())
        yield from (record.link for record in self.external_records.values())

    def find_items(self, refs: Sequence[RecordRef]) -> list[Item]:
        """Return the items that `refs` still refer to, in the same order. Expired turns count as absent."""
        requested_refs = set(refs)
        items = {ref: record.item for ref, record in self.external_records.items() if ref in requested_refs}
        for conversation_id, message in self.iter_messages():
            if message.ref in requested_refs:
                items[message.ref] = build_message_item(conversation_id, message)
        for working_set in (*self.working_sets, *self.team_working_sets):
            for record in filter(None, map(working_set.find_record, refs)):
                if not isinstance(record, LoadedTurn) or record.stored_at > self.expiry_cutoff:
                    items[record.ref] = build_record_item(working_set.owner, record)
        return [items[ref] for ref in dict.fromkeys(refs) if ref in items]

    def is_team_entry(self, ref: RecordRef) -> bool:
        return any(team.find_record(ref) for team in self.team_working_sets)

    def list_own_refs(self) -> set[RecordRef]:
        """Return the refs of all but the answers: the person's messages, facts, reminders, episodes and summaries."""
        owner_names = set(map(str, self.owners))
        refs = {ref for ref in self.external_records if ref.tier != ItemKind.ACTION}
        refs.update(fact.ref for fact in self.iter_own_facts())
        for working_set in self.working_sets:
            refs.update(turn.ref for turn in working_set.turns.values() if turn.role == "user")
            refs.update(record.ref for record in (*working_set.episodes.values(), *working_set.summaries.values()))
        messages = (message for _, message in self.iter_messages())
        return refs | {message.ref for message in messages if not message.is_from_bot and message.owner in owner_names}

    def list_unindexed_refs(self) -> list[RecordRef]:
        """Return the refs of the items that are not in the person's own search index."""
        refs = list(self.external_records)
        for _, message in self.iter_messages():
            if not any(message.id in working_set.turns for working_set in self.working_sets):
                refs.append(message.ref)
        for working_set in self.working_sets:
            refs += (record.ref for record in working_set.iter_records() if record.withheld_by)
        return [*refs, *(entry.ref for team in self.team_working_sets for entry in team.facts.values())]

    def list_withheld_refs(self, review_id: str) -> list[RecordRef]:
        """Return the refs of the items that `review_id` withholds."""
        refs = [ref for ref, record in self.external_records.items() if review_id in record.item.withheld_by]
        refs += (message.ref for _, message in self.iter_messages() if review_id in message.withheld_by)
        for working_set in (*self.working_sets, *self.team_working_sets):
            refs += (record.ref for record in working_set.iter_records() if review_id in record.withheld_by)
        return list(dict.fromkeys(refs))


@dataclass(frozen=True, slots=True)
class ScopeLoader:
    store: MemoryStore
    conversation_store: ConversationStore
    hooks: ErasureHooks

    async def load_scope(self, owner: Owner, *, since: datetime | None = None) -> ErasureScope:
        """Return the scope of the person who is `owner`, without the turns from well before `since`."""
        owners = await list_person_owners(self.store, owner)
        team_owners = [other.team_owner for other in owners if not other.is_dm_owner]
        retention = await self.store.get_retention(owner.workspace_id)
        scope = ErasureScope(
            [await WorkingSet.load(self.store, other, since=since) for other in owners],
            [await WorkingSet.load(self.store, team_owner) for team_owner in team_owners],
            expiry_cutoff=self.store.clock() - retention.turn,
        )
        await self._load_conversations(scope)
        await self.load_external_records(scope)
        return scope

    async def refresh_scope(self, scope: ErasureScope) -> None:
        """Update `scope` with the writes of other tasks and processes."""
        for working_set in (*scope.working_sets, *scope.team_working_sets):
            await working_set.refresh_records(self.store)
        await self._load_conversations(scope)
        await self.load_external_records(scope)

    async def load_external_records(self, scope: ErasureScope) -> None:
        records = [record for owner in scope.owners for record in await self.hooks.list_external_records(owner)]
        scope.external_records = {record.item.ref: record for record in records}

    async def list_conversation_ids(self, scope: ErasureScope) -> list[ConversationId]:
        conversation_ids: list[ConversationId] = []
        for owner in scope.owners:
            conversation_ids += await self.conversation_store.list_conversation_ids(owner)
        return list(dict.fromkeys(conversation_ids))

    async def _load_conversations(self, scope: ErasureScope) -> None:
        scope.conversations = {}
        for batch in batched(await self.list_conversation_ids(scope), MAX_CONCURRENT_CONVERSATIONS, strict=False):
            loads = (self.conversation_store.load_conversation(each, include_archived=True) for each in batch)
            scope.conversations |= zip(batch, await asyncio.gather(*loads), strict=True)


def build_record_link(record: LoadedRecord) -> Link:
    match record:
        case Fact():
            return Link(Fact.tier, record.id, record.at, "", (record.turn,) if record.turn else (), record.sources)
        case Episode():
            # An imported episode names no turns.
            return Link(Episode.tier, record.id, record.at, "", record.turns, None if record.turns else UNKNOWN_SOURCES)
        case Summary():
            return Link(Summary.tier, record.id, record.at, "", record.episodes, record.sources)
        case _:
            sources = record.sources or UNKNOWN_SOURCES if record.role == "assistant" else None
            return Link(Turn.tier, record.id, record.at, record.conversation, record.answers, sources)


def build_message_link(conversation_id: ConversationId, message: ConversationMessage) -> Link:
    sources = message.sources or UNKNOWN_SOURCES if message.is_from_bot else None
    return Link(Turn.tier, message.id, message.at, str(conversation_id), message.answers, sources)


def build_record_item(owner: Owner, record: LoadedRecord) -> Item:
    if isinstance(record, LoadedTurn):
        kind = ItemKind.ANSWER if record.role == "assistant" else ItemKind.MESSAGE
    else:
        kind = ItemKind(record.tier)
    return Item(
        ref=record.ref,
        kind=kind,
        owner=replace(owner, user=record.author) if isinstance(record, Fact) and record.author else owner,
        audience=record.audience,
        at=record.at,
        text=record.text,
        withheld_by=record.withheld_by,
    )


def build_message_item(conversation_id: ConversationId, message: ConversationMessage) -> Item:
    return Item(
        ref=message.ref,
        kind=ItemKind.ANSWER if message.is_from_bot else ItemKind.MESSAGE,
        owner=Owner.parse(message.owner),
        audience=conversation_id.audience,
        at=message.at,
        text=message.text,
        withheld_by=message.withheld_by,
    )
