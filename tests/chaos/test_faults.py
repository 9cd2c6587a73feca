"""Real processes answer messages while faults are injected, and the invariants in `checks` still hold."""

import math

import pytest

from tests.chaos.runner import FaultPlan, run_fault_plan

SLOW_FAULTS = ("scheduler", "serve terminated", "serve killed", "Slack: stall", "Discord: stall", "Discord's sessions")
"""Each of these costs a process start or a long timeout, so only the long run injects them."""


@pytest.mark.timeout(240)  # Longer than `timeout_seconds`, so that a failure reports its violations.
async def test_invariants_hold_in_a_short_run(tmp_path):
    plan = FaultPlan(
        seed=1,
        conversation_count=12,
        messages_per_conversation=6,
        duration_seconds=8,
        round_count=1,
        lease_seconds=2,
        timeout_seconds=90,
        excluded_faults=SLOW_FAULTS,
    )
    result = await run_fault_plan(plan, tmp_path)
    assert result.violations == []
    assert result.metrics["Answered"] > result.metrics["Messages"] / 2
    assert result.fault_counts["both serve processes killed"] == result.fault_counts["Redis killed and restarted"] == 1


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_invariants_hold_in_a_long_run(tmp_path, seed, scale, print_counts):
    plan = FaultPlan(
        seed=seed,
        conversation_count=math.ceil(200 * scale),
        messages_per_conversation=10,
        duration_seconds=150 * scale,
        round_count=math.ceil(2 * scale),
        lease_seconds=10,
        timeout_seconds=360,
    )
    result = await run_fault_plan(plan, tmp_path)
    print_counts(f"Faults injected, seed {seed}", dict(sorted(result.fault_counts.items())))
    print_counts(f"Result, with logs in {tmp_path}", result.metrics | {"Violations": len(result.violations)})
    assert not result.violations, "\n".join(result.violations)
