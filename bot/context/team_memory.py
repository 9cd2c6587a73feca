"""Who may store, list and remove team memory: the facts that members store for a room or the whole workspace."""

from adapters.contract.events import MemberType
from bot.context.room import RoomContext
from memory.domain.audience import Audience, build_open_audience, is_open, may_recall
from memory.domain.fact_view import FactView
from memory.domain.records import Fact, FactKind
from memory.learning.explicit import FactRejectedError, store_fact
from memory.store.memory_store import MemoryStore


async def prepare_team_entry(
    memory_store: MemoryStore, room_context: RoomContext, fact: Fact, *, is_workspace_wide: bool
) -> Fact:
    """Return `fact` with its team audience and author. Raises `FactRejectedError` if the speaker may not store it."""
    audience = _resolve_team_audience(room_context, is_workspace_wide=is_workspace_wide)
    replaced_entries = (await memory_store.load_records(room_context.owner.team_owner, Fact, fact.replaces)).values()
    reply_audience = room_context.team_scope.reply_audience
    is_visible = (may_recall(entry.audience, reply_audience=reply_audience) for entry in replaced_entries)
    if sum(is_visible) < len(fact.replaces):
        raise FactRejectedError("What it replaces is not a current fact here.")
    if not all(may_remove_team_fact(room_context, entry) for entry in replaced_entries):
        raise FactRejectedError(
            "Only its author or an admin can replace that entry. Offer to store the correction as a new entry."
        )
    is_admin = room_context.member.member_type is MemberType.ADMIN
    team_fields = {
        "audience": audience,
        "author": room_context.member.id,
        "author_name": room_context.member.name,
        "is_by_admin": is_admin,
        "is_pinned": is_admin and any(entry.is_pinned for entry in replaced_entries),
        "is_core": False,
        "kind": FactKind.FACT,
        "status": None,
    }
    return fact.model_copy(update=team_fields)


async def store_team_entry(memory_store: MemoryStore, room_context: RoomContext, entry: Fact) -> Fact:
    """Store `entry`, a result of `prepare_team_entry`, as `store_fact` does."""
    reply_audience = entry.audience if is_open(entry.audience) else room_context.audiences.team_memory
    return await store_fact(memory_store, room_context.owner.team_owner, entry, reply_audience=reply_audience)


async def list_team_facts(memory_store: MemoryStore, room_context: RoomContext) -> list[Fact]:
    """Return the team facts that are current in this room or that the speaker stored anywhere, newest first."""
    facts = await memory_store.load_all_records(room_context.owner.team_owner, Fact)
    current_facts = FactView(facts, room_context.team_scope.reply_audience).current
    visible_facts = (
        fact for fact in facts.values() if fact.id in current_facts or fact.author == room_context.member.id
    )
    return sorted(visible_facts, key=lambda fact: fact.at, reverse=True)


def may_remove_team_fact(room_context: RoomContext, fact: Fact) -> bool:
    return fact.author == room_context.member.id or room_context.member.member_type is MemberType.ADMIN


def _resolve_team_audience(room_context: RoomContext, *, is_workspace_wide: bool) -> Audience:
    if room_context.owner.is_dm_owner or (room_context.is_dm and not is_workspace_wide):
        raise FactRejectedError("Team memory is stored from the channel that it is for.")
    if not is_workspace_wide:
        return room_context.audiences.open_team_memory or room_context.audiences.team_memory
    if room_context.member.member_type is not MemberType.ADMIN:
        raise FactRejectedError(
            "Only an admin can store something for the whole workspace. Anyone can for this channel."
        )
    return build_open_audience(room_context.room.grid_team_id)
