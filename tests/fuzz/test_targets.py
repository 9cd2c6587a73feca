"""A short seeded run and a long coverage-guided run of each fuzz target."""

import math
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.fuzz.fuzz_input import FuzzInput
from tests.fuzz.targets import TARGETS, generate_cases

DEFAULT_CASE_COUNT = 80
SLOW_TARGET_CASE_COUNTS = {"commands": 25, "import": 15}
LONG_RUN_SECONDS_PER_TARGET = 20


@pytest.mark.parametrize("target", TARGETS)
async def test_invariants_hold_on_seeded_cases(target, redis_url, pytestconfig):
    cases = generate_cases(seed=1, count=SLOW_TARGET_CASE_COUNTS.get(target, DEFAULT_CASE_COUNT))
    if (replayed_case := pytestconfig.getoption("fuzz_case")) is not None:
        cases = [replayed_case]
    async with TARGETS[target](redis_url) as check_case:
        for case in cases:
            await check_case(FuzzInput(case))


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.skipif(
    not find_spec("atheris"), reason="atheris is not installed; on Linux, run `pip install --group fuzz`"
)
@pytest.mark.parametrize("target", TARGETS)
def test_invariants_hold_on_coverage_guided_cases(target, redis_url, tmp_path, pytestconfig, seed, scale, print_counts):
    seconds = math.ceil(LONG_RUN_SECONDS_PER_TARGET * scale)
    assert min(seed, seconds) > 0, "--seed and --scale must be positive: to libFuzzer, 0 means random or unlimited."
    command = [sys.executable, "-m", "tests.fuzz.atheris_runner", target, redis_url, tmp_path, str(seed), str(seconds)]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0, f"{log[-3000:]}\n{build_replay_hint(target, tmp_path / 'last-case')}"
    counts = {
        "cases": int(re.findall(r"executed_units: (\d+)", log)[-1]),
        "branches covered": int(re.findall(r"cov: (\d+)", log)[-1]),
    }
    print_counts(f"Fuzz target {target}, seed {seed}, {seconds} seconds", counts)


def build_replay_hint(target, case_path):
    if not case_path.exists():
        return "The fuzzer failed before its first case."
    test_id = f"tests/fuzz/test_targets.py::{test_invariants_hold_on_seeded_cases.__name__}[{target}]"
    return f"Replay the case with: pytest '{test_id}' --fuzz-case={case_path.read_text().strip()}"
