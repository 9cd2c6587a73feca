"""A seeded workload: users send canaries in random rooms, and share, edit, delete, forget and clear in between."""

from dataclasses import replace
from random import Random

from adapters.contract.events import ChannelRef, RoomChanged
from memory.conversation.model import COMPRESSION_THRESHOLD_CHARS
from tests.fakes.adapter import get_post_id
from tests.fakes.claude import FakeClaude
from tests.support.bot_harness import start_bot
from tests.support.privacy.echo_model import CanaryEchoModel
from tests.support.privacy.erasure_rules import (
    expect_clear,
    expect_deletion,
    expect_edit,
    expect_forget,
    expect_removal,
    select_answer_copies,
)
from tests.support.privacy.oracle import ADMIN, PrivacyOracle, RoomState
from tests.support.privacy.simulation import WORKSPACES, Simulation
from tests.support.privacy.storage_oracle import StorageOracle
from tests.support.privacy.tool_actions import ToolActions, choose_target, get_simulated_time

GUESTS = ("guest1", "guest2")
PADDING = "-" * COMPRESSION_THRESHOLD_CHARS
"""A message with this text triggers the compression of its conversation."""
ACTION_WEIGHTS = {
    "send_message": 48,
    "send_long_message": 3,
    "call_search": 12,
    "call_remember": 16,
    "call_set_reminder": 4,
    "call_forget": 3,
    "press_button": 18,
    "post_unaddressed_message": 4,
    "run_learning": 4,
    "run_nightly": 1,
    "share_fact": 4,
    "pin_entry": 1.5,
    "remove_entry": 0.5,
    "edit_message": 2,
    "fix_typo": 2,
    "delete_message": 2.5,
    "delete_post": 1,
    "forget_record": 2.5,
    "clear_memory": 0.6,
    "change_room": 4,
    "decide_withheld_items": 6,
}


async def run_workload(redis_url, platform, *, seed, max_turns, weights=None, stop_after_counts=None):
    """Run the workload, and return the oracle with its violations and counts.

    The run stops after `max_turns` messages, at the first violation, or once the oracle has counted every name in
    `stop_after_counts`. `weights` overrides entries of `ACTION_WEIGHTS`.
    """
    oracle = PrivacyOracle(has_global_dm=platform == "discord")
    storage_oracle = StorageOracle(oracle)
    model = CanaryEchoModel(oracle, storage_oracle)
    async with (
        FakeClaude(model.handle_chat, model.handle_structured, record_requests=False) as claude,
        start_bot(redis_url, claude, platform=platform, clock=get_simulated_time) as bot,
    ):
        bot.servers = WORKSPACES
        simulation = Simulation(bot, model, oracle, storage_oracle, Random(seed))
        actions, tool_actions = MemberActions(simulation), ToolActions(simulation)
        while oracle.counts["messages"] < max_turns and not oracle.violations:
            if stop_after_counts and all(oracle.counts[name] for name in stop_after_counts):
                break
            name = simulation.choose_weighted(ACTION_WEIGHTS | (weights or {}))
            if await getattr(actions if hasattr(actions, name) else tool_actions, name)():
                oracle.counts[name] += 1
        if not oracle.violations:
            await actions.run_nightly()
            await actions.decide_withheld_items()
            storage_oracle.count_surviving_records()
    return oracle


class MemberActions:
    """Performs actions on the bot and records them in the oracles. Each action returns whether it took place."""

    def __init__(self, simulation):
        self._simulation = simulation
        self._bot = simulation.bot
        self._oracle = simulation.oracle
        self._rng = simulation.rng

    async def send_message(self):
        await self._simulation.run_exchange(self._simulation.choose_location())
        return True

    async def send_long_message(self):
        await self._simulation.run_exchange(self._simulation.choose_location(), suffix=PADDING)
        return True

    async def call_search(self):
        await self._simulation.run_exchange(
            self._simulation.choose_location(),
            tool="search_memory",
            build_arguments=lambda _token: {"query": "parrot", "first_day": "2000-01-01"},
        )
        return True

    async def post_unaddressed_message(self):
        """Post a message in a thread without addressing the bot."""
        location = self._simulation.choose_location()
        if location.room.is_dm:
            return False
        token = self._oracle.create_canary(location.user, location.room, is_unaddressed=True)
        await self._simulation.post_message(location, token)
        return True

    async def run_learning(self):
        await self._bot.run_learning()
        self._simulation.is_snapshot_stale = True
        return True

    async def run_nightly(self):
        # The job rewrites summaries, so the answers that have one as a source are traced first.
        await self._simulation.load_records()
        report = await self._bot.run_nightly()
        assert (report.failed, report.errors) == (0, 0)
        self._simulation.is_snapshot_stale = True
        return True

    async def decide_withheld_items(self):
        await self._simulation.decide_withheld_items()
        return True

    async def share_fact(self):
        location = self._simulation.choose_location()
        user, room = location.user, location.room
        fact = await self._simulation.choose_record(
            lambda each: (each.kind, each.user) == ("fact", user) and room.workspace in ("dm", each.workspace)
        )
        if fact is None:
            return False
        destination = self._rng.choice(WORKSPACES if room.workspace == "dm" else ["", "here"])
        panel = await self._bot.run_command(f"memory share {fact.id} {destination}", **location.command_options)
        self._simulation.is_snapshot_stale = True
        if not panel.text.startswith("Shared"):
            return False
        target_room = room if destination == "here" else RoomState.for_workspace(destination or room.workspace)
        self._oracle.grant_to_user(fact.canaries, user, target_room)
        self._simulation.storage_oracle.allowed_fact_texts.add(fact.text)
        return True

    async def pin_entry(self):
        entry, options = await self._choose_entry()
        if not entry or not (await self._bot.run_command(f"tactful pin {entry.id}", **options)).text.startswith(
            "Pinned"
        ):
            return False
        self._simulation.model.pinned_entry_ids.add(entry.id)
        return True

    async def remove_entry(self):
        """Have the admin remove another member's team entry."""
        entry, options = await self._choose_entry()
        if not entry or entry.user == ADMIN:
            return False
        async with self._simulation.expect_erasure(expect_removal([entry])):
            panel = await self._bot.run_command(f"memory forget {entry.id}", **options)
            if not (is_removed := panel.text.startswith("Removed")):
                self._simulation.cancel_erasure()
        return is_removed

    async def edit_message(self):
        return await self._replace_canary(self._simulation.choose_message(), is_typo=False)

    async def fix_typo(self):
        """Change one character of a canary, if possible in a message from which something was stored."""
        record = await self._simulation.choose_record(lambda each: each.kind in ("fact", "entry", "reminder"))
        sent = self._find_source_message(record) or self._simulation.choose_message()
        return await self._replace_canary(sent, is_typo=True)

    async def delete_message(self):
        if not (sent := self._simulation.choose_message()):
            return False
        self._simulation.sent_messages.remove(sent)
        erasure = expect_deletion(await self._simulation.load_records(), sent.turn_id, sent.token)
        async with self._simulation.expect_erasure(erasure):
            await self._bot.delete_message(sent.message)
        return True

    async def delete_post(self):
        """Delete the bot's reply to a message."""
        if not (sent := self._simulation.choose_message()):
            return False
        records = await self._simulation.load_records()
        answer_ids = {each.id for each in records if each.kind == "answer" and sent.turn_id in each.parent_ids}
        async with self._simulation.expect_erasure(expect_removal(select_answer_copies(records, answer_ids))):
            await self._bot.delete_message(replace(sent.message, id=get_post_id(sent.message)))
        return bool(answer_ids)

    async def forget_record(self):
        """Run `/memory forget` for a message, or for something that was stored from it."""
        simulation = self._simulation
        if not (sent := simulation.choose_message()) or not (target := await choose_target(simulation, sent)):
            return False
        erasure = expect_forget(await simulation.load_records(), target, has_global_dm=self._oracle.has_global_dm)
        async with simulation.expect_erasure(erasure):
            await self._bot.run_command(f"memory forget {target.display_id}", **sent.location.command_options)
        return True

    async def clear_memory(self):
        simulation = self._simulation
        location = simulation.choose_location()
        user, workspace = location.user, location.room.workspace
        async with simulation.expect_erasure(expect_clear(await simulation.load_records(), user, workspace)):
            await self._bot.run_command("memory clear confirm", **location.command_options)
        self._oracle.record_clear(user, workspace)
        simulation.sent_messages = [
            sent
            for sent in simulation.sent_messages
            if sent.location.user != user or workspace not in ("dm", sent.location.room.workspace)
        ]
        return True

    async def change_room(self):
        old = self._rng.choice(list(self._simulation.room_states.values()))
        changes = [
            {"is_open": not old.is_open},
            {"outsiders": old.outsiders ^ {self._rng.choice(GUESTS)}},
            {"outsiders": frozenset()},
            {"is_unknown": True},
        ]
        new = replace(old, is_unknown=False) if old.is_unknown else replace(old, **self._rng.choice(changes))
        if (new.is_open and not old.is_open) or new.outsiders - old.outsiders:
            new = replace(new, widening_count=old.widening_count + 1)
        channel_ref = ChannelRef(self._bot.adapter.platform, old.workspace, old.room)
        await self._bot.adapter.event_sink.enqueue_event(RoomChanged(channel_ref, self._simulation.set_room(new)))
        return True

    async def _replace_canary(self, sent, *, is_typo):
        if not sent or sent.token.endswith("9"):  # The revision digit has no successor.
            return False
        simulation, old_token = self._simulation, sent.token
        old_canary = self._oracle.canaries[old_token]
        room = simulation.get_current_room(old_canary.source_room)
        has_two_audiences = old_canary.has_two_audiences or room != old_canary.source_room
        records = await simulation.load_records()
        # A typo fix that was made for a different audience need not be carried over.
        erasure = expect_edit(records, sent.turn_id, old_token, is_typo_fix=is_typo and not has_two_audiences)
        sent.token = self._oracle.create_canary(
            old_canary.user,
            room,
            typo_of=old_token if is_typo else None,
            is_unaddressed=old_canary.is_unaddressed,
            has_two_audiences=has_two_audiences,
        )
        self._oracle.canaries_by_thread[sent.location.thread].add(sent.token)
        simulation.storage_oracle.undone_turn_ids.discard(sent.turn_id)
        text = sent.message.text.replace(old_token, sent.token)
        sent.message = replace(
            sent.message, room=await self._bot.adapter.fetch_room(sent.message.channel_ref), text=text
        )
        async with simulation.expect_erasure(erasure):
            await self._bot.edit_message(sent.message, text, addressed=not old_canary.is_unaddressed)
        return True

    async def _choose_entry(self):
        """Return a team entry and the options for an admin's command in its room, or two Nones."""
        entry = await self._simulation.choose_record(lambda each: each.kind == "entry")
        sent = self._find_source_message(entry)
        return (entry, sent.location.command_options | {"user": ADMIN}) if sent else (None, None)

    def _find_source_message(self, record):
        return record and next(
            (sent for sent in self._simulation.sent_messages if sent.turn_id in record.parent_ids), None
        )
