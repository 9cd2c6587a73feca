"""Recall reads the stored index entries, audiences and conversations."""

import json

from tests.format1.snapshot import SLACK_ANA

QUESTION = "Which project codename did I choose?"
CODENAMES = ("Albatross", "Bluebird", "Cormorant", "Dunlin", "Egret", "Falcon")


def find_codenames(request):
    return {codename for codename in CODENAMES if f"Has the project codename {codename}" in request.text}


def find_mentions(request):
    return {codename for codename in CODENAMES if codename in request.text}


async def test_slack_recall_follows_the_stored_audiences(start_bot, slack, fetch_request):
    await start_bot(slack)
    expected_by_speaker_and_room = {
        ("ana", "general"): {"Bluebird"},
        ("ana", "secret"): {"Bluebird", "Cormorant"},
        ("ana", "partners"): {"Dunlin"},
        ("ana", "dm"): {"Albatross", "Bluebird", "Cormorant", "Dunlin"},
        ("ben", "secret"): set(),
    }
    for (user, room), expected in expected_by_speaker_and_room.items():
        request = await fetch_request(slack, QUESTION, user=user, room=room)
        assert find_codenames(request) == find_mentions(request) == expected, (user, room)
        # A dictated fact is in every prompt of its audience: one was shared, the other was corrected in a DM.
        assert ("rooibos" in request.text) == (user == "ana" and room != "partners"), (user, room)
        assert ("Łódź" in request.text) == (room == "dm"), (user, room)


async def test_discord_dm_recalls_the_server_but_not_the_reverse(start_bot, discord, fetch_request):
    await start_bot(discord)
    request = await fetch_request(discord, QUESTION, room="random")
    assert find_codenames(request) == find_mentions(request) == {"Egret"}
    assert find_codenames(await fetch_request(discord, QUESTION)) == {"Egret", "Falcon"}


async def test_prompt_has_the_stored_conversation_profile_and_team_entry(start_bot, slack, fetch_request):
    await start_bot(slack)
    request = await fetch_request(slack, "Where is the standup?")
    expected = {
        "rolling summary": "They talked about naming a lighthouse.",
        "conversation message": "Here is my packing list",
        "attachment": "snorkel and sunscreen",
        "summary": "Has been planning a trip to the Caucasus.",
        "open task": "Renew the passport for Tbilisi in Georgia",
        "time zone": "Europe/Warsaw",
        "style": "bullets",
        "team entry": "The standup is in the Kestrel room",
    }
    assert [name for name, text in expected.items() if text not in request.text] == []
    assert "Albatross" not in request.text  # Its message is covered by the rolling summary.


async def test_cli_search_finds_each_tier_and_marks_superseded_facts(restored_redis, run_cli):
    async def search_memory(owner, query):
        return json.loads(await run_cli("memory", "search", "--json", owner, query))["items"]

    assert {item["kind"] for item in await search_memory(SLACK_ANA, "Tbilisi")} == {"turn", "fact", "episode"}
    for text in ("Lives in Porto", "Keeps a ferret"):  # Superseded by a correction and by a tombstone.
        assert ["until" in item for item in await search_memory(SLACK_ANA, text) if item["text"] == text] == [True]
    assert await search_memory(SLACK_ANA, "theremin") == []
    # This index entry has embeddings, and its terms are found without the model.
    assert [item["text"] for item in await search_memory("slack:T0TEAM:U0ROOT", "saffron")] == ["Grows saffron"]
