import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.domain.audience import DM, intersect_audiences, may_recall, validate_audience

RECALL_AUDIENCES = {
    "dm": {"dm"},
    "open": {"dm", "open", "room:a", "room:a~2", "room:b"},
    "open@T1": {"dm", "open@T1", "room:c@T1"},
    "open@T2": {"dm", "open@T2"},
    "room:a": {"dm", "room:a"},
    "room:a~2": {"dm", "room:a~2"},
    "room:b": {"dm", "room:b"},
    "room:c@T1": {"dm", "room:c@T1"},
    "mixed:a": {"dm", "mixed:a", "room:a"},
    "mixed:a~2": {"dm", "mixed:a~2", "room:a~2"},
    "mixed:a~?": {"dm", "mixed:a~?"},
}
"""For each audience of a record, the reply audiences to which it may be recalled."""

audiences = st.sampled_from(list(RECALL_AUDIENCES))


@pytest.mark.parametrize(("record_audience", "expected"), RECALL_AUDIENCES.items(), ids=list(RECALL_AUDIENCES))
def test_each_audience_is_recalled_to_exactly_the_expected_audiences(record_audience, expected):
    actual = {audience for audience in RECALL_AUDIENCES if may_recall(record_audience, reply_audience=audience)}
    assert actual == expected


@given(audiences, audiences)
def test_an_intersection_is_recalled_only_where_both_audiences_are(first, second):
    assert RECALL_AUDIENCES[intersect_audiences(first, second)] <= RECALL_AUDIENCES[first] & RECALL_AUDIENCES[second]


def test_the_recall_relation_is_transitive():
    for reply_audiences in RECALL_AUDIENCES.values():
        assert all(RECALL_AUDIENCES[audience] <= reply_audiences for audience in reply_audiences)


def test_the_intersection_of_two_closed_rooms_is_dm():
    assert intersect_audiences("room:a", "room:b") == DM
    assert intersect_audiences("open", "room:b") == "room:b"


@pytest.mark.parametrize("text", ["", "public", "room:", "dm@T1", "open ", "room:a b"])
def test_a_malformed_audience_is_rejected(text):
    with pytest.raises(ValueError, match="not an audience"):
        validate_audience(text)
