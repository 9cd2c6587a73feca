"""Runs the job that finds every stored message of a deleted channel or thread, and queues their erasure."""

import re

from bot.jobs.deletions import enqueue_deletions
from bot.jobs.payloads import ChannelDeletionJob
from bot.jobs.producer import JobProducer
from memory.conversation.model import collect_owners
from memory.conversation.store import ConversationStore
from memory.domain.owner import Owner, WorkspaceId
from memory.store.message_index import MessageIndex, get_history_owner
from memory.store.owner_index import OwnerIndex


class ChannelDeletionHandler:
    def __init__(
        self,
        message_index: MessageIndex,
        owner_index: OwnerIndex,
        conversation_store: ConversationStore,
        job_producer: JobProducer,
    ) -> None:
        self._message_index = message_index
        self._owner_index = owner_index
        self._conversation_store = conversation_store
        self._job_producer = job_producer

    async def handle_channel_deletion(self, job: ChannelDeletionJob) -> None:
        workspace_id = WorkspaceId(job.platform, job.workspace)
        await self._index_format1_messages(workspace_id)
        channel_index = self._message_index.channel_index
        turn_ids = await channel_index.list_turn_ids(workspace_id, job.channel, job.thread)
        # Format 1 did not store a Discord thread's parent, so its messages are indexed with the thread as the channel.
        for thread in filter(None, (job.thread, *job.thread_ids)):
            turn_ids |= await channel_index.list_turn_ids(workspace_id, thread)
        turn_ids.discard(job.kept_turn_id)
        await enqueue_deletions(self._job_producer, self._message_index, workspace_id, turn_ids)

    async def _index_format1_messages(self, workspace_id: WorkspaceId) -> None:
        """Add the messages that format 1 stored without a channel to the channel index, once per workspace."""
        if await self._message_index.is_channel_index_complete(workspace_id):
            return
        for owner in await self._list_authors(workspace_id):
            await self._message_index.add_missing_channel_entries(owner, _parse_format1_channel)
        await self._message_index.mark_channel_index_complete(workspace_id)

    async def _list_authors(self, workspace_id: WorkspaceId) -> set[Owner]:
        """Return the owners who have memory, and those who appear only in thread history."""
        authors = set(await self._owner_index.list_owners(workspace_id))
        for conversation_id in await self._conversation_store.list_conversation_ids(get_history_owner(workspace_id)):
            conversation = await self._conversation_store.load_conversation(conversation_id, include_archived=True)
            authors.update(map(Owner.parse, collect_owners(conversation.messages)))
        return authors


def _parse_format1_channel(partition: str) -> str:
    """Return the channel or Discord thread in `partition`: `PLATFORM:WORKSPACE:ID`, then `:THREAD` or `-USER`."""
    return re.split("[:-]", partition.split(":", 2)[-1])[0]
