"""The name of every Redis key that memory uses, and the version of the stored format."""

import hashlib
from functools import lru_cache
from typing import NamedTuple, Self

from redis.asyncio import Redis

from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId

STORAGE_FORMAT_VERSION = 2
MIGRATING_FORMAT_VERSION = f"migrating-to-{STORAGE_FORMAT_VERSION}"
"""The stored version during a migration. An older release treats any version that is not a number as newer."""
FORMAT_VERSION_KEY = "tactful:format"

DUE_OWNERS_KEY = "tactful:{owners}:due"
"""Sorted set of owners by when the nightly job is next due: at their last change, or else at their next expiry."""
OWNERS_BY_WORKSPACE_KEY = "tactful:{owners}:by-home"
"""Sorted set of `platform:workspace:user`, all with score 0, for prefix queries."""
OWNERS_BY_USER_KEY = "tactful:{owners}:by-person"
"""Sorted set of `platform:user:workspace`, all with score 0, for prefix queries."""


class OwnerKeys(NamedTuple):
    """The keys that a commit may write. They share the owner as their hash tag, so one script can change them all."""

    state: str
    """Hash of the counters and timestamps that guard writes. It holds no content, and a clear leaves it in place."""
    profile: str
    """Hash of `Profile` field name to JSON value."""
    turn: str
    """Hash of record id to JSON record, as are `fact`, `episode` and `summary`."""
    fact: str
    episode: str
    summary: str
    search_index: str
    """Hash of `RecordRef` to the index entry by which recall ranks the record."""
    withheld_index: str
    """The same for withheld records, which recall does not rank. Releasing a record moves its entry back."""
    change_log: str
    """Stream with one entry per commit that changes records. Its `refs` field is a JSON list of their refs."""
    turns_by_stored_at: str
    """Sorted set of turn ids by `stored_at`, for expiry."""
    pending_learning: str
    """Sorted set of the ids of the owner's own turns that await learning, by `at`."""
    pending_episode: str
    """Sorted set of the ids of turns that are not in an episode yet, by `at`."""
    pending_reconciliation: str
    """Set of the ids of facts written since the nightly job last compared them with the others."""
    erased_turn_ids: str
    """Set of the ids of turns that must never be stored again or read back from the platform."""
    erased_links: str
    """Sorted set of what erased model-written records were derived from, as JSON without text, by erasure time."""
    recent_conversations: str
    """Sorted set of conversation ids by the owner's last message there, used to count their conversations."""
    failures: str
    """List of invalid model outputs, newest first, for an operator to inspect."""

    @classmethod
    @lru_cache(maxsize=256)
    def for_owner(cls, owner: Owner) -> Self:
        prefix = f"tactful:{{{owner}}}:"
        return cls(
            state=prefix + "state",
            profile=prefix + "profile",
            turn=prefix + "turn",
            fact=prefix + "fact",
            episode=prefix + "episode",
            summary=prefix + "summary",
            search_index=prefix + "search",
            withheld_index=prefix + "withheld",
            change_log=prefix + "changes",
            turns_by_stored_at=prefix + "ages",
            pending_learning=prefix + "unlearned",
            pending_episode=prefix + "unfolded",
            pending_reconciliation=prefix + "unreconciled",
            erased_turn_ids=prefix + "erased",
            erased_links=prefix + "erased-links",
            recent_conversations=prefix + "conversations",
            failures=prefix + "failures",
        )

    def get_tier_key(self, tier: str) -> str:
        """Return the key of the hash that holds the records of `tier`."""
        match tier:
            case "turn":
                return self.turn
            case "fact":
                return self.fact
            case "episode":
                return self.episode
            case "summary":
                return self.summary
        raise ValueError(f"tier must be turn, fact, episode or summary, not {tier!r}")


class ConversationKeys(NamedTuple):
    """The keys of one conversation, which share a hash tag."""

    fields: str
    """Hash of the rolling summary and the counters."""
    messages: str
    """List of JSON messages, oldest first."""

    @classmethod
    def for_conversation(cls, conversation_id: ConversationId) -> Self:
        prefix = _build_conversation_prefix(str(conversation_id))
        return cls(prefix + "fields", prefix + "lines")


class RoomKeys(NamedTuple):
    """The keys of one room, which share a hash tag."""

    state: str
    """Hash of the room's epoch and its last observed readers."""
    announced_readers: str
    """JSON list of the readers that a recent membership event reported."""

    @classmethod
    def for_room(cls, workspace_id: WorkspaceId, room_id: str) -> Self:
        key = f"tactful:{{{workspace_id}}}:room:{room_id}"
        return cls(key, key + ":news")


def build_owner_conversations_key(owner: Owner | str) -> str:
    """Return the key of the sorted set of conversations registered under `owner`, by when the registration expires."""
    return f"tactful:{{{owner}}}:windows"


def build_owner_messages_key(owner: Owner) -> str:
    """Return the key of the sorted set of turn ids that `owner` has in the message index, by expiry time."""
    return f"tactful:{{{owner}}}:origins"


def build_entry_readers_key(team_owner: Owner | str, entry_id: str) -> str:
    """Return the key of the set of owners who were given an answer whose prompt held the team entry `entry_id`."""
    return f"tactful:{{{team_owner}}}:readers:{entry_id}"


def build_conversation_readers_key(conversation_id: str) -> str:
    """Return the key of the set of owners who stored a record that a model wrote from others' words in it."""
    return _build_conversation_prefix(conversation_id) + "readers"


def build_read_conversations_key(owner: Owner) -> str:
    """Return the key of the set of conversations that list `owner` under `build_conversation_readers_key`."""
    return f"tactful:{{{owner}}}:read-conversations"


def build_message_key(workspace_id: WorkspaceId, turn_id: str) -> str:
    """Return the key of the string that holds a message's author and partition."""
    return f"tactful:origin:{workspace_id}:{turn_id}"


def build_last_erasure_key(workspace_id: WorkspaceId) -> str:
    """Return the key of the timestamp of the latest erasure in a workspace."""
    return f"tactful:{{{workspace_id}}}:last-erasure"


def _build_conversation_prefix(conversation_id: str) -> str:
    # The id is hashed because the name of a terminal room is user input.
    digest = hashlib.blake2b(conversation_id.encode(), digest_size=12).hexdigest()
    return f"tactful:{{conversation:{digest}}}:"


class NewerFormatError(Exception):
    """Redis holds a format that this release cannot read. The message states the cause and the fix."""


async def is_migration_pending(redis: Redis) -> bool:
    """Return whether `redis` holds an older format, and store the current version if it has none.

    Raises `NewerFormatError` if it holds a format that this release cannot read.
    """
    # GET comes first because a Redis that is out of memory rejects every SET, and erasure must still work there.
    version: object = await redis.get(FORMAT_VERSION_KEY)
    if not version:
        version = await redis.set(FORMAT_VERSION_KEY, STORAGE_FORMAT_VERSION, nx=True, get=True)
    if version in {None, str(STORAGE_FORMAT_VERSION).encode()}:
        return False
    if version in {b"1", MIGRATING_FORMAT_VERSION.encode()}:
        return True
    raise NewerFormatError(
        f"This Redis holds memory in a newer format than this tactful reads (format {STORAGE_FORMAT_VERSION}); "
        "upgrade tactful."
    )
