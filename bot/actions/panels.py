"""Renders actions as private panels with Approve and Deny, or with Undo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

from adapters.contract.components import Button, Panel, PanelRow
from bot.actions.model import Action, ForgetOffer, Offer, StoreFactOffer, UndoFactOffer, UndoReminderOffer
from bot.actions.store import ActionStore
from bot.formatting import escape_unprintable, truncate_line
from bot.reminders.store import ReminderStore
from memory.domain.records import RECORD_TYPES_BY_TIER, Fact
from memory.store.memory_store import MemoryStore

MAX_ACTIONS_PER_PANEL = 5
"""This many whole facts, with their details, fit the 4,000 characters of one Discord message."""
MAX_CHARS_PER_ROW = 380

_APPROVAL_HEADING = (
    "**I need your approval.** Only you can see this. Nothing happens unless you approve within an hour."
)
_UNDO_HEADING = "**Done.** Only you can see this. You can undo it for a day."


@dataclass(frozen=True, slots=True)
class ActionRenderer:
    """An offer refers to its record by id, so that no copy of the text outlives it. The text is loaded from there."""

    action_store: ActionStore
    memory_store: MemoryStore
    reminder_store: ReminderStore

    async def build_panels(self, actions: Iterable[Action]) -> list[Panel]:
        """Return panels for those of `actions` whose buttons still work."""
        batches = batched(await self.build_rows(actions), MAX_ACTIONS_PER_PANEL, strict=False)
        return [Panel(_APPROVAL_HEADING if _has_approval(rows) else _UNDO_HEADING, rows) for rows in batches]

    async def build_rows(self, actions: Iterable[Action]) -> list[PanelRow]:
        rows = []
        for action in actions:
            if (offer := await self.action_store.get_offer(action)) and (row := await self._build_row(action, offer)):
                rows.append(row)
        return rows

    async def _build_row(self, action: Action, offer: Offer) -> PanelRow | None:
        """Return the row for `offer`, or None if the record that it refers to is gone."""
        approve_command, deny_command = f"memory approve {action.code}", f"memory deny {action.code}"
        undo_buttons = (Button("Undo", f"memory undo {action.code}"),)
        match offer:
            case StoreFactOffer(fact=fact):
                detail = f"Remember this {offer.scope_label}?"
                replaced_facts = await self.memory_store.load_records(offer.owner, Fact, fact.replaces)
                for replaced_fact in replaced_facts.values():
                    detail += f" It replaces: {truncate_line(replaced_fact.text, 80)}"
                buttons = (Button("Approve", approve_command), Button("Deny", deny_command))
                return PanelRow(escape_unprintable(fact.text), detail, buttons)
            case ForgetOffer(ref=ref):
                records = await self.memory_store.load_records(offer.owner, RECORD_TYPES_BY_TIER[ref.tier], [ref.id])
                text = records[ref.id].text if records else "One of your messages in that conversation"
                detail = "Remove this from team memory?" if offer.owner.is_team else "Forget this? It cannot be undone."
                buttons = (Button("Approve", approve_command, is_danger=True), Button("Deny", deny_command))
                return PanelRow(truncate_line(text, MAX_CHARS_PER_ROW), detail, buttons)
            case UndoFactOffer(fact_id=fact_id):
                facts = await self.memory_store.load_records(offer.owner, Fact, [fact_id])
                detail = f"Remembered {offer.scope_label}"
                return PanelRow(facts[fact_id].text, detail, undo_buttons) if facts else None
            case UndoReminderOffer():
                reminder = await self.reminder_store.get(action.requester, offer.reminder_id)
                if reminder is None:
                    return None
                detail = f"Reminder for {reminder.schedule.format_local_time(reminder.due)}"
                return PanelRow(truncate_line(reminder.text, MAX_CHARS_PER_ROW), detail, undo_buttons)


def _has_approval(rows: Sequence[PanelRow]) -> bool:
    return any(len(row.buttons) > 1 for row in rows)
