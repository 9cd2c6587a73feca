"""Turns a set of deleted messages into as few jobs as possible, because each job pays for a review."""

from collections import defaultdict
from collections.abc import Collection

from bot.jobs.producer import JobProducer
from memory.domain.owner import Owner, WorkspaceId
from memory.store.message_index import MessageIndex


async def enqueue_deletions(
    job_producer: JobProducer, message_index: MessageIndex, workspace_id: WorkspaceId, turn_ids: Collection[str]
) -> None:
    """Queue the erasure of those of `turn_ids` that are indexed, in one job per owner.

    A message that is still waiting for its answer gets a job of its own, which cancels the answer and runs after it.
    """
    partitions_by_owner: dict[Owner, dict[str, str]] = defaultdict(dict)
    for turn_id, (owner, partition) in (await message_index.find_messages(workspace_id, sorted(turn_ids))).items():
        partitions_by_owner[owner][turn_id] = partition
    for owner, partitions in partitions_by_owner.items():
        single_ids = set(partitions)
        if len(partitions) > 1:
            single_ids &= await job_producer.list_unanswered_turn_ids(owner)
        for turn_id in sorted(single_ids):
            await job_producer.enqueue_deletion(partitions.pop(turn_id), owner, turn_id)
        if partitions:
            await job_producer.enqueue_bulk_deletion(next(iter(partitions.values())), owner, tuple(partitions))
