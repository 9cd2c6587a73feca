"""Identifiers of records and conversations, and the short ids that members type."""

import hashlib
import re
from base64 import b32encode
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from memory.domain.audience import Audience
from memory.domain.owner import WorkspaceId

SHORT_TURN_ID_PATTERN = re.compile(r"m[a-z2-7]{6}")
"""Matches every result of `get_short_turn_id`."""
FILE_ID_PREFIX = "file:"
"""Followed by a file's id, it is the turn id under which that file is indexed and retracted."""


@lru_cache(maxsize=4096)  # Each prompt needs the id of every message in its conversation.
def get_short_turn_id(turn_id: str) -> str:
    """Return `turn_id` as members and Claude see it. It is one character longer than a fact's id."""
    return "m" + build_short_id(turn_id)


def get_source_id(tier: str, record_id: str) -> str:
    """Return the id by which `Sources.records` lists a record. It is short, and contains no whitespace."""
    return get_short_turn_id(record_id) if tier == "turn" else "".join(record_id.split())


def build_short_id(*parts: str, existing_ids: Container[str] = ()) -> str:
    """Return a six-character id that is derived from `parts` and is not in `existing_ids`."""
    digest = "\0".join(parts).encode()
    while True:
        digest = hashlib.blake2b(digest).digest()
        if (candidate := b32encode(digest[:5]).decode().lower()[:6]) not in existing_ids:
            return candidate


def format_record_ref(tier: str, record_id: str) -> str:
    """Return the stored form of a `RecordRef` without building one, which is faster in a loop over many records."""
    return f"{tier}:{record_id}"


class RecordRef(NamedTuple):
    """Identifies one of an owner's records. `str()` gives the stored form, `tier:id`."""

    tier: str
    id: str
    """Unique within the tier. It may contain `:`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the ref whose stored form is `text`."""
        tier, _, record_id = text.partition(":")
        return cls(tier, record_id)

    def __str__(self) -> str:
        return format_record_ref(self.tier, self.id)


@dataclass(frozen=True, slots=True)
class ConversationId:
    """Identifies a conversation. `str()` gives the stored form, `platform:workspace|key|audience`."""

    workspace_id: WorkspaceId
    key: str
    """Unique within the workspace. It may contain `|`."""
    audience: Audience
    """Part of the id, so that a room whose audience changes starts a new conversation."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the id whose stored form is `text`."""
        workspace_id, _, rest = text.partition("|")
        key, _, audience = rest.rpartition("|")
        return cls(WorkspaceId.parse(workspace_id), key, Audience(audience))

    def __str__(self) -> str:
        return f"{self.workspace_id}|{self.key}|{self.audience}"
