"""Fixtures that restore the format 1 data and start the bot on it."""

from contextlib import AsyncExitStack
from functools import partial

import pytest

from tests.fakes.claude import FakeClaude, ToolUse
from tests.fakes.discord import DiscordDriver
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.oauth import CLIENT_ID, CLIENT_SECRET
from tests.format1 import product
from tests.format1.platforms import restore_discord, restore_slack
from tests.format1.snapshot import ENCRYPTION_KEY, RESTART_AT, list_unfinished_jobs, restore_redis
from tests.support.bot_harness import make_learning_script
from tests.support.waiting import wait_until

_propose_facts = make_learning_script(
    {"play the oboe": "Is an oboist", "codename is Grebe": "Has the project codename Grebe"}
)


def answer_chat(request):
    """Answer as a model would: search for the tides again unless the prompt has the first search's result."""
    if "Check the Faro tides" in request.text and "12:07" not in request.text and "web_search" in request.tool_names:
        return ToolUse("web_search", {"query": "Faro tides"})
    return "Resumed answer."


def answer_structured_request(request):
    if request.schema_title == "RollingSummary":
        return {"summary": "They discussed stoneware."}
    return _propose_facts(request)


@pytest.fixture(autouse=True)
def environment(redis_url, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # The CLI reads `.env` from the working directory.
    product.set_clock(monkeypatch, RESTART_AT)
    variables = {
        # Without a name of its own, the product would take the test's connections for those of an old process.
        "REDIS_URL": f"{redis_url}?client_name=product",
        "TACTFUL_EMBEDDING_MODEL": "none",
        "TACTFUL_LEARN_DEBOUNCE_SECONDS": "3600",
        "TACTFUL_USER_DAILY_USD": "1000",
        "TACTFUL_WORKSPACE_DAILY_USD": "1000",
        "TACTFUL_INSTALLATION_DAILY_USD": "1000",
        "TACTFUL_SLACK_CLIENT_ID": CLIENT_ID,
        "TACTFUL_SLACK_CLIENT_SECRET": CLIENT_SECRET,
        "TACTFUL_SLACK_WORKSPACES": "*",
        "TACTFUL_ENCRYPTION_KEY": ENCRYPTION_KEY,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def run_cli(monkeypatch):
    return partial(product.run_cli, monkeypatch)


@pytest.fixture
async def restored_redis(redis):
    """Redis with the fixture in it, for tests that start no bot."""
    await restore_redis(redis, {})
    return redis


@pytest.fixture
async def claude():
    async with FakeClaude(answer_chat, answer_structured_request) as fake:
        yield fake


@pytest.fixture
async def slack():
    async with SlackDriver() as driver:
        yield driver


@pytest.fixture
async def discord():
    async with DiscordDriver(rate_window_seconds=0.1) as driver:
        restore_discord(driver)
        yield driver


@pytest.fixture
def workspaces(slack):
    """Drivers for the Slack workspaces that were installed through OAuth, by team id."""
    return restore_slack(slack)


@pytest.fixture(params=["slack", "discord"])
def driver(request, slack, discord):
    return {"slack": slack, "discord": discord}[request.param]


@pytest.fixture
async def start_bot(redis, claude, slack, workspaces, discord, monkeypatch):
    """A function that restores the fixture, serves the platform of `driver`, and waits for the due jobs to finish."""
    for name, value in (claude.env | slack.env | discord.env).items():
        monkeypatch.setenv(name, value)

    async def start_bot(driver, *, excluded_keys="", wait_for_jobs=True):
        async def has_finished_jobs():
            queues = (driver.platform, f"{driver.platform}-reminders", "learn", "upkeep")
            return not await list_unfinished_jobs(redis, queues)

        await restore_redis(redis, {"slack": slack.slack.url, "discord": discord.state.origin}, excluded_keys)
        await stack.enter_async_context(product.serve_platform(driver.platform))
        if wait_for_jobs:
            await wait_until(has_finished_jobs)

    async with AsyncExitStack() as stack:
        yield start_bot


@pytest.fixture
def fetch_request(claude):
    """A function that sends a message, waits for its final reply, and returns the request that Claude received."""

    async def fetch_request(driver, text, **options):
        claude.on_chat = lambda request: "Final answer."
        message = await driver.send_message(text, **options)
        await wait_until(lambda: "Final answer." in "".join(driver.list_replies(message)))
        return next(request for request in reversed(claude.chat_requests) if text in request.last_text)

    return fetch_request
