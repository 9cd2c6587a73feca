"""Runs the jobs that erase memory: message edits, message deletions and offboarding."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import batched

import structlog

from adapters.contract.protocols import Adapter, PlatformError
from bot.actions.receipts import build_receipt_panel
from bot.jobs.payloads import MessageChangeJob, OffboardingJob
from bot.jobs.producer import JobProducer
from bot.workspaces.store import WorkspaceSettingsStore
from memory.domain.ids import build_short_id
from memory.domain.owner import Owner, WorkspaceId
from memory.erasure.clearing import Clearer
from memory.erasure.eraser import Eraser
from memory.erasure.result import ErasureResult
from memory.erasure.withheld import WithheldItemFinder
from memory.store.memory_store import MemoryStore
from memory.store.message_index import MessageIndex

RETURN_THRESHOLD = timedelta(hours=1)
"""Activity this long after a departure means that the member or the workspace was reactivated."""
MAX_DELETIONS_PER_REVIEW = 100
"""About as many messages as one review can be shown in full."""

log = structlog.get_logger()


class ErasureJobHandler:
    def __init__(
        self,
        *,
        eraser: Eraser,
        memory_store: MemoryStore,
        workspace_store: WorkspaceSettingsStore,
        clearer: Clearer,
        withheld_item_finder: WithheldItemFinder,
        message_index: MessageIndex,
        adapters: Mapping[str, Adapter],
        job_producer: JobProducer,
        rewrite_aof: Callable[[], Awaitable[None]],
    ) -> None:
        self._eraser = eraser
        self._memory_store = memory_store
        self._workspace_store = workspace_store
        self._clearer = clearer
        self._withheld_item_finder = withheld_item_finder
        self._message_index = message_index
        self._adapters = adapters
        self._job_producer = job_producer
        self._rewrite_aof = rewrite_aof

    async def handle_message_change(self, job: MessageChangeJob) -> None:
        """Retract what came from a deleted message or from an edited message's old text."""
        if job.text is None:
            await self.handle_deletions(job.owner, [job.turn_id])
            return
        result = await self._eraser.apply_message_edit(
            job.owner, job.turn_id, job.text, job.audience, file_ids=job.file_ids
        )
        await self._job_producer.debounce_learning(job.owner)
        lines = [
            f"It no longer asks for your reminder for {reminder.detail}, so I cancelled that. Please ask me again."
            for reminder in result.cancelled_reminders
        ]
        if lines or result.withheld_items:
            await self._send_receipt(job.owner, result, " ".join(("You edited a message.", *lines)))

    async def handle_deletions(self, owner: Owner, turn_ids: Collection[str]) -> None:
        """Retract the deleted messages `turn_ids` of `owner`, and tell them if that leaves something to decide."""
        # The bot's own deletion of a surplus page is reported too, but that page has left the index by now.
        indexed_ids = await self._message_index.find_messages(owner.workspace_id, list(turn_ids))
        for batch in batched(indexed_ids, MAX_DELETIONS_PER_REVIEW, strict=False):
            result = await self._eraser.retract_messages(owner, batch)
            if result.withheld_items:
                await self._send_receipt(owner, result, "A message was deleted, so I erased it from your memory.")

    async def handle_withheld_notice(self, owner: Owner) -> None:
        if items := await self._withheld_item_finder.list_withheld_items([owner]):
            heading = "Another member erased something that I had used in a reply to you."
            await self._send_receipt(owner, ErasureResult(withheld_items=items), heading)

    async def _send_receipt(self, owner: Owner, result: ErasureResult, heading: str) -> None:
        """Send `result` to `owner` by DM. If that fails, `/memory` still lists what is withheld."""
        items = (*result.withheld_items, *result.cancelled_reminders)
        key = "erasure:" + build_short_id(*(f"{item.ref} {item.withheld_by}" for item in items))
        if adapter := self._adapters.get(owner.platform):
            with suppress(PlatformError):
                await adapter.send_direct_message(
                    owner.workspace, owner.user, build_receipt_panel(result, heading), key=key
                )

    async def handle_purge(self) -> None:
        await self._rewrite_aof()

    async def handle_offboarding(self, job: OffboardingJob) -> None:
        """Erase a deactivated member or an uninstalled workspace, unless it has been active again since."""
        workspace_id, left_at = WorkspaceId(job.platform, job.workspace), job.at.isoformat()
        member = Owner(job.platform, job.workspace, job.user) if job.user else None
        owners = [member] if member else await self._memory_store.owner_index.list_owners(workspace_id)
        # The event that would have cancelled this job is missed if no process was running at the time.
        if await self._has_later_activity(owners, job):
            log.info("offboarding_cancelled", subject=str(member or workspace_id))
        elif member:
            await self._clearer.clear_owner(member)
            log.info("audit_member_erased", owner=str(member), left_at=left_at)
        else:
            owner_count = await self._clearer.clear_workspace(workspace_id)
            await self._workspace_store.delete_settings(workspace_id)
            log.info("audit_workspace_erased", workspace_id=str(workspace_id), owner_count=owner_count, left_at=left_at)

    async def _has_later_activity(self, owners: Iterable[Owner], job: OffboardingJob) -> bool:
        for owner in owners:
            last_seen = (await self._memory_store.load_state(owner)).profile.last_seen
            if last_seen and last_seen > job.at + RETURN_THRESHOLD:
                return True
        return False
