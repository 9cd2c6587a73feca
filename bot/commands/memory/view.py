"""Loads a member's own memory for the `/memory` subcommands, and looks up its records by id."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from adapters.contract.capabilities import PlatformTerms
from bot.commands.definition import CommandContext, UsageError
from bot.commands.text import quote_input
from bot.context.room import RoomContext, resolve_room_context
from bot.formatting import format_date
from memory.domain.audience import DM
from memory.domain.fact_view import FactView
from memory.domain.ids import get_short_turn_id
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Profile, Record, Turn
from memory.domain.retention import RetentionPolicy
from memory.erasure.items import Item
from memory.learning.outdated_facts import find_private_corrections
from memory.store.changes import OwnerState
from memory.store.identity import list_person_owners


@dataclass(frozen=True, slots=True)
class OwnerMemoryView:
    """The memory of one owner."""

    owner: Owner
    owner_state: OwnerState
    retention: RetentionPolicy
    fact_view: FactView
    private_corrections: Mapping[str, Fact]
    """By the id of each fact that is still current for its own audience, the correction that it cannot recall."""
    server_name: str
    """The name of the owner's server. Empty for the owner that ran the command."""

    def get_expiry(self, record: Record) -> datetime:
        if isinstance(record, Turn):
            return record.stored_at + self.retention.turn
        ttl = self.retention.episode if isinstance(record, Episode) else self.retention.fact
        return (self.owner_state.renewed_at or record.at) + ttl


@dataclass(frozen=True, slots=True)
class UserMemoryView:
    """All of one member's memory, whatever its audience: a command's response is as private as a DM."""

    room_context: RoomContext
    owner_views: Mapping[Owner, OwnerMemoryView]
    """One for each linked owner. There are several only in a Discord DM."""
    terms: PlatformTerms

    @property
    def profile(self) -> Profile:
        return self.owner_views[self.room_context.owner].owner_state.profile

    def format_local_date(self, timestamp: datetime) -> str:
        return format_date(timestamp.astimezone(ZoneInfo(self.profile.effective_timezone)))

    def get_current_fact(self, typed_id: str) -> tuple[Owner, Fact]:
        """Return the fact with `typed_id` and its owner. Raises `UsageError` if it is superseded or does not exist."""
        fact_id = normalize_id(typed_id)
        for owner, owner_view in self.owner_views.items():
            fact_view = owner_view.fact_view
            if fact := fact_view.current.get(fact_id):
                return owner, fact
            if (fact := fact_view.visible.get(fact_id)) and (superseding := fact_view.get_superseding_fact(fact)):
                raise UsageError(f"That fact has since been replaced by `{superseding.id}`. Use that ID instead.")
        raise UsageError(f"None of your facts has the ID {quote_input(typed_id)}. `/memory` lists them with their IDs.")


async def load_user_memory_view(context: CommandContext) -> UserMemoryView:
    deps, command = context.deps, context.command
    server_names = dict(command.author.servers)
    owner_views = {}
    for owner in await deps.memory_store.list_linked_owners(context.owner):
        facts = await deps.memory_store.load_all_records(owner, Fact)
        fact_view = FactView(facts, DM)
        owner_views[owner] = OwnerMemoryView(
            owner=owner,
            fact_view=fact_view,
            private_corrections=find_private_corrections(facts, fact_view),
            owner_state=await deps.memory_store.load_state(owner),
            retention=await deps.workspace_store.get_retention(owner.workspace_id),
            server_name="" if owner == context.owner else server_names.get(owner.workspace, "a server that you left"),
        )
    room_context = await resolve_room_context(
        deps.room_audience_store, command.channel_ref, command.room, command.author
    )
    return UserMemoryView(room_context, owner_views, context.terms)


async def find_record(context: CommandContext, view: UserMemoryView, display_id: str) -> tuple[Owner, Record] | None:
    """Return the member's fact, episode or turn with `display_id` and its owner, or None if there is none."""
    store = context.deps.memory_store
    for owner, owner_view in view.owner_views.items():
        if fact := owner_view.fact_view.visible.get(display_id):
            return owner, fact
    for owner in view.owner_views:
        if episode := (await store.load_records(owner, Episode, [display_id])).get(display_id):
            return owner, episode
    for owner in view.owner_views:
        if turn := await store.find_turn(owner, display_id):
            return owner, turn
    return None


async def list_withheld_items(context: CommandContext) -> list[Item]:
    """Return the member's withheld items in every workspace, because an erasure in one of them covers them all."""
    owners = await list_person_owners(context.deps.memory_store, context.owner)
    return await context.deps.withheld_item_finder.list_withheld_items(owners)


def get_display_id(record: Record) -> str:
    """Return the id that members see and type for `record`."""
    return get_short_turn_id(record.id) if isinstance(record, Turn) else record.id


def normalize_id(typed_id: str) -> str:
    """Return `typed_id` in lowercase, without any punctuation that was copied along with it."""
    return typed_id.strip("`*[]()#:.,\"' ").lower()
