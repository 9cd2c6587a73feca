"""Builds index entries and embeds queries on worker threads, so that neither blocks the event loop."""

import asyncio
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TYPE_CHECKING

from memory.domain.records import Record
from memory.recall.embedding.loader import EncoderLoader
from memory.recall.embedding.vectors import Embedding
from memory.recall.index.entry import build_index_entry

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

TARGET_BATCH_CHARS = 8000
"""About 0.1 seconds of work, after which the thread is free for another caller's write."""
INDEX_THREAD_COUNT = min(os.cpu_count() or 1, 4)


class Indexer:
    def __init__(self, encoder_loader: EncoderLoader | None) -> None:
        self.encoder_loader = encoder_loader
        # Separate pools, so that a recall never queues behind a bulk import.
        self._record_executor = ThreadPoolExecutor(INDEX_THREAD_COUNT, "index", initializer=_lower_thread_priority)
        self._message_executor = ThreadPoolExecutor(1, "embed")
        self._pending_embeddings: set[asyncio.Future[Embedding]] = set()

    @property
    def encoder(self) -> Encoder | None:
        return self.encoder_loader.encoder if self.encoder_loader else None

    async def build_entries(self, records: Sequence[Record]) -> list[bytes]:
        """Return the index entry of each of `records`.

        This never waits for the model. Entries built before it has loaded have no vectors until they are reindexed.
        """
        entries: list[bytes] = []
        loop = asyncio.get_running_loop()
        batches = _split_into_batches(records)
        while next_batches := list(islice(batches, INDEX_THREAD_COUNT)):
            futures = (
                loop.run_in_executor(self._record_executor, _build_batch, batch, self.encoder) for batch in next_batches
            )
            entries += chain.from_iterable(await asyncio.gather(*futures))
        return entries

    @property
    def is_idle(self) -> bool:
        """Whether no message is being embedded."""
        return not self._pending_embeddings

    def embed_message(self, message: str, encoder: Encoder) -> asyncio.Future[Embedding]:
        """Start embedding `message` immediately, unless its embedding is cached, and return the future result."""
        loop = asyncio.get_running_loop()
        if cached := encoder.embedding_cache.get(message):
            future = loop.create_future()
            future.set_result(cached)
            return future
        future = loop.run_in_executor(self._message_executor, encoder.embed_text, message)
        self._pending_embeddings.add(future)
        future.add_done_callback(self._pending_embeddings.discard)
        time.sleep(0)  # Release the GIL, or the thread would start only once the event loop is idle.
        return future


def _lower_thread_priority() -> None:
    """Lower the calling thread's priority, so that the event loop runs first when every core is busy."""
    if sys.platform == "linux":  # On other systems, `nice` applies to the whole process.
        os.nice(10)


def _build_batch(records: Sequence[Record], encoder: Encoder | None) -> list[bytes]:
    return [build_index_entry(record, encoder) for record in records]


def _split_into_batches(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    start = batch_chars = 0
    for end, record in enumerate(records, 1):
        batch_chars += len(record.text)
        if batch_chars >= TARGET_BATCH_CHARS or end == len(records):
            yield records[start:end]
            start = end
            batch_chars = 0
