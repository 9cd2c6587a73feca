import pytest

from memory.recall.index.indexer import Indexer
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from memory.store.memory_store import MemoryStore
from memory.store.search_index import CachedRevision
from tests.support.factories import ANA, BEN, FakeClock, get_default_retention, make_fact, make_turn

FACT = make_fact("Ana keeps bees")
TURN = make_turn("I bought a second hive")


@pytest.fixture
async def store(redis):
    store = MemoryStore(redis, Indexer(None), get_default_retention, FakeClock())
    await store.commit(ANA, ChangeSet(upserts=[FACT], renews_ttl=True))
    return store


async def test_the_change_log_lists_the_refs_written_since_a_revision(store):
    revision = await store.search_index.get_revision(ANA)
    assert await store.search_index.list_changes_since(ANA, revision) == []

    await store.commit(ANA, ChangeSet(upserts=[TURN], removed_refs=[FACT.ref]))

    [entry] = await store.search_index.list_changes_since(ANA, revision)
    assert entry.parse_refs() == [FACT.ref, TURN.ref]


async def test_a_revision_from_before_a_clear_requires_a_full_reload(store):
    revision = await store.search_index.get_revision(ANA)
    await store.commit(ANA, ChangeSet(clears_all=True, upserts=[TURN]))
    assert await store.search_index.list_changes_since(ANA, revision) is None


async def test_one_check_reports_on_each_copy_separately(store, redis):
    revision = await store.search_index.get_revision(ANA)
    await redis.unlink(OwnerKeys.for_owner(ANA).fact)
    with_expired_tier = CachedRevision(ANA, revision, ["fact"])
    copies = [with_expired_tier, CachedRevision(ANA, revision), CachedRevision(ANA), CachedRevision(BEN)]
    assert await store.search_index.check_revisions(copies) == [None, [], None, []]
