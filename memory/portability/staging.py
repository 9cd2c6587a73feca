"""Holds the validated items of an import until they are stored.

A temporary SQLite database spills to an unlinked file. So an input of any size, even a pipe, is read once with little
memory, and can be read back grouped by owner.
"""

import sqlite3
from collections.abc import Iterator

from memory.domain.owner import Owner
from memory.domain.records import MemoryRecord, Turn
from memory.portability.export import CONTENT_TYPES_BY_TIER
from memory.portability.items import ImportItem, ItemContent, get_tier
from memory.portability.json_reader import quote_value

_SCHEMA = """
CREATE TABLE items (
    owner, tier, id, at, location, content, pending_steps, is_from_transcript, UNIQUE (owner, tier, id)
);
CREATE INDEX items_by_time ON items (owner, tier, at);
CREATE TABLE occurrences (owner, digest, total, PRIMARY KEY (owner, digest));
CREATE TABLE speakers (owner, conversation, name, PRIMARY KEY (owner, conversation, name));
"""


class StagingDatabase:
    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.executescript(_SCHEMA)

    def close(self) -> None:
        self._connection.close()

    def add(self, owner: Owner, item: ImportItem, location: str) -> None:
        """Stage `item` unless it repeats an earlier one. Raises `ValueError` if a different item has the same id."""
        content = item.content
        item_id = getattr(content, "id", location)
        key = (str(owner), get_tier(content), item_id)
        if row := self._fetch_row("SELECT location, content FROM items WHERE (owner, tier, id) = (?, ?, ?)", *key):
            earlier_location, earlier_json = row
            if not _is_same_content(content.model_validate_json(earlier_json), content):
                quoted_id = quote_value(getattr(content, "given_id", "") or item_id)
                raise ValueError(f"field 'id' is {quoted_id}, which is already used by {earlier_location}; change it")
            return
        timestamp = content.at.timestamp() if isinstance(content, MemoryRecord) else 0
        values = (*key, timestamp, location, content.to_json(), " ".join(item.pending_steps), item.is_from_transcript)
        self._connection.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        if item.is_from_transcript and isinstance(content, Turn) and content.role == "user" and content.speaker:
            speaker = (str(owner), content.conversation, content.speaker.casefold())
            self._connection.execute("INSERT OR IGNORE INTO speakers VALUES (?, ?, ?)", speaker)

    def count_occurrence(self, owner: Owner, digest: str) -> int:
        """Record an occurrence of `digest` for `owner`, and return the number of occurrences so far."""
        upsert = "INSERT INTO occurrences VALUES (?, ?, 1) ON CONFLICT (owner, digest) DO UPDATE SET total = total + 1"
        self._connection.execute(upsert, (str(owner), digest))
        (total,) = self._fetch_row("SELECT total FROM occurrences WHERE (owner, digest) = (?, ?)", str(owner), digest)
        return int(total)

    def iter_owners(self) -> Iterator[Owner]:
        return (Owner.parse(name) for (name,) in self._connection.execute("SELECT DISTINCT owner FROM items"))

    def count_items(self, owner: Owner, tier: str) -> int:
        (item_count,) = self._fetch_row("SELECT count(*) FROM items WHERE (owner, tier) = (?, ?)", str(owner), tier)
        return int(item_count)

    def find_multi_speaker_conversations(self, owner: Owner) -> set[str]:
        """Return `owner`'s conversations in which several speakers have the role `user`."""
        query = "SELECT conversation FROM speakers WHERE owner = ? GROUP BY conversation HAVING count(*) > 1"
        return {conversation for (conversation,) in self._connection.execute(query, (str(owner),))}

    def iter_items(self, owner: Owner, tier: str, *, offset: int = 0) -> Iterator[ImportItem]:
        """Yield `owner`'s items of `tier`, oldest first and then in file order, skipping the first `offset`."""
        query = """
            SELECT content, pending_steps, is_from_transcript FROM items WHERE (owner, tier) = (?, ?)
            ORDER BY at, rowid LIMIT -1 OFFSET ?
        """
        rows = self._connection.execute(query, (str(owner), tier, offset))
        for content_json, pending_steps, is_from_transcript in rows:
            content = CONTENT_TYPES_BY_TIER[tier].model_validate_json(content_json)
            yield ImportItem(content, tuple(pending_steps.split()), bool(is_from_transcript))

    def _fetch_row(self, query: str, *parameters: str) -> tuple[str, ...]:
        """Return the first row of `query`, or an empty tuple if there is none."""
        return self._connection.execute(query, parameters).fetchone() or ()


def _is_same_content(first: ItemContent, second: ItemContent) -> bool:
    """Return whether `first` and `second` differ at most in their position in the file."""
    return first.model_dump(exclude={"position"}) == second.model_dump(exclude={"position"})
