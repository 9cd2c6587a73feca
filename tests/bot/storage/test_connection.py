import asyncio
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from bot.errors import SetupError
from bot.inbox import Inbox, WorkerPool
from bot.settings import Settings
from bot.storage.connection import connect_redis, load_server_info, require_noeviction_policy
from memory.clock import utc_now
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.recall.index.indexer import Indexer
from memory.store.changes import ChangeSet, Preconditions
from memory.store.keys import FORMAT_VERSION_KEY, STORAGE_FORMAT_VERSION
from memory.store.memory_store import MemoryStore
from memory.store.message_index import MessageIndex, MessageLocation
from tests.fakes.redis_servers import RedisServer, find_free_ports, start_cluster, start_tls_server, wait_for_cluster
from tests.support.bot_harness import start_bot
from tests.support.factories import FakeClock, get_default_retention, make_turn
from tests.support.privacy.steps import THREAD, send_with_reply
from tests.support.processes import CliProcessManager
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import script_review
from tests.support.tool_calls import call_tool, click_button, get_last_panel
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    with start_tls_server(tmp_path_factory.mktemp("tls")) as url_and_certificate:
        yield url_and_certificate


@pytest.fixture(scope="module")
def cluster_nodes(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster_nodes:
        asyncio.run(wait_for_cluster(cluster_nodes))
        yield cluster_nodes


@pytest.fixture(params=["tls", "cluster"])
def settings(request):
    if request.param == "cluster":
        return Settings(redis_url=request.getfixturevalue("cluster_nodes")[0].url)
    url, certificate = request.getfixturevalue("tls_server")
    return Settings(redis_url=f"{url}?ssl_ca_certs={certificate}")


async def get_connect_error(url):
    with pytest.raises(SetupError) as exc_info:
        async with connect_redis(Settings(redis_url=url).redis_config):
            pass
    assert "hunter2" not in str(exc_info.value)
    return str(exc_info.value)


async def test_concurrent_calls_share_at_most_four_connections(settings):
    async with connect_redis(settings.redis_config) as redis:

        async def set_and_get(index):
            async with redis.pipeline() as pipeline:
                pipeline.set(f"{{{index}}}", index, ex=60)
                await pipeline.execute()
            return int(await redis.getdel(f"{{{index}}}"))

        assert await asyncio.gather(*map(set_and_get, range(300))) == list(range(300))
        for server_info in await load_server_info(redis):
            topology_connection_count = server_info["cluster_enabled"]
            assert server_info["connected_clients"] <= 4 + topology_connection_count


async def test_the_inbox_works_over_tls_and_on_a_cluster(settings):
    events = []

    async def handle_claim(claim):
        await claim.save_progress(draft="…")
        if claim.jobs[0].id == "stuck":
            events.append("started")
            await claim.cancelled.wait()
        events.extend(job.id for job in await claim.take_batch(2))

    async with connect_redis(settings.redis_config) as redis:
        inbox = Inbox(redis)
        pool_task = asyncio.create_task(WorkerPool(Inbox(redis), handle_claim, queues=["slack", "learn"]).run())
        for job_id in "abc":
            await inbox.put("slack:C1", job_id, "", owner="slack:T1:U1")
        await wait_until(lambda: events == list("abc"))
        await inbox.put("learn:U1", "stuck", "", owner="slack:T1:U2")
        await wait_until(lambda: "started" in events)
        assert (await inbox.get_stats("learn")).partition_count == 1
        assert await inbox.purge_owner_jobs("slack:T1:U2") == 1
        await wait_until(lambda: "stuck" in events)
        pool_task.cancel()
        await asyncio.wait([pool_task])


async def test_the_store_supports_many_owners_over_tls_and_on_a_cluster(settings):
    owners = [Owner("slack", "T9", f"U{index}") for index in range(12)]
    turn = make_turn("Hello")
    async with connect_redis(settings.redis_config) as redis:
        store = MemoryStore(redis, Indexer(None), get_default_retention, FakeClock())
        await asyncio.gather(*(store.record_activity(owner, "c1") for owner in owners))
        assert all(await asyncio.gather(*(store.commit(owner, ChangeSet(upserts=(turn,))) for owner in owners)))
        assert not await store.commit(owners[0], ChangeSet(removed_refs=(turn.ref,)), Preconditions(erasure_count=7))
        assert [await store.load_all_records(owner, Turn) for owner in owners] == [{turn.id: turn}] * len(owners)


async def test_the_message_index_removes_every_key_over_tls_and_on_a_cluster(settings):
    owner = Owner("slack", "T8", "U1")
    async with connect_redis(settings.redis_config) as redis:
        index = MessageIndex(redis)
        await index.register_messages({"C1:1": owner}, MessageLocation("C1", "1", "slack:T8:C1:1"), timedelta(days=1))
        assert await index.record_edit(owner.workspace_id, "C1:1", utc_now())
        assert await index.channel_index.list_turn_ids(owner.workspace_id, "C1", "1") == {"C1:1"}
        await index.remove_all_messages(owner)
        assert [key async for key in redis.scan_iter("*slack:T8*")] == []


async def test_the_chat_remembers_and_erases_over_tls_and_on_a_cluster(settings, tmp_path):
    question = "/as ana\nWhat is my tortoise called?\n"
    async with CliProcessManager(tmp_path, REDIS_URL=settings.redis_url.get_secret_value()) as tactful:
        await tactful.run("chat", stdin="/as ana\nMy tortoise is called Quillfeather.\n")
        result = await tactful.run("chat", stdin=f"{question}/memory clear confirm\n{question}")
    before, _, after = result.stdout.partition("Quillfeather")
    assert result.exit_code == 0
    assert "would be given this from memory" in before
    assert "would be given nothing from memory" in after
    assert "Quillfeather" not in after


async def test_approvals_and_reviews_across_members_work_on_a_cluster(cluster_nodes, claude):
    async with start_bot(cluster_nodes[0].url, claude) as bot:
        message = await bot.send_message("staging moved to pg-stage-03", **THREAD)
        arguments = {"text": "Staging is on pg-stage-03", "scope": "channel"}
        await call_tool(bot, "remember that", "remember", arguments, user="ben", **THREAD)
        await click_button(bot, get_last_panel(bot, "ben"), "Approve", user="ben", room="general")
        await send_with_reply(bot, "where is staging?", "On pg-stage-03.", user="root", room="general")
        script_review(claude, "pg-stage")
        await bot.delete_message(message)
        [notice] = bot.adapter.direct_messages["ben"].values()
        assert await find_keys_containing(bot.services.redis, "pg-stage") == ["tactful:{slack:W1:*team}:fact"]
        await click_button(bot, notice, "Erase", user="ben")
        assert not await find_keys_containing(bot.services.redis, "pg-stage")


async def test_a_self_signed_certificate_is_rejected_unless_verification_is_disabled(tls_server):
    assert "set TACTFUL_REDIS_VERIFY_TLS=false" in await get_connect_error(tls_server[0])
    async with connect_redis(Settings(redis_url=tls_server[0], redis_verify_tls=False).redis_config) as redis:
        assert await redis.ping()


async def test_a_plaintext_url_for_a_tls_server_suggests_rediss(tls_server):
    assert "rediss:// for TLS" in await get_connect_error(tls_server[0].replace("rediss:", "redis:"))


async def test_an_unreachable_server_a_wrong_password_and_an_invalid_url_have_distinct_errors(tmp_path):
    assert "cannot be reached" in await get_connect_error(f"redis://:hunter2@127.0.0.1:{find_free_ports(1)[0]}")
    with RedisServer(tmp_path, requirepass="right") as server:
        assert "rejected the username or password" in await get_connect_error(server.url.replace("//", "//:hunter2@"))
        assert "rejected the username or password" in await get_connect_error(server.url)
        assert "percent-encoded" in await get_connect_error(server.url.replace("//", "//:hunter2/x@"))


async def test_a_newer_storage_format_is_rejected_and_not_modified(redis, redis_url):
    async with connect_redis(Settings(redis_url=redis_url).redis_config):
        assert int(await redis.get(FORMAT_VERSION_KEY)) == STORAGE_FORMAT_VERSION
    await redis.incr(FORMAT_VERSION_KEY)
    assert "upgrade tactful" in await get_connect_error(redis_url)
    assert int(await redis.get(FORMAT_VERSION_KEY)) == STORAGE_FORMAT_VERSION + 1


async def test_a_cluster_with_one_evicting_node_is_rejected(cluster_nodes):
    async with connect_redis(Settings(redis_url=cluster_nodes[0].url).redis_config) as redis:
        await require_noeviction_policy(redis)
        last_node = redis.get_node("127.0.0.1", cluster_nodes[2].port)
        await redis.config_set("maxmemory-policy", "volatile-lru", target_nodes=last_node)
        with pytest.raises(SetupError, match=r"volatile-lru.*set maxmemory-policy to noeviction"):
            await require_noeviction_policy(redis)
        await redis.config_set("maxmemory-policy", "noeviction", target_nodes=last_node)


@pytest.mark.parametrize(
    ("lease_seconds", "expected_attempts"), [(60, [1, 1]), (0.2, [1, 2, 1])], ids=["brief", "past the lease"]
)
async def test_workers_survive_a_redis_restart(tmp_path, lease_seconds, expected_attempts):
    attempts = []
    cancelled_claims = []
    finish_allowed = asyncio.Event()

    async def handle_claim(claim):
        attempts.append(claim.attempt)
        try:
            await finish_allowed.wait()
        except asyncio.CancelledError:
            cancelled_claims.append(claim)
            raise

    with RedisServer(tmp_path, appendonly="yes", appendfsync="always") as server, capture_logs() as logs:
        async with connect_redis(Settings(redis_url=server.url).redis_config) as redis:
            inbox = Inbox(redis)
            for job_id in "ab":
                await inbox.put("slack:C1", job_id, "", owner="slack:T1:U1")
            pool = WorkerPool(inbox, handle_claim, queues=["slack"], lease_ttl=timedelta(seconds=lease_seconds))
            pool_task = asyncio.create_task(pool.run())
            await wait_until(lambda: attempts)

            server.kill()
            await wait_until(lambda: logs and (cancelled_claims or lease_seconds == 60))
            server.start()
            finish_allowed.set()

            await wait_until(lambda: len(attempts) == len(expected_attempts))
            await pool.drain(10)
            await pool_task
            assert (attempts, (await inbox.get_stats()).partition_count) == (expected_attempts, 0)
