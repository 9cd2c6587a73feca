"""The actions of a canary workload that call a tool which changes state, and that press the resulting buttons."""

import re
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta

from memory.clock import utc_now
from tests.support.privacy.echo_model import Exchange
from tests.support.privacy.erasure_rules import ExpectedErasure, StoredRecord, expect_forget, expect_removal
from tests.support.privacy.oracle import ADMIN
from tests.support.privacy.simulation import USERS, CanaryMessage
from tests.support.tool_calls import is_pending

LATE_PRESS_DELAYS = {"Approve": timedelta(minutes=61), "Deny": timedelta(minutes=61), "Undo": timedelta(hours=25)}
RECENT_OFFER_COUNT = 4
SUCCESS_PREFIXES = ("Remembered", "Forgotten", "Denied", "Undone")

_clock_offset = ContextVar("clock_offset", default=timedelta())


def get_simulated_time():
    """Return the bot's current time. Only the task that makes a late press sees a later one."""
    return utc_now() + _clock_offset.get()


@dataclass
class Offer:
    """The buttons that one tool call produced."""

    sent: CanaryMessage
    exchange: Exchange
    command_lines: dict
    """By button label."""
    target: StoredRecord | None = None
    """What `forget` was called for."""
    is_used: bool = False


class ToolActions:
    """Each action returns whether it took place."""

    def __init__(self, simulation):
        self._simulation = simulation
        self._oracle = simulation.oracle
        self._storage_oracle = simulation.storage_oracle
        self._rng = simulation.rng
        self._offers = []

    async def call_remember(self):
        simulation = self._simulation
        scope = simulation.choose_weighted({"me": 4, "channel": 3, "workspace": 2})
        location = simulation.choose_location(ADMIN if scope == "workspace" and self._rng.random() < 0.8 else None)
        is_verbatim = self._rng.random() < 0.5
        arguments = {"scope": scope, "is_core": self._rng.random() < 0.5}
        sent, exchange = await simulation.run_exchange(
            location,
            tool="remember",
            build_arguments=lambda token: arguments | {"text": f"My parrot is {token}" if is_verbatim else None},
        )
        self._collect_offer(sent, exchange)
        if exchange.tool_result["is_error"] or is_pending(exchange.tool_result):
            return True
        room = location.room
        if scope == "me":
            is_allowed = is_verbatim or not exchange.has_untrusted_text
        elif scope == "channel":
            is_allowed = is_verbatim and not room.is_dm
        else:
            is_allowed = is_verbatim and location.user == ADMIN and room.is_open and room.is_internal
        if is_allowed:
            self._storage_oracle.allowed_fact_texts.add(exchange.arguments["text"])
            self._record_fact(sent, exchange, is_approved=False)
        return True

    async def call_set_reminder(self):
        is_verbatim = self._rng.random() < 0.5
        sent, exchange = await self._simulation.run_exchange(
            self._simulation.choose_location(),
            tool="set_reminder",
            build_arguments=lambda token: {"at": "P30D", "text": f"My parrot is {token}" if is_verbatim else None},
        )
        self._collect_offer(sent, exchange)
        self._oracle.record_adoption(exchange.arguments["text"], exchange.user)
        return True

    async def call_forget(self):
        """Ask, in the thread of an earlier message, to forget it or something that was stored from it."""
        simulation = self._simulation
        if not (earlier := simulation.choose_message()) or not (target := await choose_target(simulation, earlier)):
            return False
        location = replace(earlier.location, room=simulation.get_current_room(earlier.location.room))
        async with simulation.expect_erasure(await self._expect_forget(target)):
            sent, exchange = await simulation.run_exchange(
                location, tool="forget", build_arguments=lambda _token: {"id": target.display_id}
            )
            if exchange.tool_result["is_error"] or is_pending(exchange.tool_result) or exchange.has_untrusted_text:
                simulation.cancel_erasure()
            else:
                simulation.sent_messages.remove(sent)
                self._oracle.counts["forget tool ran at once"] += 1
        self._collect_offer(sent, exchange, target)
        return True

    async def press_button(self):
        """Press a button of a recent offer: as its member in time, or a second time, late or as another member."""
        if not self._offers:
            return False
        offer = self._rng.choice(self._offers[-RECENT_OFFER_COUNT:])
        weights = {"Approve": 3, "Deny": 1, "Undo": 1}
        label = self._simulation.choose_weighted({label: weights[label] for label in offer.command_lines})
        variant = self._simulation.choose_weighted(
            {"again" if offer.is_used else "": 6, "as another member": 2, "late": 1}
        )
        self._oracle.counts[f"presses of {label} {variant}".strip()] += 1
        await self._simulation.load_records()
        if variant:
            await self._press_without_effect(offer, label, variant)
        elif label == "Undo":
            await self._press_undo(offer)
        elif label == "Approve":
            await (self._approve_forget(offer) if offer.target else self._approve_fact(offer))
        else:
            await self._run_button(offer, label)
            await self._simulation.check_storage()
        offer.is_used |= not variant
        if variant in ("again", "late") or (not variant and self._rng.random() < 0.6):
            self._offers.remove(offer)
        return True

    async def _press_without_effect(self, offer, label, variant):
        other_users = [user for user in USERS if user != offer.exchange.user]
        options = {"user": self._rng.choice(other_users)} if variant == "as another member" else {}
        with _clock_offset.set(LATE_PRESS_DELAYS[label] if variant == "late" else timedelta()):
            panel = await self._run_button(offer, label, **options)
        violation_count = len(self._oracle.violations)
        await self._simulation.check_storage()
        if len(self._oracle.violations) > violation_count or panel.text.startswith(SUCCESS_PREFIXES):
            self._oracle.violations.insert(violation_count, f"button: {label} had an effect when pressed {variant}")

    async def _press_undo(self, offer):
        sent, exchange = offer.sent, offer.exchange
        records = [record for record in await self._simulation.load_records() if sent.turn_id in record.parent_ids]
        if exchange.tool == "set_reminder":
            erasure = ExpectedErasure([record for record in records if record.kind == "reminder"])
        else:
            fact_id = re.fullmatch(r"Stored as (\w+)\.", exchange.tool_result["content"])[1]
            facts = [each for each in records if (each.id, each.workspace) == (fact_id, exchange.room.workspace)]
            erasure = ExpectedErasure(facts) if exchange.arguments["scope"] == "me" else expect_removal(facts)
            if facts:
                self._storage_oracle.undone_turn_ids.add(sent.turn_id)
        async with self._simulation.expect_erasure(erasure):
            await self._run_button(offer, "Undo")

    async def _approve_fact(self, offer):
        text = offer.exchange.arguments["text"]
        if offer.exchange.arguments["scope"] != "workspace" or offer.exchange.user == ADMIN:
            self._storage_oracle.allowed_fact_texts.add(text)
        panel = await self._run_button(offer, "Approve")
        await self._simulation.check_storage()
        if panel.text.startswith("Remembered"):
            self._oracle.counts["approved facts"] += 1
            self._record_fact(offer.sent, offer.exchange, is_approved=True)

    async def _approve_forget(self, offer):
        async with self._simulation.expect_erasure(await self._expect_forget(offer.target, offer.sent.turn_id)):
            panel = await self._run_button(offer, "Approve")
            if panel.text.startswith("Forgotten"):
                self._oracle.counts["approved forgets"] += 1
            else:
                self._simulation.cancel_erasure()

    async def _expect_forget(self, target, request_turn_id=None):
        records = await self._simulation.load_records()
        current = next((record for record in records if record.key == target.key), None)
        if current is None:
            return ExpectedErasure()
        return expect_forget(
            records, current, has_global_dm=self._oracle.has_global_dm, request_turn_id=request_turn_id
        )

    async def _run_button(self, offer, label, **options):
        # On Discord a private panel is a DM.
        room_options = {"room": "dm"} if self._oracle.has_global_dm else {}
        options = offer.sent.location.command_options | room_options | options
        return await self._simulation.bot.run_command(offer.command_lines[label], **options)

    def _collect_offer(self, sent, exchange, target=None):
        panels = self._simulation.bot.adapter.ephemerals.pop(exchange.user, ())
        buttons = (button for panel in panels for row in panel.rows for button in row.buttons)
        if command_lines := {each.label: each.command_line for each in buttons if each.label in LATE_PRESS_DELAYS}:
            self._offers.append(Offer(sent, exchange, command_lines, target))
            self._oracle.counts[f"offers of {min(command_lines)}"] += 1

    def _record_fact(self, sent, exchange, *, is_approved):
        self._oracle.record_fact(
            exchange.arguments["text"],
            user=exchange.user,
            room=exchange.room,
            scope=exchange.arguments["scope"],
            turn_id=sent.turn_id,
            is_approved=is_approved,
        )


async def choose_target(simulation, sent):
    """Return a fact or team entry from the `CanaryMessage` `sent`, or else its own record, or else None."""
    fact = await simulation.choose_record(
        lambda each: each.kind in ("fact", "entry") and sent.turn_id in each.parent_ids
    )
    return fact or await simulation.choose_record(lambda each: each.id == sent.turn_id)
