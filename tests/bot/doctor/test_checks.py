from datetime import timedelta

import pytest

from bot.doctor.runner import run_checks
from bot.inbox import Inbox
from bot.settings import load_settings
from memory.clock import utc_now
from memory.store.owner_index import OwnerIndex
from scheduler.report import NightlyReport, save_report
from tests.fakes.claude.incompatible_server import serve_incompatible_api
from tests.fakes.claude.server import FakeClaude
from tests.fakes.discord.driver import DiscordDriver
from tests.fakes.redis_servers import RedisServer, find_free_ports
from tests.fakes.slack.driver import SlackDriver
from tests.support.factories import ANA

DAY = timedelta(days=1)
NO_PLATFORM_WARNING = (
    "warn No platform has a token, so only the terminal chat works; run `tactful manifest` to add one."
)


@pytest.fixture
def durable_redis_server(tmp_path):
    with RedisServer(tmp_path / "redis", appendonly="yes") as server:
        yield server


@pytest.fixture
def redis_url(durable_redis_server):
    """Override the shared server, which has no persistence and must not be reconfigured."""
    return durable_redis_server.url


@pytest.fixture
async def list_problems(redis_url, monkeypatch, tmp_path):
    """Yield a function that runs the checks with `overrides` set, and returns the problems, one per line."""

    async def list_problems(**overrides):
        variables = claude.env | {"REDIS_URL": redis_url, "TACTFUL_EMBEDDING_MODEL": "none"} | overrides
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        output = [f"{result.status} {result.message}" async for _, result in run_checks(load_settings())]
        assert claude.requests == []
        assert "hunter2" not in "".join(output)
        return "\n".join(line for line in output if not line.startswith("ok") and line != NO_PLATFORM_WARNING)

    monkeypatch.chdir(tmp_path)
    async with FakeClaude() as claude:
        yield list_problems


async def test_a_valid_configuration_has_no_problems(list_problems):
    async with SlackDriver() as slack, DiscordDriver() as discord:
        assert await list_problems(**slack.env, **discord.env) == ""


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"ANTHROPIC_API_KEY": ""}, "FAIL ANTHROPIC_API_KEY is not set"),
        ({"ANTHROPIC_API_KEY": "hunter2"}, "FAIL Claude refused ANTHROPIC_API_KEY; set it to a key"),
        ({"TACTFUL_CHAT_MODEL": "claude-sonet"}, "FAIL ANTHROPIC_API_KEY cannot use the model 'claude-sonet'"),
        ({"TACTFUL_MEMORY_MODEL": "claude-hiaku"}, "FAIL ANTHROPIC_API_KEY cannot use the model 'claude-hiaku'"),
        ({"TACTFUL_OTHER_MODELS": "claude-2"}, "warn The access check for claude-2 failed; remove it from"),
        ({"TACTFUL_EMBEDDING_MODEL": "./nowhere"}, "FAIL The embedding model ./nowhere could not be loaded"),
        ({"TACTFUL_USER_DAILY_USB": "1"}, "warn TACTFUL_USER_DAILY_USB is not a setting; did you mean TACTFUL_USER_DA"),
        ({"TACTFUL_COLOUR": "red"}, "warn TACTFUL_COLOUR is not a setting; remove it"),
        ({"SLACK_BOT_TOKEN": "xapp-hunter2", "SLACK_APP_TOKEN": "xoxb-1"}, "FAIL SLACK_BOT_TOKEN and SLACK_APP_TOKEN"),
    ],
)
async def test_a_wrong_setting_causes_exactly_one_problem(list_problems, overrides, expected):
    [problem] = (await list_problems(**overrides)).splitlines()
    assert problem.startswith(expected)


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (404, "Not Found"),
        (404, '{"type": "error", "error": {"type": "not_found_error", "message": "No route for PATH"}}'),
        (405, "{}"),
        (501, "{}"),
    ],
)
async def test_a_server_without_a_models_endpoint_causes_only_a_warning(list_problems, status, text):
    async with serve_incompatible_api(status, text) as (url, _):
        [problem] = (await list_problems(ANTHROPIC_BASE_URL=url)).splitlines()
    assert problem.startswith("warn ANTHROPIC_BASE_URL lists no models")


async def test_a_model_without_a_price_is_reported(list_problems, monkeypatch):
    monkeypatch.setattr("bot.spending.prices.read_resource", lambda *_: "{}")
    assert "warn claude-sonnet-5-6 has no known price" in await list_problems()


async def test_misspelled_and_overridden_variables_in_the_env_file_are_reported(list_problems, tmp_path):
    (tmp_path / ".env").write_text("DISCORD_BOT_TOKEN=hunter2\nANTHROPIC_API_KEY=hunter2\nEDITOR=vi\n")
    assert (await list_problems()).splitlines() == [
        "warn DISCORD_BOT_TOKEN is not a setting; did you mean DISCORD_TOKEN?",
        "warn ANTHROPIC_API_KEY in the environment overrides the one in .env; unset one of them.",
    ]


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        (["maxmemory-policy", "volatile-lru"], "FAIL Redis would silently drop people's memory"),
        (["appendonly", "no"], "FAIL A restart of Redis would lose all memory; set appendonly to yes"),
        (["appendonly", "no", "save", "60 1"], "warn A crash of Redis would lose all writes since its last snapshot"),
    ],
)
async def test_a_redis_that_can_lose_data_is_reported(list_problems, redis, configuration, expected):
    await redis.config_set(*configuration)
    [problem] = (await list_problems()).splitlines()
    assert problem.startswith(expected)


async def test_a_redis_that_denies_the_config_command_causes_only_a_warning(list_problems, redis):
    await redis.config_set("appendonly", "no")
    await redis.execute_command("ACL", "SETUSER", "default", "-config")
    assert (await list_problems()).startswith("warn Redis has AOF disabled")


async def test_a_full_redis_and_a_replica_are_reported(list_problems, redis):
    assert await list_problems() == ""
    await redis.config_set("maxmemory", 1)
    assert (await list_problems()).startswith("FAIL Redis is over 90% full")
    await redis.replicaof("127.0.0.1", find_free_ports(1)[0])
    assert "FAIL This Redis is a read-only replica" in await list_problems()


async def test_an_old_redis_is_rejected(list_problems, monkeypatch):
    monkeypatch.setattr("bot.storage.connection.MIN_REDIS_VERSION", 99)
    assert "is too old; use Redis 99 or later" in await list_problems()


async def test_the_platforms_are_checked_even_without_redis(list_problems, durable_redis_server):
    durable_redis_server.kill()
    async with SlackDriver() as slack:
        slack.team.scopes = set(slack.team.scopes) - {"users:read"}
        unreachable, unchecked, scope = (await list_problems(**slack.env)).splitlines()
    durable_redis_server.start()
    assert unreachable.startswith("FAIL Redis cannot be reached")
    assert unchecked.startswith("warn The models and the nightly job were not checked")
    assert scope.startswith("FAIL Without the Slack scope users:read")


async def test_oauth_needs_an_encryption_key(list_problems):
    oauth = {"TACTFUL_SLACK_CLIENT_ID": "1.2", "TACTFUL_SLACK_CLIENT_SECRET": "hunter2"}
    output = await list_problems(**oauth, SLACK_SIGNING_SECRET="hunter2", TACTFUL_SLACK_WORKSPACES="*")
    assert output.startswith("FAIL OAuth installations cannot be stored; set TACTFUL_ENCRYPTION_KEY")


async def test_an_invalid_discord_token_is_reported(list_problems):
    async with DiscordDriver() as discord:
        output = await list_problems(**discord.env | {"DISCORD_TOKEN": "MTIz.hunter2.x"})
    assert output.startswith("FAIL")
    assert "DISCORD_TOKEN" in output


async def test_a_scheduler_that_never_ran_is_a_failure_once_work_is_overdue(list_problems, redis):
    await OwnerIndex(redis).mark_due(ANA, utc_now() - 2 * DAY, ttl=9 * DAY)
    assert (await list_problems()).startswith("FAIL The nightly job is overdue and has never run; keep `tactful sch")


@pytest.mark.parametrize(
    ("age", "details", "expected"),
    [
        (2 * DAY, {}, "FAIL The nightly job last finished at"),
        (DAY / 2, {"problems": ["slack:T1:U1: KeyError"]}, "with problems, such as slack:T1:U1: KeyError"),
        (
            DAY / 2,
            {"due": 5, "waiting": {"A cap is reached.": 2}},
            "warn The nightly job deferred 2 of 5 owners: A cap is reached.",
        ),
    ],
)
async def test_a_missed_or_incomplete_nightly_run_is_reported(list_problems, redis, age, details, expected):
    await save_report(redis, NightlyReport(started_at=utc_now() - age, finished_at=utc_now() - age, **details))
    assert expected in await list_problems()


async def test_a_job_that_no_worker_claims_is_reported(list_problems, redis):
    await Inbox(redis).put("slack:C1", "1", "", owner=str(ANA))
    assert await list_problems() == ""
    await redis.zincrby("tactful:{inbox}:due:slack", -3_600_000, "slack:C1")
    assert (await list_problems()).startswith("warn A job in the slack queue has waited 60 minutes; start tactful")


@pytest.mark.parametrize(
    ("config_text", "expected"),
    [
        ('{"mcpServers": {"time": {"command": "no-such-program"}}}', "FAIL The command for MCP server time was not"),
        ('{"mcpServers": ', "FAIL"),
    ],
)
async def test_an_error_in_the_mcp_config_is_reported(list_problems, tmp_path, config_text, expected):
    (tmp_path / "mcp.json").write_text(config_text)
    assert expected in await list_problems(TACTFUL_MCP_CONFIG=str(tmp_path / "mcp.json"))
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"time": {"command": "sh"}}}')
    assert await list_problems() == ""
