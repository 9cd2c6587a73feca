"""Runs the nightly steps for one owner in order, and computes when the owner is next due."""

import asyncio
from dataclasses import replace
from datetime import datetime, timedelta

from memory.domain.owner import Owner
from memory.learning.learner import Learner, batch_turns
from memory.learning.summary_corrections import update_summary_corrections
from memory.llm.protocol import ModelUnavailableError, StructuredModel
from memory.nightly.context import ConcurrentModificationError, NightlyContext, NightlyResult
from memory.nightly.episodes import create_episodes
from memory.nightly.expiry import get_next_expiry, remove_expired_records
from memory.nightly.reconciliation import reconcile_facts
from memory.nightly.summaries import summarize_episodes
from memory.recall.retriever import Retriever
from memory.store.memory_store import MemoryStore

NIGHTLY_RETRY_PERIOD = timedelta(days=3)
"""Failed work is retried every night for this long after the owner's last message, and then with growing backoff."""
MAX_REDIS_CONCURRENCY = 2
"""More would be no faster, and would take the process's few connections from replies and the scheduler's lease."""


class NightlyJob:
    """Maintains owners' memory. If `model` is None it only removes expired records, and other work stays queued."""

    def __init__(self, store: MemoryStore, retriever: Retriever, model: StructuredModel | None) -> None:
        self.store = store
        self._retriever = retriever
        self._model = model
        self._redis_semaphore = asyncio.Semaphore(MAX_REDIS_CONCURRENCY)

    async def process_owner(
        self, owner: Owner, *, include_active: bool = False, dry_run: bool = False, uses_model: bool = True
    ) -> NightlyResult:
        """Run every step for `owner`. Each step commits separately, so it is safe to cancel this and run it again.

        Model errors are reported in the result, not raised. `include_active` treats every conversation as finished.
        With `dry_run`, nothing is written, and the model is called only for reconciliation.
        """
        context = NightlyContext(self.store, self._model if uses_model else None, owner, dry_run, self._redis_semaphore)
        async with self._redis_semaphore:
            # An owner whose steps are interrupted stays due.
            next_work_at: datetime | None = self.store.clock()
            unavailable_error = None
            try:
                await remove_expired_records(context)
                next_work_at = await self._run_model_steps(context, include_active=include_active)
            except ConcurrentModificationError:
                pass
            except ModelUnavailableError as error:
                unavailable_error = error
            finally:
                # Otherwise this process would keep caching text that the owner later erases through another process.
                self._retriever.evict_owner(owner)
            next_due_at = await self._get_next_due_time(context, next_work_at)
        return replace(context.result, unavailable_error=unavailable_error, next_due_at=next_due_at)

    async def _run_model_steps(self, context: NightlyContext, *, include_active: bool) -> datetime | None:
        """Run the steps that call the model. Return when they next have work, or None if only the owner can add any."""
        owner = context.owner
        if owner.is_team or (await self.store.load_state(owner)).profile.is_paused:
            return None
        try:
            await self._learn_pending_turns(context)
            await create_episodes(context, include_active=include_active)
            await summarize_episodes(context)
            next_prune_at = await reconcile_facts(context, self._retriever)
        finally:
            # This needs no model, so a summary is corrected even if a step above has failed.
            if not context.is_dry_run:
                await update_summary_corrections(self.store, owner)
        has_pending_work = await self.store.has_pending_work(owner)
        return self.store.clock() if has_pending_work or context.result.failures else next_prune_at

    async def _learn_pending_turns(self, context: NightlyContext) -> None:
        pending_turns = await self.store.load_unlearned_turns(context.owner, limit=0)
        if context.is_dry_run:
            context.result.change_counts["turns to learn from"] += len(pending_turns)
            return
        learner = Learner(self.store, self._retriever, model=context)
        for batch in batch_turns(pending_turns):
            if context.has_reached_failure_limit("learning"):
                return
            with context.capture_failure("learning"):
                context.result.change_counts["facts learned"] += await learner.learn_batch(context.owner, batch)

    async def _get_next_due_time(self, context: NightlyContext, next_work_at: datetime | None) -> datetime | None:
        """Return the earlier of `next_work_at` and the next expiry, or None if the owner has expired."""
        renewed_at = (await self.store.load_state(context.owner)).renewed_at
        if renewed_at is None:
            return None
        now = self.store.clock()
        idle_duration = now - renewed_at
        if context.result.failures and idle_duration > NIGHTLY_RETRY_PERIOD:
            next_work_at = now + idle_duration / 2
        next_expiry = await get_next_expiry(context, renewed_at)
        return max(now, min(next_expiry, next_work_at or next_expiry))
