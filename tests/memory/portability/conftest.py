"""The store that the import and export tests use."""

import pytest

from memory.recall.index.indexer import Indexer
from memory.store.memory_store import MemoryStore
from tests.support.factories import FakeClock, get_default_retention


@pytest.fixture
def store(redis):
    return MemoryStore(redis, Indexer(None), get_default_retention, FakeClock())
