"""What an erasure reports to the member who asked for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from memory.domain.records import Episode, Fact, Turn
from memory.erasure.items import Item, ItemKind


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasureResult:
    fact_count: int = 0
    turn_count: int = 0
    episode_count: int = 0
    reminder_count: int = 0
    is_reviewed: bool = True
    """False if the review could not finish."""
    withheld_items: Sequence[Item] = ()
    """The member's items that stay withheld until they choose to erase or keep them."""
    sibling_facts: Sequence[Item] = ()
    """The other facts from the message of a forgotten fact. They are still in use."""
    cancelled_reminders: Sequence[Item] = ()
    """The reminders that an edited message no longer supports."""

    @classmethod
    def from_counts(cls, counts_by_tier: Mapping[str, int]) -> Self:
        """Return the result of removing `counts_by_tier` items, with nothing left to decide."""
        return cls(
            fact_count=counts_by_tier.get(Fact.tier, 0),
            turn_count=counts_by_tier.get(Turn.tier, 0),
            episode_count=counts_by_tier.get(Episode.tier, 0),
            reminder_count=counts_by_tier.get(ItemKind.REMINDER, 0),
        )
