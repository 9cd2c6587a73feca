"""Random workloads against a model that repeats what it sees: nothing may leak, return after its erasure or be lost."""

import math
import sys
from collections import Counter

import pytest

from bot.actions.model import Action
from bot.context.builder import PromptContext
from memory.domain import audience
from memory.domain.sources import Sources
from memory.erasure import review
from memory.erasure.candidates import CandidateSelector
from tests.support.privacy.workload import ACTION_WEIGHTS, run_workload

PLATFORMS = ("slack", "discord")
SHORT_RUN_WEIGHTS = dict.fromkeys(ACTION_WEIGHTS, 2) | {"call_remember": 8, "press_button": 10, "clear_memory": 1}
"""Makes the rare actions frequent enough for a short run to include them."""
LONG_RUN_SEED_COUNT = 20
LONG_RUN_TURNS_PER_SEED = 250


async def find_first_violation(redis_url, **weights):
    """Run a workload of only the actions in `weights`, and return its first violation."""
    all_weights = dict.fromkeys(ACTION_WEIGHTS, 0) | weights
    oracle = await run_workload(redis_url, "slack", seed=1, max_turns=60, weights=all_weights)
    assert oracle.violations
    return oracle.violations[0]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_nothing_leaks_reappears_or_is_lost(redis_url, platform):
    contexts = ("recall", "a tool result", "learning", "an episode", "a review")
    expected_counts = {"edit_message", "delete_message", "forget_record", "approved facts", "presses of Undo"}
    expected_counts |= {"share_fact", "change_room", "withheld items erased", "withheld items kept"}
    expected_counts |= {f"canaries in {context}" for context in contexts}
    oracle = await run_workload(
        redis_url, platform, seed=1, max_turns=200, weights=SHORT_RUN_WEIGHTS, stop_after_counts=expected_counts
    )
    assert oracle.violations == []
    assert expected_counts <= (+oracle.counts).keys()


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_nothing_leaks_reappears_or_is_lost_in_a_long_run(redis_url, redis, platform, seed, scale, print_counts):
    seeds = range(seed, seed + math.ceil(LONG_RUN_SEED_COUNT * scale))
    counts = Counter()
    violations = []
    for run_seed in seeds:
        await redis.flushall()
        oracle = await run_workload(redis_url, platform, seed=run_seed, max_turns=LONG_RUN_TURNS_PER_SEED)
        counts += oracle.counts
        violations += [f"seed {run_seed}: {violation}" for violation in oracle.violations]
    title = f"Canaries on {platform}, seeds {seeds[0]} to {seeds[-1]}"
    print_counts(title, dict(sorted(counts.items())) | {"violations": len(violations)})
    assert violations == []


async def test_oracle_detects_a_rule_that_recalls_closed_rooms_elsewhere(redis_url, monkeypatch):
    may_recall = audience.may_recall

    def may_recall_any_room(record_audience, *, reply_audience):
        return record_audience.startswith("room:") or may_recall(record_audience, reply_audience=reply_audience)

    for module in list(sys.modules.values()):
        if vars(module).get("may_recall") is may_recall:
            monkeypatch.setattr(module, "may_recall", may_recall_any_room)
    assert (await find_first_violation(redis_url, call_search=1)).startswith("leak:")


async def test_oracle_detects_an_erasure_that_misses_later_answers(redis_url, monkeypatch):
    monkeypatch.setattr(CandidateSelector, "_take_items", lambda *_: [])
    assert (await find_first_violation(redis_url, call_search=5, delete_message=1)).startswith("erased:")


async def test_oracle_detects_an_erasure_that_removes_unrelated_answers(redis_url, monkeypatch):
    monkeypatch.setattr(review, "_validate_verdict", lambda _verdict, batch: review.ReviewResult(list(batch)))
    assert (await find_first_violation(redis_url, call_search=5, delete_message=1)).startswith("lost:")


async def test_oracle_detects_a_button_that_acts_for_another_member(redis_url, monkeypatch):
    monkeypatch.setattr(Action, "may_decide", lambda *_: True)
    violation = await find_first_violation(redis_url, call_remember=1, press_button=2)
    assert violation.endswith("had an effect when pressed as another member")


async def test_oracle_detects_incomplete_sources(redis_url, monkeypatch):
    monkeypatch.setattr(PromptContext, "build_sources", lambda *_, **__: Sources())
    assert (await find_first_violation(redis_url, call_search=3, decide_withheld_items=1)).startswith("sources:")
