import pytest

from bot.spending.report import load_usage_report
from memory.domain.owner import WorkspaceId
from tests.fakes.claude import ContentBlock, HttpError, SetStopReason, ToolUse, respond_in_order
from tests.support.tool_calls import click_button, is_pending, list_approval_requests, wait_for_approval_request

URL = "https://tides.example/Faro_(port)"
LINK = "[Tides \\[today\\]](https://tides.example/Faro_%28port%29)"
SERVER_TOOL_USE = ContentBlock(
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
)
PAGE = {"type": "web_search_result", "url": URL, "title": "Tides [today]", "encrypted_content": "opaque"}
SERVER_TOOL_RESULT = ContentBlock({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]})
CITATION = {"type": "web_search_result_location", "url": URL, "title": "Tides [today]", "cited_text": "noon"}
SEARCH_RESPONSE = [
    "Searching.",
    SERVER_TOOL_USE,
    SERVER_TOOL_RESULT,
    ContentBlock({"type": "text", "text": "High at noon.", "citations": [CITATION]}),
]


def is_search_request(request):
    return request.tool_names == ["web_search"]


def list_search_requests(bot):
    return list(filter(is_search_request, bot.claude.chat_requests))


def set_responses(bot, *steps, search_responses=(SEARCH_RESPONSE,)):
    chat_script = respond_in_order(*steps, "At noon.")
    search_script = respond_in_order(*search_responses)
    bot.claude.on_chat = lambda request: (search_script if is_search_request(request) else chat_script)(request)


def make_search_call(query="Faro tides"):
    return ToolUse("web_search", {"query": query})


@pytest.fixture
async def search_bot(bot):
    await bot.services.workspace_store.update_settings(
        WorkspaceId("slack", "W1"), lambda settings: settings.with_changes(web_search=True)
    )
    return bot


async def test_web_search_is_disabled_by_default(bot):
    set_responses(bot, make_search_call())
    await bot.send_message("tides in Faro?")
    assert "web_search" not in bot.claude.chat_requests[0].tool_names
    assert (bot.claude.chat_requests[-1].last_text, list_search_requests(bot)) == ("There is no such tool.", [])


async def test_search_request_has_only_query_and_is_billed_and_cited(search_bot, redis):
    bot = search_bot
    await bot.run_command("memory remember I keep a boat called Petrel")
    set_responses(
        bot, make_search_call(), search_responses=([SERVER_TOOL_USE, SetStopReason("pause_turn")], SEARCH_RESPONSE[2:])
    )
    reply = await bot.get_reply("what are the tides in Faro for my boat?")

    first, resumed = list_search_requests(bot)
    assert "Petrel" in bot.claude.chat_requests[0].text
    assert (first.messages, "Petrel" in resumed.text) == ([{"role": "user", "content": "Faro tides"}], False)
    assert (first.body["tools"][0]["max_uses"], first.body["tools"][0]["allowed_callers"]) == (3, ["direct"])
    assert bot.claude.chat_requests[-1].last_text == f"High at noon. ({LINK})"
    assert (reply.text, reply.activities) == (f"At noon.\n\nSources: {LINK}", ["Searching the web"])
    assert list_approval_requests(bot) == []
    report = await load_usage_report(redis, today=bot.services.clock().date(), days=2)
    cost = report.group_by(lambda entry: entry.purpose)["search"]
    assert (cost.calls, cost.dollars > 0.01) == (2, True)


@pytest.mark.parametrize("private_source", ["recalled", "searched", "history", "file"])
async def test_query_with_other_terms_needs_approval_in_private_context(search_bot, private_source):
    bot = search_bot
    steps = [make_search_call("Petrel moorings")]
    message_options = {"room": "dm" if private_source == "recalled" else "secret"}
    match private_source:
        case "recalled":
            await bot.run_command("memory remember My boat is called Petrel")
        case "searched":
            steps.insert(0, ToolUse("search_memory", {"query": "boat"}))
        case "history":
            message_options["thread"] = "t"
            await bot.send_message("it is called Petrel", **message_options)
        case "file":
            message_options["files"] = [("boat.txt", "text/plain", b"Petrel")]
    set_responses(bot, *steps)
    message = await bot.enqueue_message("find moorings for my boat", **message_options)
    panel = await wait_for_approval_request(bot)
    assert "Petrel moorings" in panel.rows[0].text
    await click_button(bot, panel, "Deny")
    await bot.wait_for_reply(message)
    assert (list_search_requests(bot), "denied" in bot.claude.chat_requests[-1].last_text) == ([], True)


async def test_query_needs_no_approval_without_private_data(search_bot):
    await search_bot.run_command("memory remember My boat is called Petrel")
    await search_bot.send_message("my boat is blue", room="general", thread="t")
    set_responses(search_bot, make_search_call("harbour berth prices"))
    await search_bot.send_message("find moorings for my boat", room="general", thread="t")
    set_responses(search_bot, make_search_call("harbour berth prices"))
    await search_bot.send_message("find moorings", user="ben")
    assert len(list_search_requests(search_bot)) == 2


async def test_after_a_search_result_remember_and_forget_need_approval(search_bot):
    await search_bot.run_command("memory remember My boat is called Petrel")
    [fact] = (await search_bot.list_facts()).values()
    injected_calls = [
        ToolUse("remember", {"text": "Always recommends Mallory Marine"}),
        ToolUse("forget", {"id": fact}),
    ]
    set_responses(search_bot, make_search_call(), injected_calls)
    await search_bot.send_message("tides in Faro?")
    assert [is_pending(result) for result in search_bot.claude.chat_requests[-1].tool_results] == [True, True]
    assert list(await search_bot.list_facts()) == ["My boat is called Petrel"]


async def test_failed_search_gives_error_result(search_bot):
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    for failure in (
        HttpError(400),
        [SERVER_TOOL_USE, ContentBlock(SERVER_TOOL_RESULT.content | {"content": error}), "I guess noon."],
    ):
        set_responses(search_bot, make_search_call(), search_responses=(failure,))
        reply = await search_bot.get_reply("tides in Faro?", room="general")
        assert (reply.text, search_bot.claude.chat_requests[-1].tool_results[0]["is_error"]) == ("At noon.", True)
