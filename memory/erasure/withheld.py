"""Lists the withheld items on which a member can decide, without loading the rest of their memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from memory.conversation.store import ConversationStore
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER, Record
from memory.erasure.change_set import WITHHELD_INPUT
from memory.erasure.hooks import ErasureHooks
from memory.erasure.items import Item
from memory.erasure.scope import build_message_item, build_record_item, build_record_link
from memory.store.memory_store import MemoryStore


@dataclass(frozen=True, slots=True)
class WithheldItemFinder:
    store: MemoryStore
    conversation_store: ConversationStore
    hooks: ErasureHooks

    async def list_withheld_items(self, owners: Sequence[Owner]) -> list[Item]:
        """Return the withheld items of `owners`: their own messages, facts and reminders first, each oldest first."""
        items: dict[RecordRef, Item] = {}
        for owner in owners:
            for conversation in await self.conversation_store.load_conversations_with_withheld(owner):
                messages = (message for message in conversation.messages if message.withheld_by)
                items |= {message.ref: build_message_item(conversation.id, message) for message in messages}
            for record_owner in (owner, owner.team_owner):
                records = await self._load_withheld_records(record_owner)
                items |= {record.ref: build_record_item(record_owner, record) for record in _omit_dependents(records)}
            external_items = (record.item for record in await self.hooks.list_external_records(owner))
            items |= {item.ref: item for item in external_items if item.withheld_by}
        own_items = (item for item in items.values() if item.owner in owners)
        return sorted(own_items, key=lambda item: (not item.needs_confirmation, item.at, item.ref))

    async def _load_withheld_records(self, owner: Owner) -> list[Record]:
        refs = await self.store.search_index.list_withheld_refs(owner)
        records: list[Record] = []
        for tier, record_type in RECORD_TYPES_BY_TIER.items():
            if ids := [ref.id for ref in refs if ref.tier == tier]:
                records += (await self.store.load_records(owner, record_type, ids)).values()
        return records


def _omit_dependents(records: Sequence[Record]) -> list[Record]:
    """Return `records` without the episodes and summaries whose fate follows from that of another one of them."""
    withheld_ids = {record.id for record in records}
    return [
        record
        for record in records
        if record.withheld_by != (WITHHELD_INPUT,) or withheld_ids.isdisjoint(build_record_link(record).input_ids)
    ]
