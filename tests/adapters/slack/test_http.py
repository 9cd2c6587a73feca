import json
import time

import aiohttp
import pytest
from structlog.testing import capture_logs

from adapters.contract.components import Button, Panel
from adapters.slack.adapter import SlackAdapter
from tests.fakes.event_sink import COMMANDS
from tests.fakes.slack.delivery import sign_request
from tests.support.slack_http import serve_adapter


@pytest.fixture(autouse=True)
async def adapter(driver, event_sink):
    adapter = SlackAdapter(driver.make_config(app_token=""), COMMANDS)
    async with serve_adapter(driver, adapter, event_sink):
        yield adapter


@pytest.fixture
def body(driver):
    channel = driver.get_channel("dm")
    return json.dumps(driver.slack.build_envelope(driver.team, driver.insert_message(channel, "hi"), channel))


async def post_event(driver, body, headers):
    headers = {"Content-Type": "application/json"} | headers
    async with aiohttp.request("POST", driver.slack.delivery.request_url, data=body, headers=headers) as response:
        return response.status, await response.text()


async def test_messages_commands_and_buttons_work_over_http(driver, adapter, event_sink, send_and_receive):
    event_sink.panels["memory show"] = Panel("Yours", buttons=(Button("Pause", "memory pause"),))
    assert (await send_and_receive("hi", room="general"))[1].text == "hi"
    assert (await (await driver.run_command("memory show")).click_control("Pause")).text == "ran memory pause"
    assert (adapter.is_ready, driver.slack.delivery.connection_count) == (True, 0)


async def test_url_verification_returns_the_challenge(driver):
    body = json.dumps({"type": "url_verification", "challenge": "prove-it"})
    status, text = await post_event(driver, body, sign_request(body))
    assert (status, json.loads(text)) == (200, {"challenge": "prove-it"})


async def test_unsigned_forged_altered_or_expired_request_is_rejected(driver, event_sink, body):
    for headers in (
        {},
        sign_request(body, secret="another"),
        sign_request(body + " "),
        sign_request(body, signed_at=time.time() - 301),
    ):
        assert (await post_event(driver, body, headers))[0] == 401
    assert (await post_event(driver, b"\xff", sign_request("")))[0] == 401
    assert event_sink.messages == []


async def test_replayed_request_is_rejected_but_retry_of_a_failed_request_is_accepted(driver, event_sink, body):
    headers = sign_request(body)
    event_sink.enqueue_error = ConnectionError("Redis is down")
    with capture_logs():
        assert (await post_event(driver, body, headers))[0] == 500
    event_sink.enqueue_error = None
    assert [(await post_event(driver, body, headers))[0] for _ in range(2)] == [200, 409]
    assert len(event_sink.messages) == 1


async def test_closed_adapter_responds_with_503(driver, adapter, body):
    await adapter.close()
    assert (await post_event(driver, body, sign_request(body)))[0] == 503


def test_no_route_exists_without_a_signing_secret(driver):
    assert SlackAdapter(driver.make_config(signing_secret=""), COMMANDS).build_routes() == []
