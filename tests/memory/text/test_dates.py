from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.text.dates import parse_date_ranges

WEDNESDAY = date(2027, 3, 10)


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("on 8 May 2026", "2026-05-08", "2026-05-08"),
        ("May 8th, 2026?", "2026-05-08", "2026-05-08"),
        ("the 8th of May", "2026-05-08", "2026-05-08"),
        ("at 2026-05-08T10:00", "2026-05-08", "2026-05-08"),
        ("8.5.2026", "2026-05-08", "2026-05-08"),
        ("5/8/2026", "2026-05-08", "2026-05-08"),
        ("am 3. März 2026", "2026-03-03", "2026-03-03"),
        ("el 8 de agosto de 2026", "2026-08-08", "2026-08-08"),
        ("我在2026年5月8日说了什么", "2026-05-08", "2026-05-08"),
        ("Feb 2024", "2024-02-01", "2024-02-29"),
        ("in June", "2026-06-01", "2026-06-30"),
        ("in 2025", "2025-01-01", "2025-12-31"),
        ("between 3 May and 9 June", "2026-05-03", "2026-06-09"),
        ("yesterday", "2027-03-09", "2027-03-09"),
        ("the day before yesterday", "2027-03-08", "2027-03-08"),
        ("我昨天说了什么", "2027-03-09", "2027-03-09"),
        ("last week", "2027-03-01", "2027-03-07"),
        ("last weekend", "2027-03-06", "2027-03-07"),
        ("last Wednesday", "2027-03-03", "2027-03-03"),
        ("next Friday", "2027-03-12", "2027-03-12"),
        ("three months ago", "2026-12-01", "2026-12-31"),
        ("in the last 10 days", "2027-02-28", "2027-03-10"),
        ("the past week", "2027-03-03", "2027-03-10"),
    ],
)
def test_date_expression_is_parsed(text, first, last):
    assert (date.fromisoformat(first), date.fromisoformat(last)) in parse_date_ranges(text, WEDNESDAY)[0]


@pytest.mark.parametrize("text", ["I may march on", "ask April", "2026-13-45", "port 2024", "version 3.11.7"])
def test_text_that_only_resembles_a_date_is_ignored(text):
    assert parse_date_ranges(text, WEDNESDAY)[0] == []


@given(st.lists(st.sampled_from(["in", "last", "may", "0", "31", "999", "2026", "-", "/", "years", "ago", "to", "月"])))
def test_parsed_ranges_never_end_before_they_start(fragments):
    for separator in ("", " "):
        assert all(first <= last for first, last in parse_date_ranges(separator.join(fragments), WEDNESDAY)[0])
