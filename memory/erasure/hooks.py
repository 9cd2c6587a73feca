"""The interface through which an erasure reaches the stores outside memory that hold an owner's text."""

from collections.abc import Sequence
from typing import Protocol

from memory.domain.ids import ConversationId
from memory.domain.owner import Owner
from memory.erasure.items import ExternalRecord, Item


class ErasureHooks(Protocol):
    async def list_external_records(self, owner: Owner) -> Sequence[ExternalRecord]:
        """Return `owner`'s reminders and queued messages, and the pending actions whose prompt held their data."""

    async def delete_external_record(self, item: Item) -> None:
        """Cancel the reminder or discard the pending action that `item` describes. A message is still answered."""

    async def update_external_record(self, item: Item) -> None:
        """Store the `withheld_by` of `item` and, for a reminder that still exists, its `text`."""

    async def clear_external_data(self, owner: Owner) -> None:
        """Cancel `owner`'s jobs, and delete their reminders, actions and thread subscriptions."""

    async def delete_checkpoints(self, owner: Owner) -> None:
        """Delete the checkpoints of `owner`'s replies in progress, which contain recalled memory."""

    async def schedule_summary_rebuild(self, conversation_id: ConversationId, payer: Owner) -> None:
        """Queue a job, billed to `payer`, that rebuilds the deleted summary of `conversation_id`."""

    async def schedule_withheld_notice(self, owner: Owner) -> None:
        """Queue a DM that tells `owner` what another member's erasure has withheld of theirs."""

    async def purge_persisted_data(self) -> None:
        """Remove erased data from Redis's files on disk now, if this process manages them."""

    async def schedule_purge(self) -> None:
        """Do the same within a minute."""
