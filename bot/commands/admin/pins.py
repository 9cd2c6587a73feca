"""`/tactful pin` and `unpin`. A pinned team entry is in every prompt that its audience allows."""

from adapters.contract.components import Argument, Button, Panel
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.text import quote_input
from bot.context.room import resolve_room_context
from bot.context.team_memory import list_team_facts
from memory.domain.records import Fact
from memory.store.changes import ChangeSet, Preconditions

MAX_PINNED_CHARS = 1000
"""For one room. Pinned entries share the budget of the asker's core facts, and this leaves those half of it."""

_ID_ARGUMENT = Argument("entry", "Give the entry's ID from /memory show team", "ID", is_required=True)
_TEAM_BUTTON = Button("Team memory", "memory show team")


@subcommand("pin", "Use a team memory entry in every answer", _ID_ARGUMENT)
async def pin_entry(context: CommandContext) -> Panel:
    await _set_pinned(context, is_pinned=True)
    return Panel("Pinned. I now have it in mind for every answer that may use it.", buttons=(_TEAM_BUTTON,))


@subcommand("unpin", "Use a team memory entry only when it is relevant", _ID_ARGUMENT)
async def unpin_entry(context: CommandContext) -> Panel:
    await _set_pinned(context, is_pinned=False)
    return Panel("Unpinned. I now use it when it is relevant.", buttons=(_TEAM_BUTTON,))


async def _set_pinned(context: CommandContext, *, is_pinned: bool) -> None:
    store, command, team_owner = context.deps.memory_store, context.command, context.owner.team_owner
    room_context = await resolve_room_context(
        context.deps.room_audience_store, command.channel_ref, command.room, command.author
    )
    while True:
        state = await store.load_state(team_owner)
        entries: dict[str, Fact] = {entry.id: entry for entry in await list_team_facts(store, room_context)}
        entry = entries.pop(context.argument.strip("`").lower(), None)
        if entry is None:
            raise UsageError(
                f"No team memory entry here has the ID {quote_input(context.argument)}. `/memory show team` lists them."
            )
        pinned_chars = len(entry.text) + sum(len(other.text) for other in entries.values() if other.is_pinned)
        if is_pinned and pinned_chars > MAX_PINNED_CHARS:
            raise UsageError(
                f"That would pin {pinned_chars:,} characters here, and the limit is {MAX_PINNED_CHARS:,}. "
                "Unpin another entry first."
            )
        updated_entry = entry.model_copy(update={"is_pinned": is_pinned})
        changes = ChangeSet(upserts=[updated_entry], reused_entry_refs={entry.ref}, renews_ttl=True)
        if await store.commit(team_owner, changes, Preconditions.from_state(state)):
            return
