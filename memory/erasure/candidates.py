"""Step 3 of an erasure: chooses the records that a model should review. It performs no I/O.

Sources decide what can have repeated the erased content, and similarity only decides what is reviewed first.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from memory.domain.audience import Audience
from memory.domain.ids import RecordRef, get_source_id
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.erasure.items import Item, ItemKind
from memory.erasure.lineage import Lineage, Link
from memory.erasure.planner import ErasureRequest
from memory.erasure.scope import ErasureScope
from memory.recall.ranking.similarity import SimilarRecord
from memory.text.tokenizer import extract_content_terms

MAX_CANDIDATES = 200
MAX_WITHHELD_CANDIDATES = 80
"""The size of the first round. The rest are chosen with what that round has found."""
MAX_FOLLOWING_ANSWERS = 10
MAX_DIRECT_READERS = 60
"""If no more records than this were shown the erased content itself, they all come before merely similar ones."""
MAX_UNINDEXED_CANDIDATES = 40
MAX_OWN_MATCHES = 40
MAX_GROUPS_PER_ROUND = 24
"""Each combination of owner and audience takes a call of its own."""


class CandidateSelector:
    """Hands out the candidates of one erasure, in two rounds."""

    def __init__(
        self, scope: ErasureScope, request: ErasureRequest, erased_links: Sequence[Link], extra_roots: Sequence[Link]
    ) -> None:
        """Trace the descendants of what `request` erases, and of `extra_roots`, through `scope` and `erased_links`."""
        self._scope = scope
        self._request = request
        plan = request.plan
        links = list(scope.iter_links())
        self.planned_refs = {link.ref for link in links}
        """Everything that exists in the scope."""

        erased_refs = {*plan.refs, *(turn.ref for turn in scope.iter_turns() if plan.should_erase_turn(turn))}
        root_refs = {*erased_refs, *plan.corrections, *([RecordRef(Turn.tier, plan.edit.turn_id)] if plan.edit else [])}
        self.roots = [*(link for link in links if link.ref in root_refs), *extra_roots]
        self._links_by_ref = {link.ref: link for link in links}
        self._lineage = Lineage([*links, *erased_links], complete_since=scope.expiry_cutoff)
        self._lineage.add_roots(self.roots)
        self._file_reader_refs = {link.ref for link in links if link.sources and plan.has_deleted_file(link.sources)}
        self.erased_refs = erased_refs | {
            ref
            for ref in (*self._lineage.descendants, *self._file_reader_refs)
            if ref.tier == ItemKind.ACTION and self._links_by_ref[ref].sources
        }
        """What step 1 erases, with its answers. It includes the pending actions that may repeat the erased content."""

        self._remaining_refs = {ref for ref in self.planned_refs - erased_refs if ref.tier != ItemKind.ACTION}
        self._remaining_refs.difference_update(root.ref for root in extra_roots)
        # Another member's entry is reviewed with that member's memory, and only if they were shown the erased content.
        self._remaining_refs.difference_update(entry.ref for entry in scope.iter_foreign_entries())
        if plan.edit:
            self._remaining_refs.discard(RecordRef(Turn.tier, plan.edit.turn_id))
        self._answer_refs = {
            parent_id: link.ref for link in links if link.tier == Turn.tier for parent_id in link.parent_ids
        }
        self._own_refs = scope.list_own_refs() if request.searches_own_text else set()
        self._selected_count = 0

    @property
    def traced_links(self) -> Sequence[Link]:
        return self._lineage.traced_links

    @property
    def has_more(self) -> bool:
        return self._selected_count < MAX_CANDIDATES and any(map(self._is_eligible, self._remaining_refs))

    def select_first_round(self, ranking: Sequence[SimilarRecord]) -> list[Item]:
        """Return what to withhold. Of the owner's own text, that is only what `ranking` marks as relevant."""
        unindexed_refs = self._rank_unindexed_refs()
        own_matches = [
            *islice((match.ref for match in ranking if match.is_relevant and self._is_own(match.ref)), MAX_OWN_MATCHES),
            *(ref for ref, shared_term_count in unindexed_refs.items() if shared_term_count and self._is_own(ref)),
        ]
        direct_readers = self._find_direct_readers()
        followers = self._find_following_answers()
        # The owner may have said the same thing in other words, and been answered.
        self._lineage.add_roots([self._links_by_ref[ref] for ref in own_matches])

        matched_refs = set(own_matches)

        def is_candidate(ref: RecordRef) -> bool:
            return ref in matched_refs or ref in self._lineage.descendants

        refs = chain(
            direct_readers if len(direct_readers) <= MAX_DIRECT_READERS else (),
            followers,
            islice(filter(is_candidate, unindexed_refs), MAX_UNINDEXED_CANDIDATES),
            self._add_answers(match.ref for match in ranking if is_candidate(match.ref)),
            filter(is_candidate, unindexed_refs),
            self._lineage.descendants,
        )
        request = self._request
        required_refs = {*request.dependent_refs, *request.sibling_refs, *request.source_refs, *self._file_reader_refs}
        return self._take_items(chain(sorted(required_refs), refs), MAX_WITHHELD_CANDIDATES)

    def select_second_round(self, ranking: Sequence[SimilarRecord], revealing_items: Sequence[Item]) -> list[Item]:
        """Return further candidates, given the `revealing_items` of the first round and a `ranking` that uses them."""
        revealing_links = [self._links_by_ref[item.ref] for item in revealing_items if item.ref in self._links_by_ref]
        questions = (
            RecordRef(Turn.tier, parent_id)
            for link in revealing_links
            if link.tier == Turn.tier
            for parent_id in link.parent_ids
        )
        unindexed_refs = list(filter(self._is_eligible, self._rank_unindexed_refs()))
        refs = chain(
            filter(self._is_eligible, questions),
            unindexed_refs[:MAX_UNINDEXED_CANDIDATES],
            self._add_answers(match.ref for match in ranking if self._is_eligible(match.ref)),
            unindexed_refs,
            self._lineage.descendants,
        )
        return self._take_items(refs, MAX_CANDIDATES - self._selected_count)

    def _is_own(self, ref: RecordRef) -> bool:
        return ref in self._own_refs and ref in self._remaining_refs

    def _is_eligible(self, ref: RecordRef) -> bool:
        return ref in self._remaining_refs and (ref in self._own_refs or ref in self._lineage.descendants)

    def _add_answers(self, refs: Iterable[RecordRef]) -> Iterator[RecordRef]:
        """Yield each of `refs`, followed by its answer if it is a message that has one."""
        for ref in refs:
            yield ref
            if ref.tier == Turn.tier and ref.id in self._answer_refs:
                yield self._answer_refs[ref.id]

    def _find_direct_readers(self) -> list[RecordRef]:
        """Return the descendants for which recall put a root itself into the prompt, newest first."""
        root_ids = {get_source_id(root.tier, root.id) for root in self.roots}
        links = reversed(self._lineage.descendants.values())
        return [link.ref for link in links if link.sources and not root_ids.isdisjoint(link.sources.source_ids)]

    def _find_following_answers(self) -> list[RecordRef]:
        """Return the first few descendants in each conversation that contains a root."""
        counts = dict.fromkeys((root.conversation for root in self.roots if root.conversation), 0)
        refs = []
        for link in self._lineage.descendants.values():
            if (
                link.ref in self._remaining_refs
                and counts.get(link.conversation, MAX_FOLLOWING_ANSWERS) < MAX_FOLLOWING_ANSWERS
            ):
                counts[link.conversation] += 1
                refs.append(link.ref)
        return refs

    def _rank_unindexed_refs(self) -> dict[RecordRef, int]:
        """Return what recall cannot rank, with the number of terms that each shares with the subject, most first."""
        subject_terms = extract_content_terms(" ".join(self._request.subject.texts))
        # What the owner's own matches add to the lineage is not known yet.
        is_candidate = self._remaining_refs.__contains__ if self._own_refs else self._is_eligible
        refs = list(filter(is_candidate, self._scope.list_unindexed_refs()))
        counts = Counter(
            {item.ref: len(subject_terms & extract_content_terms(item.text)) for item in self._scope.find_items(refs)}
        )
        return dict(counts.most_common())

    def _take_items(self, refs: Iterable[RecordRef], max_count: int) -> list[Item]:
        """Return the first `max_count` of `refs` that have not been handed out and that fit the limit on groups."""
        items: list[Item] = []
        groups: set[tuple[Owner, Audience]] = set()
        unique_refs = _iter_unique(refs, self._remaining_refs.__contains__)
        while len(items) < max_count and (batch := list(islice(unique_refs, max_count - len(items)))):
            for item in self._scope.find_items(batch):
                group = (item.owner, item.audience)
                if item.text and (group in groups or len(groups) < MAX_GROUPS_PER_ROUND):
                    groups.add(group)
                    items.append(item)
        self._remaining_refs -= {item.ref for item in items}
        self._selected_count += len(items)
        return items


def _iter_unique(refs: Iterable[RecordRef], is_available: Callable[[RecordRef], bool]) -> Iterator[RecordRef]:
    seen_refs: set[RecordRef] = set()
    for ref in filter(is_available, refs):
        if ref not in seen_refs:
            seen_refs.add(ref)
            yield ref
