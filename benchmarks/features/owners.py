"""Seeds Redis with a generated owner of a given size, and with the other members of their workspace."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from zlib import crc32

from benchmarks.support.generators import HISTORY_DAYS, TURNS_PER_CONVERSATION, TextGenerator, seed_spending
from benchmarks.support.history import load_indexer
from bot.reminders.recurrence import Recurrence
from bot.reminders.store import MAX_REMINDERS_PER_OWNER, Reminder
from memory.domain.audience import DM, OPEN
from memory.domain.owner import Owner
from memory.domain.records import MAX_FACTS_PER_OWNER, MAX_TURNS_PER_OWNER, Episode
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from memory.store.memory_store import MemoryStore
from tests.fakes.slack.state import get_user_id
from tests.support.factories import make_fact, make_turn

SPENDING_DAYS = 30
DISTINCT_VECTOR_COUNT = 100
RESTORED_TTL_MS = 86_400_000
TEMPLATE_OWNER = Owner("template", "template", "template")


@dataclass(frozen=True)
class Size:
    title: str
    turn_count: int
    fact_count: int
    reminder_count: int
    member_count: int
    """The other members of the workspace. Each has `MEMBER_SIZE`, and spending on each of `SPENDING_DAYS`."""
    input_scale: int = 1
    """The multiplier for the lengths of messages, files and tool results."""

    @property
    def member_names(self):
        return [f"member{index}" for index in range(self.member_count)]


USUAL = Size("Usual", 600, 60, 10, 20)
TENFOLD = Size("Tenfold", 6000, 600, 100, 200, input_scale=10)
MAXIMUM = Size("At the limits", MAX_TURNS_PER_OWNER, MAX_FACTS_PER_OWNER, MAX_REMINDERS_PER_OWNER, 200)
QUICK = Size("Quick", 120, 60, 10, 2)
MEMBER_SIZE = Size("Member", TURNS_PER_CONVERSATION, 10, 0, 0)

_templates = {}


def get_sizes(options):
    """Return the sizes between which growth is measured, smallest first."""
    return (QUICK,) if options.is_quick else (USUAL, TENFOLD)


def format_fact_id(index):
    return f"f{index:05}"


async def seed_workspace(services, owner, size):
    """Store `owner`'s memory and reminders, the other members, their spending and team memory."""
    await _seed_owner(services, owner, size)
    user_ids = [get_user_id(name) for name in size.member_names]
    for user_id in user_ids:
        await _seed_owner(services, Owner(owner.platform, owner.workspace, user_id), MEMBER_SIZE)
    generator = TextGenerator("team")
    now = services.clock()
    facts = [
        make_fact(generator.generate_sentences(1), id=f"e{index:05}", at=now, audience=OPEN, author=user_id)
        for index, user_id in enumerate(user_ids)
    ]
    await services.memory_store.commit(owner.team_owner, ChangeSet(upserts=facts, renews_ttl=True, marks_due=False))
    days = [(now - timedelta(days=age)).date() for age in range(SPENDING_DAYS)]
    await seed_spending(services.redis, owner.workspace_id, user_ids, days)


async def ensure_template(services, size):
    """Return the Redis dump of each key of an owner of `size`, by `OwnerKeys` field. It is generated only once."""
    cache_key = size.turn_count, size.fact_count
    if cache_key not in _templates:
        store = MemoryStore(services.redis, await _load_approximate_indexer(), services.workspace_store.get_retention)
        for records in _generate_conversations(size, services.clock()):
            await store.commit(TEMPLATE_OWNER, ChangeSet(upserts=records, renews_ttl=True, marks_due=False))
        keys = OwnerKeys.for_owner(TEMPLATE_OWNER)
        dumps = {field: await services.redis.dump(key) for field, key in keys._asdict().items()}
        _templates[cache_key] = {field: dump for field, dump in dumps.items() if dump}
        await services.redis.unlink(*keys)
    return _templates[cache_key]


async def _seed_owner(services, owner, size):
    """Store `owner` as a nightly run leaves them, with no turns pending learning."""
    template = await ensure_template(services, size)
    keys = OwnerKeys.for_owner(owner)
    async with services.redis.pipeline(transaction=False) as pipeline:
        pipeline.unlink(*keys)
        for field, dump in template.items():
            pipeline.restore(getattr(keys, field), RESTORED_TTL_MS, dump)
        await pipeline.execute()
    now = services.clock()
    ttl = services.settings.retention.max_ttl
    await services.memory_store.owner_index.mark_due(owner, now + timedelta(days=5), ttl=ttl)
    for index in range(size.reminder_count):
        due = now + timedelta(days=1 + index)
        schedule = Recurrence(start=due, zone="UTC")
        reminder = Reminder(id=f"r{index}", owner=owner, text="Stretch", due=due, schedule=schedule)
        await services.reminder_store.add(reminder, sent_at=now)


async def _load_approximate_indexer():
    """Return an indexer that gives each text its own terms but reuses vectors: embedding all would take minutes."""
    indexer = await load_indexer()
    embed_text = indexer.encoder.embed_text
    generator = TextGenerator("vectors")

    @cache
    def get_embedding(_bucket):
        return embed_text(generator.generate_sentences(3))

    indexer.encoder.embed_text = lambda text: get_embedding(crc32(text.encode()) % DISTINCT_VECTOR_COUNT)
    return indexer


def _generate_conversations(size, now):
    """Yield each conversation's records. All sizes share a seed, because a forget's cost depends on the fact's text."""
    generator = TextGenerator("owner")
    facts_per_turn = size.fact_count / size.turn_count
    for start in range(0, size.turn_count, TURNS_PER_CONVERSATION):
        end = start + TURNS_PER_CONVERSATION
        sent_at = now - timedelta(days=HISTORY_DAYS * (1 - start / size.turn_count))
        shared_fields = {"at": sent_at, "conversation": f"c{start}"}
        turns = []
        for index in range(start, end, 2):
            turns.append(make_turn(generator.generate_message(), id=str(index), position=index, **shared_fields))
            fields = {"id": f"{index}:answer", "role": "assistant", "answers": (str(index),), "position": index + 1}
            turns.append(make_turn(generator.generate_answer(), **fields, **shared_fields))
        facts = []
        fact_indexes = range(round(start * facts_per_turn), round(end * facts_per_turn))
        for index, source in zip(fact_indexes, turns[::2], strict=False):
            quote = source.text.partition(".")[0]
            facts.append(make_fact(quote, id=format_fact_id(index), at=sent_at, turn=source.id, quote=quote))
        episode = Episode(
            id=f"e{start}",
            audience=DM,
            started_at=sent_at,
            goal=generator.generate_sentences(1),
            outcome=generator.generate_sentences(2),
            turns=tuple(turn.id for turn in turns),
            **shared_fields,
        )
        yield [*turns, *facts, episode]
