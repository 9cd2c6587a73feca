import pytest

from adapters.contract.events import MembershipChanged
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.slack import socket_mode
from adapters.slack.adapter import SlackAdapter
from adapters.slack.diagnostics import check_slack
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.server import APP_TOKEN, USER_TOKEN
from tests.support.waiting import wait_until

INVALID_CONFIGS = [
    ({"bot_token": APP_TOKEN, "app_token": "xoxb-T0TEAM"}, "are swapped"),
    ({"bot_token": USER_TOKEN}, "SLACK_BOT_TOKEN is not a bot token: copy"),
    ({"app_token": "xoxb-T0TEAM"}, "SLACK_APP_TOKEN is not an app-level token: generate"),
    ({"bot_token": "xoxb-wrong"}, "Slack refused SLACK_BOT_TOKEN (invalid_auth): copy"),
    ({"app_token": "xapp-wrong"}, "Slack refused SLACK_APP_TOKEN (invalid_auth): generate"),
    ({"bot_token": ""}, "SLACK_BOT_TOKEN is not set"),
    ({"app_token": "", "signing_secret": ""}, "set SLACK_APP_TOKEN for Socket Mode, or SLACK_SIGNING_SECRET"),
    ({"client_id": "1.2"}, "needs both"),
]


@pytest.fixture(autouse=True)
def short_reconnect_backoff(monkeypatch):
    monkeypatch.setattr(socket_mode, "INITIAL_BACKOFF_SECONDS", 0.01)


@pytest.mark.parametrize(("changes", "expected_text"), INVALID_CONFIGS)
async def test_invalid_config_gives_the_same_error_at_startup_and_in_diagnostics(
    driver, event_sink, changes, expected_text
):
    config = driver.make_config(**changes)
    with pytest.raises(PlatformRefusedError) as error:
        await SlackAdapter(config, COMMANDS).start(event_sink)
    error_text = str(error.value)
    assert expected_text in error_text
    assert ". " not in error_text
    assert not any(token in error_text + repr(config) for token in (config.bot_token, config.app_token) if token)
    assert [text for ok, text in await check_slack(config) if not ok] == [error_text]


async def test_diagnostics_pass_a_valid_config_and_name_each_missing_scope(driver):
    assert [ok for ok, _ in await check_slack(driver.make_config())] == [True] * 3
    driver.team.scopes -= {"files:read", "groups:read"}
    first, second = (text for ok, text in await check_slack(driver.make_config()) if not ok)
    assert ("files:read" in first, "groups:read" in second, "reinstall" in first) == (True, True, True)


async def test_diagnostics_report_an_empty_oauth_allowlist(driver):
    ok, text = (await check_slack(driver.make_config(client_id="1.2", client_secret="secret")))[-1]
    assert (ok, "TACTFUL_SLACK_WORKSPACES" in text) == (False, True)


async def test_slack_outage_at_startup_raises_unavailable_error(driver, event_sink):
    driver.slack.inject_fault("auth.test", 500)
    with pytest.raises(PlatformUnavailableError):
        await driver.create_adapter(COMMANDS).start(event_sink)


async def test_starting_with_a_valid_token_marks_the_workspace_active(driver, event_sink):
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink) as adapter:
        assert (event_sink.events, adapter.is_ready) == ([MembershipChanged("slack", "T0TEAM", is_active=True)], True)
    assert not adapter.is_ready


async def test_events_of_another_workspace_are_ignored(driver, adapter, event_sink):
    other = SlackDriver(team="T0OTHER", slack=driver.slack)
    await other.send_message("hi")
    assert (event_sink.events, other.unacknowledged_ids) == ([], [])


async def test_dropped_or_refreshed_socket_reconnects_despite_failures(driver, adapter, send_and_receive):
    delivery = driver.slack.delivery
    driver.slack.inject_fault("apps.connections.open", 500, times=3)
    delivery.drop_sockets()
    await wait_until(lambda: not adapter.is_ready)
    await driver.wait_until_connected()
    await delivery.refresh_sockets()
    await wait_until(lambda: delivery.connection_count == 3 and len(delivery.sockets) == 1 and adapter.is_ready)
    assert (await send_and_receive("back"))[1].text == "back"


async def test_idle_socket_is_kept_and_unresponsive_socket_is_replaced(driver, event_sink, monkeypatch):
    monkeypatch.setattr(socket_mode, "HEARTBEAT_SECONDS", 0.4)
    delivery = driver.slack.delivery
    async with run_adapter(driver.create_adapter(COMMANDS), event_sink):
        await wait_until(lambda: delivery.pong_count >= 2)
        assert delivery.connection_count == 1
        delivery.stall_sockets()
        await driver.wait_until_connected()
        await driver.send_message("back")
    assert (delivery.connection_count, [message.text for message in event_sink.messages]) == (2, ["back"])
