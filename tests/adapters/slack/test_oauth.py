import asyncio
import time

import aiohttp
import pytest

from adapters.contract.components import Panel
from adapters.contract.events import MembershipChanged, RoomKind
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.slack.adapter import SlackAdapter
from adapters.slack.manifest import INSTALL_PATH, REDIRECT_PATH
from bot.platform_state.installations import INSTALLATIONS_KEY, RedisInstallationStore
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.limits import ALL_SCOPES
from tests.fakes.slack.oauth import CLIENT_ID, CLIENT_SECRET, TOKEN_TTL_SECONDS
from tests.support.browser import CHROMIUM_PATH, open_browser_tab
from tests.support.slack_http import serve_adapter


@pytest.fixture
def store(redis):
    return RedisInstallationStore(redis, CLIENT_SECRET)


@pytest.fixture
def create_adapter(driver, store, clock):
    driver.slack.tokens.clear()
    oauth_settings = {
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "workspaces": ("T0TEAM", "T0TWO", "E0GRID"),
    }
    return lambda: SlackAdapter(
        driver.make_config(bot_token="", app_token="", **oauth_settings), COMMANDS, store, clock=clock
    )


@pytest.fixture
def adapter(create_adapter):
    return create_adapter()


@pytest.fixture(autouse=True)
async def url(driver, adapter, event_sink):
    async with serve_adapter(driver, adapter, event_sink) as url:
        yield url


async def install_app(url, team):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        consent = await browser.get(url + INSTALL_PATH)
        page = await browser.post(consent.url, data={"team": team})
        return page.status, await page.text()


@pytest.mark.skipif(CHROMIUM_PATH is None, reason="needs chromium on PATH")
async def test_workspace_installs_in_a_real_browser(driver, url, event_sink, store, send_and_receive, tmp_path):
    # Use a different host name from the fake Slack's, so that the state cookie must survive a cross-site redirect.
    driver.slack.oauth.redirect_url = url.replace("127.0.0.1", "localhost") + REDIRECT_PATH
    install_url = url.replace("127.0.0.1", "localhost") + INSTALL_PATH
    async with open_browser_tab(tmp_path) as tab:
        await tab.open_url(install_url)
        await tab.click_element("cancel")
        await tab.wait_for_text("Nothing was installed")
        assert await store.list_keys() == []
        await tab.open_url(install_url)
        await tab.click_element("allow-T0TEAM")
        await tab.wait_for_text("tactful is installed")
    assert (event_sink.events, driver.team.scopes) == (
        [MembershipChanged("slack", "T0TEAM", is_active=True)],
        ALL_SCOPES,
    )
    assert (await send_and_receive(room="general"))[1].room.kind is RoomKind.OPEN


async def test_each_workspace_uses_its_own_token_which_is_stored_encrypted(
    driver, url, adapter, event_sink, id_recorder, redis
):
    drivers = [driver, SlackDriver(team="T0TWO", slack=driver.slack)]
    driver.slack.tokens.clear()
    for team_driver in drivers:
        assert (await install_app(url, team_driver.team.id))[0] == 200
    for team_driver in drivers:
        sent = await team_driver.send_message("hi")
        async with adapter.open_reply(event_sink.messages[-1], message_ids=(), save_message_ids=id_recorder) as reply:
            await reply.send_final_text(event_sink.messages[-1].channel_ref.workspace)
        assert team_driver.list_replies(sent) == [team_driver.team.id]
    stored = b"".join(await redis.hvals(INSTALLATIONS_KEY))
    assert [token.encode() in stored for token in driver.slack.tokens] == [False, False]


async def test_workspace_outside_the_allowlist_is_rejected_and_not_served(driver, url, event_sink, store):
    unlisted_driver = SlackDriver(team="T0UNLISTED", slack=driver.slack)
    status, text = await install_app(url, "T0UNLISTED")
    await unlisted_driver.send_message("hi")
    assert (status, "add T0UNLISTED to TACTFUL_SLACK_WORKSPACES" in text) == (403, True)
    assert (await store.list_keys(), event_sink.events, unlisted_driver.unacknowledged_ids) == ([], [], [])


async def test_code_is_not_exchanged_without_a_matching_state_cookie(driver, url):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        assert (await browser.get(url + REDIRECT_PATH, params={"code": "c", "state": ""})).status == 400
        await browser.get(url + INSTALL_PATH)
        assert (await browser.get(url + REDIRECT_PATH, params={"code": "c", "state": "é"})).status == 400
    assert driver.slack.count_calls("oauth.v2.access") == 0


async def test_failed_code_exchange_reports_the_error(driver, url, store):
    driver.slack.inject_fault("oauth.v2.access", "invalid_code")
    status, text = await install_app(url, "T0TEAM")
    assert (status, "invalid_code" in text, await store.list_keys()) == (502, True, [])


async def test_tokens_are_rotated_outside_event_handling_and_shared_between_processes(
    driver, url, adapter, create_adapter, event_sink
):
    driver.slack.oauth.rotates_tokens = True
    await install_app(url, "T0TEAM")
    driver.slack.delivery.request_url = ""
    async with run_adapter(create_adapter(), event_sink) as other_adapter:
        for key, (first, second) in zip("ab", [(adapter, other_adapter), (other_adapter, adapter)], strict=True):
            driver.slack.clock_offset_seconds += TOKEN_TTL_SECONDS + 1
            await first.send_direct_message("T0TEAM", "U0ANA", Panel(key), key=key)
            await second.send_direct_message("T0TEAM", "U0BEN", Panel(key), key=key)
    assert driver.list_private_texts("ana") == driver.list_private_texts("ben") == ["a", "b"]
    assert driver.slack.count_calls("oauth.v2.access") == 3


async def test_concurrent_rotation_gives_both_processes_the_new_token(driver, url, adapter, create_adapter, event_sink):
    driver.slack.oauth.rotates_tokens = True
    await install_app(url, "T0TEAM")
    async with run_adapter(create_adapter(), event_sink) as other_adapter:
        driver.slack.clock_offset_seconds += TOKEN_TTL_SECONDS + 1
        first, second = await asyncio.gather(adapter.list_admins("T0TEAM"), other_adapter.list_admins("T0TEAM"))
    assert [admin.name for admin in first + second] == ["Root", "Root"]


async def test_failed_rotation_keeps_the_unexpired_token(driver, url, adapter):
    driver.slack.oauth.rotates_tokens = True
    await install_app(url, "T0TEAM")
    driver.slack.clock_offset_seconds += TOKEN_TTL_SECONDS - 3600
    driver.slack.inject_fault("oauth.v2.access", 500)
    await adapter.send_direct_message("T0TEAM", "U0ANA", Panel("Still here"), key="a")
    assert (driver.list_private_texts("ana"), driver.slack.count_calls("oauth.v2.access")) == (["Still here"], 2)


async def test_uninstall_removes_the_token_unless_it_predates_the_install(driver, url, adapter, event_sink, store):
    await install_app(url, "T0TEAM")
    stale_payload = driver.slack.build_envelope(driver.team, {"type": "app_uninstalled"}) | {
        "event_time": int(time.time()) - 60
    }
    assert await driver.slack.delivery.send_payload("events_api", stale_payload)
    assert len(await store.list_keys()) == 1

    await driver.emit_event({"type": "app_uninstalled"})
    assert (await store.list_keys(), [event.is_active for event in event_sink.events]) == ([], [True, False])
    with pytest.raises(PlatformRefusedError, match="not installed"):
        await adapter.list_admins("T0TEAM")


async def test_organization_becomes_inactive_when_its_last_team_uninstalls(driver, url, event_sink):
    drivers = [SlackDriver(team=team, enterprise="E0GRID", slack=driver.slack) for team in ("T0EAST", "T0WEST")]
    for team_driver in drivers:
        await install_app(url, team_driver.team.id)
    is_organization_inactive = []
    for team_driver in drivers:
        await team_driver.emit_event({"type": "app_uninstalled"})
        is_organization_inactive.append(MembershipChanged("slack", "E0GRID", is_active=False) in event_sink.events)
    assert is_organization_inactive == [False, True]


async def test_installation_encrypted_with_another_secret_raises_and_is_kept(redis, store):
    await store.put("T1:T1", "a token")
    with pytest.raises(PlatformUnavailableError, match="another secret"):
        await RedisInstallationStore(redis, "changed").get("T1:T1")
    assert (await store.get("T1:T1"), await store.get("T2:T2")) == ("a token", None)
