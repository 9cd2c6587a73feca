"""Fixtures that run `tactful` against the fake Claude and the fake platforms."""

import pytest

from tests.fakes.claude import FakeClaude
from tests.fakes.discord import DiscordDriver
from tests.fakes.slack import SlackDriver
from tests.support.bot_harness import make_learning_script
from tests.support.processes import CliProcessManager

_propose_facts = make_learning_script({"my cat is called Miso": "Has a cat called Miso"})


def _answer_structured_request(request):
    if request.schema_title == "EpisodeDraft":
        return {"goal": "talk about a cat", "outcome": "it is known"}
    return _propose_facts(request)


@pytest.fixture
async def claude():
    async with FakeClaude(on_structured=_answer_structured_request) as claude:
        yield claude


@pytest.fixture(params=["slack", "discord"])
async def driver(request):
    # The adapter's own tests cover Discord's real limit of five posts per five seconds.
    async with SlackDriver() if request.param == "slack" else DiscordDriver(rate_window_seconds=0.5) as driver:
        yield driver


@pytest.fixture
async def tactful(tmp_path):
    """A process manager with no key, token or Redis URL. No log may contain a traceback or message text."""
    async with CliProcessManager(tmp_path) as processes:
        yield processes
    for process in processes.processes:
        assert not [word for word in ("Traceback", '"crashed"', "Miso") if word in process.stderr], process.stderr


@pytest.fixture
def deployment(tactful, driver, claude, redis_url):
    """The `tactful` process manager, configured to serve the platform of `driver`."""
    tactful.settings |= claude.env | driver.env | {"REDIS_URL": redis_url, "TACTFUL_LEASE_SECONDS": 2}
    return tactful
