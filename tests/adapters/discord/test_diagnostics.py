import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import discord
import pytest

from adapters.contract.protocols import PlatformRefusedError
from adapters.discord.diagnostics import check_discord
from adapters.discord.invite import build_invite_url
from tests.fakes.discord.state import DISCORD_BOT_ID, SEND_IN_THREADS, SEND_MESSAGES, TOKEN


async def list_failures(driver, get_everyone_role=None, **config):
    return [text for ok, text in await check_discord(driver.make_config(**config), get_everyone_role) if not ok]


def test_invite_url_has_the_application_id_and_minimum_permissions():
    query = parse_qs(urlsplit(build_invite_url(TOKEN)).query)
    permissions = {name for name, is_enabled in discord.Permissions(int(query["permissions"][0])) if is_enabled}

    assert (query["client_id"], query["scope"]) == ([DISCORD_BOT_ID], ["bot applications.commands"])
    assert permissions == {
        "read_messages",
        "send_messages",
        "send_messages_in_threads",
        "read_message_history",
        "attach_files",
    }


@pytest.mark.parametrize("token", ["", "xoxb-1", "é.a.b", "a"])
def test_invite_url_rejects_a_malformed_token(token):
    with pytest.raises(PlatformRefusedError, match="not a bot token"):
        build_invite_url(token)


def test_config_and_invite_modules_do_not_import_the_sdk():
    code = "import sys, adapters.discord.config, adapters.discord.invite; sys.exit('discord' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


async def test_valid_setup_passes_without_opening_a_session(driver):
    assert [ok for ok, _ in await check_discord(driver.make_config())] == [True] * 4
    assert driver.gateway.identify_count == 0


async def test_invalid_token_is_reported(driver):
    (failure,) = await list_failures(driver, token="wrong")
    assert "Reset Token" in failure


@pytest.mark.parametrize("driver", [{"message_content": False}], indirect=True)
async def test_missing_intent_is_advice_and_not_a_failure(driver):
    results = await check_discord(driver.make_config())
    assert [ok for ok, text in results if "switch on Bot > Message Content Intent" in text] == [True]


async def test_interactions_endpoint_url_is_reported(driver):
    driver.state.application["interactions_endpoint_url"] = driver.state.origin
    (failure,) = await list_failures(driver)
    assert "clear General Information > Interactions Endpoint URL" in failure


async def test_bot_in_no_server_is_reported(driver):
    for server in (driver.server, driver.other_server):
        driver.set_installed(server, False)
    assert await list_failures(driver) == [f"The bot is in no server; add it with {build_invite_url(TOKEN)}"]


async def test_missing_and_unserved_servers_are_reported(driver):
    driver.set_installed(driver.server, False)
    missing, unserved = await list_failures(driver, servers=("12",))
    assert "not in server 12" in missing
    assert f"set TACTFUL_DISCORD_SERVERS, such as to {driver.other_server.id}" in unserved


async def test_missing_permission_counts_only_where_members_can_write(driver):
    driver.set_overwrites("general", deny=["tactful"], permission=SEND_IN_THREADS)
    driver.set_overwrites("random", deny=["everyone"], permission=SEND_MESSAGES)
    assert await list_failures(driver) == [
        "The bot lacks Send Messages in Threads in #general of Acme; allow it for the bot's role."
    ]


async def test_server_without_open_channel_fails_until_everyone_role_is_set(driver):
    async def get_staff_role_id(server):
        return driver.role_ids["staff"]

    for room in ("general", "random"):
        await driver.set_private(room, True)
    (failure,) = await list_failures(driver)
    assert "No channel of Acme is open" in failure
    assert await list_failures(driver, get_staff_role_id) == []
