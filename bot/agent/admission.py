"""Decides whether a request is answered by Claude, and what its sender is told if not."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from adapters.capabilities import get_capabilities
from adapters.contract.events import Message, RoomKind
from bot.context.request import AgentRequest
from bot.jobs.producer import build_message_job_id
from bot.platform_state.threads import ThreadSubscriptionStore
from bot.spending.caps import CapReachedError
from bot.spending.ledger import Ledger
from bot.spending.rate_limit import RATE_LIMIT_WINDOW_SECONDS, MessageRateLimiter, NoticeDeduplicator
from bot.workspaces.access import Admission, DenialReason
from bot.workspaces.store import WorkspaceSettingsStore
from memory.clock import Clock
from memory.domain.owner import Owner
from memory.domain.records import MAX_TURN_CHARS

MAX_REPLY_ATTEMPTS = 6
"""A request that keeps failing or crashing the process is given up after this many attempts."""
DENIAL_NOTICE_TTL = timedelta(hours=1)
"""Short, because an admin may lift a rule and set it again, and silence would then look like a fault."""
UNSERVED_SERVER_NOTICE_TTL = timedelta(hours=24)

REPLY_FAILED_MESSAGE = "Something went wrong on my side, so I could not answer. Please send that again."
EMPTY_INPUT_MESSAGE = "I'm here. What would you like to ask or tell me?"
INPUT_TOO_LONG_MESSAGE = (
    f"That message is over my limit of {MAX_TURN_CHARS:,} characters. Send it in parts, or as a file."
)
UNSUBSCRIBED_MESSAGE = "I'll stay quiet here until someone mentions me."

_LEAVE_COMMAND_PATTERN = re.compile(
    r"(please )?(leave( (this|the) (thread|chat))?|stop replying|be quiet)(,? please)?[.!]*", re.IGNORECASE
)
"""Exact commands that work without a call to Claude. Any other wording reaches the `leave_thread` tool."""

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Rejection:
    text: str
    """The reply to post. Empty if the sender has been told recently."""


class AdmissionController:
    def __init__(
        self,
        *,
        workspace_store: WorkspaceSettingsStore,
        rate_limiter: MessageRateLimiter | None,
        notice_deduplicator: NoticeDeduplicator,
        thread_store: ThreadSubscriptionStore,
        ledger: Ledger,
        clock: Clock,
    ) -> None:
        """With no `rate_limiter`, any number of messages is admitted."""
        self._workspace_store = workspace_store
        self._rate_limiter = rate_limiter
        self._notice_deduplicator = notice_deduplicator
        self._thread_store = thread_store
        self._ledger = ledger
        self._clock = clock

    async def check_admission(self, request: AgentRequest) -> Admission | Rejection:
        """Apply the attempt limit, the access rules, the message rate and the size limits, in that order."""
        # An answer that is already paid for is worth more attempts at delivering it.
        if request.attempt > MAX_REPLY_ATTEMPTS * (2 if request.progress.has_checkpoint else 1):
            return Rejection(REPLY_FAILED_MESSAGE)
        message = request.last_message
        admission = await self._workspace_store.check_access(message.channel_ref, message.room, message.author)
        if isinstance(admission, DenialReason):
            return await self._reject_denied(request, admission)
        if rejection := await self._check_message_rate(request):
            return rejection
        if request.is_too_long:
            return Rejection(INPUT_TOO_LONG_MESSAGE)
        if not _has_content(message):
            return Rejection(EMPTY_INPUT_MESSAGE)
        if message.room.kind is not RoomKind.DM and _LEAVE_COMMAND_PATTERN.fullmatch(message.text):
            await self._thread_store.unsubscribe_thread(message.channel_ref)
            return Rejection(UNSUBSCRIBED_MESSAGE)
        await self._ledger.set_billing_workspace(request.owner, admission.billing_workspace)
        return admission

    async def reject_over_cap(self, request: AgentRequest, error: CapReachedError) -> Rejection:
        """Return the rejection for an admitted request that a spending cap has stopped."""
        return await self._reject_once(request, f"cap-{error.scope}", str(error), until=error.resets_at)

    async def _check_message_rate(self, request: AgentRequest) -> Rejection | None:
        if self._rate_limiter is None:
            return None
        for message in request.messages:
            if not await self._rate_limiter.try_acquire(request.owner, build_message_job_id(message)):
                until = self._clock() + timedelta(seconds=RATE_LIMIT_WINDOW_SECONDS)
                return await self._reject_once(request, "rate", self._rate_limiter.notice, until=until)
        return None

    async def _reject_denied(self, request: AgentRequest, denial: DenialReason) -> Rejection:
        reason = denial.code
        match denial:
            case DenialReason.UNKNOWN_MEMBER:
                return Rejection(denial.text)
            case DenialReason.UNSERVED_SERVER:
                # One notice for the whole server, however many of its members write.
                until = self._clock() + UNSERVED_SERVER_NOTICE_TTL
                recipient = request.owner.team_owner
                return await self._reject_once(request, reason, denial.text, until=until, recipient=recipient)
            case DenialReason.WRONG_CHANNEL:
                reason += f":{request.last_message.channel_ref.channel}"
        return await self._reject_once(request, reason, denial.text, until=self._clock() + DENIAL_NOTICE_TTL)

    async def _reject_once(
        self, request: AgentRequest, reason: str, text: str, *, until: datetime, recipient: Owner | None = None
    ) -> Rejection:
        """Return `text` for the first request that is rejected for `reason`, and a silent rejection until `until`."""
        is_first = await self._notice_deduplicator.claim_notice(
            recipient or request.owner, reason, build_message_job_id(request.last_message), until=until
        )
        log.info("message_rejected", reason=reason, owner=str(request.owner))
        # On a console a repeated notice disturbs nobody, and silence would look like a hang.
        is_console = get_capabilities(request.owner.platform).is_operator_console
        return Rejection(text if is_first or is_console else "")


def _has_content(message: Message) -> bool:
    """Return whether there is anything to answer. A bare mention in a thread or a reply asks about what precedes it."""
    is_in_thread = message.channel_ref.thread not in ("", message.id) and message.room.kind is not RoomKind.DM
    return bool(message.text or message.attachments or message.reply_to_id or is_in_thread)
