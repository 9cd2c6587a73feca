import asyncio
import shutil
import socket
import threading
import weakref

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from huggingface_hub import hf_hub_download
from structlog.testing import capture_logs

from memory.recall.embedding import loader
from memory.recall.embedding.loader import TOKENIZER_FILENAME, WEIGHTS_FILENAMES, EncoderLoader
from memory.recall.index.entry import ENTRY_HEADER
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from tests.support.factories import ANA, EMBEDDING_MODEL, make_turn
from tests.support.processes import CliProcessManager
from tests.support.waiting import wait_until

CLARINET_TURN = make_turn("I have played the clarinet for years")
SEMANTIC_QUERY = "which musical instrument do I know?"
SEARCH_INDEX_KEY = OwnerKeys.for_owner(ANA).search_index


def copy_model(directory):
    for name, target_name in [(WEIGHTS_FILENAMES[0], "model.onnx"), (TOKENIZER_FILENAME, TOKENIZER_FILENAME)]:
        shutil.copy(hf_hub_download(EMBEDDING_MODEL, name, local_files_only=True), directory / target_name)


async def load_model_tags(redis):
    return {ENTRY_HEADER.unpack_from(entry)[0] for entry in await redis.hvals(SEARCH_INDEX_KEY)}


async def wait_for_reindex_tasks():
    await asyncio.gather(*(task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_reindex_owner"))


async def test_a_cached_model_loads_without_the_network(embedder, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    assert await EncoderLoader(EMBEDDING_MODEL).wait_until_loaded()
    assert attempts == []


async def test_embedding_is_cached_only_while_referenced(embedder):
    embedding = embedder.encoder.embed_text(SEMANTIC_QUERY)
    assert embedder.encoder.embed_text(SEMANTIC_QUERY) is embedding
    reference = weakref.ref(embedding)
    del embedding
    assert reference() is None


async def test_default_model_is_detected_as_english_only(embedder):
    assert not embedder.encoder.is_multilingual


@pytest.mark.parametrize("contents", [{}, {"model.onnx": "junk", TOKENIZER_FILENAME: "junk"}])
async def test_load_failure_is_logged_and_lexical_recall_still_works(create_harness, tmp_path, contents):
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    failing_loader = EncoderLoader(str(tmp_path))
    with capture_logs() as logs:
        assert not await failing_loader.wait_until_loaded()
    assert "words only" in failing_loader.error_message
    assert [(entry["event"], entry["reason"]) for entry in logs] == [
        ("embedding_model_load_failed", failing_loader.error_message)
    ]
    harness = create_harness(failing_loader)
    await harness.put_records(CLARINET_TURN)
    assert await harness.find_records("clarinet") == [CLARINET_TURN]


async def test_unresponsive_hub_does_not_block_a_command(redis_url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        hub_environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_server.getsockname()[1]}",
            "HF_HUB_ETAG_TIMEOUT": 1,
        }
        cache_environment = {"HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0, "TACTFUL_EMBEDDING_MODEL": EMBEDDING_MODEL}
        async with CliProcessManager(tmp_path, REDIS_URL=redis_url, **hub_environment, **cache_environment) as tactful:
            result = await tactful.run("memory", "search", str(ANA), "clarinet")
    assert result.exit_code == 0
    assert "timed out), so recall matches words only" in result.stderr


async def test_hub_is_reached_with_a_timeout_too_large_for_a_socket(redis_url, tmp_path):
    async def reject_request(_request):
        return web.Response(status=403)

    async with RawTestServer(reject_request) as hub:
        environment = {
            "HF_ENDPOINT": f"http://localhost:{hub.port}",
            "HF_HUB_ETAG_TIMEOUT": 10**10,
            "HF_HUB_CACHE": tmp_path,
            "HF_HUB_OFFLINE": 0,
            "TACTFUL_EMBEDDING_MODEL": EMBEDDING_MODEL,
        }
        async with CliProcessManager(tmp_path, REDIS_URL=redis_url, **environment) as tactful:
            result = await tactful.run("memory", "search", str(ANA), "clarinet")
    assert "could not be loaded (403 Forbidden" in result.stderr


async def test_failed_load_is_retried(embedder, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "RETRY_SECONDS", 0)
    retrying_loader = EncoderLoader(str(tmp_path))
    assert not await retrying_loader.wait_until_loaded()
    copy_model(tmp_path)
    assert await retrying_loader.wait_until_loaded()
    assert (retrying_loader.error_message, retrying_loader.encoder.model_tag) == ("", embedder.encoder.model_tag)


async def test_slow_model_blocks_nothing_and_records_are_reindexed_once_it_loads(create_harness, embedder, monkeypatch):
    downloaded = threading.Event()
    monkeypatch.setattr(loader, "_create_encoder", lambda *_: downloaded.wait() and embedder.encoder)
    harness = create_harness(slow_loader := EncoderLoader(EMBEDDING_MODEL))
    try:
        await harness.put_records(CLARINET_TURN)
        assert await harness.find_records("clarinet") == [CLARINET_TURN]
        assert await harness.find_records(SEMANTIC_QUERY) == []
    finally:
        downloaded.set()
    assert await slow_loader.wait_until_loaded()
    await wait_until(lambda: harness.find_records(SEMANTIC_QUERY))


async def test_vectors_of_another_model_are_ignored_and_reindexed(create_harness, embedder, redis, monkeypatch):
    harness = create_harness(embedder)
    with monkeypatch.context() as patch:
        patch.setattr(embedder.encoder, "model_tag", 7)
        await harness.put_records(CLARINET_TURN)
    assert await load_model_tags(redis) == {7}
    assert await harness.find_records(SEMANTIC_QUERY) == []
    await wait_for_reindex_tasks()
    assert await load_model_tags(redis) == {embedder.encoder.model_tag}
    assert await harness.find_records(SEMANTIC_QUERY) == [CLARINET_TURN]


@pytest.mark.parametrize(
    "change",
    [
        ChangeSet(removed_refs=[CLARINET_TURN.ref]),
        ChangeSet(clears_all=True),
        ChangeSet(upserts=[CLARINET_TURN.model_copy(update={"text": "Edited"})]),
    ],
)
async def test_reindex_does_not_overwrite_a_concurrent_change(create_harness, embedder, redis, monkeypatch, change):
    writer = create_harness()
    harness = create_harness(embedder)
    await writer.put_records(CLARINET_TURN)
    build_entries = harness.indexer.build_entries
    expected = []

    async def commit_then_build_entries(records):
        await writer.store.commit(ANA, change)
        expected.append(await redis.hgetall(SEARCH_INDEX_KEY))
        return await build_entries(records)

    monkeypatch.setattr(harness.indexer, "build_entries", commit_then_build_entries)
    await harness.find_records("clarinet")
    await wait_for_reindex_tasks()
    assert [await redis.hgetall(SEARCH_INDEX_KEY)] == expected


async def test_reindex_removes_the_entries_of_expired_records(create_harness, embedder, redis):
    await create_harness().put_records(CLARINET_TURN)
    await redis.pexpire(OwnerKeys.for_owner(ANA).turn, 0)
    assert await create_harness(embedder).find_records("clarinet") == []
    await wait_for_reindex_tasks()
    assert not await redis.exists(SEARCH_INDEX_KEY)
