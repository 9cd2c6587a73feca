"""`serve` with a bad configuration or an unavailable dependency. Every address is on loopback."""

import asyncio
import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.fakes.claude import API_KEY
from tests.fakes.discord import DiscordDriver
from tests.fakes.discord.state import TOKEN
from tests.fakes.redis_servers import RedisServer, find_free_ports
from tests.fakes.slack import SlackDriver
from tests.support import fork_runner

NO_SLACK_TOKENS = dict.fromkeys(("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "SLACK_SIGNING_SECRET"))
CLOSED_ADDRESS = "127.0.0.1:{closed}"
MISCONFIGURATIONS = {
    "no key": ({"ANTHROPIC_API_KEY": None}, "ANTHROPIC_API_KEY is not set"),
    "wrong key": ({"ANTHROPIC_API_KEY": "sk-ant-hunter2"}, "Claude refused ANTHROPIC_API_KEY"),
    "key in curly quotes": ({"ANTHROPIC_API_KEY": "“hunter2”"}, "ANTHROPIC_API_KEY is not valid"),
    "no token": (NO_SLACK_TOKENS | {"DISCORD_TOKEN": None}, "No platform has a token"),
    "no bot token": ({"SLACK_BOT_TOKEN": None}, "SLACK_BOT_TOKEN is not set"),
    "wrong bot token": ({"SLACK_BOT_TOKEN": "xoxb-hunter2"}, "SLACK_BOT_TOKEN"),
    "no app token": ({"SLACK_APP_TOKEN": None, "SLACK_SIGNING_SECRET": None}, "set SLACK_APP_TOKEN"),
    "wrong app token": ({"SLACK_APP_TOKEN": "xapp-hunter2"}, "SLACK_APP_TOKEN"),
    "swapped tokens": ({"SLACK_BOT_TOKEN": "xapp-hunter2", "SLACK_APP_TOKEN": "xoxb-hunter2"}, "are swapped"),
    "Slack unreachable": ({"TACTFUL_SLACK_API_URL": f"http://{CLOSED_ADDRESS}/api/"}, "Slack could not be reached"),
    "wrong Discord token": ({"DISCORD_TOKEN": "hunter2"}, "Discord refused DISCORD_TOKEN"),
    "Discord unreachable": ({"TACTFUL_DISCORD_API_URL": f"http://{CLOSED_ADDRESS}"}, "Discord could not be reached"),
    "no such shard": ({"TACTFUL_DISCORD_SHARD_IDS": "3"}, "shard count"),
    "Redis unreachable": ({"REDIS_URL": f"redis://:hunter2@{CLOSED_ADDRESS}"}, "Redis cannot be reached"),
    "no Redis on a dyno": ({"REDIS_URL": None, "DYNO": "web.1"}, "set REDIS_URL"),
    "bad cap": ({"TACTFUL_USER_DAILY_USD": "hunter2"}, "TACTFUL_USER_DAILY_USD is not valid"),
    "port in use": ({"PORT": "{taken}"}, "change PORT"),
}


@pytest.fixture
async def settings(tactful, claude, redis_url):
    async with SlackDriver() as slack, DiscordDriver() as discord:
        yield tactful.settings | claude.env | slack.env | discord.env | {"REDIS_URL": redis_url}


async def run_serve_with_each(directory, environments):
    """Run `serve` once in each of `environments`, and return the exit code and output of each run."""
    command = [sys.executable, fork_runner.__file__, "serve"]
    stdin = json.dumps(environments, default=str)
    process = await asyncio.to_thread(
        subprocess.run, command, input=stdin, cwd=directory, text=True, capture_output=True, check=True, timeout=500
    )
    return json.loads(process.stdout)


async def test_each_misconfiguration_exits_with_one_error_line_and_no_secret(tactful, settings):
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        ports = {"taken": listening_socket.getsockname()[1], "closed": find_free_ports(1)[0]}
        environments = [
            settings | {name: value and value.format(**ports) for name, value in changes.items()}
            for changes, _ in MISCONFIGURATIONS.values()
        ]
        results = await run_serve_with_each(tactful.directory, environments)
    for (name, (_, cause)), (status, output) in zip(MISCONFIGURATIONS.items(), results, strict=True):
        *logs, error_line = output.splitlines()
        assert status == 1, (name, output)
        assert error_line.startswith("Error: "), (name, output)
        assert cause in error_line, (name, output)
        assert not [secret for secret in ("hunter2", API_KEY, TOKEN, "Traceback") if secret in output], name
        assert all(line.startswith("{") for line in logs), (name, output)


async def test_readiness_tracks_redis_and_sockets_and_unstored_events_are_not_acknowledged(tactful, claude, tmp_path):
    async def list_unready_components():
        status, text = await server.http_get("/readyz")
        unready = [name for name, is_ready in json.loads(text).items() if not is_ready]
        assert status == (503 if unready else 200)
        return unready

    async def wait_for_unready_components(*names):
        async def is_expected():
            return await list_unready_components() == list(names)

        await server.wait_until(is_expected)

    async with SlackDriver() as slack, DiscordDriver() as discord:
        with RedisServer(tmp_path / "redis", appendonly="yes", appendfsync="always") as redis:
            server = await tactful.start_server(**claude.env, **slack.env, **discord.env, REDIS_URL=redis.url)
            assert (await server.http_get("/metrics"))[0] == 404
            redis.kill()
            await wait_for_unready_components("redis")
            assert (await server.http_get("/healthz"))[0] == 200
            slack_message = await slack.send_message("hello")
            discord_message = await discord.send_message("hello")
            assert slack.unacknowledged_ids == [slack_message.id]
            redis.start()
            await server.wait_until(lambda: discord.list_replies(discord_message) == ["Noted."])

            slack.slack.inject_fault("apps.connections.open", 500, times=1000)
            slack.slack.delivery.drop_sockets()
            await wait_for_unready_components("slack")
            slack.slack.clear_faults()
            await wait_for_unready_components()
            await server.wait_until(lambda: slack.list_replies(slack_message) == ["Noted."])
            server.send_signal(signal.SIGINT)
            assert (await server.wait_for_exit()).exit_code == 0
