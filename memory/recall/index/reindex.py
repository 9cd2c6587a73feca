"""Re-embeds, in the background, the records that were indexed without a model or with a different one."""

import asyncio
from collections.abc import Sequence
from itertools import batched

import structlog

from memory.domain.ids import format_record_ref
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER
from memory.recall.arrays import Array
from memory.recall.index.indexer import Indexer
from memory.recall.index.snapshot import Snapshot
from memory.store.memory_store import MemoryStore
from memory.store.search_index import STORAGE_ERRORS

MAX_RECORDS_PER_WRITE = 256

log = structlog.get_logger()


class Reindexer:
    """Runs at most one task for each owner, and reindexes one owner at a time."""

    def __init__(self, store: MemoryStore, indexer: Indexer) -> None:
        self._store = store
        self._indexer = indexer
        self._lock = asyncio.Lock()
        self._tasks: dict[Owner, asyncio.Task[None]] = {}

    def start_reindex(self, owner: Owner, snapshot: Snapshot) -> None:
        """Start reindexing the records in `snapshot` that lack vectors, unless `owner` already has a task."""
        if owner not in self._tasks:
            stale_refs_by_segment = [segment.refs[~segment.has_vector] for segment in snapshot.segments]
            task = self._tasks[owner] = asyncio.create_task(self._reindex_owner(owner, stale_refs_by_segment))
            task.add_done_callback(lambda _: self._tasks.pop(owner))

    def cancel_reindex(self, owner: Owner) -> None:
        if task := self._tasks.get(owner):
            task.cancel()

    async def wait_for_tasks(self) -> bool:
        """Wait for the current tasks to finish. Return False if there were none."""
        return bool(await asyncio.gather(*self._tasks.values()))

    async def close(self) -> None:
        """Cancel all tasks and wait for them to end."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _reindex_owner(self, owner: Owner, stale_refs_by_segment: Sequence[Array]) -> None:
        async with self._lock:
            refs = {ref.decode() for stale_refs in stale_refs_by_segment for ref in stale_refs.tolist()}
            try:
                for tier in sorted(RECORD_TYPES_BY_TIER):  # Turns, the largest tier, sort last.
                    prefix = format_record_ref(tier, "")
                    ids = [ref.removeprefix(prefix) for ref in refs if ref.startswith(prefix)]
                    for batch in batched(ids, MAX_RECORDS_PER_WRITE, strict=False):
                        await self._reindex_records(owner, tier, batch)
            except STORAGE_ERRORS as error:
                # The owner's next recall starts a new task.
                log.warning("reindex_failed", owner=str(owner), error=type(error).__name__)

    async def _reindex_records(self, owner: Owner, tier: str, ids: Sequence[str]) -> None:
        """Replace the entries of `ids`. A concurrently changed record is skipped; a missing one loses its entry."""
        serialized_records = await self._store.load_serialized_records(owner, tier, ids)
        records = [RECORD_TYPES_BY_TIER[tier].model_validate_json(text) for text in serialized_records if text]
        entries = iter(await self._indexer.build_entries(records))
        replacements = [
            (record_id, text, next(entries) if text else b"")
            for record_id, text in zip(ids, serialized_records, strict=True)
        ]
        await self._store.search_index.replace_entries(owner, tier, replacements)
