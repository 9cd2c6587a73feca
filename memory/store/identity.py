"""The owners of one person on a platform with global user ids, and the profile fields that they share."""

from collections.abc import Mapping

from memory.domain.owner import Owner
from memory.domain.records import Profile, Style
from memory.store.changes import ChangeSet, Preconditions
from memory.store.memory_store import MemoryStore

_SHARED_PROFILE_FIELDS = {*Style.model_fields, "timezone", "is_paused", "is_greeted"}


async def list_person_owners(store: MemoryStore, owner: Owner) -> list[Owner]:
    """Return `owner`, followed by the same person's owners in other workspaces."""
    if not store.has_global_user_ids(owner.platform):
        return [owner]
    return [owner, *(other for other in await store.owner_index.list_user_owners(owner) if other != owner)]


async def update_profile(
    store: MemoryStore, owner: Owner, fields: Mapping[str, object], preconditions: Preconditions | None = None
) -> None:
    """Set `fields` in the profile of each of the person's owners. Only `owner` has their TTLs renewed."""
    for person_owner in await list_person_owners(store, owner):
        is_acting_owner = person_owner == owner
        changes = ChangeSet(profile_updates=fields, renews_ttl=is_acting_owner, marks_due=is_acting_owner)
        await store.commit(person_owner, changes, preconditions)


async def inherit_profile(store: MemoryStore, owner: Owner, profile: Profile) -> Profile:
    """Copy the shared fields that the person has set elsewhere to the new `owner`, and return `profile` with them."""
    fields: dict[str, object] = {}
    for other_owner in (await list_person_owners(store, owner))[1:]:
        other_profile = (await store.load_state(other_owner)).profile
        fields |= other_profile.model_dump(include=_SHARED_PROFILE_FIELDS, exclude_defaults=True)
    if fields:
        await store.commit(owner, ChangeSet(profile_updates=fields))
    return profile.model_copy(update=fields)
