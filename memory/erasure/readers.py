"""Removes team entries, after a review of the memory of everyone who was shown them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.erasure.plan import ErasurePlan
from memory.erasure.procedure import ErasureProcedure
from memory.erasure.propagation import Propagation
from memory.erasure.review import Subject
from memory.erasure.working_set import WorkingSet
from memory.store.conversation_readers import ConversationReaderStore
from memory.store.entry_readers import EntryReaderStore

PENDING_REMOVAL = "removal"
"""Stands in `withheld_by` of a team entry while its readers are reviewed, so that it gains no more of them."""


@dataclass(frozen=True, slots=True)
class ReaderReviewer:
    procedure: ErasureProcedure
    entry_readers: EntryReaderStore
    conversation_readers: ConversationReaderStore

    def create_propagation(self, subject: Subject, payer: Owner) -> Propagation:
        return Propagation(
            procedure=self.procedure,
            entry_readers=self.entry_readers,
            conversation_readers=self.conversation_readers,
            subject=subject,
            payer=payer,
        )

    async def withhold_entries(self, team: WorkingSet, entries: Sequence[Fact]) -> None:
        plan = ErasurePlan(review_id=PENDING_REMOVAL, withheld_refs={entry.ref for entry in entries})
        await self.procedure.executor.apply_to_records(team, plan, is_optional=True)

    async def remove_entries(
        self, team: WorkingSet, entries: Sequence[Fact], payer: Owner, *, excluded_owners: Collection[Owner] = ()
    ) -> None:
        """Remove `entries` from `team`, and review the answers of their readers other than `excluded_owners`.

        The entries go last, so that the removal can be repeated after a crash.
        """
        if not entries:
            return
        await self.withhold_entries(team, entries)
        subject = Subject.from_texts(entry.text for entry in entries)
        await self.review_entry_readers(team.owner, entries, subject, payer, excluded_owners=excluded_owners)
        plan = ErasurePlan(refs={entry.ref for entry in entries})
        await self.procedure.executor.apply_to_records(team, plan, is_optional=True)
        await self.entry_readers.remove_entries(team.owner, (entry.id for entry in entries))
        self.procedure.retriever.evict_owner(team.owner)

    async def review_entry_readers(
        self,
        team_owner: Owner,
        entries: Sequence[Fact],
        subject: Subject,
        payer: Owner,
        *,
        excluded_owners: Collection[Owner],
    ) -> None:
        """Look for `subject` in the memory of those who were shown `entries`, and wherever they have repeated it."""
        propagation = self.create_propagation(subject, payer)
        await propagation.queue_entry_readers(team_owner, entries, excluded_owners=excluded_owners)
        await propagation.run_reviews()
