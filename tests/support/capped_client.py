"""A script in which many members call Claude concurrently until a cap is reached. It prints the response count."""

import asyncio
import sys

from redis.asyncio import Redis

from bot.spending.caps import CapReachedError
from memory.domain.owner import Owner
from tests.support.claude_calls import call_claude, make_client, make_ledger


async def request_until_capped(claude, payer):
    response_count = 0
    try:
        while True:
            await call_claude(claude, payer=payer)
            response_count += 1
    except CapReachedError:
        return response_count


async def main(redis_url, claude_url, user_prefix, member_count, workspace_cap):
    async with (
        Redis.from_url(redis_url) as redis,
        make_client(claude_url, make_ledger(redis, workspace=float(workspace_cap))) as claude,
    ):
        payers = [Owner("slack", "T1", f"{user_prefix}{index}") for index in range(int(member_count))]
        response_counts = await asyncio.gather(*(request_until_capped(claude, payer) for payer in payers))
        sys.stdout.write(str(sum(response_counts)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
