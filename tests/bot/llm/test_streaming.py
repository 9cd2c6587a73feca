import asyncio
import json
import subprocess
import sys
from datetime import timedelta

import pytest

from bot.llm.errors import ClaudeUnavailableError, MisconfiguredError, PromptTooLongError, RejectedRequestError
from bot.llm.responses import StopReason
from tests.fakes.claude import (
    ContentBlock,
    Disconnect,
    FakeClaude,
    HttpError,
    Pause,
    SetStopReason,
    Stall,
    StreamError,
    ToolUse,
    respond_in_order,
)
from tests.fakes.claude.incompatible_server import serve_incompatible_api
from tests.support.claude_calls import (
    SONNET,
    call_claude,
    compute_sonnet_cost,
    load_todays_usage,
    make_client,
    make_ledger,
)
from tests.support.waiting import wait_until

TOOLS = [{"name": "look", "description": "Look", "input_schema": {"type": "object"}}]
SEARCH_BLOCK = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}


def list_tool_calls(response):
    return [block for block in response.content if block["type"] == "tool_use"]


async def test_text_is_emitted_before_the_response_ends(server, client):
    resume = asyncio.Event()
    chunks = []
    server.on_chat = respond_in_order(["Grüße aus", Pause(resume), " 東京\u2028!"])
    task = asyncio.create_task(call_claude(client, on_text=chunks.append))
    await wait_until(lambda: "".join(chunks) == "Grüße aus")
    resume.set()
    response = await task
    assert response.text == "".join(chunks) == "Grüße aus 東京\u2028!"
    assert response.stop_reason is StopReason.END_TURN


async def test_response_content_with_thinking_can_be_serialized_and_resent(server, client):
    server.on_chat = respond_in_order(["\n\n", ToolUse("look", {"at": "the café"}), ToolUse("look")], "Seen")
    response = await call_claude(client, tools=TOOLS)
    calls = list_tool_calls(response)
    assert [(call["name"], call["input"]) for call in calls] == [("look", {"at": "the café"}), ("look", {})]
    assert [block["type"] for block in response.content] == ["thinking", "tool_use", "tool_use"]

    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "ok"} for call in calls]
    assistant_message = json.loads(json.dumps({"role": "assistant", "content": response.content}))
    messages = [*server.requests[0].messages, assistant_message, {"role": "user", "content": results}]
    assert (await call_claude(client, tools=TOOLS, messages=messages, tool_choice={"type": "none"})).text == "Seen"


async def test_a_paused_search_keeps_its_citations_and_is_billed(server, client, redis):
    cited_block = {"type": "text", "text": "At six.", "citations": [{"type": "web_search_result_location", "url": "u"}]}
    server.on_chat = respond_in_order(
        [ContentBlock(SEARCH_BLOCK), ContentBlock(cited_block), SetStopReason("pause_turn")]
    )
    response = await call_claude(client, tools=[{"type": "web_search_20260318", "name": "web_search", "max_uses": 2}])
    assert (response.content[1:], response.stop_reason) == ([SEARCH_BLOCK, cited_block], StopReason.PAUSE_TURN)
    assert (await load_todays_usage(redis)).total.dollars == pytest.approx(compute_sonnet_cost(server.requests) + 0.01)


@pytest.mark.parametrize(
    ("api_stop_reason", "expected"),
    [
        ("max_tokens", StopReason.TRUNCATED),
        ("model_context_window_exceeded", StopReason.CONTEXT_OVERFLOW),
        ("refusal", StopReason.REFUSED),
        ("schema_enforcement_failed", StopReason.MALFORMED),
        ("a_reason_from_next_year", StopReason.TRUNCATED),
    ],
)
async def test_an_abnormal_stop_reason_returns_no_tool_calls(server, client, api_stop_reason, expected):
    server.on_chat = respond_in_order(["So", ToolUse("look", {"at": "it"}), SetStopReason(api_stop_reason)])
    response = await call_claude(client, tools=TOOLS)
    assert (response.stop_reason, list_tool_calls(response), response.content[-1]["type"]) == (expected, [], "text")


@pytest.mark.parametrize(
    "fault", [HttpError(429), HttpError(500), HttpError(529), StreamError(), Disconnect(), Disconnect(is_graceful=True)]
)
async def test_a_failure_before_any_text_is_retried(server, client, fault):
    server.on_chat = respond_in_order(fault, fault, "Back")
    assert (await call_claude(client)).text == "Back"


@pytest.mark.parametrize("fault", [StreamError(), Disconnect(), Disconnect(is_graceful=True)])
async def test_a_failure_after_text_is_billed_and_not_retried(server, client, redis, fault):
    server.on_chat = respond_in_order(["Half an", fault])
    with pytest.raises(ClaudeUnavailableError):
        await call_claude(client)
    report = await load_todays_usage(redis)
    assert (len(server.requests), report.reserved_dollars) == (1, 0)
    assert report.total.dollars > compute_sonnet_cost(server.requests)


async def test_a_persistent_outage_fails_after_four_attempts_and_is_not_billed(server, client, redis):
    server.on_chat = respond_in_order(HttpError(529, retry_after=None))
    with pytest.raises(ClaudeUnavailableError):
        await call_claude(client)
    report = await load_todays_usage(redis)
    assert (len(server.requests), report.entries, report.reserved_dollars) == (4, (), 0)


async def test_a_connection_failure_is_not_billed(redis):
    async with FakeClaude() as stopped_server:
        pass
    async with make_client(stopped_server.url, make_ledger(redis)) as client:
        with pytest.raises(ClaudeUnavailableError, match="ANTHROPIC_BASE_URL"):
            await call_claude(client)
    assert (await load_todays_usage(redis)).entries == ()


async def test_a_retry_after_beyond_the_deadline_fails_immediately(server, client):
    server.on_chat = respond_in_order(HttpError(429, retry_after=3600))
    with pytest.raises(ClaudeUnavailableError, match="rate_limit"):
        await call_claude(client)
    assert len(server.requests) == 1


async def test_a_stalled_stream_times_out_and_is_retried(server, redis):
    server.on_chat = respond_in_order(Stall(), "Back")
    async with make_client(server.url, make_ledger(redis), read_timeout=timedelta(seconds=0.4)) as client:
        assert (await call_claude(client)).text == "Back"


async def test_a_call_that_times_out_without_a_response_is_billed(server, redis):
    server.on_chat = lambda request: asyncio.Future()
    async with make_client(server.url, make_ledger(redis), timeout=timedelta(seconds=0.5)) as client:
        with pytest.raises(ClaudeUnavailableError, match="in time"):
            await call_claude(client)
    report = await load_todays_usage(redis)
    assert (report.total.calls, report.reserved_dollars) == (1, 0)


@pytest.mark.parametrize("error", [LookupError("stop"), TimeoutError("stop")])
async def test_raising_from_on_text_disconnects_and_settles_the_call(server, client, redis, error):
    def raise_error(text):
        raise error

    server.on_chat = respond_in_order(["Once upon", Stall()])
    with pytest.raises(type(error), match="stop"):
        await call_claude(client, on_text=raise_error)
    await wait_until(lambda: server.requests[0].is_aborted)
    report = await load_todays_usage(redis)
    assert (report.total.calls, report.reserved_dollars) == (1, 0)


async def test_cancelling_disconnects_and_settles_the_call(server, client, redis):
    chunks = []
    server.on_chat = respond_in_order(["Once upon", Stall()])
    task = asyncio.create_task(call_claude(client, on_text=chunks.append))
    await wait_until(lambda: chunks)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await wait_until(lambda: server.requests[0].is_aborted)
    report = await load_todays_usage(redis)
    assert (report.total.calls, report.reserved_dollars) == (1, 0)


@pytest.mark.parametrize(
    ("http_error", "expected"),
    [
        (HttpError(402), MisconfiguredError),
        (HttpError(400, "Your credit balance is too low to access the Anthropic API."), MisconfiguredError),
        (HttpError(400, "You have reached your specified API usage limits."), MisconfiguredError),
        (HttpError(413), PromptTooLongError),
        (HttpError(400, "prompt is too long: 1000001 tokens > 1000000 maximum"), PromptTooLongError),
        (HttpError(400, "could not read 'my diagnosis'"), RejectedRequestError),
    ],
)
async def test_permanent_errors_are_classified_and_not_retried(server, client, http_error, expected):
    server.on_chat = respond_in_order(http_error)
    with pytest.raises(expected) as exc_info:
        await call_claude(client)
    assert len(server.requests) == 1
    assert "diagnosis" not in str(exc_info.value)


async def test_an_invalid_key_or_model_error_names_the_fix_and_omits_the_key(server, client, redis):
    await client.check_model_access(SONNET)
    with pytest.raises(MisconfiguredError, match="claude-sonet"):
        await client.check_model_access("claude-sonet")
    async with make_client(server.url, make_ledger(redis), api_key="sk-ant-wrong") as unauthorized_client:
        with pytest.raises(MisconfiguredError, match="ANTHROPIC_API_KEY") as exc_info:
            await call_claude(unauthorized_client)
    assert "sk-ant" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("text", "content_type"),
    [
        ('{"type": "message", "content": [], "stop_reason": "end_turn"}', "application/json"),
        ("<html>\n\n<p>Sign in</p>\n\n</html>\n", "text/html"),
    ],
)
async def test_a_non_streaming_server_is_reported_and_not_retried(redis, text, content_type):
    async with (
        serve_incompatible_api(200, text, content_type) as (url, paths),
        make_client(url, make_ledger(redis)) as client,
    ):
        with pytest.raises(MisconfiguredError, match="did not stream"):
            await call_claude(client)
    assert (len(paths), (await load_todays_usage(redis)).reserved_dollars) == (1, 0)


async def test_a_stream_with_the_wrong_content_type_is_read(redis):
    stream = 'event: message_delta\ndata: {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}\n\n'
    async with (
        serve_incompatible_api(200, stream, "text/plain") as (url, _),
        make_client(url, make_ledger(redis)) as client,
    ):
        assert (await call_claude(client)).stop_reason is StopReason.END_TURN


async def test_a_rejection_without_a_request_id_has_a_generic_message(redis):
    async with serve_incompatible_api(400, "{}") as (url, _), make_client(url, make_ledger(redis)) as client:
        with pytest.raises(RejectedRequestError, match="rejected the request as invalid"):
            await call_claude(client)


async def test_an_empty_base_url_variable_selects_the_default_url(server, redis, monkeypatch):
    """Docker Compose passes each unset variable of a copied .env.example as an empty string."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "")
    monkeypatch.setattr("bot.llm.provider.ANTHROPIC_URL", server.url)
    async with make_client(None, make_ledger(redis)) as client:
        assert (await call_claude(client)).text == "Noted."


async def test_effort_is_sent_only_to_models_that_support_it(server, client):
    await call_claude(client)
    await call_claude(client, model="claude-haiku-4-5")
    assert [request.body.get("output_config") for request in server.requests] == [{"effort": "low"}, None]


def test_importing_responses_and_errors_does_not_import_the_sdk():
    script = "import sys, bot.llm.responses, bot.llm.errors; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
