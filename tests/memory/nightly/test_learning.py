"""Tests of how the nightly job retries learning that has failed."""

from contextlib import suppress

from memory.domain.records import Turn
from memory.learning.learner import BATCH_SIZES, MAX_FAILURES_PER_TURN, Learner
from memory.llm.protocol import InvalidOutputError
from memory.nightly.context import MAX_FAILURES_PER_STEP
from tests.support.factories import ANA
from tests.support.nightly_harness import make_add_proposal


def learn_unless_poisoned(data):
    texts = [message["text"] for message in data["messages"]]
    if "poison" in texts:
        return InvalidOutputError("refused")
    return {"changes": [make_add_proposal(text) for text in texts if text.startswith("I ")], "style": []}


async def test_a_turn_that_failed_during_a_server_fault_is_learned_after_recovery(harness):
    harness.model.scripts["learning"] = InvalidOutputError("rejected as invalid")
    await harness.add_turn("I live in Paris")
    for _ in range(2 * MAX_FAILURES_PER_TURN):
        with suppress(InvalidOutputError):
            await Learner(harness.store, harness.retriever, harness.model).learn_pending_turns(ANA)
    assert (await harness.run_nightly()).failures

    harness.model.scripts["learning"] = learn_unless_poisoned
    await harness.run_nightly()
    assert await harness.list_current_facts() == ["I live in Paris"]


async def test_a_failing_batch_does_not_block_the_rest_of_the_backlog(harness):
    harness.model.scripts["learning"] = learn_unless_poisoned
    for text in ("poison", *["ok"] * BATCH_SIZES[0], "I have a cat"):
        await harness.add_turn(text)

    result = await harness.run_nightly()

    assert await harness.list_current_facts() == ["I have a cat"]
    assert (result.change_counts["facts learned"], result.failures) == (1, [("learning", "refused")])


async def test_a_run_stops_learning_at_the_failure_limit(harness):
    harness.model.scripts["learning"] = InvalidOutputError("refused")
    for _ in range(BATCH_SIZES[0] * MAX_FAILURES_PER_STEP + 1):
        await harness.add_turn("ok")

    assert len((await harness.run_nightly()).failures) == MAX_FAILURES_PER_STEP


async def test_a_turn_that_fails_in_every_run_is_dequeued_but_stays_stored(harness):
    harness.model.scripts["learning"] = learn_unless_poisoned
    await harness.add_turn("poison")

    failures = [len((await harness.run_nightly()).failures) for _ in range(MAX_FAILURES_PER_TURN + 1)]

    assert failures == [*[1] * MAX_FAILURES_PER_TURN, 0]
    assert [turn.text for turn in await harness.list_records(Turn)] == ["poison"]
