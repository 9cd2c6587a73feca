"""Tests that the nightly job neither sends nor changes a withheld record."""

from datetime import timedelta

from memory.domain.records import Episode, Fact, Summary
from tests.support.factories import ANA, make_fact
from tests.support.nightly_harness import make_findings

OLD_TURN_AGE = timedelta(days=30)


async def set_withheld(harness, record, *erasure_ids):
    [stored] = await harness.put_records(record.model_copy(update={"withheld_by": erasure_ids}))
    return stored


async def test_a_withheld_turn_causes_no_call_and_is_processed_after_its_release(harness):
    await harness.add_turn("visible.")
    turn = await harness.add_turn("canary.", withheld_by=("e1",))
    await harness.run_nightly()
    call_count = len(harness.model.calls)
    await harness.run_nightly()
    assert "canary" not in str(harness.model.calls)
    assert (len(harness.model.calls), await harness.list_unsummarized_ids()) == (call_count, {turn.id})

    await set_withheld(harness, turn)
    await harness.run_nightly()
    assert [call.purpose for call in harness.model.calls if "canary" in str(call.data)] == ["learning", "episodes"]


async def test_a_withheld_episode_is_summarized_only_after_its_release(harness):
    await harness.add_turn("canary.")
    await harness.run_nightly()
    episode = await set_withheld(harness, *await harness.list_records(Episode), "e1")
    harness.clock.advance(days=30)
    await harness.put_records()
    await harness.run_nightly()
    assert harness.model.list_inputs("summary") == []

    await set_withheld(harness, episode)
    await harness.run_nightly()
    assert [summary.text for summary in await harness.list_records(Summary)] == ["talked canary"]


async def test_a_withheld_summary_is_extended_only_after_its_release(harness):
    await harness.add_turn("canary.", age=OLD_TURN_AGE)
    await harness.run_nightly()
    summary = await set_withheld(harness, *await harness.list_records(Summary), "e1")
    await harness.add_turn("more.", age=OLD_TURN_AGE, conversation="c2")
    await harness.run_nightly()
    assert (await harness.list_records(Summary), len(harness.model.list_inputs("summary"))) == ([summary], 1)

    await set_withheld(harness, summary)
    await harness.run_nightly()
    assert [summary.text for summary in await harness.list_records(Summary)] == ["talked canary talked more"]


async def test_a_withheld_fact_is_not_reconciled_and_stays_queued(harness):
    withheld, other, _ = await harness.put_records(
        make_fact("Has a canary", withheld_by=("e1",)), make_fact("Has a bird"), make_fact("Has a cat")
    )
    harness.model.scripts["reconciliation"] = make_findings(duplicates=[(withheld, other)])
    await harness.run_nightly()
    assert "canary" not in str(harness.model.calls)
    assert withheld in await harness.list_records(Fact)
    assert await harness.list_current_facts() == ["Has a bird", "Has a cat"]

    harness.model.scripts["reconciliation"] = make_findings()
    await harness.run_nightly()
    assert await harness.store.list_pending_reconciliation_ids(ANA) == [withheld.id]
    assert (await harness.run_nightly()).call_count == 0
