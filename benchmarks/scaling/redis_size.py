"""Measures Redis bytes per turn after real exchanges, learning and a nightly run, and projects a million owners."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta
from math import ceil

from benchmarks.support.generators import (
    TURNS_PER_CONVERSATION,
    TextGenerator,
    generate_structured_output,
    seed_spending,
)
from benchmarks.support.history import EMBEDDING_MODEL
from benchmarks.support.meters import get_cpu_ms
from benchmarks.support.report import print_table
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact
from tests.fakes.claude import FakeClaude
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import start_bot

TURN_COUNTS = (2, 60, 600)
OWNER_COUNT = 10_000
GIGABYTES_PER_NODE = 25
OWNER = Owner("slack", "T024BE7LD01", "U024BE7LH01")
"""These ids are as long as Slack's, because ids are a large part of the stored bytes."""


@dataclass(frozen=True)
class KeyGroup:
    title: str
    retention: str
    key_types: tuple[str, ...]
    """Values of `_parse_key_type`."""


INDEX = KeyGroup("Index entries", "As long as their records", ("search",))
TURNS = KeyGroup("Turns, with their expiry order", "90 days", ("turn", "ages"))
CONVERSATIONS = KeyGroup("Conversations, with their lists", "7 days", ("conversation", "conversations", "windows"))
MESSAGE_INDEX = KeyGroup("Message index", "365 days", ("origin", "origins"))
FACTS = KeyGroup("Facts and episodes", "365 days from the owner's last message", ("fact", "episode"))
INBOX = KeyGroup("Inbox deduplication and rate limit", "26 hours at most", ("inbox", "rate"))
BOUNDED = KeyGroup(
    "Change log, summary, profile and counters, which are bounded",
    "As long as facts",
    ("changes", "summary", "profile", "state"),
)
KEY_GROUPS = (INDEX, TURNS, CONVERSATIONS, MESSAGE_INDEX, FACTS, INBOX, BOUNDED)


@dataclass(frozen=True)
class Measurement:
    turn_count: int
    bytes_by_key_type: Counter
    derived_record_count: int
    """The number of facts and episodes."""
    redis_cpu_ms: float

    @property
    def exchange_count(self):
        return self.turn_count // 2

    def sum_bytes(self, *groups):
        return sum(self.bytes_by_key_type[key_type] for group in groups for key_type in group.key_types)


async def run_benchmark(options):
    turn_counts = (2, 20) if options.is_quick else TURN_COUNTS
    owner_count = 100 if options.is_quick else OWNER_COUNT
    measurements = []
    with RedisServer(options.directory) as server:
        async with FakeClaude(on_structured=generate_structured_output) as claude:
            for turn_count in turn_counts:
                async with start_bot(server.url, claude, embedding_model=EMBEDDING_MODEL) as bot:
                    measurements.append(await _measure_owner(bot, server.process.pid, turn_count))
                    if turn_count == turn_counts[-1]:
                        owner_index_bytes, spending_bytes = await _measure_shared_keys(bot.services, owner_count)
                    await bot.services.redis.flushall()
    largest = measurements[-1]
    _print_measurements(measurements)
    print(f"Each of {owner_count:,} owners takes {owner_index_bytes:.0f} bytes in the owner index,", end=" ")
    print(f"and {spending_bytes:.0f} per day in the ledger.")
    print(f"Redis used {largest.redis_cpu_ms / largest.exchange_count:.1f} ms of CPU per exchange.\n")
    _print_projection(largest, owner_index_bytes, spending_bytes)


async def _measure_owner(bot, redis_pid, turn_count):
    services = bot.services
    if not await services.encoder_loader.wait_until_loaded():
        raise SystemExit(services.encoder_loader.error_message)
    start_ms = get_cpu_ms(redis_pid)
    await _send_messages(bot, turn_count)
    redis_cpu_ms = get_cpu_ms(redis_pid) - start_ms
    report = await bot.run_nightly()
    assert not report.problems, report.problems
    bytes_by_key_type = Counter()
    for key in await services.redis.keys():
        bytes_by_key_type[_parse_key_type(key)] += await services.redis.memory_usage(key, samples=0) or 0
    record_counts = [await services.memory_store.count_records(OWNER, record_type) for record_type in (Fact, Episode)]
    return Measurement(turn_count, bytes_by_key_type, sum(record_counts), redis_cpu_ms)


async def _send_messages(bot, turn_count):
    """Exchange `turn_count` turns in a DM. Each conversation is a new thread, and learning runs between them."""
    generator = TextGenerator(f"sizing {turn_count}")
    channel = f"D{OWNER.user[1:]}"
    bot.claude.on_chat = lambda _request: generator.generate_answer()
    for index in range(0, turn_count, 2):
        timestamp = f"{time.time():.6f}"
        if index % TURNS_PER_CONVERSATION == 0:
            thread = timestamp
            await bot.run_learning()
        message = await bot.create_message(
            generator.generate_message(), user=OWNER.user, room=channel, thread=thread, workspace=OWNER.workspace
        )
        message = replace(message, id=timestamp)
        await bot.adapter.event_sink.enqueue_event(message)
        await bot.wait_for_reply(message)
    await bot.wait_until_idle()


def _parse_key_type(key):
    """Return the last segment of one of `OWNER`'s keys, or the first segment of any other key."""
    name = key.decode().removeprefix("tactful:")
    return name.rpartition(":")[2] if name.startswith(f"{{{OWNER}}}") else name.partition(":")[0].strip("{}")


async def _measure_shared_keys(services, owner_count):
    """Return the bytes per owner in the owner index and in one day's ledger, averaged over `owner_count` owners."""

    async def get_used_bytes():
        return (await services.redis.info("memory"))["used_memory"]

    now = services.clock()
    owners = [replace(OWNER, user=f"U{index:010}") for index in range(owner_count)]
    initial_bytes = await get_used_bytes()
    for owner in owners:
        await services.memory_store.owner_index.mark_due(owner, now, ttl=timedelta(days=1))
    indexed_bytes = await get_used_bytes()
    yesterday = now.date() - timedelta(days=1)
    await seed_spending(services.redis, OWNER.workspace_id, [owner.user for owner in owners], [yesterday])
    return (indexed_bytes - initial_bytes) / owner_count, (await get_used_bytes() - indexed_bytes) / owner_count


def _print_measurements(measurements):
    largest = measurements[-1]
    total = KeyGroup("Total, with the keys that all owners share", "", tuple(largest.bytes_by_key_type))
    rows = []
    for group in (*KEY_GROUPS, total):
        cells = [f"{measurement.sum_bytes(group):,}" for measurement in measurements]
        rows.append((group.title, *cells, f"{largest.sum_bytes(group) / largest.exchange_count:,.0f}", group.retention))
    size_headings = [f"{measurement.turn_count} turns" for measurement in measurements]
    print_table(("Bytes", *size_headings, f"Per exchange, of {largest.exchange_count}", "Retention"), rows)


def _print_projection(measurement, owner_index_bytes, spending_bytes):
    """Print the size of a million owners after a year at the default retention, by extrapolating `measurement`."""
    exchange_count = measurement.exchange_count
    derived_index_bytes = measurement.sum_bytes(INDEX) * measurement.derived_record_count / measurement.turn_count
    long_term_bytes = measurement.sum_bytes(MESSAGE_INDEX, FACTS) + derived_index_bytes
    components = (
        ("Turns and their index entries", measurement.sum_bytes(INDEX, TURNS) / exchange_count, 90),
        ("Message index, facts, episodes and their index entries", long_term_bytes / exchange_count, 365),
        ("Conversations", measurement.sum_bytes(CONVERSATIONS) / exchange_count, 7),
        ("Spending", spending_bytes, 90),
    )
    sizes = {}
    for title, bytes_per_exchange, days in components:
        daily_user_bytes = bytes_per_exchange * days
        heading = f"{title}: {bytes_per_exchange:,.0f} bytes per exchange, for {days} days"
        sizes[heading] = (daily_user_bytes / 7, daily_user_bytes)
    fixed_bytes = measurement.sum_bytes(BOUNDED) + owner_index_bytes
    sizes["Fixed, with the owner index"] = (fixed_bytes, fixed_bytes)
    rows = [(title, *(f"{size / 1000:,.0f} kB" for size in row)) for title, row in sizes.items()]
    # A kilobyte per owner is a gigabyte per million owners.
    gigabytes = [sum(column) / 1000 for column in zip(*sizes.values(), strict=True)]
    rows.append(("**A million owners**", *(f"**{total:,.0f} GB**" for total in gigabytes)))
    node_counts = [ceil(total / GIGABYTES_PER_NODE) for total in gigabytes]
    rows.append((f"Primaries, at {GIGABYTES_PER_NODE} GB of data each", *node_counts))
    print_table(("Per owner", "One exchange a week", "One exchange a day"), rows)
