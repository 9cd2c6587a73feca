"""`/memory show`, `search` and `export`."""

import io

from adapters.contract.components import MAX_ROWS_PER_PANEL, Argument, File, Modal, Panel
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.memory.controls import BACK_BUTTON, Page, build_input_panel
from bot.commands.memory.overview import build_overview_panel
from bot.commands.memory.rendering import build_detailed_row, build_record_row, build_team_row
from bot.commands.memory.view import UserMemoryView, find_record, load_user_memory_view, normalize_id
from bot.commands.text import quote_input, split_first_word
from bot.context.team_memory import list_team_facts, may_remove_team_fact
from memory.domain.audience import DM
from memory.domain.owner import Owner
from memory.domain.records import Fact, Record
from memory.portability import export_lines
from memory.recall.query import Hit, Query, RecallScope

SEARCH_BUDGET_CHARS = 6000


@subcommand(
    "show",
    "See what I remember about you",
    Argument("what", 'A page number, an item\'s ID for its details, or "team" for team memory', "PAGE | ID | team"),
)
async def show_memory(context: CommandContext) -> Panel:
    view = await load_user_memory_view(context)
    selector, remainder = split_first_word(context.argument.lower())
    if selector == "team":
        return await _build_team_panel(context, view, remainder)
    # An id can consist of digits alone, so it takes precedence over a page number.
    if selector and (match := await find_record(context, view, normalize_id(selector))):
        return _build_details_panel(view, *match)
    if selector and not selector.isdecimal():
        raise UsageError(
            f"Nothing in your memory has the ID {quote_input(selector)}. `/memory` lists each item with its ID."
        )
    return await build_overview_panel(context, view, selector)


@subcommand("search", "Find something in your memory", Argument("words", "What to look for, such as: my trip to Porto"))
async def search_records(context: CommandContext) -> Panel:
    if not context.argument:
        return build_input_panel(Modal("Search your memory", "What are you looking for?", "memory search"), "WORDS")
    view = await load_user_memory_view(context)
    hits = await find_matching_records(context, view)
    if not hits:
        text = f"Nothing in your memory matches {quote_input(context.argument)}. Try other words."
        return Panel(text, buttons=(BACK_BUTTON,))
    rows = tuple(build_record_row(view, hit.owner, hit.record, text=hit.text) for hit in hits)
    return Panel(f"**The best matches for** {quote_input(context.argument)}", rows, (BACK_BUTTON,))


@subcommand("export", "Get all of your memory as a file")
async def export_memory(context: CommandContext) -> Panel:
    store = context.deps.memory_store
    content = io.BytesIO()
    for owner in await store.list_linked_owners(context.owner):
        async for line in export_lines(store, owner):
            content.write(line.encode())
    if not content.tell():
        return Panel("I remember nothing about you, so there is nothing to export.")
    return Panel(
        "Here is all of your memory, as a JSON Lines file. For your reminders, use `/memory reminders export`.",
        file=File("tactful-memory.jsonl", content.getvalue()),
    )


async def find_matching_records(context: CommandContext, view: UserMemoryView) -> list[Hit]:
    """Return at most one page of the member's records that match `context.argument`, best first."""
    query = Query(context.argument, timezone=view.profile.effective_timezone, budget_chars=SEARCH_BUDGET_CHARS)
    scopes = [RecallScope(owner, DM) for owner in view.owner_views]
    recall_result = await context.deps.retriever.recall_records(scopes, query)
    return list(recall_result.hits[:MAX_ROWS_PER_PANEL])


def _build_details_panel(view: UserMemoryView, owner: Owner, record: Record) -> Panel:
    rows = [build_detailed_row(view, owner, record)]
    if isinstance(record, Fact):
        superseded_facts = view.owner_views[owner].fact_view.list_superseded_facts(record)
        for index, fact in enumerate(superseded_facts[: MAX_ROWS_PER_PANEL - 1]):
            rows.append(build_record_row(view, owner, fact, heading="" if index else "Earlier versions"))
    return Panel("**About this item**", tuple(rows), (BACK_BUTTON,))


async def _build_team_panel(context: CommandContext, view: UserMemoryView, page_argument: str) -> Panel:
    facts = await list_team_facts(context.deps.memory_store, view.room_context)
    page = Page.parse(page_argument, row_count=len(facts))
    rows = tuple(
        build_team_row(view, fact, is_removable=may_remove_team_fact(view.room_context, fact))
        for fact in facts[page.row_slice]
    )
    title = f"**Team memory here**{page.title_suffix}" if facts else "**There is no team memory here yet.**"
    return Panel(
        f'{title}\nI use it for anyone, when it is relevant. To add to it, tell me "remember for this channel that …".',
        rows,
        (*page.build_buttons("memory show team"), BACK_BUTTON),
    )
