import pytest

from memory.domain.audience import DM, may_recall
from memory.domain.owner import WorkspaceId
from memory.domain.retention import RetentionPolicy
from memory.store.rooms import RoomAudienceStore, RoomReaders, create_isolated_audiences

WORKSPACE_ID = WorkspaceId("slack", "T1")
CLOSED = RoomReaders(is_open=False)
OPEN = RoomReaders(is_open=True)
UNKNOWN = None
GUEST = RoomReaders(is_open=False, outsiders={"g"})
OTHER_GUEST = RoomReaders(is_open=False, outsiders={"h"})
BOTH_GUESTS = RoomReaders(is_open=False, outsiders={"g", "h"})


@pytest.fixture
def room_store(redis):
    return RoomAudienceStore(redis, RetentionPolicy())


@pytest.mark.parametrize(
    ("observations", "is_recalled"),
    [
        ([CLOSED, CLOSED], True),
        ([CLOSED, OPEN], False),
        ([CLOSED, OPEN, CLOSED], False),
        ([CLOSED, GUEST], False),
        ([CLOSED, GUEST, CLOSED], False),
        ([CLOSED, UNKNOWN], False),
        ([CLOSED, UNKNOWN, CLOSED], True),
        ([OPEN, CLOSED], True),
        ([OPEN, RoomReaders(is_open=True, outsiders={"g"})], False),
        ([OPEN, UNKNOWN], False),
        ([GUEST, CLOSED], True),
        ([GUEST, BOTH_GUESTS], False),
        ([GUEST, OTHER_GUEST], False),
        ([BOTH_GUESTS, GUEST], True),
        ([BOTH_GUESTS, GUEST, BOTH_GUESTS], False),
        ([UNKNOWN, UNKNOWN], True),
        ([UNKNOWN, OPEN], False),
        ([UNKNOWN, GUEST, UNKNOWN], False),
        ([RoomReaders(is_open=True, grid_team_id="T1"), RoomReaders(is_open=True, grid_team_id="T2")], False),
    ],
)
async def test_earlier_messages_are_recalled_only_if_the_room_gained_no_reader(room_store, observations, is_recalled):
    first, *_, last = [await room_store.observe_room(WORKSPACE_ID, "a", readers) for readers in observations]
    assert may_recall(first.messages, reply_audience=last.messages) == is_recalled
    assert may_recall(first.messages, reply_audience=DM)


async def test_an_open_channels_team_memory_is_for_that_channel_alone(room_store):
    first, second = [await room_store.observe_room(WORKSPACE_ID, room, OPEN) for room in "ab"]
    assert may_recall(first.messages, reply_audience=second.messages)
    assert not may_recall(first.team_memory, reply_audience=second.team_memory)


async def test_a_room_has_the_same_audience_in_a_new_redis(room_store, redis):
    before = await room_store.observe_room(WORKSPACE_ID, "a", GUEST)
    await redis.flushall()
    assert await room_store.observe_room(WORKSPACE_ID, "a", GUEST) == before


def test_an_isolated_audience_is_recalled_only_in_dms():
    first = create_isolated_audiences("a").messages
    second = create_isolated_audiences("a").messages
    assert not may_recall(first, reply_audience=second)
    assert may_recall(first, reply_audience=DM)
