"""The inbox's Redis keys. They share one hash tag, so one script can update a partition and the schedule together."""

from functools import lru_cache
from typing import NamedTuple, Self

_PREFIX = "tactful:{inbox}:"

OWNER_INDEX_KEY = f"{_PREFIX}index"
"""Sorted set, in byte order, with one entry per job: its owner, partition and number, separated by newlines."""
QUEUE_NAMES_KEY = f"{_PREFIX}queues"
"""Set of queue names."""


class QueueKeys(NamedTuple):
    due: str
    """Sorted set of partitions by when they can be claimed. It implements leases, retries, debouncing and reminders."""
    head_owners: str
    """Hash from partition to the owner of its head job, for fair sharing of worker slots."""
    wakeup_list: str
    """List that idle worker pools block on."""

    @classmethod
    def from_queue(cls, queue: str) -> Self:
        return cls(
            due=f"{_PREFIX}due:{queue}", head_owners=f"{_PREFIX}heads:{queue}", wakeup_list=f"{_PREFIX}bell:{queue}"
        )


class PartitionKeys(NamedTuple):
    """The keys that the scripts use for one partition. The field order is the order of KEYS in `lua/prelude.lua`."""

    jobs: str
    """List of JSON job headers, oldest first."""
    state: str
    """Hash of the lease token, the attempt number, each job's payload by number, and each job's number by id."""
    progress: str
    """Hash of the fields that workers saved about the batch in progress."""
    due: str
    head_owners: str
    wakeup_list: str
    owner_index: str = OWNER_INDEX_KEY
    queue_names: str = QUEUE_NAMES_KEY

    @classmethod
    @lru_cache(maxsize=256)
    def from_partition(cls, partition: str) -> Self:
        queue_keys = QueueKeys.from_queue(get_queue_name(partition))
        return cls(
            jobs=f"{_PREFIX}jobs:{partition}",
            state=f"{_PREFIX}state:{partition}",
            progress=f"{_PREFIX}progress:{partition}",
            due=queue_keys.due,
            head_owners=queue_keys.head_owners,
            wakeup_list=queue_keys.wakeup_list,
        )


def get_queue_name(partition: str) -> str:
    return partition.partition(":")[0]


def build_deduplication_key(job_id: str) -> str:
    return f"{_PREFIX}seen:{job_id}"
