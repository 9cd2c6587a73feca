"""Removes team owners and the authors of team entries from the provenance of conversations and checkpoints.

Every answer inherits the provenance of the messages before it, and is not stored as a turn if that names another owner.
In format 2, removing an entry reaches the answers that were shown it through the entry's reader set instead.
"""

import json
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bot.migration.store import MigrationStore, Replacement, build_owner_key, build_replacements, parse_object
from memory.domain.audience import DM, Audience
from memory.domain.format1 import JsonObject
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId
from memory.store.keys import ConversationKeys


@dataclass(slots=True)
class _Team:
    owner: Owner
    entry_ids: list[str] = field(default_factory=list)
    authors: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _ConversationOwners:
    is_dm: bool
    is_complete: bool
    """Whether `participants` is known to include everyone whose messages were not erased."""
    summary_owners_json: bytes
    participants: set[str] = field(default_factory=set)
    askers: set[str] = field(default_factory=set)
    provenance: set[str] = field(default_factory=set)


async def migrate_team_conversations(store: MigrationStore, team_owner: str) -> None:
    """Migrate each conversation that is registered under `team_owner`, and add its askers to the reader sets."""
    team = await _load_team(store, Owner.parse(team_owner))
    askers: set[str] = set()
    async for member, _ in store.redis.zscan_iter(build_owner_key(team_owner, "windows")):
        conversation_id = ConversationId.parse(member.decode())
        owners = await _load_conversation_owners(store, conversation_id)
        askers |= owners.askers
        removed_owners = await _find_nonparticipants(store, team, owners)
        await _remove_from_conversation(store, conversation_id, owners.summary_owners_json, removed_owners)
    await store.add_entry_readers(team_owner, team.entry_ids, sorted(askers))


async def migrate_checkpoint(store: MigrationStore, partition: str) -> None:
    """Migrate the checkpoint of the reply in progress in `partition`, if its prompt held a team entry."""
    progress_key = f"tactful:{{inbox}}:progress:{partition}"
    draft_json: Any = await store.redis.hget(progress_key, "draft")
    draft = parse_object(draft_json)
    provenance = set(draft.get("shown", ()))
    team_owner = next((owner for owner in map(Owner.parse, provenance) if owner.is_team), None)
    if team_owner is None:
        return
    job_header: Any = await store.redis.lindex(f"tactful:{{inbox}}:jobs:{partition}", 0)
    asker = parse_object(job_header).get("owner")
    if asker is None:  # The job is gone, so nothing resumes the checkpoint.
        return

    platform, workspace, conversation_key = partition.split(":", 2)
    conversation_id = ConversationId(WorkspaceId(platform, workspace), conversation_key, Audience(draft["audience"]))
    owners = await _load_conversation_owners(store, conversation_id)
    owners.participants.add(asker)
    owners.provenance = provenance
    # Thread history is stored together with the answer, so its authors may be in no stored message yet.
    owners.is_complete &= not any(map(_is_history_owner, provenance))

    team = await _load_team(store, team_owner)
    # First, because a resumed migration skips a checkpoint that no longer names the team.
    await store.add_entry_readers(str(team_owner), team.entry_ids, [asker])
    convert_draft = partial(_remove_from_provenance, await _find_nonparticipants(store, team, owners))
    await store.replace_values(progress_key, build_replacements({b"draft": draft_json}, convert_draft))


async def _load_team(store: MigrationStore, team_owner: Owner) -> _Team:
    team = _Team(team_owner)
    async for page in store.scan_hash(build_owner_key(str(team_owner), "fact")):
        team.entry_ids += map(bytes.decode, page)
        team.authors.update(f"{team_owner.workspace_id}:{parse_object(value).get('author')}" for value in page.values())
    return team


async def _load_conversation_owners(store: MigrationStore, conversation_id: ConversationId) -> _ConversationOwners:
    keys = ConversationKeys.for_conversation(conversation_id)
    fields: Any = await store.redis.hgetall(keys.fields)
    owners = _ConversationOwners(
        is_dm=conversation_id.audience == DM,
        is_complete=not _may_be_trimmed(fields),
        summary_owners_json=fields.get(b"summary_owners", b"[]"),
    )
    owners.provenance.update(json.loads(owners.summary_owners_json))
    async for page in store.scan_list(keys.messages):
        for message in filter(None, map(parse_object, page.values())):
            owners.participants.add(message["owner"])
            owners.provenance.update(message.get("shown", ()))
            if message["role"] != "bystander":
                owners.askers.add(message["owner"])
    return owners


def _may_be_trimmed(fields: Mapping[bytes, bytes]) -> bool:
    """Return whether a conversation may have dropped its oldest messages. An erasure can reset `is_trimmed`."""
    is_trimmed, compression_count, erasure_count = (
        int(fields.get(name, 0)) for name in (b"is_trimmed", b"compressions", b"erasures")
    )
    return bool(is_trimmed or (compression_count and erasure_count))


async def _find_nonparticipants(store: MigrationStore, team: _Team, owners: _ConversationOwners) -> set[str]:
    """Return those of `owners.provenance` who are certain to be there only because of a team entry."""
    candidates = owners.provenance - owners.participants
    nonparticipants = candidates & {str(team.owner)}
    if owners.is_dm and owners.participants:
        # A Discord DM also recalls from the same user's owner in each server.
        user_ids = {Owner.parse(owner).user for owner in owners.participants}
        return {
            owner for owner in candidates if Owner.parse(owner).user not in user_ids and not _is_history_owner(owner)
        }
    if owners.is_complete:
        for author in sorted(candidates & team.authors):
            # An author who has erased something may have taken part, and then deleted their messages.
            if not await store.redis.hexists(build_owner_key(author, "state"), "erased_at"):
                nonparticipants.add(author)
    return nonparticipants


async def _remove_from_conversation(
    store: MigrationStore, conversation_id: ConversationId, summary_owners_json: bytes, removed_owners: Set[str]
) -> None:
    if not removed_owners:
        return
    keys = ConversationKeys.for_conversation(conversation_id)
    async for page in store.scan_list(keys.messages):
        replacements = build_replacements(page, partial(_remove_from_provenance, removed_owners))
        await store.replace_values(keys.messages, replacements)
    summary_owners = json.loads(summary_owners_json)
    if not removed_owners.isdisjoint(summary_owners):
        new_json = json.dumps(_exclude_owners(summary_owners, removed_owners)).encode()
        await store.replace_values(keys.fields, [Replacement(b"summary_owners", summary_owners_json, new_json)])


def _remove_from_provenance(removed_owners: Set[str], fields: JsonObject) -> JsonObject:
    """Return the message or checkpoint `fields` without `removed_owners` in its provenance."""
    return fields | {"shown": _exclude_owners(fields["shown"], removed_owners)} if "shown" in fields else fields


def _exclude_owners(owners: Iterable[str], removed_owners: Set[str]) -> list[str]:
    return [owner for owner in owners if owner not in removed_owners]


def _is_history_owner(owner: str) -> bool:
    return owner.endswith(":*overheard")
