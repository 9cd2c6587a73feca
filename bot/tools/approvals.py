"""Asks the user to approve a call that sends data out, and waits for the decision.

Requests and decisions are stored in Redis, because any process may receive the button press. They hold no message text.
"""

import asyncio
import hashlib
import json
import time
from datetime import timedelta
from enum import StrEnum

import structlog
from pydantic_core import to_json
from redis.asyncio import Redis

from adapters.contract.components import Button, File, Panel, PanelRow
from adapters.contract.protocols import PlatformError
from bot.context.builder import PromptContext
from bot.formatting import escape_unprintable, format_count
from bot.llm.responses import Json
from bot.tools.definition import ToolContext, ToolError
from memory.domain.owner import Owner

POLL_INTERVAL_SECONDS = 0.2
"""Decisions are polled because a blocking read would hold one of the process's few connections per request."""
DECISION_TTL = timedelta(minutes=15)
"""Long enough for the next attempt to find the decision, and too short to act on it after an outage."""
MAX_DISPLAYED_ARGUMENT_CHARS = 2500
"""Longer arguments are also attached in full as a file."""

log = structlog.get_logger()


class ApprovalDecision(StrEnum):
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"


class ApprovalStore:
    """Approval requests and their decisions. `code` identifies one tool call."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def create_request(self, code: str, requester: Owner, timeout: timedelta) -> None:
        await self._redis.set(_build_requester_key(code), str(requester), px=timeout)

    async def get_decision(self, code: str) -> ApprovalDecision | None:
        stored = await self._redis.get(_build_decision_key(code))
        return ApprovalDecision(_decode_value(stored)) if stored else None

    async def wait_for_decision(self, code: str, timeout: timedelta) -> ApprovalDecision:
        """Return the decision once there is one. After `timeout`, record that the request has expired."""
        deadline = time.monotonic() + timeout.total_seconds()
        while time.monotonic() < deadline:
            if decision := await self.get_decision(code):
                return decision
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        return await self.set_decision_if_absent(code, ApprovalDecision.EXPIRED)

    async def submit_decision(self, code: str, submitter: Owner, decision: ApprovalDecision) -> ApprovalDecision:
        """Record `decision` and return the one in effect. Return `EXPIRED` unless `submitter` is the requester."""
        stored = await self._redis.get(_build_requester_key(code))
        requester = Owner.parse(_decode_value(stored)) if stored else None
        # On Discord the panel is a DM, so its buttons run outside the server where the message was sent.
        if requester is None or submitter not in (requester, requester.dm_owner):
            return ApprovalDecision.EXPIRED
        return await self.set_decision_if_absent(code, decision)

    async def set_decision_if_absent(self, code: str, decision: ApprovalDecision) -> ApprovalDecision:
        """Record `decision` unless there already is one, and return the one in effect."""
        existing = await self._redis.set(_build_decision_key(code), decision.value, px=DECISION_TTL, nx=True, get=True)
        return ApprovalDecision(_decode_value(existing)) if existing else decision


class ApprovalRequester:
    def __init__(self, store: ApprovalStore, timeout: timedelta) -> None:
        self._store = store
        self._timeout = timeout

    async def request_approval(self, context: ToolContext, call: Json, reason: str) -> None:
        """Return once the user has approved exactly this `call`, and otherwise raise `ToolError`.

        A decision that was made during an earlier attempt counts, and the user is not asked again.
        """
        checkpoint = context.checkpoint
        code = _build_approval_code(context.prompt_context, call)
        if checkpoint.is_approval_unavailable:
            decision = ApprovalDecision.EXPIRED
        else:
            decision = await self._store.get_decision(code) or await self._ask_user(context, call, reason, code)
        log.info(
            "audit_tool_approval", decision=decision.value, owner=str(context.prompt_context.owner), tool=call["name"]
        )
        if decision is ApprovalDecision.DENIED:
            raise ToolError("Not run: they denied it. Do not try it again in another form.")
        if decision is ApprovalDecision.EXPIRED:
            checkpoint.is_approval_unavailable = True
            checkpoint.footer_lines.append(
                f"I did not run {call['name']}, because it was not approved in time. Ask me again to retry."
            )
            raise ToolError("Not run: it needs their approval, which did not come in time.")

    async def _ask_user(self, context: ToolContext, call: Json, reason: str, code: str) -> ApprovalDecision:
        """Send the approval panel and return the decision. Raises `ToolError` if the panel cannot be delivered."""
        room_context = context.prompt_context.room_context
        await self._store.create_request(code, room_context.owner, self._timeout)
        try:
            panel = _build_approval_panel(call, reason, code, room_context.label, self._timeout)
            await context.request.adapter.send_ephemeral(room_context.channel_ref, room_context.owner.user, panel)
            return await self._store.wait_for_decision(code, self._timeout)
        except PlatformError:
            context.checkpoint.is_approval_unavailable = True
            context.checkpoint.footer_lines.append(
                "I could not reach you privately to ask for approval. Allow DMs from me, then ask again."
            )
            raise ToolError("Not run: it needs their approval, and they could not be asked.") from None
        finally:
            if context.request.cancelled.is_set():
                await self._store.set_decision_if_absent(code, ApprovalDecision.EXPIRED)


def _build_approval_code(prompt_context: PromptContext, call: Json) -> str:
    """Return a code that is the same in every attempt. It is stored, so its inputs must not change."""
    inputs = (str(prompt_context.owner), prompt_context.user_messages[-1].id, call["id"], call["name"], call["input"])
    return hashlib.blake2b(to_json(inputs), digest_size=8).hexdigest()


def _build_approval_panel(call: Json, reason: str, code: str, room_label: str, timeout: timedelta) -> Panel:
    arguments = escape_unprintable(json.dumps(call["input"], ensure_ascii=False, indent=2))
    is_truncated = len(arguments) > MAX_DISPLAYED_ARGUMENT_CHARS
    caption = (
        "This is only the start of what I would send it. Read the rest in the file before you approve."
        if is_truncated
        else "This is what I would send it:"
    )
    minutes = max(1, round(timeout / timedelta(minutes=1)))
    detail = f"For your message in {room_label} · Expires in {format_count(minutes, 'minute')}"
    return Panel(
        f"**May I run** `{call['name']}`**?** {reason}\n{caption}",
        rows=(PanelRow(arguments[:MAX_DISPLAYED_ARGUMENT_CHARS], detail),),
        buttons=(Button("Approve", f"memory approve {code}"), Button("Deny", f"memory deny {code}", is_danger=True)),
        file=File("arguments.json", arguments.encode()) if is_truncated else None,
        blocks_reply=True,
    )


def _build_requester_key(code: str) -> str:
    return f"tactful:approval:{code}:asker"


def _build_decision_key(code: str) -> str:
    return f"tactful:approval:{code}:verdict"


def _decode_value(stored: object) -> str:
    assert isinstance(stored, bytes)
    return stored.decode()
