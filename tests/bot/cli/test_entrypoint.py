import json
from urllib.parse import parse_qs, urlsplit

import click
import pytest

from bot.cli import COMMANDS, main
from tests.fakes.discord.state import DISCORD_BOT_ID, TOKEN
from tests.fakes.redis_servers import find_free_ports
from tests.support.processes import CliProcessManager


@pytest.fixture
async def run_cli(tmp_path):
    async with CliProcessManager(tmp_path) as processes:
        yield processes.run


async def test_help_lists_every_command_and_imports_no_library_but_click(run_cli):
    result = await run_cli("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"click", "asyncio", "pydantic", "redis", "rich", "structlog"} == {"click"}
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)


def test_every_listed_command_exists():
    assert [main.get_command(click.Context(main), name).name for name in COMMANDS] == list(COMMANDS)


async def test_an_invalid_setting_or_unreachable_redis_is_reported_in_one_sentence(run_cli):
    unreachable_url = f"redis://:hunter2@127.0.0.1:{find_free_ports(1)[0]}"
    for variables, cause in (
        ({"PORT": "hunter2"}, "PORT is not valid"),
        ({"REDIS_URL": unreachable_url}, "Redis cannot be"),
    ):
        result = await run_cli("usage", **variables)
        [message] = result.stderr.splitlines()
        assert (result.exit_code, result.stdout) == (1, "")
        assert message.startswith(f"Error: {cause}")
        assert "hunter2" not in message


async def test_doctor_on_a_new_installation_fails_only_the_api_key_check(run_cli):
    result = await run_cli("doctor")
    assert "  ok    The private server in " in result.stdout
    assert "Claude\n  FAIL  ANTHROPIC_API_KEY is not set" in result.stdout
    assert (result.exit_code, result.stderr) == (1, "Error: 1 of the checks failed; see the FAIL lines above.\n")


async def test_the_slack_manifest_goes_to_stdout_and_its_link_encodes_the_same_manifest(run_cli):
    result = await run_cli("manifest", "slack", "--url", "https://bot.example.com/")
    manifest = json.loads(result.stdout)
    assert json.loads(parse_qs(urlsplit(result.stderr.split()[-1]).query)["manifest_json"][0]) == manifest
    assert {"/memory", "/tactful"} <= {command["command"] for command in manifest["features"]["slash_commands"]}
    assert manifest["settings"]["interactivity"]["request_url"] == "https://bot.example.com/slack/events"


async def test_the_invite_link_needs_the_discord_token(run_cli):
    assert f"client_id={DISCORD_BOT_ID}" in (await run_cli("manifest", DISCORD_TOKEN=TOKEN)).stdout
    result = await run_cli("manifest", "discord")
    assert (result.exit_code, "set DISCORD_TOKEN" in result.stderr) == (1, True)
