"""What the inbox's Lua scripts return or raise, as Python types."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class LeaseLostError(Exception):
    """The claim no longer holds the lease, so nothing was written. Let it propagate: another worker continues."""


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    payload: str
    """Empty if the job is cancelled."""
    owner: str
    is_cancelled: bool = False


class PutRejection(Enum):
    DUPLICATE = b"duplicate"
    PARTITION_FULL = b"full"


class LeaseStatus(Enum):
    HELD = b"held"
    CANCELLED = b"cancelled"
    """The lease is held, and a job in its batch was cancelled."""
    LOST = b"lost"


class PartitionSchedule(NamedTuple):
    """When a partition can next be claimed, and whose job is at its head."""

    head_owner: str
    delay_seconds: float


class ClaimResult(NamedTuple):
    attempt: int
    is_first_attempt: bool
    jobs_by_number: dict[int, Job]
    progress: dict[str, str]


class BatchResult(NamedTuple):
    batch_size: int
    jobs_by_number: dict[int, Job]


class CancelResult(NamedTuple):
    cancelled_count: int
    claim_token: str | None
    """The token of the claim whose batch contained a cancelled job."""


class PollResult(NamedTuple):
    polled_at_ms: int
    """On Redis's clock."""
    next_delay_seconds: float | None
    """The time until another partition becomes due, if one is scheduled."""
    head_owners: dict[str, str]
    """Maps each due partition to the owner of its head job. A queue's partitions are in order of due time."""
