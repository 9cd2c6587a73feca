"""Scores a model's learning and nightly consolidation on labelled cases, which a model wrote.

In each case an owner sends one of `messages` a day, and the nightly job runs after each. The case passes if:

- each regular expression in `expected` matches a current fact, and none in `forbidden` does;
- each one in `superseded` matches a superseded fact;
- there are at most `max_facts` current facts;
- the model returned no invalid output.
"""

import json
import re
from collections import Counter
from datetime import UTC, datetime

from bot.app.services import open_services
from memory.domain.audience import DM
from memory.domain.fact_view import FactView
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.nightly.job import NightlyJob
from memory.store.changes import ChangeSet
from tests.support.factories import FakeClock, make_turn
from tests.support.labelled_chats import DATA_DIRECTORY

CASES = json.loads((DATA_DIRECTORY / "memory_cases.json").read_text(encoding="utf-8"))
FIRST_MESSAGE_TIME = datetime(2026, 5, 8, 14, tzinfo=UTC)
"""The expected dates in the cases are relative to this."""


async def evaluate_cases(settings, cases, *, write_line=lambda _line: None):
    """Return the names of the `cases` that pass, and give each line of a report to `write_line`.

    Raises `ModelUnavailableError` if the model in `settings` cannot be called.
    """
    clock = FakeClock()
    passed_cases = []
    async with open_services(settings, clock=clock) as services:
        if services.encoder_loader:
            await services.encoder_loader.wait_until_loaded()
        for index, case in enumerate(cases):
            failures = await _run_case(services, clock, Owner("terminal", "evaluation", str(index)), case)
            write_line(f"{'FAIL' if failures else 'pass'}  {case['group']}: {case['name']}")
            for failure in failures:
                write_line(f"        {failure}")
            if not failures:
                passed_cases.append(case)
        pass_counts = Counter(case["group"] for case in passed_cases)
        for group, case_count in Counter(case["group"] for case in cases).items():
            write_line(f"{group}: {pass_counts[group]} of {case_count}")
        write_line(f"{settings.memory_model}, ${services.ledger.dollars_spent:.4f}")
    return [case["name"] for case in passed_cases]


async def _run_case(services, clock, owner, case):
    """Return a description of each way in which `case` fails."""
    nightly_job = NightlyJob(services.memory_store, services.retriever, services.claude)
    failures = []
    clock.now = FIRST_MESSAGE_TIME
    for text in case["messages"]:
        turn = make_turn(text, at=clock())
        change = ChangeSet(
            upserts=[turn],
            pending_learning={turn.id: turn.at},
            pending_episode={turn.id: turn.at},
            profile_updates={"timezone": case.get("timezone", "UTC")},
            renews_ttl=True,
        )
        await services.memory_store.commit(owner, change)
        clock.advance(days=1)
        result = await nightly_job.process_owner(owner)
        if result.unavailable_error:
            raise result.unavailable_error
        failures += [f"{purpose}: {reason}" for purpose, reason in result.failures]
    fact_view = FactView(await services.memory_store.load_all_records(owner, Fact), DM)
    return failures + _check_facts(case, fact_view)


def _check_facts(case, fact_view):
    current = [_format_fact(fact) for fact in fact_view.current.values()]
    superseded = [_format_fact(fact) for fact in fact_view.visible.values() if fact_view.is_superseded(fact)]
    failures = []
    for pattern in case.get("expected", ()):
        if not _has_match(pattern, current):
            failures.append(f"no current fact matches {pattern}")
    for pattern in case.get("superseded", ()):
        if not _has_match(pattern, superseded):
            failures.append(f"no superseded fact matches {pattern}")
    for pattern in case.get("forbidden", ()):
        if _has_match(pattern, current):
            failures.append(f"a current fact matches the forbidden pattern {pattern}")
    if "max_facts" in case and len(current) > case["max_facts"]:
        failures.append(f"{len(current)} current facts exceed max_facts={case['max_facts']}")
    if failures:
        failures.append(f"current facts: {current}")
    return failures


def _has_match(pattern, texts):
    return any(re.search(pattern, text, re.IGNORECASE) for text in texts)


def _format_fact(fact):
    parts = [fact.text]
    if fact.holds_from:
        parts.append(f"from {fact.holds_from}")
    if fact.holds_until:
        parts.append(f"until {fact.holds_until}")
    if fact.status:
        parts.append(f"[{fact.status}]")
    return " ".join(parts)
