"""`/memory show ID`, `search` and `export`."""

import json

from memory.domain.audience import DM
from memory.domain.records import Episode
from memory.store.changes import ChangeSet
from tests.support.bot_harness import make_learning_script, start_bot
from tests.support.factories import START_TIME, FakeClock
from tests.support.panels import get_row_id


async def test_the_details_of_a_fact_include_its_source_audience_and_expiry(redis_url, claude):
    claude.on_structured = make_learning_script({"green tea": {"text": "Likes green tea", "kind": "preference"}})
    async with start_bot(redis_url, claude, clock=FakeClock()) as bot:
        await bot.send_message("I like green tea", room="secret")
        await bot.run_learning()
        fact_id = (await bot.list_facts())["Likes green tea"]
        [row] = (await bot.run_command(f"memory show {fact_id}")).rows
    assert row.text == "Likes green tea"
    assert row.detail.splitlines() == [
        f"Preference · Only in #secret and your DMs · 1 Mar 2027 · ID {fact_id}",
        "From #secret",
        "Kept until 29 Feb 2028, or longer if we talk again",
    ]


async def test_messages_and_episodes_have_details_that_only_their_owner_sees(redis_url, claude):
    episode = Episode(
        id="234567", audience=DM, at=START_TIME, started_at=START_TIME, conversation="c", goal="Plan", outcome="a trip"
    )
    async with start_bot(redis_url, claude, clock=FakeClock()) as bot:
        await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=[episode], renews_ttl=True))
        await bot.send_message("I like green tea", room="general")
        lines = [f"memory show {get_row_id(row)}" for row in (await bot.run_command("memory")).rows]
        [message_row], [episode_row] = [(await bot.run_command(line)).rows for line in lines]
        assert [(await bot.run_command(line, user="ben")).rows for line in lines] == [(), ()]
    assert message_row.detail.splitlines()[1:3] == ["From #general", "Kept until 30 May 2027"]
    assert episode_row.detail.startswith("Past conversation · Only in your DMs")


async def test_the_details_of_a_corrected_fact_list_its_earlier_versions(bot):
    original_id = get_row_id((await bot.run_command("memory remember Lives in Lisbon")).rows[0])
    correction_id = get_row_id((await bot.run_command(f"memory edit {original_id} Lives in Braga")).rows[0])
    rows = (await bot.run_command(f"memory show {correction_id}")).rows
    assert [(row.heading, row.text) for row in rows] == [
        ("", "Lives in Braga"),
        ("Earlier versions", "Lives in Lisbon"),
    ]
    [original_row] = (await bot.run_command(f"memory show {original_id}")).rows
    assert original_row.detail.startswith("Replaced on ")
    assert [button.label for button in original_row.buttons] == ["Forget"]


async def test_another_members_fact_id_is_not_found(bot):
    await bot.run_command("memory remember Keeps a walrus")
    fact_id = (await bot.list_facts())["Keeps a walrus"]
    for line in (f"show {fact_id}", f"edit {fact_id} Keeps bees", f"share {fact_id}", f"forget {fact_id}"):
        assert "walrus" not in repr(await bot.run_command(f"memory {line}", user="ben"))
    assert await bot.list_facts() == {"Keeps a walrus": fact_id}


async def test_export_contains_only_the_members_own_memory(bot):
    await bot.send_message("I keep a walrus")
    await bot.send_message("I keep bees", user="ben")
    text = (await bot.run_command("memory export", room="general")).file.content.decode()
    assert "I keep a walrus" in [json.loads(line).get("text") for line in text.splitlines()]
    assert "bees" not in text
