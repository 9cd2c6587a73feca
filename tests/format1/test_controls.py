"""Buttons and modals that were posted before the upgrade work through the real adapters."""

import json

from tests.format1.platforms import press_button, submit_modal
from tests.support.redis_scan import find_keys_containing

FACT_KEYWORDS = {"slack": "rooibos", "discord": "Falcon"}


async def assert_corrected(driver, run_cli, text):
    """Assert that a fact with `text` supersedes the fact that the recorded controls name."""
    records = map(json.loads, (await run_cli("memory", "export", driver.get_owner("ana", "dm"))).splitlines())
    facts = {record["id"]: record for record in records if record["tier"] == "fact"}
    [[superseded_id]] = [fact["replaces"] for fact in facts.values() if fact["text"] == text]
    assert FACT_KEYWORDS[driver.platform] in facts[superseded_id]["text"]


async def test_forget_button_erases_its_fact(driver, start_bot, redis):
    await start_bot(driver)
    assert await find_keys_containing(redis, FACT_KEYWORDS[driver.platform])
    await press_button(driver, "forget")
    assert await find_keys_containing(redis, FACT_KEYWORDS[driver.platform]) == []


async def test_edit_button_opens_a_modal(driver, start_bot, run_cli):
    await start_bot(driver)
    assert "Likes quinces" in (await press_button(driver, "edit", input_text="Likes quinces")).text
    await assert_corrected(driver, run_cli, "Likes quinces")


async def test_open_modal_is_submitted(driver, start_bot, run_cli):
    await start_bot(driver)
    assert "Likes medlars" in (await submit_modal(driver, "Likes medlars")).text
    await assert_corrected(driver, run_cli, "Likes medlars")
