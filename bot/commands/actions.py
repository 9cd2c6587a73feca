"""The Approve, Deny and Undo buttons. Each acts once, only for the member who asked, and only until it expires."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import structlog
from redis.exceptions import OutOfMemoryError

from adapters.contract.components import MAX_ROWS_PER_PANEL, Argument, Panel
from adapters.contract.events import MemberType, RoomKind
from bot.actions.model import (
    Action,
    ActionStatus,
    ForgetOffer,
    RequestOrigin,
    StoreFactOffer,
    UndoFactOffer,
    UndoOffer,
    UndoReminderOffer,
)
from bot.actions.panels import MAX_ACTIONS_PER_PANEL
from bot.actions.receipts import build_receipt_panel, format_erased_counts
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.context.room import RoomContext, has_same_readers, resolve_room_context
from bot.context.team_memory import may_remove_team_fact, prepare_team_entry, store_team_entry
from bot.tools.approvals import ApprovalDecision
from bot.workspaces.access import DenialReason
from memory.domain.audience import is_open
from memory.domain.ids import ConversationId
from memory.domain.records import Fact
from memory.learning.explicit import PAUSED_MESSAGE, FactRejectedError, store_fact
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError

EXPIRED_MESSAGE = (
    "That request has expired or was already answered, so this did not run anything. Ask me again if you still need it."
)
UNDO_EXPIRED_MESSAGE = "That was already undone, or it is too late to undo it. `/memory` shows what I have stored."

UNDO_LEARNING_TIMEOUT_SECONDS = 10
_CODE_ARGUMENT = Argument("code", "The code of the request", is_required=True)
_MESSAGES_BY_DECISION = {
    ApprovalDecision.APPROVED: "Approved. I'll answer where you asked.",
    ApprovalDecision.DENIED: "Denied. I won't run it.",
    ApprovalDecision.EXPIRED: EXPIRED_MESSAGE,
}

log = structlog.get_logger()


class _RetryableError(UsageError):
    """A check could not be made, so the button stays usable."""


@subcommand("approve", "Let me do what I asked your approval for", _CODE_ARGUMENT)
async def approve_action(context: CommandContext) -> Panel:
    action = await _find_action(context)
    if action is None:
        return await _decide_waiting_call(context, ApprovalDecision.APPROVED)
    return await _act_once(context, action, ActionStatus.PENDING, ActionStatus.DONE)


@subcommand("deny", "Stop me from doing what I asked your approval for", _CODE_ARGUMENT)
async def deny_action(context: CommandContext) -> Panel:
    action = await _find_action(context)
    if action is None:
        return await _decide_waiting_call(context, ApprovalDecision.DENIED)
    return await _act_once(context, action, ActionStatus.PENDING, ActionStatus.DENIED)


@subcommand("undo", "Undo what I just did for you", _CODE_ARGUMENT)
async def undo_action(context: CommandContext) -> Panel:
    action = await _find_action(context)
    if action is None:
        return Panel(UNDO_EXPIRED_MESSAGE)
    return await _act_once(context, action, ActionStatus.DONE, ActionStatus.UNDONE)


async def _find_action(context: CommandContext) -> Action | None:
    action = await context.deps.action_store.get_action(context.argument) if context.argument.isalnum() else None
    return action if action and action.may_decide(context.owner) else None


async def _decide_waiting_call(context: CommandContext, decision: ApprovalDecision) -> Panel:
    """Decide an MCP call or a web search, for which a reply is waiting."""
    recorded_decision = await context.deps.approval_store.submit_decision(context.argument, context.owner, decision)
    return Panel(_MESSAGES_BY_DECISION[recorded_decision])


async def _act_once(
    context: CommandContext, action: Action, old_status: ActionStatus, new_status: ActionStatus
) -> Panel:
    """Move `action` from `old_status` to `new_status`, if nobody has pressed one of its buttons before."""
    store = context.deps.action_store
    # Read before the offer is taken: an erasure either still finds the offer, or changes this counter.
    conversation = await context.deps.conversation_store.load_conversation(ConversationId.parse(action.conversation_id))
    offer = await store.take_offer(action) if action.status is old_status else None
    if offer is None:
        return Panel(UNDO_EXPIRED_MESSAGE if new_status is ActionStatus.UNDONE else EXPIRED_MESSAGE)
    try:
        if new_status is ActionStatus.DENIED:
            panel = Panel("Denied. I won't do it.")
        elif isinstance(offer, StoreFactOffer):
            fact = await _store_approved_fact(context, action, offer)
            if await context.deps.conversation_store.has_erasures_since(conversation):
                await context.deps.eraser.undo_fact(action.requester, offer.owner, fact.id)
                raise UsageError("Something in that conversation was just erased, so I did not store it. Ask me again.")
            panel = Panel(f"Remembered {offer.scope_label}.")
        else:
            panel = await _perform_offer(context, action, offer)
    except (UsageError, FactRejectedError) as error:
        if isinstance(error, _RetryableError):
            await store.put_offer(action, offer)
        else:
            await store.set_status(action, ActionStatus.FAILED)
        return await _add_open_rows(context, action, Panel(str(error)))
    except Exception:
        await store.put_offer(action, offer)
        raise
    await store.set_status(action, new_status)
    log.info("audit_action", tool=action.tool, status=new_status.value, owner=str(action.requester))
    return await _add_open_rows(context, action, panel)


async def _perform_offer(context: CommandContext, action: Action, offer: ForgetOffer | UndoOffer) -> Panel:
    deps = context.deps
    match offer:
        case ForgetOffer():
            if offer.owner.is_team:
                await _require_entry_removal_right(context, offer)
            result = await deps.eraser.forget_record(
                action.requester, offer.owner, offer.ref, request_turn_ids=action.turn_ids
            )
            return build_receipt_panel(result, f"Forgotten: {format_erased_counts(result) or 'nothing was left'}.")
        case UndoFactOffer():
            # Undoing a fact takes its message out of the learning queue.
            fact = (await deps.memory_store.load_records(offer.owner, Fact, [offer.fact_id])).get(offer.fact_id)
            if fact and deps.learner:
                with suppress(ModelUnavailableError, InvalidOutputError, TimeoutError, OutOfMemoryError):
                    await asyncio.wait_for(
                        deps.learner.learn_remainder(action.requester, fact), UNDO_LEARNING_TIMEOUT_SECONDS
                    )
            await deps.eraser.undo_fact(action.requester, offer.owner, offer.fact_id)
            return Panel("Undone. I no longer have that as a fact.")
        case UndoReminderOffer():
            was_pending = await deps.reminder_store.cancel_reminder(action.requester, offer.reminder_id)
            return Panel("Undone. The reminder is cancelled." if was_pending else "That reminder is already gone.")


async def _store_approved_fact(context: CommandContext, action: Action, offer: StoreFactOffer) -> Fact:
    """Check access and the audience again, and store the fact. Raises `UsageError` or `FactRejectedError`."""
    deps = context.deps
    room_context = await _fetch_current_context(context, offer.origin)
    admission = await deps.workspace_store.check_access(
        room_context.channel_ref, room_context.room, room_context.member
    )
    if isinstance(admission, DenialReason):
        raise UsageError(admission.text)
    if (await deps.memory_store.load_state(action.requester)).profile.is_paused:
        raise UsageError(PAUSED_MESSAGE)
    if not offer.owner.is_team:
        return await store_fact(deps.memory_store, offer.owner, offer.fact)
    entry = await prepare_team_entry(
        deps.memory_store, room_context, offer.fact, is_workspace_wide=is_open(offer.fact.audience)
    )
    if entry.audience != offer.fact.audience or not has_same_readers(room_context.room, offer.origin.room):
        raise UsageError("Who can read that channel has changed since you asked, so I did not store it. Ask me again.")
    return await store_team_entry(deps.memory_store, room_context, entry)


async def _require_entry_removal_right(context: CommandContext, offer: ForgetOffer) -> None:
    entries = await context.deps.memory_store.load_records(offer.owner, Fact, [offer.ref.id])
    room_context = await _fetch_current_context(context, offer.origin)
    if not all(may_remove_team_fact(room_context, entry) for entry in entries.values()):
        raise UsageError("Only its author or an admin can remove that from team memory. Ask one of them.")


async def _fetch_current_context(context: CommandContext, origin: RequestOrigin) -> RoomContext:
    """Return the room and the member of `origin` as they are now. Raises `_RetryableError` if a lookup fails."""
    adapter, channel_ref = context.deps.adapters[origin.channel_ref.platform], origin.channel_ref
    room = origin.room if origin.room.kind is RoomKind.DM else await adapter.fetch_room(channel_ref)
    member = context.command.author
    if context.command.channel_ref.workspace != channel_ref.workspace:
        member = await adapter.fetch_member(channel_ref, member)
    if member.member_type is MemberType.UNKNOWN or (
        room.kind is RoomKind.UNKNOWN and room.kind is not origin.room.kind
    ):
        raise _RetryableError("I could not check your access just now, so nothing has changed. Please try again.")
    return await resolve_room_context(context.deps.room_audience_store, channel_ref, room, member)


async def _add_open_rows(context: CommandContext, action: Action, panel: Panel) -> Panel:
    """Return `panel`, which replaces the one that was pressed, with the rows of that reply that still have buttons."""
    actions = await context.deps.action_store.list_conversation_actions(action.requester, action.conversation_id)
    rows = await context.deps.action_renderer.build_rows(each for each in actions if each.turn_ids == action.turn_ids)
    free_row_count = min(MAX_ACTIONS_PER_PANEL, MAX_ROWS_PER_PANEL - len(panel.rows))
    return replace(panel, rows=(*panel.rows, *rows[:free_row_count]))
