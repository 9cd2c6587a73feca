import asyncio
import json

import pytest
from click.testing import CliRunner

from bot.cli import main
from memory.clock import utc_now
from tests.support.claude_calls import ANA, make_ledger
from tests.support.spending import CARL, record_spending


@pytest.fixture
def run_usage(redis_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command would otherwise point logging at the runner's streams, which close with it.
    monkeypatch.setattr("bot.cli.entrypoint.configure_logging", lambda *arguments: None)
    runner = CliRunner(env={"REDIS_URL": redis_url})
    return lambda *arguments: asyncio.to_thread(runner.invoke, main, ["usage", *arguments])


async def test_usage_shows_dollars_by_day_member_and_purpose(redis, run_usage):
    assert (await run_usage()).stdout == "Nothing was spent in the last 7 days.\n"
    ledger = make_ledger(redis, clock=utc_now)
    await record_spending(ledger, ANA, 1.25)
    await record_spending(ledger, ANA, 0.002, "learning")
    await record_spending(ledger, CARL, 0.5)

    lines = (await run_usage()).stdout.splitlines()
    assert lines[0] == "Spent $1.75 on 3 calls in the last 7 days. Caching saved $0.00."
    for label, amount in [("slack:T2:carl", "$0.50"), ("learning", "$0.0020"), ("chat", "$1.75")]:
        assert any(label in line and amount in line for line in lines)

    entry = json.loads((await run_usage("--json", "--workspace", "slack:T2")).stdout)
    assert (entry["payer"], entry["purpose"], entry["dollars"]) == ("slack:T2:carl", "chat", 0.5)


async def test_a_workspace_without_its_platform_is_a_usage_error(run_usage):
    result = await run_usage("--workspace", "T1")
    assert (result.exit_code, "platform:workspace" in result.stderr) == (2, True)
