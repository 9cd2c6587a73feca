"""Describes reminders, pending actions and queued messages to an erasure."""

from adapters.contract.events import Message
from bot.actions.model import Action, Offer, StoreFactOffer
from bot.ids import get_turn_id
from bot.reminders.store import Reminder
from memory.domain.audience import DM
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.erasure.items import ExternalRecord, Item, ItemKind
from memory.erasure.lineage import Link


def describe_reminder(reminder: Reminder) -> ExternalRecord:
    at = reminder.requested_at or reminder.due
    item = Item(
        ref=RecordRef(ItemKind.REMINDER, reminder.id),
        kind=ItemKind.REMINDER,
        owner=reminder.owner,
        audience=DM,
        at=at,
        text=reminder.text,
        detail=reminder.schedule.format_local_time(reminder.due),
        withheld_by=reminder.withheld_by,
    )
    return ExternalRecord(item, Link(*item.ref, at, parent_ids=reminder.turn_ids, sources=reminder.sources))


def describe_queued_message(owner: Owner, message: Message, withheld_by: tuple[str, ...]) -> ExternalRecord:
    """Return the record for `message`. Its audience is not resolved until it is answered, so it has the narrowest."""
    ref = RecordRef(Turn.tier, get_turn_id(message))
    item = Item(
        ref=ref,
        kind=ItemKind.MESSAGE,
        owner=owner,
        audience=DM,
        at=message.at,
        text=message.text,
        withheld_by=withheld_by,
    )
    return ExternalRecord(item, Link(*ref, message.at))


def describe_pending_action(action: Action, offer: Offer) -> ExternalRecord:
    """Return the record for `action`. One whose `offer` holds no text has no sources, only its request."""
    fact = offer.fact if isinstance(offer, StoreFactOffer) else None
    item = Item(
        ref=RecordRef(ItemKind.ACTION, action.code),
        kind=ItemKind.ACTION,
        owner=action.requester,
        audience=DM,
        at=action.at,
        text=fact.text if fact else "",
    )
    return ExternalRecord(
        item, Link(*item.ref, action.at, parent_ids=action.turn_ids, sources=fact.sources if fact else None)
    )
