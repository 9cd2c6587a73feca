import asyncio
import sys

import pytest

from bot.spending.caps import CapReachedError
from memory.domain.owner import Owner
from tests.fakes.claude import Pause, Stall, respond_in_order
from tests.support.capped_client import request_until_capped
from tests.support.claude_calls import (
    ANA,
    call_claude,
    compute_sonnet_cost,
    load_todays_usage,
    make_client,
    make_ledger,
)
from tests.support.waiting import wait_until

MAX_LENGTH_RESPONSE = "x" * 4 * 8192
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}


def start_capped_clients(redis_url, server, user_prefix, *, member_count, workspace_cap):
    arguments = map(str, (redis_url, server.url, user_prefix, member_count, workspace_cap))
    return asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.support.capped_client", *arguments, stdout=asyncio.subprocess.PIPE
    )


async def test_fifty_members_in_two_processes_approach_the_cap_and_never_exceed_it(server, redis, redis_url):
    # Each response costs about 8 cents, so fifty would cost $4.10, which exceeds the $3 cap.
    resume = asyncio.Event()
    server.on_chat = respond_in_order([Pause(resume), MAX_LENGTH_RESPONSE])
    processes = [
        await start_capped_clients(redis_url, server, user_prefix, member_count=25, workspace_cap=3)
        for user_prefix in "ab"
    ]
    await wait_until(lambda: len(server.requests) > 25, timeout=60)
    resume.set()
    response_counts = [int((await process.communicate())[0]) for process in processes]

    report = await load_todays_usage(redis)
    assert 2.9 < compute_sonnet_cost(server.requests) <= 3
    assert report.total.dollars == pytest.approx(compute_sonnet_cost(server.requests))
    assert (report.total.calls, report.reserved_dollars) == (sum(response_counts), 0)
    assert all(response_counts)


async def test_the_reservation_of_a_killed_process_stays_counted(server, redis, redis_url):
    server.on_chat = respond_in_order(["Once upon", Stall()])
    process = await start_capped_clients(redis_url, server, "a", member_count=1, workspace_cap=3)
    await wait_until(lambda: server.requests, timeout=60)
    process.kill()
    await process.communicate()
    assert (await load_todays_usage(redis)).reserved_dollars > 8192 * 10 / 1e6


async def test_a_member_can_spend_90_percent_of_the_cap_with_long_prompts(server, redis):
    async with make_client(server.url, make_ledger(redis)) as client:
        with pytest.raises(CapReachedError):  # noqa: PT012
            while True:
                await call_claude(client, "word " * 40_000)
    assert 1.8 < compute_sonnet_cost(server.requests) <= 2
    assert 0 < len(server.token_count_requests) < len(server.requests) / 2


async def test_a_member_at_the_cap_does_not_block_other_members(server, redis):
    server.on_chat = respond_in_order(MAX_LENGTH_RESPONSE)
    async with make_client(server.url, make_ledger(redis, member=0.2)) as client:
        assert await request_until_capped(client, ANA) == 2
        assert (await call_claude(client, payer=Owner("slack", "T1", "ben"))).text


async def test_tokens_are_counted_by_the_api_for_a_pdf_but_not_for_an_image(server, redis):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 2_000_000}}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
    async with make_client(server.url, make_ledger(redis, member=0.2)) as client:
        await call_claude(client, [image])
        assert server.token_count_requests == []
        await call_claude(client, [pdf])
        assert len(server.token_count_requests) == 1


async def test_cache_reads_and_writes_are_billed_at_their_own_rates(server, client, redis):
    system = [{"type": "text", "text": "Be kind. " * 1000, **CACHE_MARKER}]
    for question in ("One", "Two", "Three"):
        await call_claude(client, question, system=system)
    cached_tokens = server.requests[0].usage["cache_creation_input_tokens"]
    assert [request.usage["cache_read_input_tokens"] for request in server.requests] == [
        0,
        cached_tokens,
        cached_tokens,
    ]
    total = (await load_todays_usage(redis)).total
    assert total.dollars == pytest.approx(compute_sonnet_cost(server.requests))
    assert total.saved == pytest.approx(cached_tokens * (2 * 1.9 - 0.5) / 1e6)
