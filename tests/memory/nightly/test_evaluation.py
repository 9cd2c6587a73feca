"""Tests of the memory quality evaluation itself. The model is scripted, so they measure no quality."""

import json

import pytest

from bot.settings import Settings
from tests.fakes.claude import API_KEY, FakeClaude
from tests.support.bot_harness import make_settings
from tests.support.erasure_cases import load_erasure_cases
from tests.support.memory_evaluation import CASES, evaluate_cases
from tests.support.nightly_harness import make_add_proposal
from tests.support.review_evaluation import evaluate_reviews
from tests.support.reviews import script_review

SELECTED_CASES = [case for case in CASES if case["name"] in {"a move", "a second role", "small talk"}]


def propose_nothing(_data):
    return []


def add_message(data):
    return [make_add_proposal(data["messages"][0]["text"])]


def replace_all_facts(data):
    return [add_message(data)[0] | {"action": "replace", "targets": [fact["id"] for fact in data["known"]]}]


@pytest.mark.parametrize(
    ("propose_changes", "expected_passes"),
    [(propose_nothing, ["small talk"]), (add_message, ["a second role"]), (replace_all_facts, ["a move"])],
)
async def test_each_naive_learning_strategy_passes_only_one_case(redis_url, propose_changes, expected_passes):
    def generate_output(request):
        if request.schema_title == "Proposals":
            return {"changes": propose_changes(json.loads(request.last_text)), "style": []}
        if request.schema_title == "EpisodeDraft":
            return {"goal": "talk", "outcome": "talked", "key_facts": []}
        return None

    async with FakeClaude(on_structured=generate_output) as claude:
        settings = Settings(
            redis_url=redis_url, anthropic_api_key=API_KEY, anthropic_base_url=claude.url, embedding_model="none"
        )
        assert await evaluate_cases(settings, SELECTED_CASES) == expected_passes


@pytest.mark.parametrize(("words", "is_named"), [((), False), (("",), True)])
async def test_review_evaluation_counts_missed_and_wrongly_named_texts(redis_url, claude, words, is_named):
    [case] = load_erasure_cases()[:1]
    revealing_count = sum(text.is_revealing for text in case.labelled_texts)
    script_review(claude, *words)
    assert await evaluate_reviews(make_settings(redis_url, claude), [case]) == {
        (True, is_named): revealing_count,
        (False, is_named): len(case.labelled_texts) - revealing_count,
    }
