"""The stage timer for Prometheus. Labels never identify a user. Token and dollar counters are in the ledger."""

from contextlib import AbstractContextManager

from prometheus_client import Histogram

_STAGE_HISTOGRAM = Histogram(
    "tactful_stage_seconds",
    "Time spent in each stage of handling a message.",
    ["stage"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180),
)


def time_stage(stage: str) -> AbstractContextManager[object]:
    """Record the duration of the block under `stage`, even if it raises."""
    return _STAGE_HISTOGRAM.labels(stage).time()
