"""`/memory remember`, `edit` and `share`."""

from tests.support.bot_harness import make_learning_script, start_bot
from tests.support.panels import get_command_line


async def test_a_fact_typed_in_a_channel_has_the_dm_audience_until_it_is_shared(bot):
    confirmation = await bot.run_command("memory remember My birthday is 3 June", room="general")
    assert "3 June" not in await bot.capture_prompt("when is my birthday?", room="general")
    await bot.run_command(get_command_line(confirmation.rows[0].buttons, "Share"))
    assert "3 June" in await bot.capture_prompt("when is my birthday?", room="random")
    assert "3 June" not in await bot.capture_prompt("when is my birthday?", room="shared")
    assert "3 June" not in await bot.capture_prompt("when is Ana's birthday?", room="random", user="ben")


async def test_sharing_here_adds_only_that_room_to_the_original_one(bot, claude):
    claude.on_structured = make_learning_script({"3 June": "Birthday: the third of June"})
    await bot.send_message("my birthday is 3 June", room="secret")
    await bot.run_learning()
    await bot.run_command(f"memory share {(await bot.list_facts())['Birthday: the third of June']} here", room="board")
    for room, is_recalled in {"secret": True, "board": True, "general": False}.items():
        assert ("third of June" in await bot.capture_prompt("when is my birthday?", room=room)) is is_recalled


async def test_a_fact_shared_with_another_room_is_not_labeled_with_its_source_room(bot, claude):
    claude.on_structured = make_learning_script({"3 June": "Birthday: the third of June"})
    await bot.send_message("my birthday is 3 June", room="secret")
    await bot.run_learning()
    [fact_id] = (await bot.list_facts()).values()
    [row] = (await bot.run_command(f"memory share {fact_id} here", room="board")).rows
    assert "Only in this channel and your DMs" in row.detail
    audiences = {row.detail.split(" · ")[0] for row in (await bot.run_command("memory")).rows}
    assert audiences == {"Only in #secret and your DMs", "Only in one channel and your DMs"}


async def test_sharing_from_a_discord_dm_requires_a_server(redis_url, claude):
    async with start_bot(redis_url, claude, platform="discord") as bot:
        bot.servers = ("W1", "W2")
        confirmation = await bot.run_command("memory remember My birthday is 3 June")
        [select] = (await bot.run_command(get_command_line(confirmation.rows[0].buttons, "Share"))).selects
        assert "does not name" in (await bot.run_command(f"{select.command_line} W3")).text
        await bot.run_command(f"{select.command_line} server w2")
        for workspace, is_recalled in {"W1": False, "W2": True}.items():
            assert (
                "3 June" in await bot.capture_prompt("my birthday?", room="general", workspace=workspace)
            ) is is_recalled


async def test_an_edit_opens_a_modal_and_applies_only_to_dms(bot, claude):
    claude.on_structured = make_learning_script({"Lisbon": {"text": "Lives in Lisbon", "is_core": True}})
    await bot.send_message("I live in Lisbon", room="general")
    await bot.run_learning()
    fact_id = (await bot.list_facts())["Lives in Lisbon"]
    modal = (await bot.run_command(f"memory edit {fact_id}", room="general")).modal
    assert modal.initial_value == "Lives in Lisbon"
    await bot.run_command(f"{modal.command_line} Lives in Braga", room="general")
    assert list(await bot.list_facts()) == ["Lives in Braga", "Lives in Lisbon"]
    public_prompt = await bot.capture_prompt("hello", room="random")
    assert ("Lives in Lisbon" in public_prompt, "Braga" in public_prompt) == (True, False)
    assert "replaced by" in (await bot.run_command(f"memory edit {fact_id} Lives in Faro")).text


async def test_a_secret_typed_into_a_command_is_not_stored(bot):
    await bot.run_command("memory remember my key is sk-ant-" + "a1" * 20)
    assert list(await bot.list_facts()) == ["my key is [secret removed]"]
