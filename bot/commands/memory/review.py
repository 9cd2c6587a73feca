"""`/memory review`: what an erasure has withheld, and what awaits approval. It is available to everyone."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.contract.components import Argument, Button, Panel
from bot.actions.model import ActionStatus
from bot.actions.panels import MAX_ACTIONS_PER_PANEL
from bot.actions.receipts import build_receipt_panel, build_withheld_row, format_erased_counts
from bot.commands.definition import CommandContext, subcommand
from bot.commands.memory.controls import BACK_BUTTON, Page
from bot.commands.memory.view import list_withheld_items, normalize_id
from bot.commands.text import split_first_word
from bot.formatting import format_count
from memory.domain.ids import build_short_id
from memory.erasure.items import Item
from memory.erasure.result import ErasureResult


@subcommand(
    "review",
    "Decide on what I have withheld, or need your approval for",
    Argument("action", 'A page number, or "erase" or "keep" and an item\'s ID', "PAGE | erase ID | keep ID"),
)
async def review_items(context: CommandContext) -> Panel:
    verb, typed_id = split_first_word(context.argument)
    items = await list_withheld_items(context)
    status_line = ""
    if verb.lower() in ("erase", "keep"):
        status_line, result = await _apply_decision(context, verb.lower(), _select_items(items, typed_id))
        items = await list_withheld_items(context)
        if result.sibling_facts:
            return build_receipt_panel(replace(result, withheld_items=items), status_line)
    if not items:
        return await _build_approvals_panel(context, status_line)

    page = Page.parse(verb, row_count=len(items))
    # The id stands for exactly these items, so that a button cannot reach anything that is withheld later.
    all_id = _build_group_id(items)
    group_buttons = [
        Button(f"Erase all {len(items):,}", f"memory review erase {all_id}", is_danger=True),
        Button("Keep all", f"memory review keep {all_id}"),
    ]
    lines = (
        status_line,
        f"**{format_count(len(items), 'item')} may reveal something that was erased**{page.title_suffix}",
        "I won't use them until you decide.",
    )
    return Panel(
        "\n".join(filter(None, lines)),
        tuple(map(build_withheld_row, items[page.row_slice])),
        (*page.build_buttons("memory review"), *(group_buttons if len(items) > 1 else ()), BACK_BUTTON),
    )


def _select_items(items: Sequence[Item], typed_id: str) -> Sequence[Item]:
    if typed_id == _build_group_id(items):
        return items
    return [item for item in items if item.display_id in (typed_id, normalize_id(typed_id))]


def _build_group_id(items: Sequence[Item]) -> str:
    return "all-" + build_short_id(*(str(item.ref) for item in items))


async def _apply_decision(context: CommandContext, verb: str, items: Sequence[Item]) -> tuple[str, ErasureResult]:
    """Erase or keep `items`, and return a line that reports it, with what was erased."""
    if not items:
        reason = "Nothing was erased." if verb == "keep" else "That is not withheld now, so nothing was erased."
        return reason, ErasureResult()
    if verb == "keep":
        await context.deps.eraser.release_items(context.owner, items)
        return "Kept.", ErasureResult()
    result = await context.deps.eraser.erase_items(context.owner, items)
    return f"Erased: {format_erased_counts(result) or format_count(len(items), 'item')}.", result


async def _build_approvals_panel(context: CommandContext, status_line: str) -> Panel:
    deps = context.deps
    pending_actions = {
        action.code: action
        for owner in await deps.memory_store.list_linked_owners(context.owner)
        for action in await deps.action_store.list_actions(owner)
        if action.status is ActionStatus.PENDING and action.may_decide(context.owner)
    }
    rows = (await deps.action_renderer.build_rows(pending_actions.values()))[:MAX_ACTIONS_PER_PANEL]
    heading = "**Waiting for your approval**" if rows else "Nothing is waiting for your decision."
    return Panel("\n".join(filter(None, (status_line, heading))), tuple(rows), (BACK_BUTTON,))
