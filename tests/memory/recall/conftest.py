from dataclasses import dataclass

import pytest

from memory.domain.audience import DM
from memory.recall.index.indexer import Indexer
from memory.recall.query import Query, RecallScope
from memory.recall.retriever import Retriever
from memory.store.changes import ChangeSet
from memory.store.memory_store import MemoryStore
from tests.support.factories import ANA, FakeClock, get_default_retention


@dataclass
class RecallHarness:
    """The memory components of one process. Two harnesses share only Redis and the clock."""

    store: MemoryStore
    retriever: Retriever
    indexer: Indexer

    async def put_records(self, *records, owner=ANA):
        await self.store.commit(owner, ChangeSet(upserts=records, renews_ttl=True))

    async def remove_records(self, *records, owner=ANA):
        await self.store.commit(owner, ChangeSet(removed_refs=[record.ref for record in records]))

    async def run_query(self, text, *, reply_audience=DM, owner=ANA, **options):
        return await self.retriever.recall_records([RecallScope(owner, reply_audience)], Query(text, **options))

    async def find_records(self, text, **options):
        return [hit.record for hit in (await self.run_query(text, **options)).hits]


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def create_harness(redis, clock):
    harnesses = []

    def create_harness(embedder=None, **options):
        indexer = Indexer(embedder)
        store = MemoryStore(redis, indexer, get_default_retention, clock)
        harnesses.append(RecallHarness(store, Retriever(store, indexer, **options), indexer))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        await harness.retriever.close()


@pytest.fixture(params=["hybrid", "lexical"])
def harness(request, create_harness):
    return create_harness(request.getfixturevalue("embedder") if request.param == "hybrid" else None)
