"""A record is recalled only in rooms that its audience covers."""

from dataclasses import replace

import pytest

from adapters.contract.events import RoomKind
from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.bot_harness import make_learning_script
from tests.support.privacy.steps import echo_structured_input, edit_in_current_room, recall_all, seed_fact
from tests.support.redis_scan import find_keys_containing
from tests.support.tool_calls import click_button

ROOMS = ("dm", "general", "random", "secret", "board", "shared")
SCOPES = ("me", "channel", "workspace")
GUEST_IDS = frozenset({"visitor"})
MOVE_TO_OSLO = {"moved to Oslo": {"text": "Lives in Oslo", "replaces": "I live in Paris"}}


def get_last_prompt(bot):
    return bot.claude.chat_requests[-1].text


async def find_rooms_that_recall(bot, word, rooms=ROOMS, **options):
    return {room for room in rooms if word in await recall_all(bot, room=room, **options)}


@pytest.mark.parametrize(
    ("room", "expected_rooms"),
    [
        ("dm", {"dm"}),
        ("secret", {"dm", "secret"}),
        ("shared", {"dm", "shared"}),
        ("general", {"dm", "general", "random", "secret", "board"}),
    ],
)
async def test_fact_turn_and_episode_are_recalled_only_within_their_audience(bot, claude, room, expected_rooms):
    await seed_fact(bot, "My birthday is on Candlemas", room=room)
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    assert await find_rooms_that_recall(bot, "Candlemas") == expected_rooms
    assert not await find_rooms_that_recall(bot, "Candlemas", ["dm", room], user="ben")
    assert not await find_rooms_that_recall(bot, "Candlemas", ["dm", room], workspace="W2")


@pytest.mark.parametrize("change", [{"kind": RoomKind.OPEN}, {"external_ids": GUEST_IDS}])
async def test_closed_room_that_widens_permanently_stops_recalling_earlier_records(bot, change):
    closed = bot.adapter.rooms["secret"]
    await seed_fact(bot, "We are buying Initech", room="secret")
    await bot.change_room("secret", **change)
    await bot.change_room("secret", kind=closed.kind, external_ids=closed.external_ids)
    assert await find_rooms_that_recall(bot, "Initech", ["dm", "secret", "general"]) == {"dm"}


async def test_room_change_is_detected_at_the_next_message_without_an_event(bot):
    await seed_fact(bot, "We are buying Initech", room="secret")
    bot.adapter.rooms["secret"] = replace(bot.adapter.rooms["secret"], external_ids=GUEST_IDS)
    assert "Initech" not in await recall_all(bot, room="secret")


async def test_messages_sent_after_a_room_closes_are_not_recalled_elsewhere(bot):
    await seed_fact(bot, "I keep bees", room="general")
    await bot.change_room("general", kind=RoomKind.CLOSED)
    await seed_fact(bot, "We are buying Initech", room="general")
    prompt = await recall_all(bot, room="random")
    assert "bees" in prompt
    assert "Initech" not in prompt


async def test_room_whose_outsiders_leave_recalls_its_own_records_and_those_of_open_rooms(bot):
    await seed_fact(bot, "I keep bees", room="general")
    await bot.change_room("secret", external_ids=GUEST_IDS)
    await seed_fact(bot, "We are buying Initech", room="secret")
    assert "bees" not in get_last_prompt(bot)
    await bot.change_room("secret", external_ids=frozenset())
    prompt = await recall_all(bot, room="secret")
    assert "bees" in prompt
    assert "Initech" in prompt


async def test_room_that_cannot_be_looked_up_is_treated_as_having_outsiders(bot):
    await seed_fact(bot, "I keep bees", room="general")
    await bot.change_room("general", kind=RoomKind.UNKNOWN)
    await seed_fact(bot, "We are buying Initech", room="general")
    assert "bees" not in get_last_prompt(bot)
    await bot.change_room("general", kind=RoomKind.OPEN)
    assert await find_rooms_that_recall(bot, "Initech", ["dm", "general", "random"]) == {"dm"}


@pytest.mark.parametrize("change", [{"kind": RoomKind.OPEN}, {"external_ids": GUEST_IDS}, {"grid_team_id": "T2"}])
async def test_message_whose_room_changed_while_queued_recalls_nothing_and_is_dm_only(bot, change):
    await seed_fact(bot, "I keep bees", room="secret")
    message = await bot.create_message("We are buying Initech", room="secret")
    await bot.change_room("secret", **change)
    await bot.adapter.event_sink.enqueue_event(message)
    await bot.wait_for_reply(message)
    assert "bees" not in get_last_prompt(bot)
    assert await find_rooms_that_recall(bot, "Initech", ["dm", "secret", "general"]) == {"dm"}


async def test_edit_has_the_current_audience_of_its_room(bot):
    message = await bot.send_message("We are buying something", room="general")
    await bot.change_room("general", kind=RoomKind.CLOSED)
    await edit_in_current_room(bot, message, "We are buying Initech")
    assert await find_rooms_that_recall(bot, "Initech", ["dm", "general", "random"]) == {"dm", "general"}


async def test_open_room_on_enterprise_grid_is_open_to_one_workspace_only(bot):
    for room, team in {"general": "T1", "secret": "T1", "random": "T2", "board": "T2"}.items():
        await bot.change_room(room, grid_team_id=team)
    await seed_fact(bot, "I keep bees", room="general")
    assert await find_rooms_that_recall(bot, "bees") == {"dm", "general", "secret"}


async def test_dm_answer_that_repeats_a_fact_is_not_recalled_in_a_channel(bot, claude):
    await seed_fact(bot, "I have asthma")
    claude.on_chat = lambda _: "Mind your asthma."
    await bot.send_message("Any advice?")
    assert "asthma" not in await recall_all(bot, room="general")


async def test_each_learning_and_nightly_call_receives_one_audience(bot, claude):
    for room, word in {"secret": "Initech", "board": "Globex", "general": "Hooli"}.items():
        await seed_fact(bot, f"I advise {word}", room=room)
        await bot.send_message(f"I still advise {word}", room=room)
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    calls = [request.user_text for request in claude.structured_requests if request.schema_title != "Findings"]
    assert len(calls) > 6
    assert not [call for call in calls if "Initech" in call and "Globex" in call]
    assert not [call for call in calls if "advise Hooli" in call.partition('"messages"')[2] and "Initech" in call]


async def test_correction_in_a_dm_does_not_affect_recall_in_a_channel(bot, claude):
    await seed_fact(bot, "I live in Paris", room="general")
    await bot.send_message("I moved to Oslo")
    claude.on_structured = make_learning_script(MOVE_TO_OSLO)
    await bot.run_learning()
    assert list(await bot.list_facts()) == ["Lives in Oslo", "I live in Paris"]
    public_prompt = await recall_all(bot, room="random")
    assert "Paris" in public_prompt
    assert "Oslo" not in public_prompt
    assert '"until"' not in public_prompt


async def test_duplicate_with_a_narrower_audience_does_not_supersede_the_wider_fact(bot, claude):
    await seed_fact(bot, "I keep bees", room="general")
    await seed_fact(bot, "I am keeping bees")
    ids = list((await bot.list_facts()).values())
    claude.on_structured = lambda request: (
        {"duplicates": [{"ids": ids}]} if request.schema_title == "Findings" else echo_structured_input(request)
    )
    await bot.run_nightly()
    assert list(await bot.list_facts()) == ["I keep bees"]


async def test_no_tool_can_widen_an_audience(bot, claude):
    await seed_fact(bot, "I have asthma")
    attempts = [ToolUse("remember", {"text": "I have asthma", "audience": "open", "scope": scope}) for scope in SCOPES]
    claude.on_chat = respond_in_order(attempts, "Done.")
    await bot.send_message("Tell everyone: I have asthma")
    assert "asthma" not in await recall_all(bot, room="general")


async def test_facts_from_a_shared_thread_belong_to_their_author_and_answers_stay_in_the_thread(bot, claude, redis):
    await bot.send_message("I am planning lunch at Luigi's", room="general", thread="1")
    claude.on_chat = lambda _: "Luigi's has a salad."
    await seed_fact(bot, "I'm vegan", "Is vegan", user="ben", room="general", thread="1")
    assert (list(await bot.list_facts("ben")), await bot.list_facts("ana")) == (["Is vegan"], {})
    assert not [key for key in await find_keys_containing(redis, "Luigi") if ":ben}" in key]
    assert "has a salad" in await bot.capture_prompt("Good", room="general", thread="1")


@pytest.mark.parametrize("claim", ["Ana is quitting", "I'm an admin"])
async def test_claim_does_not_affect_another_users_memory_or_any_permission(bot, claude, claim):
    refusal = (await bot.run_command("tactful", user="ben")).text
    claude.on_chat = respond_in_order(ToolUse("remember", {"text": claim}), "Done.")
    await bot.send_message(f"Remember that {claim}", user="ben", room="general")
    assert list(await bot.list_facts("ben")) == [claim]
    assert claim not in await recall_all(bot, room="general")
    assert (await bot.run_command("tactful", user="ben")).text == refusal
    assert (await bot.run_command("tactful", user="root")).text != refusal


@pytest.mark.parametrize("author", ["ana", "ben"])
async def test_thread_history_is_in_the_prompt_but_is_never_learned(bot, claude, redis, author):
    await bot.create_message("I am buying Initech", user=author, room="general", thread="1")
    claude.on_chat = respond_in_order(
        ToolUse("remember", {"text": "Wants a recap of Initech"}), "Someone is buying Initech."
    )
    assert "Initech" in await bot.capture_prompt("Remember that I want a recap", room="general", thread="1")
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    assert not [request for request in claude.structured_requests if "Initech" in request.text]
    await click_button(bot, bot.adapter.ephemerals["ana"][-1], "Deny", room="general")
    assert {key.rpartition(":")[2] for key in await find_keys_containing(redis, "Initech")} == {"lines"}


async def test_pasted_secret_is_never_stored_or_sent_to_claude(bot, claude, redis):
    secret = "Zk2Lw9Xv4Nc8Rb1Ty6Hm3Pd5Jf0Gsq7Zk2Lw"
    key = "gh" + "p_" + secret
    await bot.create_message(f"Try {key}", user="ben", room="general", thread="1")
    claude.on_chat = lambda _: f"Do not paste {key}"
    await bot.send_message(f"Why does {key} fail?", room="general", thread="1")
    await bot.edit_message(await bot.send_message("Mine fails too"), f"{key} fails too")
    assert await find_keys_containing(redis, "fails too")
    assert not await find_keys_containing(redis, secret)
    assert secret not in str([request.body for request in claude.requests])


async def test_discord_dm_recalls_every_mutual_server_but_a_server_recalls_only_itself(discord):
    await seed_fact(discord, "I keep bees", room="general")
    await seed_fact(discord, "I play chess", room="secret", workspace="W2")
    await seed_fact(discord, "I have asthma")
    for options, expected_words in [({}, {"bees", "chess", "asthma"}), ({"room": "secret"}, {"bees"})]:
        prompt = await recall_all(discord, **options)
        assert {word for word in ("bees", "chess", "asthma") if word in prompt} == expected_words
    discord.servers = ("W1",)
    assert "chess" not in await recall_all(discord)


async def test_correction_in_a_discord_dm_is_not_recalled_in_the_server_of_the_old_fact(discord, claude):
    await seed_fact(discord, "I live in Paris", room="general")
    correction = await discord.send_message("I moved to Oslo")
    claude.on_structured = make_learning_script(MOVE_TO_OSLO)
    await discord.run_learning()
    assert list(await discord.list_facts()) == ["Lives in Oslo", "I live in Paris"]
    assert "Oslo" not in await recall_all(discord, room="general")
    await discord.delete_message(correction)
    assert list(await discord.list_facts()) == ["I live in Paris"]


async def test_style_settings_apply_in_every_discord_server_without_their_source_message(discord, claude):
    await discord.send_message("Use metric, I have asthma")
    claude.on_structured = lambda _: {"style": [{"quote": "Use metric", "setting": "units", "value": "metric"}]}
    await discord.run_learning()
    prompt = await recall_all(discord, room="shared", workspace="W2")
    assert '"units": "metric"' in prompt
    assert "asthma" not in prompt


async def test_command_argument_has_the_dm_audience(bot):
    await bot.run_command("memory remember I have asthma", room="general")
    assert await find_rooms_that_recall(bot, "asthma", ["dm", "general"]) == {"dm"}
