"""Follows sources from erased content to everything that a model wrote with that content in its prompt."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter

from memory.domain.ids import RecordRef, get_source_id
from memory.domain.records import Turn
from memory.domain.sources import Sources


@dataclass(frozen=True, slots=True)
class Link:
    """What one record was derived from. It holds no text, and is stored under these names once the record is erased."""

    tier: str
    id: str
    at: datetime
    conversation: str = ""
    """For a message or an answer, the conversation that contains it."""
    parent_ids: tuple[str, ...] = ()
    """The ids of the records that it is directly about, such as the messages that an answer answers."""
    sources: Sources | None = None

    @staticmethod
    def parse(link_json: bytes) -> Link:
        return _LINK_ADAPTER.validate_json(link_json)

    @property
    def ref(self) -> RecordRef:
        return RecordRef(self.tier, self.id)

    @property
    def input_ids(self) -> set[str]:
        """The ids of its parents, and the source ids of the other records in its prompt."""
        return {*self.parent_ids, *(self.sources.source_ids if self.sources else ())}

    def to_json(self) -> str:
        return _LINK_ADAPTER.dump_json(self, exclude_defaults=True).decode()


_LINK_ADAPTER = TypeAdapter(Link)


class Lineage:
    """The descendants of a growing set of roots: the records that have a root as a source, transitively."""

    def __init__(self, links: Iterable[Link], *, complete_since: datetime) -> None:
        """Trace through `links`. Records from before `complete_since` may have expired, which leaves gaps."""
        self.descendants: dict[RecordRef, Link] = {}
        self.traced_links: list[Link] = []
        """The roots and the descendants. A message that is in several conversations has a link for each."""
        self._untraced_links = sorted(links, key=lambda link: link.at)
        self._complete_since = complete_since
        self._first_root_at = datetime.max.replace(tzinfo=UTC)
        self._traced_ids: set[str] = set()
        self._traced_times: defaultdict[str, list[datetime]] = defaultdict(list)
        """The times of the traced messages, in order, by conversation."""

    def add_roots(self, roots: Sequence[Link]) -> None:
        """Add the descendants of `roots` to `descendants`."""
        if not roots:
            return
        for root in roots:
            self._mark_traced(root)
            self._first_root_at = min(self._first_root_at, root.at)
        # One pass in time order finds nearly everything. A fact or an episode is dated before some of its sources.
        while True:
            remaining_links = []
            for link in self._untraced_links:
                if self._is_descendant(link):
                    self.descendants[link.ref] = link
                    self._mark_traced(link)
                else:
                    remaining_links.append(link)
            if len(remaining_links) == len(self._untraced_links):
                return
            self._untraced_links = remaining_links

    def _mark_traced(self, link: Link) -> None:
        self.traced_links.append(link)
        self._traced_ids.update((link.id, get_source_id(link.tier, link.id)))
        if link.conversation:
            insort(self._traced_times[link.conversation], link.at)

    def _is_descendant(self, link: Link) -> bool:
        first_root_at = self._first_root_at
        if link.tier == Turn.tier and link.at < first_root_at:
            return False
        if not self._traced_ids.isdisjoint(link.parent_ids):
            return True
        sources = link.sources
        if sources is None:
            return False
        if link.at >= first_root_at and (sources.is_unknown or first_root_at < self._complete_since):
            return True
        if sources.since and (times := self._traced_times.get(sources.conversation or link.conversation)):
            index = bisect_left(times, sources.since)
            if index < len(times) and times[index] <= link.at:
                return True
        return not self._traced_ids.isdisjoint(sources.source_ids)
