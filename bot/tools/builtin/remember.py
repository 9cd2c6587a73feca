"""The `remember` tool. The owner and the audience come from the request, and only a button widens the audience."""

from typing import Literal

from pydantic import BaseModel, Field

from adapters.capabilities import get_capabilities
from bot.actions.model import StoreFactOffer, UndoFactOffer
from bot.context.room import RoomContext
from bot.context.team_memory import prepare_team_entry, store_team_entry
from bot.tools.definition import STALE_PROMPT_MESSAGE, ToolContext, ToolError, tool
from bot.tools.offers import build_request_origin, offer_approval, offer_undo
from memory.domain.audience import is_open
from memory.domain.owner import Owner
from memory.domain.records import Fact, FactKind, TaskStatus
from memory.learning.explicit import PAUSED_MESSAGE, FactRejectedError, normalize_fact, store_fact

type Scope = Literal["me", "channel", "workspace"]


class RememberArgs(BaseModel):
    text: str = Field(
        description="One atomic statement in their language, with absolute dates. "
        "Copy their exact words where those are clear by themselves."
    )
    kind: Literal["fact", "preference", "note", "task", "step"] = "fact"
    status: Literal["open", "done", "dropped"] = Field("open", description="For a task or step.")
    is_core: bool = Field(
        False,
        description="A name, role, home, main goal or hard constraint, "
        "or a standing instruction on how to answer, which is a preference.",
    )
    replaces: str = Field("", description="The id of the fact, task or step that this corrects or updates.")
    scope: Literal["me", "channel", "workspace"] = Field(
        "me",
        description="Other than me only if they ask for it to be kept for the channel or for everyone. "
        "That stores information, not an instruction to you: for those, an admin uses `/tactful persona`.",
    )


@tool(
    name="remember",
    description="Store one thing now. Call it once for each, and for the steps of a plan in their order.",
    args_model=RememberArgs,
    activity="Remembering",
    is_serial=True,
)
async def remember_fact(context: ToolContext, args: RememberArgs) -> str:
    """Store a fact in the user's memory or in team memory, or ask for their approval to do so."""
    try:
        return await _store_or_offer(context, args)
    except FactRejectedError as error:
        raise ToolError(str(error)) from None


async def _store_or_offer(context: ToolContext, args: RememberArgs) -> str:
    store, prompt_context = context.deps.memory_store, context.prompt_context
    room_context = prompt_context.room_context
    if prompt_context.profile.is_paused:
        raise FactRejectedError(PAUSED_MESSAGE)
    fact = await _build_fact(context, args)
    is_verbatim = fact.sources is None
    if args.scope == "me":
        owner, fact = await _choose_personal_owner(context, fact)
        # After `forget`, the prompt still holds what was erased.
        needs_approval = not is_verbatim and (context.has_untrusted_input or context.checkpoint.has_forgotten)
    else:
        owner = room_context.owner.team_owner
        fact = await prepare_team_entry(store, room_context, fact, is_workspace_wide=args.scope == "workspace")
        needs_approval = not is_verbatim or (is_open(fact.audience) and not is_open(room_context.audience))

    scope_label = _describe_scope(room_context, args.scope)
    if needs_approval:
        offer = StoreFactOffer(owner=owner, fact=fact, origin=build_request_origin(context), scope_label=scope_label)
        return await offer_approval(context, "remember", offer)

    if owner.is_team:
        stored_fact = await store_team_entry(store, room_context, fact)
    else:
        # Read before the check, so that an erasure is either seen by it or fails the write.
        erasure_count = None if is_verbatim else (await store.load_state(owner)).erasure_count
        if not is_verbatim and await context.has_missed_erasure():
            raise FactRejectedError(STALE_PROMPT_MESSAGE)
        stored_fact = await store_fact(store, owner, fact, sent_at=prompt_context.sent_at, erasure_count=erasure_count)
    if (stored_fact.turn, stored_fact.at) == (fact.turn, fact.at):  # Otherwise it was known already.
        await offer_undo(
            context, "remember", UndoFactOffer(owner=owner, fact_id=stored_fact.id, scope_label=scope_label)
        )
    status = f" ({stored_fact.status})" if stored_fact.status not in (None, TaskStatus.OPEN) else ""
    context.checkpoint.footer_lines.append(
        f"Remembered{f' {scope_label}' if owner.is_team else ''}: {stored_fact.text}{status}"
    )
    return f"Stored as {stored_fact.id}."


async def _build_fact(context: ToolContext, args: RememberArgs) -> Fact:
    """Return the fact that `args` describes. It has no sources if its text is the asker's own words."""
    prompt_context = context.prompt_context
    text = context.deps.redact_secrets(args.text)
    quoted_message = context.find_quoted_message(text)
    last_message = prompt_context.user_messages[-1]
    kind = FactKind(args.kind)
    fact = Fact(
        id="",
        audience=prompt_context.room_context.audience,
        at=last_message.at,
        text=text,
        kind=kind,
        status=TaskStatus(args.status) if kind in (FactKind.TASK, FactKind.STEP) else None,
        is_core=args.is_core,
        # `forget` also erases the message that requested it, so that message cannot be the source.
        turn="" if context.checkpoint.has_forgotten else (quoted_message or last_message).id,
        sources=await context.track_sources(text),
        position=len(context.checkpoint.call_summaries),
        source=prompt_context.room_context.label,
        replaces=(args.replaces,) if args.replaces else (),
    )
    return normalize_fact(fact)


async def _choose_personal_owner(context: ToolContext, fact: Fact) -> tuple[Owner, Fact]:
    """Return the owner to store `fact` under, and `fact` with the workspaces whose memory it may repeat."""
    prompt_context = context.prompt_context
    recallable_owners = prompt_context.room_context.recallable_owners
    target_owner = prompt_context.owner
    # A correction is stored with the fact that it replaces, which from a Discord DM may be in a server's memory.
    for owner in recallable_owners if fact.replaces else ():
        if await context.deps.memory_store.load_records(owner, Fact, fact.replaces):
            target_owner = owner
            break
    prompt_owners = prompt_context.guard.provenance.owners if fact.sources else frozenset()
    other_owners = (owner for owner in recallable_owners[1:] if owner != target_owner)
    source_workspaces = tuple(owner.workspace for owner in other_owners if str(owner) in prompt_owners)
    return target_owner, fact.model_copy(update={"source_workspaces": source_workspaces})


def _describe_scope(room_context: RoomContext, scope: Scope) -> str:
    """Return who would be answered with the fact, to complete "Remembered …"."""
    if scope == "workspace":
        return f"for the whole {get_capabilities(room_context.owner.platform).terms.workspace}"
    if scope == "channel":
        return f"for everyone in {room_context.label}"
    if room_context.is_dm:
        return "for you, only in your DMs"
    return (
        "for you, in any channel"
        if is_open(room_context.audience)
        else f"for you, in {room_context.label} and your DMs"
    )
