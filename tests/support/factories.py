"""Record factories, a fake clock and shared constants for memory tests."""

from datetime import UTC, datetime, timedelta

from memory.domain.audience import DM
from memory.domain.ids import build_short_id
from memory.domain.owner import Owner
from memory.domain.records import Fact, Turn
from memory.domain.retention import RetentionPolicy

ANA = Owner("slack", "T1", "ana")
BEN = Owner("slack", "T1", "ben")
START_TIME = datetime(2027, 3, 1, 12, tzinfo=UTC)
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"


class FakeClock:
    def __init__(self, now=START_TIME):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **duration):
        """Move the clock forward by `duration`, which holds keyword arguments of `timedelta`."""
        self.now += timedelta(**duration)


async def get_default_retention(_workspace_id):
    return RetentionPolicy()


def make_turn(text, *, at=START_TIME, audience=DM, role="user", conversation="c1", **fields):
    defaults = {"id": build_short_id(text, str(at)), "stored_at": at, "speaker": "Ana" if role == "user" else ""}
    return Turn(text=text, at=at, audience=audience, role=role, conversation=conversation, **(defaults | fields))


def make_fact(text, *, at=START_TIME, audience=DM, **fields):
    defaults = {"id": build_short_id(text, audience)}
    return Fact(text=text, at=at, audience=audience, **(defaults | fields))
