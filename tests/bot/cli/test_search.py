import json

import pytest
from click.testing import CliRunner

from bot.cli import main

OWNER = "slack:T1:U1"
TRANSCRIPT_LINE = {"owner": OWNER, "id": "7", "at": "2026-05-08T13:56:00Z", "role": "user", "speaker": "Ana"}


@pytest.fixture
def run_memory_command(redis_url, tmp_path, monkeypatch, embedder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bot.cli.entrypoint.configure_logging", lambda *_: None)

    def run_memory_command(*arguments, stdin="", **settings):
        result = CliRunner().invoke(main, ["memory", *arguments], input=stdin, env={"REDIS_URL": redis_url} | settings)
        assert result.exit_code == 0, result.output
        return result.stdout

    run_memory_command("import", "-", stdin=json.dumps(TRANSCRIPT_LINE | {"text": "My dog is called Rex\n\x1b[2J"}))
    return run_memory_command


def test_each_line_of_input_gets_one_line_of_json(run_memory_command):
    output = run_memory_command(
        "search", OWNER, "--json", "--budget-chars", "100", stdin=b"what is my pet's name?\r\n\n\xffhi\n"
    )
    results = [json.loads(line) for line in output.splitlines()]
    assert all(result.pop("ms") > 0 for result in results)
    item = {"kind": "turn", "id": "7", "text": "Ana: My dog is called Rex\n\x1b[2J"}
    assert results == [
        {"query": "what is my pet's name?", "items": [item]},
        {"query": "", "items": []},
        {"query": "\ufffdhi", "items": []},
    ]


def test_a_carriage_return_does_not_split_a_query(run_memory_command):
    output = run_memory_command("search", OWNER, "--json", stdin=b"my\rdog\n")
    assert [json.loads(line)["query"] for line in output.splitlines()] == ["my\rdog"]


def test_a_record_stored_without_embeddings_is_found_by_the_first_semantic_search(run_memory_command):
    turn = json.dumps(TRANSCRIPT_LINE | {"id": "8", "at": "2026-06-01", "text": "I have played the clarinet for years"})
    run_memory_command("import", "-", stdin=turn, TACTFUL_EMBEDDING_MODEL="none")
    assert "clarinet" in run_memory_command("search", OWNER, "which musical instrument do I know?")


def test_plain_output_has_one_escaped_line_per_item(run_memory_command):
    lines = run_memory_command("search", OWNER, "my", "dog").splitlines()
    assert r"  2026-05-08  turn 7  Ana: My dog is called Rex\n\x1b[2J" in lines
