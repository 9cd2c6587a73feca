import asyncio
import signal

import pytest
from redis import exceptions

from bot.storage.autopipeline import AutoPipelineRedis
from tests.fakes.redis_servers import RedisServer


@pytest.fixture
async def client(redis_url):
    async with AutoPipelineRedis.from_url(redis_url) as client:
        yield client


async def test_concurrent_calls_are_batched_and_each_gets_its_own_reply(client):
    initial_read_count = (await client.info("stats"))["total_reads_processed"]
    replies = await asyncio.gather(*(client.echo(str(index)) for index in range(320)))
    assert replies == [b"%d" % index for index in range(320)]
    assert (await client.info("stats"))["total_reads_processed"] - initial_read_count < 20


async def test_one_callers_error_does_not_affect_other_callers(client):
    await client.set("text", "a", ex=60)
    server_error, encoding_error, pipeline_error, valid_reply = await asyncio.gather(
        client.incr("text"),
        client.echo("\ud800"),
        client.pipeline(transaction=False).incr("text").append("text", "b").execute(),
        client.getrange("text", 0, -1),
        return_exceptions=True,
    )
    assert isinstance(server_error, exceptions.ResponseError)
    assert isinstance(encoding_error, UnicodeEncodeError)
    assert isinstance(pipeline_error, exceptions.ResponseError)
    assert valid_reply == b"ab"


async def test_get_is_sent_ahead_of_pending_calls(client):
    await client.set("count", 0, ex=60)
    *_, get_reply = await asyncio.gather(*(client.incr("count") for _ in range(100)), client.get("count"))
    assert get_reply == b"0"


@pytest.mark.parametrize("iteration_count", range(1, 8))
async def test_the_reply_to_a_cancelled_call_is_discarded(client, iteration_count):
    await client.ping()
    cancelled_task, other_task = (asyncio.ensure_future(client.echo(word)) for word in ("theirs", "mine"))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    cancelled_task.cancel()
    assert (await other_task, await client.echo("next")) == (b"mine", b"next")


async def test_a_blocking_read_does_not_delay_other_calls(client):
    popped, _ = await asyncio.gather(client.blpop(["list"], 4), client.rpush("list", "item"))
    assert popped[1] == b"item"


async def test_calls_fail_while_the_server_is_down_and_are_not_resent(tmp_path):
    with RedisServer(tmp_path) as server:
        async with AutoPipelineRedis.from_url(server.url) as client:
            await client.ping()
            server.kill()
            failures = await asyncio.gather(*(client.incr("count") for _ in range(100)), return_exceptions=True)
            assert {type(failure) for failure in failures} == {exceptions.ConnectionError}
            server.start()
            assert await client.register_script("return redis.call('INCR', KEYS[1])")(["count"]) == 1


async def test_an_unresponsive_server_times_out_the_call_and_its_late_reply_is_discarded(tmp_path):
    with RedisServer(tmp_path) as server:
        async with AutoPipelineRedis.from_url(f"{server.url}?socket_timeout=0.5") as client:
            await client.ping()
            server.process.send_signal(signal.SIGSTOP)
            with pytest.raises(exceptions.TimeoutError):
                await client.echo("late")
            server.process.send_signal(signal.SIGCONT)
            assert await client.echo("next") == b"next"
