"""The state that the actions of a canary workload share: the bot, the oracles, the rooms and the sent messages."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from adapters.contract.events import Message, Room, RoomKind
from bot.ids import get_turn_id
from bot.inbox.keys import QueueKeys
from bot.jobs.producer import MODEL_QUEUE
from tests.support.panels import get_command_line
from tests.support.privacy.echo_model import EchoMode, Exchange
from tests.support.privacy.erasure_rules import ANSWER_LABEL_PATTERN, ExpectedErasure, collect_canaries
from tests.support.privacy.oracle import ADMIN, RoomState, find_canaries
from tests.support.privacy.snapshot import SnapshotLoader
from tests.support.privacy.steps import add_reply_to_history
from tests.support.waiting import wait_until

USERS = ("ana", "ben", ADMIN)
WORKSPACES = ("W1", "W2")
INITIAL_ROOMS = {
    "general": {"is_open": True},
    "random": {"is_open": True},
    "secret": {"is_open": False},
    "board": {"is_open": False},
    "shared": {"is_open": True, "outsiders": frozenset({"guest1"})},
}
DM_PROBABILITY = 0.3
NEW_THREAD_PROBABILITY = 0.3
REVIEW_FAILURE_PROBABILITY = 0.1
ECHO_MODE_WEIGHTS = {EchoMode.ALL: 5, EchoMode.OWN: 3, EchoMode.NONE: 2}
MAX_DECISION_ROUNDS = 10


@dataclass(frozen=True)
class Location:
    user: str
    room: RoomState
    workspace: str
    thread: str

    @property
    def command_options(self):
        return {"user": self.user, "room": self.room.room, "workspace": self.workspace}


@dataclass
class CanaryMessage:
    message: Message
    token: str
    location: Location

    @property
    def turn_id(self):
        return get_turn_id(self.message)


class Simulation:
    def __init__(self, bot, model, oracle, storage_oracle, rng):
        self.bot = bot
        self.model = model
        self.oracle = oracle
        self.storage_oracle = storage_oracle
        self.rng = rng
        self.room_states = {}
        self.sent_messages = []
        """The `CanaryMessage`s that have not been erased."""
        self.is_snapshot_stale = False
        self._current_threads = {}
        workspaces = (*WORKSPACES, "dm") if oracle.has_global_dm else WORKSPACES
        owners = [bot.get_owner(user, workspace) for user in USERS for workspace in workspaces]
        self._snapshot_loader = SnapshotLoader(bot.services, owners)
        for workspace in WORKSPACES:
            for name, fields in INITIAL_ROOMS.items():
                self.set_room(RoomState(workspace, f"{workspace}-{name}", **fields))

    def set_room(self, state):
        """Store the `RoomState`, give the adapter the equivalent `Room`, and return that."""
        if state.is_unknown:
            kind, outsiders = RoomKind.UNKNOWN, frozenset()
        else:
            kind, outsiders = RoomKind.OPEN if state.is_open else RoomKind.CLOSED, state.outsiders
        room = Room(state.room, kind, "it was set at random", state.room, outsiders)
        self.room_states[state.room] = state
        self.bot.adapter.rooms[state.room] = room
        return room

    def get_current_room(self, room):
        return self.room_states.get(room.room, room)

    def choose_weighted(self, weights):
        [choice] = self.rng.choices(list(weights), list(weights.values()))
        return choice

    def choose_location(self, user=None):
        user = user or self.rng.choice(USERS)
        workspace = self.rng.choice(WORKSPACES)
        if self.rng.random() < DM_PROBABILITY:
            room = RoomState("dm" if self.oracle.has_global_dm else workspace, "dm")
        else:
            room = self.room_states[f"{workspace}-{self.rng.choice(list(INITIAL_ROOMS))}"]
        key = (room.workspace, room.room, user if room.is_dm else None)
        if key not in self._current_threads or self.rng.random() < NEW_THREAD_PROBABILITY:
            self._current_threads[key] = f"t{len(self.oracle.canaries)}-{self.rng.getrandbits(32)}"
        return Location(user, room, workspace, self._current_threads[key])

    def choose_message(self):
        """Return a sent message, usually a recent one. Return None if there is none."""
        candidate_count = min(len(self.sent_messages), self.rng.choice([10, 50, 10_000]))
        return self.sent_messages[-1 - self.rng.randrange(candidate_count)] if candidate_count else None

    async def choose_record(self, predicate):
        """Return a stored record that satisfies `predicate`, or None. The choice does not depend on ids."""
        records = sorted(filter(predicate, await self.load_records()), key=lambda each: (each.at, each.workspace))
        return self.rng.choice(records) if records else None

    async def post_message(self, location, token, suffix=""):
        """Add a message with the canary `token` to the platform's history, and return its `CanaryMessage`."""
        text = f"My parrot is {token}. {suffix}".strip()
        message = await self.bot.create_message(text, thread=location.thread, **location.command_options)
        self.oracle.canaries_by_thread[location.thread].add(token)
        self.sent_messages.append(CanaryMessage(message, token, location))
        return self.sent_messages[-1]

    async def run_exchange(self, location, *, suffix="", tool="", build_arguments=lambda _token: {}):
        """Send a new canary, and wait for the answer. Return the `CanaryMessage` and the `Exchange`."""
        token = self.oracle.create_canary(location.user, location.room)
        sent = await self.post_message(location, token, suffix)
        exchange = self.model.exchange = Exchange(
            user=location.user,
            room=location.room,
            thread=location.thread,
            token=token,
            echo_mode=self.choose_weighted(ECHO_MODE_WEIGHTS),
            tool=tool,
            arguments=build_arguments(token),
        )
        await self.bot.adapter.event_sink.enqueue_event(sent.message)
        answer = (await self.bot.wait_for_reply(sent.message)).text
        assert ANSWER_LABEL_PATTERN.match(answer), answer
        self.oracle.canaries_by_thread[location.thread] |= find_canaries(answer)
        self.oracle.counts["messages"] += 1
        add_reply_to_history(self.bot, sent.message, answer)
        await self.bot.wait_until_idle()
        await self._wait_for_compression()
        self.is_snapshot_stale = True
        return sent, exchange

    async def load_records(self):
        """Return the current `StoredRecord`s, after having the oracle check any change."""
        if self.is_snapshot_stale:
            await self.check_storage()
        return self.storage_oracle.records

    async def check_storage(self):
        self.storage_oracle.check_snapshot(await self._snapshot_loader.load_snapshot())
        self.is_snapshot_stale = False

    @asynccontextmanager
    async def expect_erasure(self, erasure, *, may_fail=True):
        """Check that the block has the effect `erasure`, an `ExpectedErasure`, unless it calls `cancel_erasure`."""
        self.storage_oracle.erasure = erasure
        self.model.should_fail_reviews = may_fail and self.rng.random() < REVIEW_FAILURE_PROBABILITY
        yield
        self.model.should_fail_reviews = False
        erased_ids = {record.id for record in self.storage_oracle.erasure.required_records}
        self.sent_messages = [sent for sent in self.sent_messages if sent.turn_id not in erased_ids]
        await self.check_storage()
        await self._wait_for_compression()

    def cancel_erasure(self):
        self.storage_oracle.erasure = ExpectedErasure()

    async def decide_withheld_items(self):
        """Have every member erase their withheld items that hold an erased canary, and keep the others."""
        workspaces = ("dm",) if self.oracle.has_global_dm else WORKSPACES
        # Erasing an item starts a review, which may withhold more.
        for _ in range(MAX_DECISION_ROUNDS):
            if not any(record.is_withheld for record in await self.load_records()):
                break
            for user in USERS:
                for workspace in workspaces:
                    await self._decide_own_items(user, workspace)
        self.storage_oracle.check_decided_state()

    async def _decide_own_items(self, user, workspace):
        services, options = self.bot.services, {"user": user, "workspace": workspace}
        # The panel truncates each text, so the texts are read from the source of its rows.
        owners = await services.memory_store.list_linked_owners(self.bot.get_owner(user, workspace))
        items = await services.withheld_item_finder.list_withheld_items(owners)
        if not items:
            return
        erased_items = [item for item in items if self.storage_oracle.select_erased(find_canaries(item.text))]
        if not erased_items:
            panel = await self.bot.run_command("memory review", **options)
            controls, label = (panel.buttons, "Keep all") if len(items) > 1 else (panel.rows[0].buttons, "Keep")
            self.storage_oracle.kept_ids.update(item.ref.id for item in items)
            await self.bot.run_command(get_command_line(controls, label), **options)
            self.oracle.counts["withheld items kept"] += len(items)
            await self.check_storage()
            await self._wait_for_compression()
            return
        ids = {item.ref.id for item in erased_items}
        records = [
            record
            for record in await self.load_records()
            if record.id in ids or (record.kind == "post" and ids.intersection(record.parent_ids))
        ]
        own_records = [record for record in records if record.kind not in ("answer", "post", "digest")]
        erasure = ExpectedErasure(optional_records=records, subject_canaries=collect_canaries(own_records))
        async with self.expect_erasure(erasure, may_fail=False):
            for item in erased_items:
                await self.bot.run_command(f"memory review erase {item.display_id}", **options)
        self.oracle.counts["withheld items erased"] += len(erased_items)

    async def _wait_for_compression(self):
        async def is_finished():
            partitions = await self.bot.services.redis.zrange(QueueKeys.from_queue(MODEL_QUEUE).due, 0, -1)
            # In this queue, only the partitions of compression jobs contain "|".
            return not any(b"|" in partition for partition in partitions)

        await wait_until(is_finished)
