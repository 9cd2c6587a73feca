"""Tests of the nightly steps that create episodes and summaries."""

from datetime import timedelta

import pytest

from memory.domain.audience import DM, OPEN
from memory.domain.records import Episode, Summary, Turn
from memory.erasure.change_set import build_erasure_change_set
from memory.erasure.plan import ErasurePlan
from memory.erasure.working_set import WorkingSet
from memory.llm.protocol import InvalidOutputError
from memory.llm.retry import MAX_ATTEMPTS, load_output_failures
from memory.nightly.context import MAX_FAILURES_PER_STEP
from memory.nightly.episodes import SPAN_RETRY_PERIOD
from memory.nightly.summaries import MAX_SUMMARY_CHARS
from memory.store.changes import ChangeSet
from memory.text.grounding import find_ungrounded_terms
from tests.support.factories import ANA
from tests.support.nightly_harness import ECHO_SCRIPTS, make_add_proposal

OLD_TURN_AGE = timedelta(days=30)


def make_draft(**fields):
    return {"goal": "plan", "outcome": "planned", "key_facts": []} | fields


async def erase_turn(harness, turn):
    working_set = await WorkingSet.load(harness.store, ANA)
    await harness.store.commit(ANA, build_erasure_change_set(working_set, ErasurePlan(refs={turn.ref})))


async def test_a_finished_span_becomes_an_episode_and_its_turns_are_kept(harness):
    question = await harness.add_turn("Move the db to port 5433?", source="#ops", source_workspaces=("T2",))
    reply = await harness.add_turn("Done.", role="assistant", source_workspaces=("T3",))
    harness.model.scripts["episodes"] = make_draft(key_facts=["On 1 March 2027 the port became 5433"])
    harness.clock.advance(hours=6)

    result = await harness.run_nightly(include_active=False)

    (episode,) = await harness.list_records(Episode)
    assert (episode.turns, episode.started_at, episode.at) == ((question.id, reply.id), question.at, reply.at)
    assert (episode.source, episode.source_workspaces) == ("#ops", ("T2", "T3"))
    assert await harness.list_records(Turn) == [question, reply]
    assert (result.change_counts["episodes"], await harness.list_unsummarized_ids()) == (1, set())


async def test_two_concurrent_runs_put_a_turn_in_only_one_episode(harness):
    await harness.add_turn("morning", age=OLD_TURN_AGE)
    original_commit = harness.store.commit

    async def commit_after_concurrent_run(owner, changes, preconditions=None):
        if changes.summarized_turn_ids:
            harness.store.commit = original_commit
            await harness.add_turn("earlier still", age=OLD_TURN_AGE + timedelta(minutes=1))
            await harness.run_nightly()
        return await original_commit(owner, changes, preconditions)

    harness.store.commit = commit_after_concurrent_run
    await harness.run_nightly()
    assert [len(episode.turns) for episode in await harness.list_records(Episode)] == [2]


async def test_the_job_learns_from_pending_turns(harness):
    await harness.add_turn("I keep bees")
    harness.model.scripts["learning"] = {"changes": [make_add_proposal("I keep bees")], "style": []}
    assert (await harness.run_nightly()).change_counts["facts learned"] == 1
    assert await harness.list_current_facts() == ["I keep bees"]


async def test_an_active_span_stays_pending_until_the_next_run(harness):
    await harness.add_turn("morning", age=timedelta(hours=9))
    recent_turn = await harness.add_turn("evening", age=timedelta(hours=1))

    result = await harness.run_nightly(include_active=False)

    assert len(await harness.list_records(Episode)) == 1
    assert (await harness.list_unsummarized_ids(), result.next_due_at) == ({recent_turn.id}, harness.clock())


async def test_no_call_sees_two_conversations_or_two_audiences(harness):
    await harness.add_turn("private.", age=OLD_TURN_AGE)
    await harness.add_turn("public.", age=OLD_TURN_AGE, audience=OPEN)
    await harness.add_turn("another.", age=OLD_TURN_AGE, audience=OPEN, conversation="c2")

    await harness.run_nightly()

    assert [len(data["turns"]) for data in harness.model.list_inputs("episodes")] == [1, 1, 1]
    assert {summary.id: summary.text for summary in await harness.list_records(Summary)} == {
        DM: "talked private",
        OPEN: "talked public talked another",
    }


async def test_a_long_conversation_is_split_without_separating_answers_from_questions(harness):
    await harness.add_turn("x" * 40_000)
    for number in range(100):
        await harness.add_turn(f"line {number}", role="assistant" if number % 2 else "user")

    await harness.run_nightly()

    calls = [call for call in harness.model.calls if call.purpose == "episodes"]
    assert [call.data["turns"][0]["role"] for call in calls] == ["user", "user"]
    assert max(call.chars for call in calls) < 10_000
    assert sum(len(episode.turns) for episode in await harness.list_records(Episode)) == 101


@pytest.mark.parametrize(
    "output",
    [
        InvalidOutputError("cut off", '{"goal": "pl'),
        make_draft(goal=" "),
        make_draft(outcome="word " * 200),
        make_draft(outcome="moved to port 5434"),
        make_draft(key_facts=["agreed with Roberto"]),
    ],
)
async def test_invalid_output_is_stored_as_a_failure_and_the_turns_stay_pending(harness, output):
    turn = await harness.add_turn("Move the db to port 5433, says Marta")
    harness.model.scripts["episodes"] = output

    result = await harness.run_nightly()

    assert (await harness.list_records(Episode), await harness.list_unsummarized_ids()) == ([], {turn.id})
    assert (len(harness.model.list_inputs("episodes")), result.next_due_at) == (MAX_ATTEMPTS, harness.clock())
    failures = await load_output_failures(harness.store, ANA)
    assert [(failure.purpose, bool(failure.output)) for failure in failures] == [("episodes", True)]


async def test_feedback_is_sent_with_the_retry_but_omitted_from_the_result(harness):
    await harness.add_turn("hello")
    harness.model.scripts["episodes"] = make_draft(outcome="met Roberto")
    result = await harness.run_nightly()
    assert "Roberto" in harness.model.list_inputs("episodes")[1]["last_answer_was_rejected"]
    assert [("Roberto" in reason) for _, reason in result.failures] == [False]


async def test_spans_that_always_fail_cost_a_bounded_number_of_calls_and_block_no_new_span(harness):
    for number in range(20):
        await harness.add_turn("refused", conversation=f"c{number}")
    valid_turn = await harness.add_turn("fine", conversation="new")
    harness.model.scripts["episodes"] = lambda data: (
        make_draft() if "fine" in str(data) else InvalidOutputError("refused")
    )

    await harness.run_nightly()

    assert [episode.turns for episode in await harness.list_records(Episode)] == [(valid_turn.id,)]
    assert len(harness.model.list_inputs("episodes")) == 1 + MAX_FAILURES_PER_STEP * MAX_ATTEMPTS


async def test_a_span_that_is_rejected_every_night_is_dequeued_but_stays_stored(harness):
    turn = await harness.add_turn("hello")
    harness.model.scripts["episodes"] = make_draft(outcome="met Roberto")
    failure_counts = []
    for _ in range(6):
        failure_counts.append(len((await harness.run_nightly()).failures))
        harness.clock.advance(days=1)
        await harness.put_records()
    assert failure_counts == [1] * (SPAN_RETRY_PERIOD.days + 1) + [0, 0]
    assert await harness.list_records(Turn) == [turn]


async def test_an_old_span_is_not_dequeued_by_its_first_failure(harness):
    turn = await harness.add_turn("hello")
    harness.clock.advance(days=10)
    harness.model.scripts["episodes"] = make_draft(outcome="met Roberto")
    await harness.run_nightly()
    assert await harness.list_unsummarized_ids() == {turn.id}


async def test_the_model_is_told_which_answers_are_not_shown(harness):
    await harness.add_turn("in a shared thread?", is_answered=True)
    await harness.add_turn("with an erased answer?")
    question = await harness.add_turn("with a stored answer?")
    await harness.add_turn("stored", role="assistant", answers=(question.id,))
    await harness.add_turn("imported?")
    await harness.add_turn("imported", role="assistant")
    await harness.run_nightly()
    [data] = harness.model.list_inputs("episodes")
    assert [turn.get("answer") for turn in data["turns"]] == ["given, not shown", "unknown", None, None, None, None]


async def test_a_turn_added_during_the_model_call_stays_pending(harness):
    first_turn = await harness.add_turn("first")
    late_turns = []

    async def add_turn_during_call(_data):
        late_turns.append(await harness.add_turn("late"))
        return make_draft()

    harness.model.scripts["episodes"] = add_turn_during_call
    await harness.run_nightly()

    assert await harness.list_records(Turn) == [first_turn, *late_turns]
    assert await harness.list_unsummarized_ids() == {late_turns[0].id}


@pytest.mark.parametrize("purpose", ["episodes", "summary"])
async def test_text_erased_during_the_model_call_is_not_stored_again(harness, purpose):
    secret_turn = await harness.add_turn("canary.", age=OLD_TURN_AGE)

    async def erase_during_call(data):
        await erase_turn(harness, secret_turn)
        return ECHO_SCRIPTS[purpose](data)

    harness.model.scripts[purpose] = erase_during_call
    await harness.run_nightly()

    assert await harness.list_records(Episode) == await harness.list_records(Summary) == []


async def test_text_erased_during_a_failed_call_is_not_sent_in_a_retry(harness):
    secret_turn = await harness.add_turn("canary.")

    async def erase_during_call(_data):
        await erase_turn(harness, secret_turn)
        return InvalidOutputError("cut off")

    harness.model.scripts["episodes"] = erase_during_call
    await harness.run_nightly()

    assert len(harness.model.list_inputs("episodes")) == 1


async def test_erased_episodes_and_summaries_are_rebuilt_from_the_remaining_turns(harness):
    secret_turn = await harness.add_turn("canary.", age=OLD_TURN_AGE)
    await harness.add_turn("sibling.", age=OLD_TURN_AGE)
    await harness.add_turn("other.", age=OLD_TURN_AGE, conversation="c2")
    await harness.run_nightly()
    assert "canary" in (await harness.list_records(Summary))[0].text

    await erase_turn(harness, secret_turn)
    await harness.run_nightly()

    assert [episode.outcome for episode in await harness.list_records(Episode)] == ["sibling", "other"]
    assert [summary.text for summary in await harness.list_records(Summary)] == ["talked sibling talked other"]


async def test_each_older_episode_is_added_once_to_the_previous_summary(harness):
    for name in ("one", "two", "three", "four", "five"):
        await harness.add_turn(f"{name}.", conversation=name, source_workspaces=(name,))
        await harness.run_nightly()
    harness.clock.advance(days=60)
    await harness.run_nightly()

    episodes = await harness.list_records(Episode)
    (summary,) = await harness.list_records(Summary)
    assert [data["summary"] for data in harness.model.list_inputs("summary")] == ["", "talked one"]
    assert (summary.episodes, summary.source_workspaces) == ((episodes[0].id, episodes[1].id), ("one", "two"))
    assert len(episodes) == 5


@pytest.mark.parametrize("text", ["", "gone", "x" * (MAX_SUMMARY_CHARS + 1), "talked of the trip with Roberto"])
async def test_invalid_output_leaves_the_summary_unchanged(harness, text):
    await harness.add_turn("a long trip through the north.", age=OLD_TURN_AGE)
    await harness.run_nightly()
    summaries_before = await harness.list_records(Summary)
    await harness.add_turn("more.", age=OLD_TURN_AGE, conversation="c2")
    harness.model.scripts["summary"] = {"text": text}

    result = await harness.run_nightly()

    assert await harness.list_records(Summary) == summaries_before
    assert result.next_due_at == harness.clock()


async def test_a_paused_owner_and_team_memory_cause_no_model_call(harness):
    await harness.add_turn("hello")
    await harness.add_turn("hello", owner=ANA.team_owner)
    await harness.store.commit(ANA, ChangeSet(profile_updates={"is_paused": True}))
    results = [await harness.run_nightly(), await harness.run_nightly(ANA.team_owner)]
    assert harness.model.calls == []
    assert all(result.next_due_at > harness.clock() + timedelta(days=89) for result in results)


@pytest.mark.parametrize(
    ("source", "output_text", "expected_terms"),
    [
        ("I paid 1,200 euros", "They paid 1200 euros", set()),
        ("I paid 1,200 euros", "They paid 200 euros", {"200"}),
        ("version 3.11", "Uses version 3.12", {"3.12"}),
        ("on 2026-05-08", "Met on day 8", set()),
        ("ticket\nparis", "Went to Paris, then Rome", {"Rome"}),
        ("Mieszkam w Warszawie", "Miasto to Warszawa", set()),
        ("Ich ziehe um", "Die Person plant einen Umzug", set()),
        ("予算は５００円", "予算は500円、600円ではない", {"600"}),
        ("ec2, IPv6, FY27, k8s, log4j", "Uses EC2 with IPv6 in FY27, K8s and Log4j", set()),
        (
            "10k rows, 3rd try, Q3, 1080p, v1.2.3, GPT-4o",
            "Had 10k rows, a 3rd try in Q3 at 1080p, v1.2.3, GPT-4o",
            set(),
        ),
        ("FY27, 10GB, postgres 16, quarter 3", "In FY 27 used 10 GB and Postgres16 in Q3", set()),
        ("サーバーはEC2です", "EC2を使う", set()),
        ("EC2 and 3 disks in Q2", "EC3 is due in Q3 on GC2", {"EC3", "Q3", "GC2"}),
        ("10k rows at 1080p", "Had 20k rows at 720p", {"20", "720"}),
    ],
)
def test_only_names_and_numbers_absent_from_the_source_are_ungrounded(source, output_text, expected_terms):
    assert find_ungrounded_terms([output_text], [source]) == expected_terms
