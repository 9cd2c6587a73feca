"""A scripted model, and a harness that runs the nightly job against it."""

import inspect
import json
from datetime import timedelta
from types import SimpleNamespace

from memory.domain.audience import DM
from memory.domain.fact_view import FactView
from memory.domain.records import Fact
from memory.domain.retention import RetentionPolicy
from memory.nightly.job import NightlyJob
from memory.recall.index.indexer import Indexer
from memory.recall.retriever import Retriever
from memory.store.changes import ChangeSet
from memory.store.memory_store import MemoryStore
from tests.support.factories import ANA, FakeClock, make_turn

EMPTY_FINDINGS = {"duplicates": [], "contradictions": [], "stale": []}


def make_add_proposal(text):
    return {
        "action": "add",
        "quote": text,
        "text": text,
        "targets": [],
        "kind": "fact",
        "status": "",
        "is_core": False,
        "holds_from": "",
        "holds_until": "",
    }


def make_findings(*, duplicates=(), contradictions=(), stale=()):
    """Return reconciliation output. `duplicates` and `contradictions` are groups of facts, and `stale` is facts."""
    return {
        "duplicates": [{"ids": [fact.id for fact in group]} for group in duplicates],
        "contradictions": [{"ids": [fact.id for fact in group]} for group in contradictions],
        "stale": [fact.id for fact in stale],
    }


def _echo_episode(data):
    text = " ".join(turn["text"] for turn in data["turns"])
    whole_sentences = text[:300].rpartition(".")[0]
    return {"goal": "talked", "outcome": whole_sentences or "nothing", "key_facts": []}


def _echo_summary(data):
    text = " ".join([data["summary"], *(episode["text"] for episode in data["episodes"])])
    return {"text": " ".join(text.split()[-150:])}


ECHO_SCRIPTS = {
    "learning": lambda data: {"changes": [], "style": []},
    "episodes": _echo_episode,
    "summary": _echo_summary,
    "reconciliation": lambda data: EMPTY_FINDINGS,
}
"""Scripts whose output passes validation and repeats the input."""


class ScriptedModel:
    """A `StructuredModel`. `scripts` maps a purpose to an output, an exception, or a function that returns either."""

    def __init__(self):
        self.scripts = dict(ECHO_SCRIPTS)
        self.calls = []

    def list_inputs(self, purpose):
        return [call.data for call in self.calls if call.purpose == purpose]

    async def generate_structured(self, schema, *, instructions, data, owner, purpose):
        call = SimpleNamespace(purpose=purpose, owner=owner, data=json.loads(data), chars=len(instructions + data))
        self.calls.append(call)
        output = self.scripts[purpose]
        if callable(output):
            output = output(call.data)
        if inspect.isawaitable(output):
            output = await output
        if isinstance(output, BaseException):
            raise output
        return schema.model_validate(output)


class NightlyHarness:
    """A `NightlyJob` on real Redis, with a fake clock, a scripted model and no embedding model."""

    def __init__(self, redis):
        self.redis = redis
        self.retention = RetentionPolicy()
        self.clock = FakeClock()
        self.model = ScriptedModel()
        indexer = Indexer(None)
        self.store = MemoryStore(redis, indexer, self.get_retention, self.clock)
        self.retriever = Retriever(self.store, indexer)
        self.job = NightlyJob(self.store, self.retriever, self.model)

    async def get_retention(self, _workspace_id):
        return self.retention

    async def add_turn(self, text, *, owner=ANA, age=timedelta(0), **fields):
        """Advance the clock by a second, then store and queue a turn that was sent `age` ago."""
        self.clock.advance(seconds=1)
        turn = make_turn(text, at=self.clock() - age, stored_at=self.clock(), **fields)
        pending = {turn.id: turn.at}
        pending_learning = pending if turn.role == "user" else {}
        changes = ChangeSet(upserts=[turn], pending_learning=pending_learning, pending_episode=pending, renews_ttl=True)
        await self.store.commit(owner, changes)
        return turn

    async def put_records(self, *records, owner=ANA):
        await self.store.commit(owner, ChangeSet(upserts=records, renews_ttl=True))
        return records

    async def run_nightly(self, owner=ANA, **options):
        return await self.job.process_owner(owner, **{"include_active": True} | options)

    async def list_records(self, record_type, owner=ANA):
        return sorted((await self.store.load_all_records(owner, record_type)).values(), key=lambda record: record.at)

    async def load_fact_view(self, audience=DM):
        return FactView(await self.store.load_all_records(ANA, Fact), audience)

    async def list_current_facts(self, audience=DM):
        return sorted(fact.text for fact in (await self.load_fact_view(audience)).current.values())

    async def list_unsummarized_ids(self, owner=ANA):
        return set(await self.store.list_pending_episode_ids(owner))
