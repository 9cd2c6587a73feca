"""`/memory forget` and `clear`. They are available to everyone, including members whom the access rules deny."""

from dataclasses import replace

from adapters.contract.components import Argument, Button, Panel
from bot.actions.receipts import build_receipt_panel, format_erased_counts
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.memory.controls import BACK_BUTTON
from bot.commands.memory.overview import build_overview_panel
from bot.commands.memory.read import find_matching_records
from bot.commands.memory.rendering import build_forget_button, build_record_row
from bot.commands.memory.view import UserMemoryView, load_user_memory_view, normalize_id
from bot.commands.text import quote_input
from bot.context.team_memory import list_team_facts, may_remove_team_fact
from memory.domain.records import Fact, Summary
from memory.erasure.result import ErasureResult

ERASURE_LIMITS_NOTICE = (
    "I can't erase the messages in the chat itself, any backups made by whoever runs this bot, or what Anthropic "
    "keeps under its own retention policy. Spending totals stay, but hold nothing that you said."
)


@subcommand(
    "forget",
    "Erase one thing, and the answers that reveal it",
    Argument("what", "Give an item's ID, or a few words to find it by", "ID | WORDS", is_required=True),
)
async def forget_record(context: CommandContext) -> Panel:
    record_id = normalize_id(context.argument)
    if record_id.isalnum() and (result := await context.deps.eraser.forget_records(context.owner, [record_id])):
        return await _build_forgotten_panel(context, result)
    view = await load_user_memory_view(context)
    for fact in await list_team_facts(context.deps.memory_store, view.room_context):
        if fact.id == record_id:
            return await _forget_team_fact(context, view, fact)
    return await _build_candidates_panel(context, view)


@subcommand(
    "clear",
    "Erase everything that I remember about you",
    Argument("confirm", 'Type "confirm" to erase it now, or leave this out and I\'ll ask first', "confirm"),
)
async def clear_memory(context: CommandContext) -> Panel:
    if context.argument.lower() != "confirm":
        return _build_clear_confirmation_panel(context)
    result = await context.deps.clearer.clear_owner(context.owner)
    counts = format_erased_counts(result)
    return Panel(
        f"**Erased everything that I remembered about you**{f': {counts}' if counts else ''}.\n"
        "Your settings, reminders, additions to team memory and unanswered messages are gone too, as is my copy of "
        f"what you said in shared conversations.\n{ERASURE_LIMITS_NOTICE}",
        buttons=(BACK_BUTTON,),
    )


async def _forget_team_fact(context: CommandContext, view: UserMemoryView, fact: Fact) -> Panel:
    if not may_remove_team_fact(view.room_context, fact):
        raise UsageError("Only its author or an admin can remove that from team memory. Ask one of them.")
    await context.deps.eraser.forget_record(context.owner, context.owner.team_owner, fact.ref)
    return Panel("Removed from team memory.", buttons=(Button("Team memory", "memory show team"),))


async def _build_candidates_panel(context: CommandContext, view: UserMemoryView) -> Panel:
    """Return the records that match the argument as search words. Nothing is erased until the member picks one."""
    rows = tuple(
        build_record_row(view, hit.owner, hit.record, text=hit.text, buttons=[build_forget_button(hit.record)])
        for hit in await find_matching_records(context, view)
        if not isinstance(hit.record, Summary)
    )
    if not rows:
        return Panel(
            f"Nothing in your memory matches {quote_input(context.argument)}, so nothing was erased. "
            "Try other words, or look through your memory.",
            buttons=(BACK_BUTTON,),
        )
    return Panel("**Nothing is erased yet.** Which of these should I forget?", rows, (BACK_BUTTON,))


async def _build_forgotten_panel(context: CommandContext, result: ErasureResult) -> Panel:
    """Report `result`, with whatever it leaves to decide or else with the rest of the member's memory."""
    panel = build_receipt_panel(result, f"Forgotten: {format_erased_counts(result)}.")
    if panel.rows:
        return replace(panel, buttons=(*panel.buttons, BACK_BUTTON))
    return await build_overview_panel(context, await load_user_memory_view(context), status_message=panel.text)


def _build_clear_confirmation_panel(context: CommandContext) -> Panel:
    workspace_term = context.terms.workspace
    clears_all_workspaces = context.owner.is_dm_owner
    scope = f"in DMs and in every {workspace_term}" if clears_all_workspaces else f"in this {workspace_term}"
    return Panel(
        f"**Erase everything that I remember about you {scope}?** It cannot be undone. "
        "To go ahead, use the button or `/memory clear confirm`.",
        buttons=(Button("Erase everything", "memory clear confirm", is_danger=True), Button("Keep it", "memory show")),
    )
