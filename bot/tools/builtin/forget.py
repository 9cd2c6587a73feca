"""The `forget` tool. Claude can name only what this room may recall, and the result reveals nothing beyond that."""

import json
from datetime import timedelta

from pydantic import BaseModel, Field

from bot.actions.model import ForgetOffer
from bot.actions.receipts import build_receipt_panel, format_erased_counts
from bot.context.team_memory import list_team_facts, may_remove_team_fact
from bot.tools.definition import ToolContext, ToolError, tool
from bot.tools.offers import UNDELIVERED_PANEL_FOOTER, build_request_origin, offer_approval, send_private_panels
from memory.domain.audience import may_recall
from memory.domain.ids import RecordRef, get_short_turn_id
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, MemoryRecord
from memory.erasure.result import ErasureResult

FORGOTTEN_FOOTER = "Forgotten. I won't remember this request or my reply either."


class ForgetArgs(BaseModel):
    id: str = Field(description="Of a fact, an episode or one of their own messages.")


@tool(
    name="forget",
    description="Erase something for good, with its history, its message and the answers that reveal it. "
    "If it is not yet a fact, give the id of their message that said it.",
    args_model=ForgetArgs,
    activity="Forgetting",
    is_serial=True,
    timeout=timedelta(seconds=90),
)
async def forget_record(context: ToolContext, args: ForgetArgs) -> str:
    """Erase the user's record or message, or the team entry, whose id is `args.id`, or ask for approval to do so."""
    prompt_context, checkpoint = context.prompt_context, context.checkpoint
    owner, ref = await _find_own_record(context, args.id) or await _find_team_entry(context, args.id)
    if context.has_untrusted_input:
        offer = ForgetOffer(owner=owner, ref=ref, origin=build_request_origin(context))
        return await offer_approval(context, "forget", offer)

    # Set first, because even an erasure that is interrupted leaves this exchange naming what it erased.
    checkpoint.has_forgotten = True
    request_turn_ids = [message.id for message in prompt_context.user_messages]
    result = await context.deps.eraser.forget_record(
        prompt_context.owner, owner, ref, request_turn_ids=request_turn_ids
    )
    await prompt_context.guard.refresh_owner()
    checkpoint.footer_lines.append(FORGOTTEN_FOOTER)
    counts = format_erased_counts(result)
    is_delivered = await send_private_panels(
        context, [build_receipt_panel(result, f"Forgotten: {counts or 'nothing was left'}.")]
    )
    if result.withheld_items and not is_delivered:
        checkpoint.footer_lines.append(UNDELIVERED_PANEL_FOOTER)
    return _describe_result(context, result)


def _describe_result(context: ToolContext, result: ErasureResult) -> str:
    room_context = context.prompt_context.room_context
    siblings = [
        fact.text
        for fact in result.sibling_facts
        if fact.owner in room_context.recallable_owners
        and may_recall(fact.audience, reply_audience=room_context.audience)
    ]
    lines = ["Erased."]
    if siblings:
        lines.append(
            f"Still remembered from the same message: {json.dumps(siblings, ensure_ascii=False)}. Name it to them."
        )
    if not result.is_reviewed:
        lines.append("What else reveals it could not be checked.")
    if result.withheld_items or result.sibling_facts:
        lines.append("They are being shown related items privately, with Erase and Keep buttons.")
    return " ".join(lines)


async def _find_own_record(context: ToolContext, short_id: str) -> tuple[Owner, RecordRef] | None:
    """Return the user's fact, episode or message with `short_id`, if it may be recalled here or is in the prompt.

    Other records count as absent, so that guessing an id reveals nothing.
    """
    store, prompt_context = context.deps.memory_store, context.prompt_context
    for message in (*prompt_context.messages, *prompt_context.user_messages):
        if message.owner == str(prompt_context.owner) and get_short_turn_id(message.id) == short_id:
            return prompt_context.owner, message.ref
    for owner in prompt_context.room_context.recallable_owners:
        record: MemoryRecord | None = (
            (await store.load_records(owner, Fact, [short_id])).get(short_id)
            or (await store.load_records(owner, Episode, [short_id])).get(short_id)
            or await store.find_turn(owner, short_id)
        )
        if record and may_recall(record.audience, reply_audience=prompt_context.room_context.audience):
            return owner, record.ref
    return None


async def _find_team_entry(context: ToolContext, entry_id: str) -> tuple[Owner, RecordRef]:
    """Return the team entry `entry_id`. Raises `ToolError` if there is none here, or if the user may not remove it."""
    room_context = context.prompt_context.room_context
    entries = await list_team_facts(context.deps.memory_store, room_context)
    entry = next((entry for entry in entries if entry.id == entry_id), None)
    if entry is None:
        raise ToolError("Nothing has that id here. Use search_memory, or point them to `/memory forget`.")
    if not may_remove_team_fact(room_context, entry):
        raise ToolError("Only its author or an admin can remove that entry.")
    return room_context.owner.team_owner, entry.ref
