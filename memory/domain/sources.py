"""What was in the prompt that produced a record. An erasure follows these links to find what may repeat its content."""

from collections.abc import Iterable
from typing import Self

from pydantic import AwareDatetime

from memory.domain.stored_model import StoredModel


class Sources(StoredModel):
    """The inputs of one prompt, without any of their text.

    The input that a record is directly about has a field of its own, such as `Turn.answers` or `Fact.turn`.
    """

    since: AwareDatetime | None = None
    """The prompt held the conversation's messages from this time up to the record's own. None if it held none."""
    conversation: str = ""
    """The conversation that `since` refers to. Empty for an answer, which belongs to that conversation."""
    records: str = ""
    """The source ids (`get_source_id`) of the other records in the prompt, separated by spaces."""
    files: tuple[tuple[str, str], ...] = ()
    """The turn id and the file id of each attachment in the prompt."""
    is_unknown: bool = False
    """The prompt was not recorded, so it may have held any earlier record of the owner."""

    @classmethod
    def from_source_ids(cls, source_ids: Iterable[str], **fields: object) -> Self:
        """Return the sources whose `records` are `source_ids`, and whose other fields are `fields`."""
        return cls.model_validate({"records": " ".join(sorted(set(source_ids))), **fields})

    @property
    def source_ids(self) -> list[str]:
        return self.records.split()

    def inherit_from(self, earlier: Sources) -> Sources:
        """Return these sources extended by those of `earlier`, an answer of the same conversation in this prompt."""
        return Sources.from_source_ids(
            (*self.source_ids, *earlier.source_ids),
            since=min(filter(None, (self.since, earlier.since)), default=None),
            files=self.files,
            is_unknown=self.is_unknown or earlier.is_unknown,
        )


UNKNOWN_SOURCES = Sources(is_unknown=True)
