"""`/memory remember`, `edit` and `share`. Text given to a command has the DM audience, wherever it was typed."""

from collections.abc import Awaitable

from adapters.contract.components import (
    MAX_OPTIONS_PER_SELECT,
    MAX_ROWS_PER_PANEL,
    Argument,
    Modal,
    Panel,
    Select,
    SelectKind,
)
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.memory.controls import BACK_BUTTON, build_input_panel
from bot.commands.memory.overview import build_overview_panel
from bot.commands.memory.rendering import COMMAND_SOURCE_LABEL, REPLACING_KEYWORD, build_record_row
from bot.commands.memory.view import UserMemoryView, load_user_memory_view, normalize_id
from bot.commands.text import quote_input, split_first_word
from bot.context.room import RoomContext
from memory.domain.audience import DM, Audience, build_open_audience
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.learning.explicit import FactRejectedError, share_fact, store_fact
from memory.learning.outdated_facts import share_correction


@subcommand(
    "remember",
    "Tell me a fact. It stays in your DMs until you share it",
    Argument("text", "What to remember, such as: I am allergic to peanuts"),
    requires_admission=True,
)
async def remember_fact(context: CommandContext) -> Panel:
    if not context.argument:
        return build_input_panel(Modal("Add to your memory", "What should I remember?", "memory remember"), "TEXT")
    fact = Fact(
        id="",
        audience=DM,
        at=context.deps.clock(),
        text=context.argument,
        source=COMMAND_SOURCE_LABEL,
        is_dictated=True,
    )
    write = store_fact(context.deps.memory_store, context.owner, fact)
    return await _confirm_write(context, context.owner, write, "Remembered. It stays in your DMs unless you share it.")


@subcommand(
    "edit",
    "Correct a fact",
    Argument("correction", "Give the fact's ID from /memory, then the new text", "ID TEXT", is_required=True),
    requires_admission=True,
)
async def edit_fact(context: CommandContext) -> Panel:
    typed_id, text = split_first_word(context.argument)
    owner, original = (await load_user_memory_view(context)).get_current_fact(typed_id)
    if not text:
        modal = Modal("Correct this fact", "What should it say?", f"memory edit {original.id}", original.text)
        return build_input_panel(modal, "TEXT")
    correction = Fact(
        id="",
        audience=DM,
        at=max(context.deps.clock(), original.at),
        text=text,
        kind=original.kind,
        status=original.status,
        is_core=original.is_core,
        is_dictated=True,
        source=COMMAND_SOURCE_LABEL,
        replaces=(original.id,),
    )
    if original.audience == DM:
        message = "Corrected."
    else:
        message = "Corrected in your DMs. In channels I keep using the old version until you share this one."
    return await _confirm_write(context, owner, store_fact(context.deps.memory_store, owner, correction), message)


@subcommand(
    "share",
    "Let me use one of your facts when I answer you in channels",
    Argument(
        "fact", 'Give the fact\'s ID from /memory, then "here" for this channel only', "ID [here]", is_required=True
    ),
    requires_admission=True,
)
async def share_user_fact(context: CommandContext) -> Panel:
    typed_id, destination = split_first_word(context.argument)
    view = await load_user_memory_view(context)
    keyword, outdated_id = split_first_word(destination)
    if keyword == REPLACING_KEYWORD:
        return await _update_channels(context, view, normalize_id(typed_id), normalize_id(outdated_id))
    source_owner, fact = view.get_current_fact(typed_id)
    # A Discord DM belongs to no server, so the member must name one.
    if context.owner.is_dm_owner:
        if not destination:
            return _build_server_select_panel(context, fact)
        owner, audience = _resolve_server_owner(context, destination), build_open_audience()
    else:
        owner, audience = context.owner, _resolve_audience(view.room_context, fact, destination)
    write = share_fact(context.deps.memory_store, source_owner, fact.id, owner, audience)
    scope = "this channel" if owner == context.owner and destination else "channels"
    return await _confirm_write(context, owner, write, f"Shared. I can now use it when I answer you in {scope}.")


async def _update_channels(
    context: CommandContext, view: UserMemoryView, correction_id: str, outdated_id: str
) -> Panel:
    """Share the correction `correction_id` with the audience of the fact `outdated_id`, and return the overview."""
    owners = (owner for owner, owner_view in view.owner_views.items() if outdated_id in owner_view.private_corrections)
    try:
        await share_correction(context.deps.memory_store, next(owners, context.owner), correction_id, outdated_id)
    except FactRejectedError as error:
        raise UsageError(str(error)) from None
    status_message = "Updated. Your correction now applies wherever I used the old version."
    return await build_overview_panel(context, await load_user_memory_view(context), status_message=status_message)


def _build_server_select_panel(context: CommandContext, fact: Fact) -> Panel:
    servers = context.command.author.servers[:MAX_OPTIONS_PER_SELECT]
    return Panel(
        f"In which server may I use it? Pick one, or type `/memory share {fact.id} SERVER`.",
        selects=(Select("Pick a server", f"memory share {fact.id}", SelectKind.CHOICE, servers),),
    )


def _resolve_server_owner(context: CommandContext, id_or_name: str) -> Owner:
    """Return the member's owner in the server `id_or_name`. Raises `UsageError` unless exactly one server matches."""
    server_ids = [
        server_id
        for server_id, name in context.command.author.servers
        if id_or_name == server_id or id_or_name.casefold() == name.casefold()
    ]
    if len(server_ids) != 1:
        raise UsageError(
            f"{quote_input(id_or_name)} does not name exactly one server that we are both in. "
            "Leave the name out to pick from a list."
        )
    return Owner(context.owner.platform, server_ids[0], context.owner.user)


def _resolve_audience(room_context: RoomContext, fact: Fact, destination: str) -> Audience:
    """Return the open audience for an empty `destination`, or the room's for "here". Raises `UsageError` otherwise."""
    if not destination:
        return build_open_audience(room_context.room.grid_team_id)
    if destination.lower() != "here" or room_context.is_dm:
        raise UsageError(
            f"To let me use it in any channel, type `/memory share {fact.id}`. For just one, go to that channel "
            f"and type `/memory share {fact.id} here`."
        )
    return room_context.audience


async def _confirm_write(context: CommandContext, owner: Owner, write: Awaitable[Fact], message: str) -> Panel:
    """Await `write`, and return a panel with `message` and the stored fact. Raises `UsageError` if it is rejected.

    The panel also lists the facts that channels still use in place of the stored one.
    """
    try:
        fact = await write
    except FactRejectedError as error:
        raise UsageError(str(error)) from None
    view = await load_user_memory_view(context)
    owner_view = view.owner_views[owner]
    corrections = owner_view.private_corrections.items()
    outdated = [owner_view.fact_view.visible[fact_id] for fact_id, latest in corrections if latest.id == fact.id]
    rows = tuple(build_record_row(view, owner, record) for record in [fact, *outdated][:MAX_ROWS_PER_PANEL])
    return Panel(message, rows, (BACK_BUTTON,))
