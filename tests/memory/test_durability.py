"""No interleaving of messages, learning, nightly runs, invalid model output and crashes loses a fact or a turn."""

import asyncio
import random
import re
from collections import Counter
from contextlib import suppress
from typing import override

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from redis.asyncio import BlockingConnectionPool, Redis

from memory.domain.audience import DM, OPEN, build_room_audience, may_recall
from memory.domain.fact_view import FactView
from memory.domain.records import Episode, Fact, Summary, Turn
from memory.learning.learner import MAX_FAILURES_PER_TURN, Learner
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from memory.store.changes import ChangeSet, Preconditions
from scheduler.lease import LEASE_KEY
from scheduler.schedule import Scheduler
from tests.support.factories import ANA, make_turn
from tests.support.nightly_harness import ECHO_SCRIPTS, EMPTY_FINDINGS, NightlyHarness, make_add_proposal

TOPICS = ("home", "job", "pet")
CLAIM_PATTERN = re.compile(r"(\w+) is v\d+")
CRASHES = st.none() | st.tuples(st.integers(0, 6), st.booleans())
"""The number of writes (all are Lua scripts) that succeed, and whether the next one is applied before the crash."""
FAULTS = st.lists(st.sampled_from(["none", "invalid", "unavailable", "random", "concurrent_write"]), max_size=5)


class SimulatedCrash(BaseException):
    """Simulates a killed process. It is not an `Exception`, so that the product cannot catch it."""


class CrashingRedis(Redis):
    """A client that raises `SimulatedCrash` as `crash` specifies (see `CRASHES`)."""

    crash = None

    @override
    async def execute_command(self, *arguments, **options):
        if self.crash is None:
            return await super().execute_command(*arguments, **options)
        remaining_writes, is_applied = self.crash
        is_write = arguments[0] == "EVALSHA"
        self.crash = (remaining_writes - is_write, is_applied)
        if remaining_writes >= is_write:
            return await super().execute_command(*arguments, **options)
        if remaining_writes == 0 and is_applied:
            await super().execute_command(*arguments, **options)
        raise SimulatedCrash


def propose_facts(data):
    return {"changes": [make_add_proposal(message["text"]) for message in data["messages"]], "style": []}


def find_contradictions(data):
    """Report the last two facts about each topic as a contradiction."""
    ids_by_topic = {}
    for fact in data["facts"]:
        ids_by_topic.setdefault(fact["text"].split()[0], []).append(fact["id"])
    pairs = [{"ids": ids[-2:]} for ids in ids_by_topic.values() if len(ids) > 1]
    return EMPTY_FINDINGS | {"contradictions": pairs[: data["most_removals"]]}


VALID_SCRIPTS = ECHO_SCRIPTS | {"learning": propose_facts, "reconciliation": find_contradictions}


def generate_random_output(purpose, data):
    """Return random output that matches the schema for `purpose`, and that only sometimes passes validation."""
    rng = random.Random(str(data))
    ids = [fact["id"] for fact in data.get("facts", data.get("known", []))]

    def sample_ids(max_count):
        return rng.sample(ids, min(len(ids), rng.randint(0, max_count)))

    retirement = make_add_proposal("words that nobody wrote") | {"action": "retire", "targets": sample_ids(9)}
    return {
        "learning": lambda: {"changes": [retirement, *propose_facts(data)["changes"]], "style": []},
        "episodes": lambda: {"goal": rng.choice(["", "met Zorro", "talked"]), "outcome": "-", "key_facts": []},
        "summary": lambda: {"text": rng.choice(["", "owes 99999", "x" * 5000])},
        "reconciliation": lambda: {
            "duplicates": [{"ids": sample_ids(2)}],
            "contradictions": [{"ids": sample_ids(3)}, {"ids": sample_ids(2)}],
            "stale": sample_ids(1),
        },
    }[purpose]()


class MemoryStateMachine(RuleBasedStateMachine):
    def __init__(self, redis_url, event_counts):
        super().__init__()
        self.event_counts = event_counts
        self.runner = asyncio.Runner()
        self.redis = CrashingRedis.from_pool(BlockingConnectionPool.from_url(redis_url))
        self.runner.run(self.redis.flushall())
        self.harness = NightlyHarness(self.redis)
        self.harness.model.scripts = {purpose: self.build_script(purpose) for purpose in VALID_SCRIPTS}
        self.scheduler = Scheduler(self.harness.job, self.harness.redis, concurrency=1)
        self.faults = []
        self.sent_turns = {}
        self.fact_snapshots = {}

    def build_script(self, purpose):
        async def generate_output(data):
            fault = self.faults.pop() if self.faults else "none"
            self.event_counts[fault] += 1
            if fault == "concurrent_write":
                crash = self.redis.crash
                self.redis.crash = None  # The bot is a separate process.
                await self.store_turn(self.create_turn("job", DM, "c1"))
                self.redis.crash = crash
            errors = {"invalid": InvalidOutputError("cut off"), "unavailable": ModelUnavailableError("overloaded")}
            if fault == "random":
                return generate_random_output(purpose, data)
            return errors.get(fault) or VALID_SCRIPTS[purpose](data)

        return generate_output

    def create_turn(self, topic, audience, conversation):
        self.harness.clock.advance(seconds=1)
        text = f"{topic} is v{len(self.sent_turns)}."
        turn = make_turn(text, at=self.harness.clock(), audience=audience, conversation=conversation)
        self.sent_turns[turn.id] = turn
        return turn

    async def store_turn(self, turn):
        queue_entry = {turn.id: turn.at}
        changes = ChangeSet(upserts=[turn], pending_learning=queue_entry, pending_episode=queue_entry, renews_ttl=True)
        await self.harness.store.commit(ANA, changes, Preconditions(unstored_turn_ids=[turn.id]))

    def run_with_faults(self, operation, faults=(), crash=None):
        async def run_operation():
            self.faults = list(faults)
            self.redis.crash = crash
            try:
                with suppress(InvalidOutputError, ModelUnavailableError):
                    await operation()
            except* SimulatedCrash:
                self.event_counts["crash"] += 1
            self.faults = []
            self.redis.crash = None
            await self.redis.delete(LEASE_KEY)  # Simulate the lease's expiry.

        self.runner.run(run_operation())

    @rule(
        topic=st.sampled_from(TOPICS),
        audience=st.sampled_from([DM, OPEN, build_room_audience("A")]),
        conversation=st.sampled_from(["c1", "c2"]),
        crash=st.none() | st.tuples(st.integers(0, 1), st.booleans()),
    )
    def send_message(self, topic, audience, conversation, crash):
        turn = self.create_turn(topic, audience, conversation)
        self.run_with_faults(lambda: self.store_turn(turn), crash=crash)
        self.run_with_faults(lambda: self.store_turn(turn))  # The inbox redelivers the message.

    @rule(faults=FAULTS, crash=CRASHES)
    def run_learning(self, faults, crash):
        learner = Learner(self.harness.store, self.harness.retriever, self.harness.model)
        self.run_with_faults(lambda: learner.learn_pending_turns(ANA), faults, crash)

    @rule(hours=st.sampled_from([0, 7, 24]), faults=FAULTS, crash=CRASHES)
    def run_nightly(self, hours, faults, crash):
        self.harness.clock.advance(hours=hours)
        self.run_with_faults(self.scheduler.run_if_due if hours == 24 else self.scheduler.run_now, faults, crash)

    @invariant()
    def verify_stored_data(self):
        self.runner.run(self.assert_nothing_is_lost())

    async def assert_nothing_is_lost(self):
        turns, facts, episodes, summaries = [
            await self.harness.store.load_all_records(ANA, record_type)
            for record_type in (Turn, Fact, Episode, Summary)
        ]
        expected_texts = {turn.id: turn.text for turn in self.sent_turns.values()}
        assert {turn.id: turn.text for turn in turns.values()} == expected_texts

        episode_turn_ids = [turn_id for episode in episodes.values() for turn_id in episode.turns]
        assert sorted([*episode_turn_ids, *await self.harness.list_unsummarized_ids()]) == sorted(turns)
        summarized_episode_ids = [episode_id for summary in summaries.values() for episode_id in summary.episodes]
        assert len(summarized_episode_ids) == len(episodes.keys() & summarized_episode_ids)

        pending_ids = [turn.id for turn in await self.harness.store.load_unlearned_turns(ANA, limit=0)]
        abandoned_ids = [turn.id for turn in turns.values() if turn.learning_failures >= MAX_FAILURES_PER_TURN]
        assert sorted([*(fact.turn for fact in facts.values()), *pending_ids, *abandoned_ids]) == sorted(turns)

        fact_snapshots = {fact.id: (fact.text, fact.audience, fact.at) for fact in facts.values()}
        assert self.fact_snapshots.items() <= fact_snapshots.items()
        self.fact_snapshots = fact_snapshots
        for fact in facts.values():
            fact_view = FactView(facts, fact.audience)
            reachable = [
                version
                for current in fact_view.current.values()
                for version in (current, *fact_view.list_superseded_facts(current))
            ]
            assert fact in reachable or fact.id in fact_view.get_superseding_fact(fact).duplicate_ids
            assert all(facts[replaced_id].at < fact.at for replaced_id in fact.replaces)

        audiences = {turn.text.rstrip("."): turn.audience for turn in self.sent_turns.values()}
        for record in (*episodes.values(), *summaries.values()):
            claims = (claim[0] for claim in CLAIM_PATTERN.finditer(record.text))
            assert all(may_recall(audiences[claim], reply_audience=record.audience) for claim in claims)

    @override
    def teardown(self):
        try:
            self.send_message("home", DM, "c1", None)
            self.run_nightly(7, [], None)
            self.runner.run(self.assert_nothing_is_lost())
            assert self.runner.run(self.harness.list_unsummarized_ids()) == set()
            assert self.runner.run(self.harness.store.load_unlearned_turns(ANA, limit=0)) == []
            self.event_counts["replaced"] += sum(
                bool(fact.replaces) for fact in self.runner.run(self.harness.list_records(Fact))
            )
            self.event_counts["summaries"] += len(self.runner.run(self.harness.list_records(Summary)))
        finally:
            self.runner.run(self.redis.aclose())
            self.runner.close()


def test_no_interleaving_loses_a_fact_or_a_turn(redis_url):
    event_counts = Counter()
    run_state_machine_as_test(
        lambda: MemoryStateMachine(redis_url, event_counts), settings=settings(max_examples=25, stateful_step_count=30)
    )
    expected_events = ("crash", "invalid", "unavailable", "random", "concurrent_write", "replaced", "summaries")
    assert [name for name in expected_events if not event_counts[name]] == []
