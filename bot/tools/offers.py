"""Lets a tool offer the member a button: Approve for a change that it has not made, or Undo for one that it has."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from adapters.contract.components import Panel
from adapters.contract.protocols import PlatformError
from bot.actions.model import (
    APPROVAL_TTL,
    UNDO_TTL,
    Action,
    ActionStatus,
    ApprovalOffer,
    Offer,
    RequestOrigin,
    StoreFactOffer,
    UndoOffer,
)
from bot.tools.definition import STALE_PROMPT_MESSAGE, ToolContext, ToolError

PENDING_RESULT = (
    "pending: not done yet. They are being shown the exact change privately, with Approve and Deny buttons. "
    "Tell them so in a few words. Do not wait, and do not call it again."
)
APPROVAL_FOOTER = "Waiting for your approval. I've sent you the buttons privately."
UNDELIVERED_PANEL_FOOTER = "I could not reach you privately. Type /memory review to see what is waiting for you."


def build_request_origin(context: ToolContext) -> RequestOrigin:
    room_context = context.prompt_context.room_context
    return RequestOrigin(channel_ref=room_context.channel_ref, room=room_context.room, author=room_context.member)


async def offer_approval(context: ToolContext, tool_name: str, offer: ApprovalOffer) -> str:
    """Store `offer` for the member to approve later, and return the tool's result. Raises `ToolError`."""
    action = await _add_action(context, tool_name, offer, ActionStatus.PENDING)
    # Checked after the write: a concurrent erasure is either seen here or finds the offer.
    if isinstance(offer, StoreFactOffer) and await context.has_missed_erasure():
        await context.deps.action_store.discard_offer(action.code)
        raise ToolError(STALE_PROMPT_MESSAGE)
    context.checkpoint.footer_lines.append(APPROVAL_FOOTER)
    return PENDING_RESULT


async def offer_undo(context: ToolContext, tool_name: str, offer: UndoOffer) -> None:
    await _add_action(context, tool_name, offer, ActionStatus.DONE)


async def send_offered_buttons(context: ToolContext) -> None:
    """Show the member the buttons of this reply's actions, in as few panels as they fit."""
    deps, checkpoint = context.deps, context.checkpoint
    codes, checkpoint.action_codes = checkpoint.action_codes, []
    actions = [action for code in codes if (action := await deps.action_store.get_action(code))]
    is_delivered = await send_private_panels(context, await deps.action_renderer.build_panels(actions))
    if not is_delivered and APPROVAL_FOOTER in checkpoint.footer_lines:
        checkpoint.footer_lines = [line for line in checkpoint.footer_lines if line != APPROVAL_FOOTER]
        checkpoint.footer_lines.append(UNDELIVERED_PANEL_FOOTER)


async def send_private_panels(context: ToolContext, panels: Sequence[Panel]) -> bool:
    """Show `panels` only to the member who asked, and return whether the platform accepted them."""
    room_context = context.prompt_context.room_context
    with suppress(PlatformError):
        for panel in panels:
            await context.request.adapter.send_ephemeral(room_context.channel_ref, room_context.member.id, panel)
        return True
    return False


async def _add_action(context: ToolContext, tool_name: str, offer: Offer, status: ActionStatus) -> Action:
    prompt_context = context.prompt_context
    owner, last_message = prompt_context.owner, prompt_context.user_messages[-1]
    # The code is the same in every attempt at this reply, so that a crash offers nothing twice.
    identity = offer.model_dump_json(exclude={"origin": True, "fact": {"sources", "position"}})
    digest = hashlib.blake2b(f"{owner} {last_message.id} {identity}".encode(), digest_size=8)
    is_pending = status is ActionStatus.PENDING
    action = Action(
        code=digest.hexdigest(),
        tool=tool_name,
        requester=owner,
        conversation_id=str(prompt_context.conversation.id),
        turn_ids=tuple(message.id for message in prompt_context.user_messages),
        at=last_message.at,
        expires_at=context.deps.clock() + (APPROVAL_TTL if is_pending else UNDO_TTL),
        status=status,
        provenance=tuple(sorted(prompt_context.guard.provenance.owners - {str(owner)})) if is_pending else (),
    )
    await context.deps.action_store.add_action(action, offer)
    if action.code not in context.checkpoint.action_codes:
        context.checkpoint.action_codes.append(action.code)
    return action
