"""Tests of the nightly step that merges duplicates, resolves contradictions and prunes stale notes."""

from datetime import date, timedelta

import pytest

from memory.domain.audience import DM, OPEN, build_room_audience, may_recall
from memory.domain.records import Fact, FactKind, TaskStatus
from memory.llm.protocol import InvalidOutputError
from memory.llm.retry import MAX_ATTEMPTS
from memory.store.changes import ChangeSet
from tests.support.factories import ANA, START_TIME, make_fact
from tests.support.nightly_harness import EMPTY_FINDINGS, make_findings

ROOM = build_room_audience("A")
OTHER_ROOM = build_room_audience("B")


def make_dated_fact(text, days_ago=0, **fields):
    return make_fact(text, at=START_TIME - timedelta(days=days_ago), **fields)


def script_findings(harness, **groups):
    """Make the model report each of `groups` in every call whose input contains all of the group's facts."""

    def report_findings(data):
        input_ids = {fact["id"] for fact in data["facts"]}
        findings = make_findings(**groups)
        for name in ("duplicates", "contradictions"):
            findings[name] = [group for group in findings[name] if input_ids.issuperset(group["ids"])]
        return findings | {"stale": [fact_id for fact_id in findings["stale"] if fact_id in input_ids]}

    harness.model.scripts["reconciliation"] = report_findings


async def test_three_duplicates_merge_into_one_core_fact_and_none_is_deleted(harness):
    duplicates = await harness.put_records(
        make_dated_fact("Is vegan", 6, is_core=True),
        make_dated_fact("Eats no animal products", 3),
        make_dated_fact("Vegan"),
    )
    script_findings(harness, duplicates=[duplicates[:2], duplicates[::2]])

    await harness.run_nightly()

    fact_view = await harness.load_fact_view()
    (kept,) = fact_view.current.values()
    assert (kept.text, kept.is_core, fact_view.list_superseded_facts(kept)) == ("Vegan", True, [])
    assert [fact.text for fact in await harness.list_records(Fact)] == [fact.text for fact in duplicates]


async def test_a_merge_keeps_the_fact_with_the_names_and_numbers(harness):
    facts = await harness.put_records(make_dated_fact("Has a cat named Miso", 5), make_dated_fact("Has a cat"))
    script_findings(harness, duplicates=[facts])
    await harness.run_nightly()
    assert await harness.list_current_facts() == ["Has a cat named Miso"]


@pytest.mark.parametrize(
    "pair",
    [
        (make_dated_fact("Has 2 children", 1), make_dated_fact("Has 3 children")),
        (make_dated_fact("move", 1, status=TaskStatus.OPEN), make_dated_fact("moving", status=TaskStatus.DONE)),
        (make_dated_fact("away", 1), make_dated_fact("on a trip", holds_until=date(2027, 4, 1))),
    ],
)
async def test_facts_with_different_numbers_statuses_or_dates_are_not_merged(harness, pair):
    facts = await harness.put_records(*pair)
    script_findings(harness, duplicates=[facts])
    await harness.run_nightly()
    assert len(await harness.list_current_facts()) == 2


async def test_the_newer_of_two_contradicting_facts_supersedes_the_older(harness):
    london, paris = await harness.put_records(make_dated_fact("Lives in London"), make_dated_fact("Lives in Paris", 9))
    script_findings(harness, contradictions=[(london, paris), (paris, london)])

    await harness.run_nightly()

    fact_view = await harness.load_fact_view()
    assert await harness.list_current_facts() == ["Lives in London"]
    assert fact_view.list_superseded_facts(fact_view.current[london.id]) == [paris]


async def test_a_contradiction_without_a_strictly_newer_fact_is_not_resolved(harness):
    restatement = make_dated_fact("Home is Paris", 1)
    paris, london, _, tea, coffee = await harness.put_records(
        make_dated_fact("Lives in Paris", 9, duplicate_ids=(restatement.id,)),
        make_dated_fact("Lives in London", 5),
        restatement,
        make_dated_fact("tea"),
        make_dated_fact("coffee"),
    )
    script_findings(harness, contradictions=[(paris, london), (tea, coffee)])
    await harness.run_nightly()
    assert len(await harness.list_current_facts()) == 4


async def test_a_duplicate_with_a_narrower_audience_does_not_supersede_a_wider_fact(harness):
    facts = await harness.put_records(make_dated_fact("Is vegan", 5, audience=OPEN), make_dated_fact("Eats vegan"))
    script_findings(harness, duplicates=[facts])
    await harness.run_nightly()
    assert await harness.list_current_facts(DM) == await harness.list_current_facts(OPEN) == ["Is vegan"]


async def test_a_private_correction_applies_only_to_the_private_audience(harness):
    pair = await harness.put_records(make_dated_fact("Is staying", 5, audience=OPEN), make_dated_fact("Is quitting"))
    script_findings(harness, contradictions=[pair])
    await harness.run_nightly()
    assert await harness.list_current_facts(DM) == ["Is quitting"]
    assert await harness.list_current_facts(OPEN) == ["Is staying"]


async def test_a_merge_does_not_apply_a_private_correction_to_the_open_audience(harness):
    staying = make_dated_fact("Is staying", 9, audience=OPEN)
    _, *pair = await harness.put_records(
        staying, make_dated_fact("Is off", 5, replaces=(staying.id,)), make_dated_fact("Is away", audience=OPEN)
    )
    script_findings(harness, duplicates=[pair])
    await harness.run_nightly()
    assert await harness.list_current_facts(OPEN) == ["Is away", "Is staying"]


async def test_a_call_that_saw_private_facts_cannot_change_open_ones(harness):
    *public, _ = await harness.put_records(
        make_dated_fact("one", 2, audience=OPEN), make_dated_fact("two", audience=OPEN), make_dated_fact("private")
    )
    harness.model.scripts["reconciliation"] = lambda data: (
        make_findings(contradictions=[public]) if "private" in str(data) else EMPTY_FINDINGS
    )
    await harness.run_nightly()
    assert await harness.list_current_facts(OPEN) == ["one", "two"]


async def test_each_call_contains_only_facts_that_its_audience_may_recall(harness):
    audiences = [OPEN, ROOM, OTHER_ROOM, DM]
    await harness.put_records(
        *(make_dated_fact(f"{audience} {number}", audience=audience) for audience in audiences for number in (1, 2))
    )

    await harness.run_nightly()

    inputs = harness.model.list_inputs("reconciliation")
    assert [{fact["text"].split()[0] for fact in data["facts"]} for data in inputs] == [
        {audience for audience in audiences if may_recall(audience, reply_audience=reply_audience)}
        for reply_audience in audiences
    ]


FIVE_FACTS = [make_dated_fact(text, days) for days, text in enumerate(("bees", "chess", "cello", "tea", "rowing"))]


@pytest.mark.parametrize(
    "output",
    [
        make_findings(duplicates=[FIVE_FACTS]),
        make_findings(contradictions=[FIVE_FACTS[:2], FIVE_FACTS[2:]]),
        make_findings(stale=FIVE_FACTS),
        make_findings(duplicates=[(FIVE_FACTS[0], make_dated_fact("never stored"))]),
        InvalidOutputError("refused"),
    ],
)
async def test_invalid_output_changes_no_fact_and_the_owner_stays_due(harness, output):
    await harness.put_records(*FIVE_FACTS)
    harness.model.scripts["reconciliation"] = output

    result = await harness.run_nightly()

    assert await harness.list_records(Fact) == FIVE_FACTS[::-1]
    assert (result.call_count, result.next_due_at) == (MAX_ATTEMPTS, harness.clock())
    harness.model.scripts["reconciliation"] = EMPTY_FINDINGS
    assert (await harness.run_nightly()).call_count == 1


async def test_unchanged_facts_are_not_reconciled_again(harness):
    await harness.put_records(*FIVE_FACTS)
    script_findings(harness, duplicates=[FIVE_FACTS[:1]], stale=FIVE_FACTS[1:2])
    assert [(await harness.run_nightly()).call_count for _ in range(3)] == [1, 0, 0]
    assert len(await harness.list_current_facts()) == 5

    await harness.put_records(make_dated_fact("skiing"))
    assert [(await harness.run_nightly()).call_count for _ in range(2)] == [1, 0]


async def test_findings_beyond_the_removal_limit_are_applied_in_the_next_run(harness):
    await harness.put_records(*FIVE_FACTS)
    script_findings(harness, duplicates=[FIVE_FACTS[:3]])
    await harness.run_nightly()
    script_findings(harness, duplicates=[FIVE_FACTS[3:]])
    assert [(await harness.run_nightly()).call_count for _ in range(2)] == [1, 0]
    assert await harness.list_current_facts() == ["bees", "tea"]


async def test_a_fact_changed_during_the_call_discards_the_findings(harness):
    pair = await harness.put_records(make_dated_fact("Is vegan", 5), make_dated_fact("Eats vegan"))

    async def change_fact_during_call(_data):
        await harness.store.commit(ANA, ChangeSet(upserts=[pair[1].model_copy(update={"audience": OPEN})]))
        return make_findings(duplicates=[pair])

    harness.model.scripts["reconciliation"] = change_fact_during_call
    result = await harness.run_nightly()

    assert (await harness.list_current_facts(OPEN), len(await harness.list_current_facts())) == (["Eats vegan"], 2)
    assert result.next_due_at == harness.clock()


async def test_among_many_facts_a_new_one_is_compared_only_with_its_neighbors(harness):
    old_fact = make_dated_fact("Lives in Paris", 9)
    filler_facts = [make_dated_fact(f"Owns stamp number {number}") for number in range(1000)]
    await harness.store.commit(ANA, ChangeSet(upserts=[old_fact, *filler_facts], renews_ttl=True, marks_due=False))
    (new_fact,) = await harness.put_records(make_dated_fact("Lives in London"))
    script_findings(harness, contradictions=[(old_fact, new_fact)])

    await harness.run_nightly()

    (data,) = harness.model.list_inputs("reconciliation")
    assert len(data["facts"]) <= 4
    assert old_fact.id not in (await harness.load_fact_view()).current


async def test_only_old_notes_are_pruned(harness):
    stale, recent_note, plain_fact = await harness.put_records(
        make_dated_fact("Buy milk", 40, kind=FactKind.NOTE),
        make_dated_fact("Buy tea", 2, kind=FactKind.NOTE),
        make_dated_fact("Keeps bees", 90),
    )
    await harness.put_records(*(make_dated_fact(f"filler {number}") for number in range(9)))
    script_findings(harness, stale=[stale, recent_note, plain_fact])

    await harness.run_nightly()

    fact_view = await harness.load_fact_view()
    assert [fact.id in fact_view.current for fact in (stale, recent_note, plain_fact)] == [False, True, True]
    assert fact_view.is_superseded(stale)
    assert "milk" not in fact_view.get_superseding_fact(stale).to_json()


async def test_pruning_is_weekly_and_not_repeated_for_an_idle_owner(harness):
    await harness.put_records(make_dated_fact("Buy milk", 40, kind=FactKind.NOTE))
    assert (await harness.run_nightly()).call_count == 1
    harness.clock.advance(days=1)
    await harness.put_records()
    result = await harness.run_nightly()
    assert (result.call_count, result.next_due_at) == (0, START_TIME + timedelta(days=7))

    harness.clock.advance(days=6)
    assert (await harness.run_nightly()).call_count == 1
    harness.clock.advance(days=30)
    assert (await harness.run_nightly()).call_count == 0
