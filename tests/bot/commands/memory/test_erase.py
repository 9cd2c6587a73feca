"""`/memory forget` and `clear`."""

from tests.support.panels import get_command_line


async def test_forgetting_by_words_erases_nothing_until_a_match_is_selected(bot):
    for text in ("Keeps a walrus", "Plays the oboe"):
        await bot.run_command(f"memory remember {text}")
    [row] = (await bot.run_command("memory forget walrus")).rows
    assert len(await bot.list_facts()) == 2
    assert "Forgotten: 1 fact" in (await bot.run_command(row.buttons[0].command_line)).text
    assert list(await bot.list_facts()) == ["Plays the oboe"]
    assert "nothing was erased" in (await bot.run_command(row.buttons[0].command_line)).text


async def test_clear_requires_confirmation(bot):
    await bot.run_command("memory remember Keeps a walrus")
    confirmation_panel = await bot.run_command("memory clear")
    assert await bot.list_facts()
    result_panel = await bot.run_command(get_command_line(confirmation_panel.buttons, "Erase everything"))
    assert all(phrase in result_panel.text for phrase in ("1 fact", "chat itself", "backups", "Anthropic"))
    assert await bot.list_facts() == {}
