"""Reads everything that the bot stores about its users as `StoredRecord`s, which the oracle can check."""

from functools import lru_cache

from memory.domain.ids import get_short_turn_id
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER, Fact, Turn
from tests.support.privacy.erasure_rules import StoredRecord

RECORDS_PER_PAGE = 1000


class SnapshotLoader:
    def __init__(self, services, owners):
        self._services = services
        self._owners = owners
        self._team_owners = sorted({owner.team_owner for owner in owners})
        self._conversation_ids = {}
        """Every conversation so far, so that one which is no longer registered under any owner is still read."""

    async def load_snapshot(self):
        services, records = self._services, []
        for owner in (*self._owners, *self._team_owners):
            for tier in RECORD_TYPES_BY_TIER:
                async for page in services.memory_store.scan_serialized_records(
                    owner, tier, page_size=RECORDS_PER_PAGE
                ):
                    records += (_parse_record(owner, tier, serialized) for serialized in page)
        for owner in self._owners:
            records += map(_convert_reminder, await services.reminder_store.list_pending(owner))
            self._conversation_ids |= dict.fromkeys(await services.conversation_store.list_conversation_ids(owner))
        for conversation_id in self._conversation_ids:
            conversation = await services.conversation_store.load_conversation(conversation_id, include_archived=True)
            records += (_convert_message(conversation_id, message) for message in conversation.messages)
        return records


@lru_cache(maxsize=4096)
def _parse_record(owner, tier, serialized):
    record = RECORD_TYPES_BY_TIER[tier].model_validate_json(serialized)
    fields = {"kind": "digest", "user": owner.user}
    if isinstance(record, Turn):
        fields |= {
            "kind": "answer" if record.role == "assistant" else "message",
            "conversation": record.conversation,
            "parent_ids": record.answers,
            "sources": _dump_sources(record),
        }
    elif isinstance(record, Fact):
        fields |= {
            "kind": "entry" if owner.is_team else "fact",
            "user": record.author or owner.user,
            "parent_ids": (record.turn,),
            "sources": _dump_sources(record),
            "is_learned": bool(record.quote),
            "replaced_ids": record.replaces,
            "duplicate_ids": record.duplicate_ids,
        }
    return StoredRecord(
        container=str(owner),
        id=record.id,
        display_id=record.source_id,
        workspace=owner.workspace,
        audience=record.audience,
        text=record.text,
        at=record.at,
        is_withheld=bool(record.withheld_by),
        prompt_owners=frozenset((workspace, owner.user) for workspace in record.source_workspaces),
        **fields,
    )


def _convert_reminder(reminder):
    return StoredRecord(
        container=str(reminder.owner),
        id=reminder.id,
        display_id=reminder.id,
        kind="reminder",
        user=reminder.owner.user,
        workspace=reminder.owner.workspace,
        audience="dm",
        text=reminder.text,
        at=reminder.requested_at,
        is_withheld=bool(reminder.withheld_by),
        parent_ids=reminder.turn_ids,
        sources=_dump_sources(reminder),
    )


@lru_cache(maxsize=4096)
def _convert_message(conversation_id, message):
    owner = Owner.parse(message.owner)
    bot_kind = "answer" if message.role == "assistant" else "post"
    prompt_owners = map(Owner.parse, message.provenance if message.is_from_bot else ())
    return StoredRecord(
        container=str(conversation_id),
        id=message.id,
        display_id=get_short_turn_id(message.id),
        kind=bot_kind if message.is_from_bot else "message",
        user=owner.user,
        workspace=owner.workspace,
        audience=conversation_id.audience,
        text=message.text,
        at=message.at,
        is_withheld=bool(message.withheld_by),
        conversation=str(conversation_id),
        parent_ids=(message.original_id,) if message.original_id else message.answers,
        sources=_dump_sources(message),
        prompt_owners=frozenset((other.workspace, other.user) for other in prompt_owners),
    )


def _dump_sources(record):
    return None if record.sources is None else dict(record.sources)
