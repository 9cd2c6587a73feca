"""The input of one learning call, and the provenance of the facts that are learned from it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from memory.domain.owner import Owner
from memory.domain.records import Fact, Turn
from memory.domain.sources import Sources
from memory.text.normalization import strip_block_quotes
from memory.text.tokenizer import extract_content_terms


@dataclass(frozen=True, slots=True)
class LearningInput:
    owner: Owner
    turns: Sequence[Turn]
    """The user's turns to learn from, which have one audience."""
    questions: Mapping[str, Turn]
    """The bot's answer that each short turn replies to, by that turn's id. Its `text` may be an excerpt."""
    known_facts: Mapping[str, Fact]
    """The current facts that the model is shown, by id."""
    stored_facts: Mapping[str, Fact]
    """Every fact of `owner` and their linked owners, by id. The model is not shown these."""
    fact_owners: Mapping[str, Owner]
    """The owner of each of `known_facts`, by id."""
    excluded_text: str = ""
    """A part of one of `turns` that no new fact may quote."""

    def to_json(self, timezone: ZoneInfo) -> str:
        """Return the data that the model is sent."""
        messages = [
            {"sent": f"{turn.at.astimezone(timezone):%A %Y-%m-%d %H:%M}"}
            | ({"replies_to": self.questions[turn.id].text} if turn.id in self.questions else {})
            | {"text": strip_block_quotes(turn.text)}
            for turn in self.turns
        ]
        facts = [
            {"id": fact.id, "text": fact.text} | ({"status": fact.status} if fact.status else {})
            for fact in self.known_facts.values()
        ]
        return json.dumps({"known": facts, "messages": messages}, ensure_ascii=False, separators=(",", ":"))

    def build_sources(self, source_turn: Turn) -> Sources:
        """Return the sources of a fact that is learned from `source_turn`: every other record that the model saw."""
        records = (*self.known_facts.values(), *self.turns, *self.questions.values())
        return Sources.from_source_ids(record.source_id for record in records if record is not source_turn)

    def get_target_owner(self, fact: Fact) -> Owner:
        """Return the owner to store `fact` under. A correction in a Discord DM is stored with the server's fact."""
        linked_ids = (fact_id for fact_id in (fact.id, *fact.replaces) if fact_id in self.fact_owners)
        return next((self.fact_owners[fact_id] for fact_id in linked_ids), self.owner)

    def find_source_workspaces(self, fact: Fact, cited_ids: Collection[str]) -> tuple[str, ...]:
        """Return the other workspaces whose memory contributed to `fact`, so that clearing one of them erases it.

        A record contributed if the model cited it in `cited_ids`, or if `fact` has one of its terms that the user did
        not write. Being in the prompt is not enough, or clearing a server would erase what its member said in a DM.
        """
        workspaces_by_record: list[tuple[Fact | Turn, set[str]]] = [
            *((question, set(question.source_workspaces)) for question in self.questions.values()),
            *(
                (known, {self.fact_owners[known.id].workspace, *known.source_workspaces})
                for known in self.known_facts.values()
            ),
        ]
        own_workspace = {self.get_target_owner(fact).workspace}
        foreign_records = [
            (record, others) for record, found in workspaces_by_record if (others := found - own_workspace)
        ]
        if not foreign_records:
            return ()
        user_terms = (extract_content_terms(turn.text) for turn in self.turns)
        added_terms = extract_content_terms(fact.text).difference(*user_terms)
        source_workspaces: set[str] = set()
        for record, workspaces in foreign_records:
            if record.id in cited_ids or added_terms & extract_content_terms(record.text):
                source_workspaces |= workspaces
        return tuple(sorted(source_workspaces))
