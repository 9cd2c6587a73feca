"""The main `/memory` panel: a member's records grouped by kind, their settings, and the privacy of the room."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from adapters.contract.components import Button, Panel, PanelRow
from adapters.contract.events import RoomKind
from bot.actions.receipts import REVIEW_BUTTON, build_withheld_row
from bot.commands.definition import CommandContext
from bot.commands.memory.controls import Page
from bot.commands.memory.rendering import build_record_row
from bot.commands.memory.view import UserMemoryView, list_withheld_items
from bot.context.room import RoomContext
from memory.domain.audience import is_open
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, FactKind, Profile, Record, TaskStatus
from memory.erasure.items import Item

MAX_UNLEARNED_TURNS_DISPLAYED = 30
MAX_WITHHELD_ITEMS_DISPLAYED = 3


@dataclass(slots=True)
class _Section:
    title: str
    records: list[tuple[Owner, Record]] = field(default_factory=list)


async def build_overview_panel(
    context: CommandContext, view: UserMemoryView, page_argument: str = "", *, status_message: str = ""
) -> Panel:
    """Return one page of the member's memory. `status_message` reports what a subcommand has just done."""
    entries = [(section, *entry) for section in await _load_sections(context, view) for entry in section.records]
    withheld_rows = _build_withheld_rows(await list_withheld_items(context))
    page = Page.parse(page_argument, row_count=len(withheld_rows) + len(entries))

    rows = withheld_rows[page.row_slice]
    start, stop = (max(0, index - len(withheld_rows)) for index in (page.row_slice.start, page.row_slice.stop))
    previous_section = None
    for section, owner, record in entries[start:stop]:
        heading = "" if section is previous_section else f"{section.title} ({len(section.records):,})"
        rows.append(
            build_record_row(view, owner, record, heading=heading, shows_kind=_needs_kind_label(view, owner, record))
        )
        previous_section = section

    lines = [status_message]
    if rows:
        lines.append(f"**What I remember about you**{page.title_suffix}")
    else:
        lines.append('**I have no facts about you yet.** To add one, tell me "remember that …".')
    if view.profile.is_paused:
        lines.append("**Memory is paused.** I don't use it or add to it until you resume it.")
    lines += (_describe_room_privacy(view.room_context), _describe_settings(view.profile))
    if entries:
        lines.append("`/memory show ID` tells where an item came from and how long I keep it.")
    return Panel("\n".join(filter(None, lines)), tuple(rows), _build_overview_buttons(page, view.profile))


def _build_withheld_rows(items: Sequence[Item]) -> list[PanelRow]:
    """Return rows for the first few withheld `items`. If there are several, the last has a button that lists all."""
    rows = [build_withheld_row(item) for item in items[:MAX_WITHHELD_ITEMS_DISPLAYED]]
    if rows:
        rows[0] = replace(rows[0], heading=f"May reveal something that was erased ({len(items):,})")
    if len(items) > 1:
        rows[-1] = replace(rows[-1], buttons=(*rows[-1].buttons, REVIEW_BUTTON))
    return rows


async def _load_sections(context: CommandContext, view: UserMemoryView) -> list[_Section]:
    """Return the sections in display order, each with its newest record first, except that a plan is in order."""
    store = context.deps.memory_store
    open_tasks = _Section("Open tasks")
    facts = _Section("Facts and preferences")
    notes = _Section("Notes")
    closed_tasks = _Section("Closed tasks")
    turns = _Section("Recent messages")
    episodes = _Section("Past conversations")
    open_plans: list[tuple[Owner, Record]] = []
    for owner, owner_view in view.owner_views.items():
        fact_view = owner_view.fact_view
        plan_facts = {fact.id: fact for fact in fact_view.list_open_plan_facts()}
        open_plans += ((owner, fact) for fact in plan_facts.values())
        # An outdated fact whose correction is current is inserted below, after that correction.
        corrections = owner_view.private_corrections.items()
        ended_facts = (fact_view.visible[fact_id] for fact_id, correction in corrections if correction.is_tombstone)
        for fact in (*fact_view.current.values(), *ended_facts):
            if fact.id in plan_facts:
                continue
            if fact.status:
                section = open_tasks if fact.status is TaskStatus.OPEN else closed_tasks
            else:
                section = notes if fact.kind is FactKind.NOTE else facts
            section.records.append((owner, fact))
        unlearned_turns = await store.load_unlearned_turns(owner, limit=MAX_UNLEARNED_TURNS_DISPLAYED)
        turns.records += ((owner, turn) for turn in reversed(unlearned_turns))
        episodes.records += ((owner, episode) for episode in (await store.load_all_records(owner, Episode)).values())

    sections = [open_tasks, facts, notes, closed_tasks, turns, episodes]
    for section in sections:
        section.records.sort(key=lambda entry: _get_sort_key(view, *entry), reverse=True)
    open_tasks.records[:0] = open_plans
    for section in (open_tasks, facts, notes, closed_tasks):
        section.records = _insert_outdated_facts(view, section.records)
    return sections


def _get_sort_key(view: UserMemoryView, owner: Owner, record: Record) -> tuple[datetime, int]:
    """Return a key that, in descending order, puts newer records first and the facts of one message in order."""
    if not isinstance(record, Fact):
        return record.at, 0
    fact_view = view.owner_views[owner].fact_view
    at, position = fact_view.get_plan_order(record) if record.status else (record.at, record.position)
    return at, -position


def _insert_outdated_facts(view: UserMemoryView, entries: Iterable[tuple[Owner, Record]]) -> list[tuple[Owner, Record]]:
    """Return `entries` with each correction followed by the facts that channels still use in its place."""
    outdated_entries: dict[tuple[Owner, str], list[tuple[Owner, Record]]] = {}
    for owner, owner_view in view.owner_views.items():
        for fact_id, correction in owner_view.private_corrections.items():
            outdated_entry = owner, owner_view.fact_view.visible[fact_id]
            outdated_entries.setdefault((owner, correction.id), []).append(outdated_entry)
    return [
        entry for owner, record in entries for entry in ((owner, record), *outdated_entries.get((owner, record.id), ()))
    ]


def _needs_kind_label(view: UserMemoryView, owner: Owner, record: Record) -> bool:
    """Return whether the heading above `record` leaves its kind unclear."""
    return isinstance(record, Fact) and (
        record.kind is FactKind.STEP
        or record.status in (TaskStatus.DONE, TaskStatus.DROPPED)
        or record.id in view.owner_views[owner].private_corrections
    )


def _build_overview_buttons(page: Page, profile: Profile) -> tuple[Button, ...]:
    buttons = [
        *page.build_buttons("memory show"),
        Button("Remember…", "memory remember", opens_modal=True),
        Button("Search…", "memory search", opens_modal=True),
        Button("Resume", "memory resume") if profile.is_paused else Button("Pause", "memory pause"),
    ]
    # With both Previous and Next, these would take a full page past Discord's 40 components.
    if page.number == 1:
        buttons += (
            Button("Time zone…", "memory timezone", opens_modal=True),
            Button("Export", "memory export"),
            Button("Clear all", "memory clear", is_danger=True),
        )
    return tuple(buttons)


def _describe_room_privacy(room_context: RoomContext) -> str:
    room = room_context.room
    if room_context.is_dm:
        return "This is a DM: I can use all of your memory here, and what you tell me stays in your DMs."
    if is_open(room_context.audience):
        return f"What you tell me here can come up when I answer you in other channels, because {room.reason}."
    if room.external_ids or room.kind is RoomKind.UNKNOWN:
        return f"Here I use only what you told me here, and it stays here and in your DMs, because {room.reason}."
    return f"What you tell me here stays here and in your DMs, because {room.reason}."


def _describe_settings(profile: Profile) -> str:
    values_by_label = {
        "language": profile.language,
        "units": profile.units,
        "answer length": profile.length,
        "answer format": profile.format,
        "time zone": profile.timezone,
    }
    settings = ", ".join(f"{label} `{value}`" for label, value in values_by_label.items() if value)
    return f"Your settings: {settings}" if settings else ""
