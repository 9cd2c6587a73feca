"""Appends to each summary the corrections of the facts that it may state. It never calls a model.

A summary is in every prompt, but the episode that holds a correction is summarized only days later, and a correction
by command has no episode. `Summary.text` is therefore the model's narrative, followed by a list that this module keeps.
"""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from memory.domain.fact_view import FactView
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Summary
from memory.domain.sources import Sources
from memory.store.changes import ChangeSet, Preconditions
from memory.store.memory_store import MemoryStore
from memory.text.tokenizer import extract_content_terms

CORRECTIONS_HEADING = "\n\nLater corrections, which override the above:"
"""Stored in `Summary.text`, where it ends the narrative."""
MAX_CORRECTION_CHARS = 800
MAX_CORRECTED_SUMMARY_CHARS = 2000
"""A longer summary would not fit a prompt's budget for summaries."""
MAX_CONFLICTS = 3

_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[。！？।\n])")


@dataclass(frozen=True, slots=True)
class _Correction:
    line: str
    facts: tuple[Fact, ...]
    """The correcting fact, then the fact whose text `line` holds if that is another one."""
    old_term_sets: tuple[Set[str], ...]
    """For each superseded fact, the terms that distinguish it from the correcting fact."""
    is_from_summarized_turn: bool

    def measure_overlap(self, terms: Set[str]) -> float:
        """Return the largest fraction of one of `old_term_sets` that is in `terms`."""
        return max((len(old & terms) / len(old) for old in self.old_term_sets if old), default=0)


def get_narrative(summary_text: str) -> str:
    """Return the part of `summary_text` that the model wrote."""
    return summary_text.partition(CORRECTIONS_HEADING)[0]


async def update_summary_corrections(store: MemoryStore, owner: Owner) -> None:
    """Bring the corrections in each of `owner`'s summaries up to date. A withheld summary is not changed.

    After `MAX_CONFLICTS` concurrent writes it gives up. Those writes make the owner due, so the nightly job retries.
    """
    for _ in range(MAX_CONFLICTS):
        if not await store.count_records(owner, Summary):
            return
        state = await store.load_state(owner)
        facts = await store.load_all_records(owner, Fact)
        has_corrections = any(fact.replaces for fact in facts.values())
        episodes = await store.load_all_records(owner, Episode) if has_corrections else {}
        changed_summaries = [
            corrected
            for summary in (await store.load_all_records(owner, Summary)).values()
            if not summary.withheld_by and (corrected := apply_corrections(summary, facts, episodes)) != summary
        ]
        changes = ChangeSet(upserts=changed_summaries, marks_due=False)
        if not changed_summaries or await store.commit(owner, changes, Preconditions.from_state(state)):
            return


def apply_corrections(summary: Summary, facts: Mapping[str, Fact], episodes: Mapping[str, Episode]) -> Summary:
    """Return `summary` with the corrections, among `facts`, that its audience may recall and that apply to it.

    A correction applies if the old fact came from a turn that `summary` covers, which holds in any wording, or if the
    narrative has one of the old fact's terms. If it does not fit, the sentences that state the old fact are removed.
    """
    narrative = get_narrative(summary.text)
    terms = extract_content_terms(narrative)
    covered_episodes = (episodes[episode_id] for episode_id in summary.episodes if episode_id in episodes)
    turn_ids = {turn_id for episode in covered_episodes for turn_id in episode.turns}
    corrections = [
        correction
        for correction in _iter_corrections(FactView(facts, summary.audience), turn_ids)
        if correction.is_from_summarized_turn or correction.measure_overlap(terms)
    ]
    corrections.sort(key=lambda entry: (entry.measure_overlap(terms), entry.facts[0].at, entry.line), reverse=True)

    sentences = _SENTENCE_END.split(narrative)
    lines = ""
    listed_facts: list[Fact] = []
    for correction in corrections:
        if len(CORRECTIONS_HEADING + lines + correction.line) <= MAX_CORRECTION_CHARS:
            lines += correction.line
            listed_facts += correction.facts
        elif correction.measure_overlap(terms) > 0.5:
            sentences = [text for text in sentences if correction.measure_overlap(extract_content_terms(text)) <= 0.5]
    appendix = CORRECTIONS_HEADING + lines if lines else ""
    while sum(map(len, sentences)) + len(appendix) > MAX_CORRECTED_SUMMARY_CHARS:
        del sentences[0]  # The narrative starts with its oldest part.
    workspaces = {workspace for record in (summary, *listed_facts) for workspace in record.source_workspaces}
    return summary.model_copy(
        update={
            "text": "".join(sentences) + appendix,
            "sources": Sources.from_source_ids(fact.source_id for fact in listed_facts) if listed_facts else None,
            "source_workspaces": tuple(sorted(workspaces)),
        }
    )


def _iter_corrections(fact_view: FactView, summarized_turn_ids: Set[str]) -> Iterator[_Correction]:
    """Yield a correction for the latest version of each fact that has superseded another."""
    for fact in fact_view.visible.values():
        # A tombstone without text or a source turn is from pruning, and a pruned note is not wrong.
        if fact_view.get_superseding_fact(fact) or not (fact.text or fact.turn):
            continue
        if not (old_facts := fact_view.list_superseded_facts(fact)):
            continue
        facts: tuple[Fact, ...]
        if fact.is_tombstone:
            facts, line, new_terms = (fact, old_facts[0]), f"\n- No longer true: {old_facts[0].text}", set[str]()
        else:
            facts, line = (fact,), f"\n- {fact.text} ({fact.status})" if fact.status else f"\n- {fact.text}"
            new_terms = extract_content_terms(fact.text)
        all_old_terms = (extract_content_terms(old.text) for old in old_facts)
        # A task whose status changed has the same terms as before.
        old_term_sets = tuple(old_terms - new_terms or old_terms for old_terms in all_old_terms)
        yield _Correction(line, facts, old_term_sets, any(old.turn in summarized_turn_ids for old in old_facts))
