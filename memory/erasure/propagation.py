"""Follows erased content from member to member: to the readers of a team entry, and of a shared conversation.

Each member gets an erasure of their own, in which nothing is erased directly.
"""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from itertools import starmap

from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.erasure.lineage import Lineage, Link
from memory.erasure.plan import ErasurePlan
from memory.erasure.planner import ErasureRequest
from memory.erasure.procedure import ErasureProcedure, OpenErasure, ReviewOutcome
from memory.erasure.review import Subject
from memory.erasure.scope import build_record_link
from memory.store.conversation_readers import ConversationReaderStore
from memory.store.entry_readers import EntryReaderStore

MAX_CONCURRENT_READERS = 4


class Propagation:
    """The reviews of one `subject`, all billed to `payer`. Each record queues a review only once, so they end."""

    def __init__(
        self,
        *,
        procedure: ErasureProcedure,
        entry_readers: EntryReaderStore,
        conversation_readers: ConversationReaderStore,
        subject: Subject,
        payer: Owner,
    ) -> None:
        self._procedure = procedure
        self._entry_readers = entry_readers
        self._conversation_readers = conversation_readers
        self._subject = subject
        self._payer = payer
        self._roots_by_owner: dict[Owner, list[Link]] = {}
        """The owners who await a review, with the records through which the subject may have reached each."""
        self._open_erasures: list[OpenErasure] = []
        self._traced_refs: set[RecordRef] = set()
        """What a finished or queued review covers."""
        self._followed_entry_refs: set[RecordRef] = set()

    async def withhold_for_participants(self, erasure: OpenErasure) -> None:
        """Run step 3 for the colleagues who stored something from what `erasure` is about to erase."""
        if self._subject.texts:
            await self._queue_participants(erasure)
            roots_by_owner, self._roots_by_owner = self._roots_by_owner, {}
            self._open_erasures = [await self._begin_erasure(owner, roots) for owner, roots in roots_by_owner.items()]

    async def queue_affected_owners(self, erasure: OpenErasure, outcome: ReviewOutcome) -> None:
        """Queue the members whose records may repeat what `erasure` has erased, or has left withheld in `outcome`."""
        if not self._subject.texts:
            return
        # The author of a withheld entry may take long to decide, so its readers are reviewed now.
        refs = {item.ref for item in outcome.undecided_items} - self._followed_entry_refs
        for team in erasure.scope.team_working_sets:
            entries = [entry for entry in team.facts.values() if entry.ref in refs]
            await self.queue_entry_readers(team.owner, entries, excluded_owners=erasure.scope.owners)
        await self._queue_participants(erasure)

    async def queue_entry_readers(
        self, team_owner: Owner, entries: Sequence[Fact], *, excluded_owners: Collection[Owner]
    ) -> None:
        self._followed_entry_refs.update(entry.ref for entry in entries)
        for entry in entries:
            readers = await self._entry_readers.list_readers(team_owner, entry.id)
            self._queue_owners(set(readers).difference(excluded_owners), [build_record_link(entry)])

    async def run_reviews(self) -> None:
        """Review each queued member, and then those to whom the reviews lead, until there are no more."""
        semaphore = asyncio.Semaphore(MAX_CONCURRENT_READERS)

        async def review_owner(owner: Owner, roots: Sequence[Link]) -> None:
            async with semaphore:
                await self._finish_erasure(await self._begin_erasure(owner, roots))

        while self._open_erasures:
            await self._finish_erasure(self._open_erasures.pop())
        while roots_by_owner := self._roots_by_owner:
            self._roots_by_owner = {}
            await asyncio.gather(*starmap(review_owner, roots_by_owner.items()))

    async def _begin_erasure(self, owner: Owner, roots: Sequence[Link]) -> OpenErasure:
        procedure = self._procedure
        scope = await procedure.executor.scope_loader.load_scope(owner, since=min(root.at for root in roots))
        request = ErasureRequest(plan=ErasurePlan(), subject=self._subject)
        erasure = await procedure.prepare_erasure(scope, request, extra_roots=roots)
        await procedure.begin_erasure(erasure)
        return erasure

    async def _finish_erasure(self, erasure: OpenErasure) -> None:
        outcome = await self._procedure.finish_erasure(erasure, self._payer)
        if any(item.needs_confirmation for item in outcome.undecided_items):
            await self._procedure.executor.hooks.schedule_withheld_notice(erasure.scope.owners[0])
        await self.queue_affected_owners(erasure, outcome)

    async def _queue_participants(self, erasure: OpenErasure) -> None:
        """Queue those who stored a fact or a reminder with a message in the prompt that may reveal the subject."""
        scope, selector = erasure.scope, erasure.selector
        foreign_refs = {entry.ref for entry in scope.iter_foreign_entries()}
        self._traced_refs |= {link.ref for link in selector.traced_links} - foreign_refs
        # A traced message that is still usable has passed its review, unless it is a root, which has none.
        usable_refs = {message.ref for _, message in scope.iter_messages() if not message.withheld_by}
        usable_refs.difference_update(root.ref for root in selector.roots)
        roots = [link for link in selector.traced_links if link.conversation and link.ref not in usable_refs]
        readers = await self._conversation_readers.list_readers({root.conversation for root in roots})
        for reader in readers.difference(scope.owners):
            lineage = Lineage(await self._load_links(reader), complete_since=scope.expiry_cutoff)
            await asyncio.to_thread(lineage.add_roots, roots)
            if lineage.descendants.keys() - self._traced_refs:
                self._traced_refs.update(lineage.descendants)
                self._queue_owners([reader], roots)

    async def _load_links(self, owner: Owner) -> list[Link]:
        """Return the links of the facts, team entries, reminders and pending actions of `owner`."""
        executor = self._procedure.executor
        facts = [*(await executor.store.load_all_records(owner, Fact)).values()]
        entries = (await executor.store.load_all_records(owner.team_owner, Fact)).values()
        facts += (entry for entry in entries if entry.author == owner.user)
        external_records = await executor.hooks.list_external_records(owner)
        return [*map(build_record_link, facts), *(record.link for record in external_records)]

    def _queue_owners(self, owners: Iterable[Owner], roots: Sequence[Link]) -> None:
        for owner in owners:
            self._roots_by_owner.setdefault(owner, []).extend(roots)
