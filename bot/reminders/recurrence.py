"""Computes when a reminder is due. Occurrences follow the wall clock, so 09:00 stays 09:00 across a DST change."""

import calendar
from datetime import UTC, date, datetime, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, BaseModel

from bot.formatting import format_date

RecurrenceUnit = Literal["hour", "day", "week", "month", "year"]
Weekday = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
_ORDINALS = ("first", "second", "third", "fourth", "last")
_LAST_WEEK_INDEX = 4
"""Not every month has a fifth occurrence of a weekday, so a fifth one means the last one."""


class Recurrence(BaseModel, frozen=True):
    """The rule for when a reminder occurs. It is stored as JSON under these field names."""

    start: AwareDatetime
    """No occurrence is earlier. Occurrences take their time of day and their date from it."""
    zone: str
    unit: RecurrenceUnit | None = None
    """None for a single occurrence."""
    every: int = 1
    weekdays: tuple[Weekday, ...] = ()
    """For the unit "week". If empty, the weekday of `start`."""
    nth_weekday: bool = False
    """For the unit "month": repeat on the weekday of `start`, such as the second Tuesday, instead of on its date."""
    last_day: date | None = None

    def get_next_occurrence(self, after: datetime) -> datetime | None:
        """Return the first occurrence later than `after`, in UTC, or None if there is none."""
        start = self.start.astimezone(UTC)
        if self.unit is None:
            return start if start > after else None
        if self.unit == "hour":
            interval = timedelta(hours=self.every)
            due = start + max(0, (after - start) // interval + 1) * interval
        else:
            due = self._find_calendar_occurrence(after)
        return None if self.last_day and self._to_local_time(due).date() > self.last_day else due

    def format_local_time(self, instant: datetime) -> str:
        local_time = self._to_local_time(instant)
        return f"{local_time:%a} {local_time.day} {local_time:%b %Y, %H:%M} ({self.zone})"

    @property
    def description(self) -> str:
        """The rule as text, such as "every 2 weeks on Mon, Thu", or "" for a single occurrence."""
        if self.unit is None:
            return ""
        local_start = self._to_local_time(self.start)
        text = f"every {self.unit}" if self.every == 1 else f"every {self.every} {self.unit}s"
        if self.unit == "week" and self.weekdays:
            text += " on " + ", ".join(day for day in WEEKDAYS if day in self.weekdays)
        if self.unit == "month" and self.nth_weekday:
            text += f" on the {_ORDINALS[_get_week_index(local_start)]} {local_start:%a}"
        return text + (f" until {format_date(self.last_day)}" if self.last_day else "")

    def _find_calendar_occurrence(self, after: datetime) -> datetime:
        local_start = self._to_local_time(self.start)
        day = max(local_start.date(), self._to_local_time(after).date() - timedelta(days=1))
        while True:
            if self._occurs_on(day, local_start.date()):
                # A time that a DST change skips occurs an hour later, and a time that it repeats occurs once.
                due = datetime.combine(day, local_start.timetz()).astimezone(UTC)
                if due > after:
                    return due
            day += timedelta(days=1)

    def _occurs_on(self, day: date, local_start: date) -> bool:
        if self.unit == "day":
            return (day - local_start).days % self.every == 0
        if self.unit == "week":
            elapsed_weeks = ((day - local_start).days + local_start.weekday()) // 7
            weekdays = self.weekdays or (WEEKDAYS[local_start.weekday()],)
            return elapsed_weeks % self.every == 0 and WEEKDAYS[day.weekday()] in weekdays
        elapsed_months = 12 * (day.year - local_start.year) + day.month - local_start.month
        if elapsed_months % (self.every * (12 if self.unit == "year" else 1)):
            return False
        days_in_month = calendar.monthrange(day.year, day.month)[1]
        if self.unit == "year" or not self.nth_weekday:
            return day.day == min(local_start.day, days_in_month)
        if day.weekday() != local_start.weekday():
            return False
        if _get_week_index(local_start) == _LAST_WEEK_INDEX:
            return day.day + 7 > days_in_month
        return _get_week_index(day) == _get_week_index(local_start)

    def _to_local_time(self, instant: datetime) -> datetime:
        return instant.astimezone(ZoneInfo(self.zone))


def _get_week_index(day: date) -> int:
    """Return how many earlier days of the month have the same weekday as `day`."""
    return (day.day - 1) // 7
