"""Team entries: who is shown them and when, and what removing one does to the answers that were shown it."""

import pytest

from adapters.contract.events import RoomKind
from memory.domain.records import Turn
from memory.store.keys import OwnerKeys
from tests.support.bot_harness import start_bot
from tests.support.factories import FakeClock
from tests.support.panels import check_panel_limits, get_row_id
from tests.support.privacy.steps import recall_all, send_with_reply
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import fail_reviews, list_reviewed_texts, list_withheld_texts, script_review
from tests.support.tool_calls import call_tool, click_button, is_pending, store_team_entry

ENTRY = "we deploy on Tuesdays"
QUESTION = "when do we deploy?"
BEN_IN_GENERAL = {"user": "ben", "room": "general"}
ADMIN_IN_GENERAL = {"user": "root", "room": "general"}
GUEST = frozenset({"guest"})


async def is_entry_recalled(bot, question=QUESTION, **options):
    return ENTRY in await bot.capture_prompt(question, **BEN_IN_GENERAL | options)


async def list_answers(bot, user):
    turns = await bot.services.memory_store.load_all_records(bot.get_owner(user), Turn)
    return {turn.text for turn in turns.values() if turn.role == "assistant"}


async def test_entry_is_recalled_for_any_member_only_in_its_room_and_only_when_relevant(bot):
    await store_team_entry(bot, ENTRY)
    assert f'"by": "Ana", "text": "{ENTRY}"' in await bot.capture_prompt(QUESTION, **BEN_IN_GENERAL)
    assert not await is_entry_recalled(bot, "what is a walrus?", user="cai")
    for room in ("random", "secret", "shared", "dm"):
        assert not await is_entry_recalled(bot, room=room)


async def test_workspace_entry_requires_an_admin_and_is_hidden_from_rooms_with_outsiders(bot):
    arguments = {"text": ENTRY, "scope": "workspace"}
    assert (await call_tool(bot, ENTRY, "remember", arguments, user="cai", room="general"))[1]["is_error"]
    await store_team_entry(bot, ENTRY, scope="workspace", user="root")
    for room, is_visible in {"general": True, "secret": True, "dm": True, "shared": False}.items():
        assert await is_entry_recalled(bot, room=room) is is_visible


async def test_pinned_entry_is_in_every_prompt_until_it_is_unpinned_and_only_admins_pin(bot):
    await store_team_entry(bot, ENTRY)
    panel = await bot.run_command("memory show team", **ADMIN_IN_GENERAL)
    check_panel_limits(panel)
    await click_button(bot, panel, "Pin", **BEN_IN_GENERAL)
    assert not await is_entry_recalled(bot, "hi")
    await click_button(bot, panel, "Pin", **ADMIN_IN_GENERAL)
    assert (await is_entry_recalled(bot, "hi"), await is_entry_recalled(bot, "hi", room="random")) == (True, False)
    await click_button(bot, await bot.run_command("memory show team", **ADMIN_IN_GENERAL), "Unpin", **ADMIN_IN_GENERAL)
    assert not await is_entry_recalled(bot, "hi")


async def test_pinning_is_refused_past_its_limit(bot):
    for letter in "abc":
        await store_team_entry(bot, letter * 400)
    rows = (await bot.run_command("memory show team", **ADMIN_IN_GENERAL)).rows
    texts = [(await bot.run_command(f"tactful pin {get_row_id(row)}", **ADMIN_IN_GENERAL)).text for row in rows]
    assert [text.startswith("Pinned") for text in texts] == [True, True, False]
    assert "1,200 characters" in texts[-1]


async def test_members_edit_unpins_their_entry(bot):
    message = await store_team_entry(bot, "we deploy on Tusedays")
    await click_button(bot, await bot.run_command("memory show team", **ADMIN_IN_GENERAL), "Pin", **ADMIN_IN_GENERAL)
    await bot.edit_message(message, message.text.replace("Tusedays", "Tuesdays"))
    assert (await is_entry_recalled(bot, "hi"), await is_entry_recalled(bot)) == (False, True)


async def test_admins_entry_changes_nothing_for_those_who_are_shown_it(bot):
    await store_team_entry(bot, ENTRY, scope="workspace", user="root")
    unrelated_message = await bot.send_message("I keep bees", user="root", room="general")
    await send_with_reply(bot, QUESTION, "On Tuesdays, like bees.", user="ben", thread="1")
    _, result = await call_tool(bot, "save that", "remember", {"text": "Deploys weekly"}, user="ben", thread="1")
    assert result["content"].startswith("Stored")
    script_review(bot.claude, "bees")
    await bot.delete_message(unrelated_message)
    assert await list_answers(bot, "ben") == {"On Tuesdays, like bees.", "Done"}


async def test_members_entry_is_untrusted_for_others_but_their_answers_are_stored(bot):
    await store_team_entry(bot, ENTRY)
    for user, is_untrusted in {"ana": False, "ben": True}.items():
        _, result = await call_tool(bot, QUESTION, "remember", {"text": "Likes Tuesdays"}, user=user, room="general")
        assert is_pending(result) is is_untrusted
    assert await list_answers(bot, "ben") == {"Done"}


@pytest.mark.parametrize(("user", "is_removed"), [("ben", False), ("ana", True), ("root", True)])
async def test_entry_is_removable_only_by_its_author_or_an_admin(bot, user, is_removed):
    await store_team_entry(bot, ENTRY)
    [row] = (await bot.run_command("memory show team", user=user, room="general")).rows
    assert ("by Ana" in row.detail, bool(row.buttons)) == (True, is_removed)
    await bot.run_command(f"memory forget {get_row_id(row)}", user=user, room="general")
    assert await is_entry_recalled(bot) is not is_removed
    # Only the author's own request erases what they wrote.
    assert (ENTRY in await recall_all(bot)) is (user != "ana")


@pytest.mark.parametrize("removal", ["clear", "delete", "forget"])
async def test_removing_an_entry_erases_other_members_answers_only_if_they_reveal_it(bot, claude, redis, removal):
    message = await store_team_entry(bot, ENTRY)
    await send_with_reply(bot, QUESTION, "On Tuesdays.", **BEN_IN_GENERAL)
    await send_with_reply(bot, "how do we deploy?", "With a script.", **BEN_IN_GENERAL)
    await send_with_reply(bot, "when is yoga?", "Tuesdays at noon.", user="cai", room="general")
    script_review(claude, "Tuesdays")
    if removal == "delete":
        await bot.delete_message(message)
    else:
        [row] = (await bot.run_command("memory show team", room="general")).rows
        await bot.run_command("memory clear confirm" if removal == "clear" else row.buttons[0].command_line)
    assert sorted(list_reviewed_texts(claude)) == ["On Tuesdays.", "With a script."]
    assert (await list_answers(bot, "ben"), await list_answers(bot, "cai")) == (
        {"With a script."},
        {"Tuesdays at noon."},
    )
    assert await find_keys_containing(redis, ENTRY) + await redis.keys("*:readers:*") == []


async def test_failed_review_of_a_removed_entry_is_left_to_each_reader(bot, claude):
    message = await store_team_entry(bot, ENTRY)
    await send_with_reply(bot, QUESTION, "On Tuesdays.", **BEN_IN_GENERAL)
    fail_reviews(claude, "Not JSON")
    await bot.delete_message(message)
    assert (await list_withheld_texts(bot), await list_withheld_texts(bot, "ben")) == ([], ["On Tuesdays."])
    assert "Tuesdays" not in await recall_all(bot, **BEN_IN_GENERAL)


async def test_reader_who_clears_their_memory_leaves_the_index(bot, redis):
    await store_team_entry(bot, ENTRY)
    assert await is_entry_recalled(bot)
    await bot.run_command("memory clear confirm", user="ben")
    assert await redis.keys("*:readers:*") == []


async def test_open_channels_entry_is_hidden_while_a_guest_is_there_and_returns_afterwards(bot):
    await store_team_entry(bot, ENTRY)
    await bot.change_room("general", external_ids=GUEST)
    assert not await is_entry_recalled(bot)
    await bot.change_room("general", external_ids=frozenset())
    assert await is_entry_recalled(bot)


@pytest.mark.parametrize("changes", [{"external_ids": GUEST}, {"kind": RoomKind.OPEN}])
@pytest.mark.parametrize("room", ["secret", "general"])
async def test_entry_that_was_stored_while_a_room_was_closed_is_hidden_once_it_widens(bot, room, changes):
    await bot.send_message("Hello", room=room)
    await bot.change_room(room, kind=RoomKind.CLOSED)
    await store_team_entry(bot, ENTRY, room=room)
    assert await is_entry_recalled(bot, room=room)
    await bot.change_room(room, **changes)
    assert not await is_entry_recalled(bot, room=room, user="cai")


@pytest.mark.parametrize(("question", "is_renewed"), [(QUESTION, True), ("hi", False)])
async def test_using_an_entry_restarts_the_retention_of_team_memory(redis_url, redis, claude, question, is_renewed):
    clock = FakeClock()
    async with start_bot(redis_url, claude, clock=clock) as bot:
        await store_team_entry(bot, ENTRY)
        fact_key = OwnerKeys.for_owner(bot.get_owner().team_owner).fact
        clock.advance(days=364)
        await redis.expire(fact_key, 86_400)
        await bot.send_message(question, **BEN_IN_GENERAL)
        assert (await redis.ttl(fact_key) > 364 * 86_400) is is_renewed
