from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.reminders.recurrence import Recurrence


def make_recurrence(start, zone="America/New_York", **rule):
    return Recurrence(start=datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)), zone=zone, **rule)


def list_occurrences(recurrence, count):
    due = recurrence.start - timedelta(seconds=1)
    occurrences = []
    while len(occurrences) < count and (due := recurrence.get_next_occurrence(due)):
        occurrences.append(due.astimezone(ZoneInfo(recurrence.zone)))
    return occurrences


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [
        ("2031-03-08T09:00", {"unit": "day"}, "03-08 09:00 EST, 03-09 09:00 EDT, 03-10 09:00 EDT"),
        ("2031-03-08T02:30", {"unit": "day"}, "03-08 02:30 EST, 03-09 03:30 EDT, 03-10 02:30 EDT"),
        ("2031-11-01T01:30", {"unit": "day"}, "11-01 01:30 EDT, 11-02 01:30 EDT, 11-03 01:30 EST"),
        ("2031-11-02T00:30", {"unit": "hour"}, "11-02 00:30 EDT, 11-02 01:30 EDT, 11-02 01:30 EST"),
    ],
)
def test_occurrences_follow_wall_clock_and_occur_once_across_dst_change(start, rule, expected):
    assert ", ".join(f"{due:%m-%d %H:%M %Z}" for due in list_occurrences(make_recurrence(start, **rule), 3)) == expected


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [
        ("2031-01-31", {}, "2031-01-31"),
        ("2031-01-31", {"unit": "month"}, "2031-01-31 2031-02-28 2031-03-31"),
        ("2032-02-29", {"unit": "year", "every": 2}, "2032-02-29 2034-02-28 2036-02-29"),
        ("2031-01-14", {"unit": "month", "nth_weekday": True}, "2031-01-14 2031-02-11 2031-03-11"),
        ("2031-01-31", {"unit": "month", "nth_weekday": True}, "2031-01-31 2031-02-28 2031-03-28"),
        ("2031-01-01", {"unit": "week", "every": 2, "weekdays": ["Mon", "Fri"]}, "2031-01-03 2031-01-13 2031-01-17"),
        ("2031-01-01", {"unit": "day", "every": 3, "last_day": date(2031, 1, 4)}, "2031-01-01 2031-01-04"),
    ],
)
def test_calendar_rules_give_expected_dates(start, rule, expected):
    assert (
        " ".join(str(due.date()) for due in list_occurrences(make_recurrence(f"{start}T23:30", **rule), 3)) == expected
    )


@given(
    st.datetimes(datetime(2027, 1, 1), datetime(2035, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.sampled_from(["UTC", "Europe/Lisbon", "Australia/Lord_Howe", "America/Santiago", "Pacific/Kiritimati"]),
    st.sampled_from(["hour", "day", "week", "month", "year"]),
    st.integers(1, 4),
    st.floats(0, 0.999),
)
def test_next_occurrence_is_same_from_any_time_in_the_interval(start, zone, unit, every, fraction):
    recurrence = Recurrence(start=start, zone=zone, unit=unit, every=every)
    occurrences = [due.astimezone(UTC) for due in list_occurrences(recurrence, 5)]
    assert occurrences[0] == start
    assert (
        recurrence.get_next_occurrence(occurrences[3] + fraction * (occurrences[4] - occurrences[3]))
        == occurrences[4]
        > occurrences[3]
    )
