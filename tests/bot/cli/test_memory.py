"""`tactful memory` and `tactful schedule`, on a real Redis and the fake Claude server."""

import asyncio
import json
import os
import re
import signal
import sys

import pytest
from click.testing import CliRunner

from bot.cli import main
from scheduler.lease import LEASE_KEY
from scheduler.report import load_last_report
from tests.fakes.claude import FakeClaude
from tests.support.nightly_harness import ECHO_SCRIPTS, EMPTY_FINDINGS, make_add_proposal
from tests.support.reviews import script_review
from tests.support.waiting import wait_until

ANA = "slack:T1:ana"
TRANSCRIPT = "".join(
    json.dumps({"owner": ANA, "at": f"2026-05-0{day}T10:00:00Z", "role": "user", "text": text}) + "\n"
    for day, text in ((1, "I live in Paris."), (2, "I live in Łódź\x1b[2J."))
)


def build_model_output(request):
    data = json.loads(request.last_text)
    if request.schema_title == "Proposals":
        return {"changes": [make_add_proposal(message["text"]) for message in data["messages"]], "style": []}
    if request.schema_title == "Findings":
        return EMPTY_FINDINGS | {"contradictions": [{"ids": [fact["id"] for fact in data["facts"]]}]}
    return ECHO_SCRIPTS["episodes" if request.schema_title == "EpisodeDraft" else "summary"](data)


@pytest.fixture
def environment(redis_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Otherwise every later test would log to the runner's closed stream.
    monkeypatch.setattr("bot.cli.entrypoint.configure_logging", lambda *_: None)
    return {"REDIS_URL": redis_url, "TACTFUL_EMBEDDING_MODEL": "none"}


@pytest.fixture
def run_cli(environment):
    async def run_cli(command, stdin=None, *, exit_code=0, **env):
        result = await asyncio.to_thread(
            CliRunner().invoke, main, command, input=stdin, env=environment | env, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_cli


async def test_an_import_is_consolidated_by_the_nightly_job_and_can_be_exported_erased_and_restored(run_cli):
    assert "turn 2" in await run_cli("memory import -", b"\xef\xbb\xbf" + TRANSCRIPT.replace("\n", "\r\n").encode())
    async with FakeClaude(on_structured=build_model_output) as claude:
        report = await run_cli("schedule --once", **claude.env)
        assert "Model calls: 0" in await run_cli("schedule --once", **claude.env)
    assert "episodes 2, episodes summarised 2, facts learned 2, facts replaced 1" in report
    assert "Model calls: 5, costing $0.000" in report
    assert "$0.0000" not in report

    memory_listing = await run_cli(f"memory show {ANA}")
    assert "(until 2026-05-02) I live in Paris." in memory_listing
    assert "(fact) I live in Łódź\\x1b[2J." in memory_listing

    export = await run_cli(f"memory export {ANA}")
    await run_cli(f"memory erase {ANA}", "n\n", exit_code=1)
    assert await run_cli(f"memory export {ANA}") == export
    await run_cli(f"memory erase {ANA} --yes")
    assert "No memory is stored for" in await run_cli(f"memory export {ANA}", exit_code=1)
    await run_cli("memory import -", export)
    assert await run_cli(f"memory show {ANA}") == memory_listing


async def test_a_dry_run_prints_the_diff_and_leaves_the_work_pending(run_cli):
    facts = [{"text": "Lives in Paris", "date": "2025-01-01"}, {"text": "Lives in Rome", "date": "2026-01-01"}]
    await run_cli(f"memory import - --owner {ANA}", json.dumps({"facts": facts}))
    async with FakeClaude(on_structured=build_model_output) as claude:
        diff = (await run_cli("schedule --dry-run", **claude.env)).splitlines()
        assert [(line.split()[0], line.split()[-1]) for line in diff[1:3]] == [("-", "Paris"), ("kept", "Rome")]
        assert "facts replaced 1" in await run_cli("schedule --once", **claude.env)


async def test_invalid_model_output_is_reported_and_shown(run_cli):
    await run_cli(f"memory import - --owner {ANA}", '{"facts": ["one", "two"]}')
    async with FakeClaude(on_structured=lambda _: "not the schema") as claude:
        assert f"{ANA}: reconciliation: does not fit" in await run_cli("schedule --once", **claude.env)
    assert "not the schema" in await run_cli(f"memory show {ANA}")


async def test_a_missing_api_key_defers_owners_and_an_invalid_key_fails(run_cli):
    await run_cli("memory import -", TRANSCRIPT)
    assert "Owners waiting (no model): 1" in await run_cli("schedule --once")
    async with FakeClaude() as claude:
        output = await run_cli("schedule --once", exit_code=1, **claude.env | {"ANTHROPIC_API_KEY": "wrong"})
    assert "ANTHROPIC_API_KEY" in output.splitlines()[-1]


async def test_owners_are_listed_and_filtered(run_cli):
    await run_cli("memory import -", TRANSCRIPT)
    state = {"task_history": [{"task": "Move", "status": "open"}], "last_seen": "2020-01-01T00:00:00Z"}
    await run_cli("memory import - --owner discord:1:[b]en", json.dumps(state))

    async def list_owners(options):
        return [json.loads(line)["owner"] for line in (await run_cli(f"memory owners --json {options}")).splitlines()]

    assert await list_owners("") == [ANA, "discord:1:[b]en"]
    for options in ("--workspace slack:T1", "--seen-within 30", "--min-records 2"):
        assert await list_owners(options) == [ANA]
    for options in ("--unfinished", "--idle-for 30"):
        assert await list_owners(options) == ["discord:1:[b]en"]
    assert "No owner matches" in await run_cli("memory owners --workspace slack:T2")
    assert "discord:1:[b]en  2020-01-01" in await run_cli("memory owners")


async def test_invalid_input_is_reported_with_a_nonzero_exit_code(run_cli):
    assert "platform:workspace:user" in await run_cli("memory show ana", exit_code=2)
    assert "platform:workspace" in await run_cli("memory owners --workspace T1", exit_code=2)
    assert "not a time zone" in await run_cli("memory import - --timezone Mars", exit_code=2)
    assert "line 3: not UTF-8" in await run_cli("memory import -", TRANSCRIPT.encode() + b'{"\xe9": 1}', exit_code=1)
    assert "No memory is stored yet" in await run_cli("memory owners")


async def test_the_scheduler_process_runs_an_overdue_job_and_stops_cleanly(run_cli, environment, redis):
    await run_cli("memory import -", TRANSCRIPT)
    program = (sys.executable, "-c", "from bot.cli import main; main()", "schedule")
    process = await asyncio.create_subprocess_exec(*program, env=os.environ | environment)
    try:
        assert (await wait_until(lambda: load_last_report(redis), timeout=60)).visited == 1
    finally:
        process.send_signal(signal.SIGTERM)
        exit_code = await process.wait()
    assert (exit_code, await redis.exists(LEASE_KEY)) == (0, 0)


@pytest.mark.parametrize("has_key", [True, False])
async def test_forget_erases_a_message_and_reviews_the_answers_or_withholds_them(run_cli, claude, has_key):
    lines = [("user", "I keep bees."), ("assistant", "Nice."), ("user", "Gift idea?"), ("assistant", "Your honey.")]
    await run_cli(
        "memory import -",
        "".join(
            json.dumps({"owner": ANA, "at": f"2026-05-01T10:0{minute}:00Z", "role": role, "text": text}) + "\n"
            for minute, (role, text) in enumerate(lines)
        ),
    )
    record_id = re.search(r"(\w+)  user: I keep bees", await run_cli(f"memory show {ANA}"))[1]
    script_review(claude, "honey")
    output = await run_cli(f"memory forget {ANA} {record_id}", **claude.env if has_key else {})
    listing = await run_cli(f"memory show {ANA}")
    assert ("could not finish" in output, "(answer) Your honey." in listing) == (not has_key, not has_key)
    assert ("bees" in listing, "Gift idea?" in listing, "honey" in listing) == (False, True, not has_key)
    assert "no record with that ID" in await run_cli(f"memory forget {ANA} {record_id}", exit_code=1)
