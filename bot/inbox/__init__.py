"""A durable job queue: each partition runs its jobs in order, and partitions run concurrently on any process.

A partition is named `QUEUE:KEY`. A job stays at the head of its partition until a worker finishes it, so it survives
a crash and may be attempted more than once.
"""

from bot.inbox.claim import Claim
from bot.inbox.queue import Inbox, PartitionFullError, QueueStats
from bot.inbox.results import Job, LeaseLostError
from bot.inbox.workers import WorkerPool

__all__ = ["Claim", "Inbox", "Job", "LeaseLostError", "PartitionFullError", "QueueStats", "WorkerPool"]
