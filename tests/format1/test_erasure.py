"""Erasure reaches everything that the released code stored."""

import json

import pytest

from tests.format1.platforms import get_message
from tests.format1.snapshot import DISCORD_ANA, DISCORD_DM_ANA, ENTRIES, RESTART_AT, SLACK_ANA, get_value
from tests.support.redis_scan import find_keys_containing
from tests.support.waiting import wait_until


async def list_present_words(redis, words):
    return [word for word in words if await find_keys_containing(redis, word)]


async def test_forget_erases_a_fact_with_its_source_message(start_bot, slack, redis):
    await start_bot(slack)
    [fact] = [json.loads(text) for text in get_value(f"{{{SLACK_ANA}}}:fact").values() if "Cormorant" in text]
    await slack.run_command(f"memory forget {fact['id']}")
    assert await list_present_words(redis, ["Cormorant", "Bluebird"]) == ["Bluebird"]
    assert float(await redis.get("tactful:{slack:T0TEAM}:last-erasure")) >= RESTART_AT.timestamp()


async def test_deleting_a_message_erases_the_records_derived_from_it(driver, start_bot, redis):
    async def is_erased():
        return not await find_keys_containing(redis, codename)

    codename = {"slack": "Bluebird", "discord": "Egret"}[driver.platform]
    await start_bot(driver)
    assert not await is_erased()
    await driver.delete_message(get_message(f"{driver.platform}_general"))
    await wait_until(is_erased)
    assert await find_keys_containing(redis, "Albatross")


@pytest.mark.parametrize(
    ("owners", "words"),
    [
        (
            [SLACK_ANA],
            "Albatross Bluebird Cormorant Dunlin Porto Tbilisi Caucasus lighthouse packing kiln Kestrel wombat orchids "
            "Warsaw tides",
        ),
        ([DISCORD_DM_ANA, DISCORD_ANA], "Egret Falcon axolotl ferry route.txt"),
    ],
    ids=["slack", "discord"],
)
async def test_clear_leaves_only_the_guard_counters(owners, words, restored_redis, run_cli):
    assert [word for word in words.split() if word not in json.dumps(ENTRIES)] == []
    await run_cli("memory", "erase", "--yes", owners[0])
    assert await list_present_words(restored_redis, [*words.split(), "oboe"]) == ["oboe"]
    for owner in owners:
        assert await restored_redis.keys(f"tactful:{{{owner}}}:*") == [f"tactful:{{{owner}}}:state".encode()]
