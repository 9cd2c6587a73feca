"""The command table, and the responses to malformed commands."""

import pytest

from bot.commands.registry import COMMANDS


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("memory help", "`/memory forget ID | WORDS`"),
        ("memory frobnicate", "`/memory pause`"),
        ("memory frobnicate", "no command called `frobnicate`"),
        ("memory edit nosuch", "None of your facts has the ID `nosuch`"),
        ("MEMORY Forget", "`/memory forget ID | WORDS`"),
        ("memory show nosuch", "Nothing in your memory has the ID `nosuch`"),
        ("memory remember " + "x" * 600, "1 to 500 characters"),
        ("memory remember " + "x" * 9000, "8,000 characters"),
        ("memory search zebra", "Nothing"),
        ("tactful", "for admins"),
        ("", "/memory"),
    ],
)
async def test_a_malformed_command_gets_help(bot, line, expected):
    assert expected in (await bot.run_command(line)).text


@pytest.mark.parametrize("prefix", ["memory", "memory timezone", "memory search", "memory show"])
async def test_quoted_input_is_redacted_and_cannot_end_its_code_span(bot, prefix):
    assert "sk-ant" not in (await bot.run_command(f"{prefix} sk-ant-" + "a1" * 20)).text
    assert "`a'**b**`" in (await bot.run_command(f"{prefix} a`**b**")).text


def test_summaries_and_arguments_fit_discord_without_truncation():
    subcommands = [subcommand for command in COMMANDS for subcommand in command.subcommands]
    assert all(len(spec.summary) <= 100 and "`" not in spec.summary for spec in (*COMMANDS, *subcommands))
    for argument in filter(None, (subcommand.argument for subcommand in subcommands)):
        assert (argument.name.isalpha(), argument.name.islower(), len(argument.name) <= 12) == (True, True, True)
        assert len(argument.name) < len(argument.description) <= 100
