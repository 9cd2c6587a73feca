"""Rule-based parsing of date expressions, such as "8 May", "2026-05-08" or "last week", into ranges of days."""

import re
from calendar import monthrange
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise

from memory.text.tokenizer import normalize_case_and_accents

type DateRange = tuple[date, date]
"""The first and last day, inclusive."""

LOOKBACK_YEARS = 10
"""A date without a year matches in this many past years, the current year and the next."""


def _build_numbers_by_name(*synonym_groups: str, start: int = 0) -> dict[str, int]:
    """Map each space-separated name in `synonym_groups` to the position of its group, counting from `start`."""
    return {
        name: number
        for number, group in enumerate(synonym_groups, start)
        for name in normalize_case_and_accents(group).split()
    }


_MONTHS = _build_numbers_by_name(
    "january januar janvier enero janeiro gennaio januari января январе",
    "february februar février febrero fevereiro febbraio februari февраля феврале",
    "march märz mars marzo março maart марта марте",
    "april avril abril aprile апреля апреле",
    "may mai mayo maio maggio mei мая мае",
    "june juni juin junio junho giugno июня июне",
    "july juli juillet julio julho luglio июля июле",
    "august août agosto augustus августа августе",
    "september septembre septiembre setembro settembre сентября сентябре",
    "october oktober octobre octubre outubro ottobre октября октябре",
    "november novembre noviembre novembro ноября ноябре",
    "december dezember décembre diciembre dezembro dicembre декабря декабре",
    start=1,
)
_SHORT_MONTHS = _build_numbers_by_name(
    "jan", "feb", "mar", "apr", "", "jun", "jul", "aug", "sep sept", "oct", "nov", "dec", start=1
)
_WEEKDAYS = _build_numbers_by_name(
    "monday montag lundi lunes",
    "tuesday dienstag mardi martes",
    "wednesday mittwoch mercredi miércoles",
    "thursday donnerstag jeudi jueves",
    "friday freitag vendredi viernes",
    "saturday samstag samedi sábado",
    "sunday sonntag dimanche domingo",
)
_COUNTS = _build_numbers_by_name(
    "a an one", "two couple", "three few", "four", "five", "six", "seven", "eight", "nine", "ten", start=1
)
# Keyed by a unit and an offset from today in that unit.
_PHRASES = {
    ("day", -2): "day before yesterday|vorgestern|avant-hier|anteayer|позавчера|前天|一昨日",
    ("day", -1): "yesterday|last night|gestern|ayer|ontem|ieri|gisteren|вчера|昨天|昨日|어제|เมื่อวาน",
    ("day", 0): "today|tonight|this morning|heute|aujourd.hui|hoy|hoje|oggi|vandaag|сегодня|今天|今日|오늘|วันนี้",
    ("day", 1): "tomorrow|demain|amanhã|domani|завтра|明天|明日|내일|พรุ่งนี้",
    ("week", -1): "letzte woche|semaine dernière|semana pasada|прошлой неделе|上周|上週|先週|지난주",
    ("month", -1): "letzten monat|mois dernier|mes pasado|прошлом месяце|上个月|先月|지난달",
}
_RELATIVE_OFFSETS = {"last": -1, "previous": -1, "this": 0, "next": 1}
_MAX_DAYS_BY_UNIT = {"day": 1, "weekend": 7, "week": 7, "month": 31, "year": 366}

# \b would not match between a Chinese character and a digit.
_START = "(?<![a-z0-9а-я])"
_END = "(?![a-z0-9а-я])"
_MONTH = f"(?P<month>{'|'.join(_MONTHS | _SHORT_MONTHS)})"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th|er)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_YEAR_SUFFIX = rf"(?:\.?,? ?(?:of |de )?{_YEAR})"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})(?: of)?"
_UNIT = "(?P<unit>day|weekend|week|month|year)"
_PREPOSITION = "(?:in|during|since|of|last|this|early|late|mid|from|between|and|to|until|im|en|em|в)[ -]"
_RANGE_CONNECTOR = re.compile(r" ?(?:and|to|until|through|bis|-|–) ?(?:the )?")

type _Parser = Callable[[re.Match[str], date], Iterator[DateRange]]


def parse_date_ranges(text: str, today: date) -> tuple[list[DateRange], str]:
    """Return every interpretation of the dates in `text`, and the normalized text with those dates blanked out."""
    text = remaining_text = normalize_case_and_accents(text)
    if not _PREFILTER.search(text):
        return [], text

    # Each mention is its start offset, its end offset and its interpretations.
    mentions: list[tuple[int, int, list[DateRange]]] = []
    for pattern, parse in _COMPILED_FORMATS:
        for match in pattern.finditer(remaining_text):
            if ranges := list(parse(match, today)):
                mentions.append((*match.span(), ranges))
                remaining_text = remaining_text[: match.start()] + " " * len(match[0]) + remaining_text[match.end() :]
    date_ranges = [date_range for _, _, ranges in mentions for date_range in ranges]

    # Two adjacent mentions, as in "3 May to 9 June", also name the range from one to the other.
    for (_, end, left_ranges), (start, _, right_ranges) in pairwise(sorted(mentions)):
        connector = _RANGE_CONNECTOR.fullmatch(text, end, start)
        if connector and ("and" not in connector[0] or "between" in text):
            date_ranges += _join_ranges(left_ranges, right_ranges)
    return date_ranges, remaining_text


def _join_ranges(left_ranges: list[DateRange], right_ranges: list[DateRange]) -> Iterator[DateRange]:
    """Yield the shortest range from a start in `left_ranges` to the end of each of `right_ranges`."""
    for _, last_day in right_ranges:
        if first_days := [first_day for first_day, _ in left_ranges if first_day <= last_day]:
            yield max(first_days), last_day


def _parse_calendar_date(match: re.Match[str], today: date) -> Iterator[DateRange]:
    groups = match.groupdict()
    day = groups.get("day")
    month = _MONTHS.get(groups["month"]) or _SHORT_MONTHS.get(groups["month"]) or int(groups["month"])
    years = [int(groups["year"])] if groups.get("year") else range(today.year - LOOKBACK_YEARS, today.year + 2)
    for year in years:
        with suppress(ValueError):
            yield (date(year, month, int(day)),) * 2 if day else _get_month_range(year, month)


def _parse_ambiguous_date(match: re.Match[str], _today: date) -> Iterator[DateRange]:
    """Yield both the month-first and the day-first interpretation of a date such as 5/8/2026."""
    first_number = int(match["first"])
    second_number = int(match["second"])
    for month, day in dict.fromkeys([(first_number, second_number), (second_number, first_number)]):
        with suppress(ValueError):
            yield (date(int(match["year"]), month, day),) * 2


def _parse_year(match: re.Match[str], today: date) -> Iterator[DateRange]:
    yield _get_period_range("year", int(match["year"]) - today.year, today)


def _parse_periods_ago(match: re.Match[str], today: date) -> Iterator[DateRange]:
    count = _COUNTS.get(match["count"]) or int(match["count"])
    margin = 1 if match["count"] in {"couple", "few"} else 0
    first_day, _ = _get_period_range(match["unit"], -count - margin, today)
    _, last_day = _get_period_range(match["unit"], -count + margin, today)
    yield first_day, last_day


def _parse_trailing_period(match: re.Match[str], today: date) -> Iterator[DateRange]:
    """Yield the range that ends today, for an expression such as "the last 10 days"."""
    count = _COUNTS.get(match["count"] or "one") or int(match["count"])
    yield today - timedelta(count * _MAX_DAYS_BY_UNIT[match["unit"]]), today


def _parse_relative_period(match: re.Match[str], today: date) -> Iterator[DateRange]:
    yield _get_period_range(match["unit"], _RELATIVE_OFFSETS[match["modifier"]], today)


def _parse_weekday(match: re.Match[str], today: date) -> Iterator[DateRange]:
    """Yield the previous and the coming occurrence of a weekday, unless "last" or "next" selects one."""
    weekday = _WEEKDAYS[match["weekday"]]
    if match["modifier"] != "next":
        yield _get_period_range("day", -((today.weekday() - weekday) % 7 or 7), today)
    if match["modifier"] != "last":
        yield _get_period_range("day", (weekday - today.weekday()) % 7 or 7 * (match["modifier"] == "next"), today)


def _build_phrase_parser(unit: str, offset: int) -> _Parser:
    return lambda _match, today: iter([_get_period_range(unit, offset, today)])


def _get_period_range(unit: str, offset: int, today: date) -> DateRange:
    """Return the day, weekend, week, month or year (`unit`) that is `offset` units from the one of `today`."""
    if unit == "day":
        return (today + timedelta(offset),) * 2
    if unit == "month":
        year, month = divmod(today.year * 12 + today.month - 1 + offset, 12)
        return _get_month_range(year, month + 1)
    if unit == "year":
        return date(today.year + offset, 1, 1), date(today.year + offset, 12, 31)
    monday = today + timedelta(7 * offset - today.weekday())
    return monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6)


def _get_month_range(year: int, month: int) -> DateRange:
    return date(year, month, 1), date(year, month, monthrange(year, month)[1])


# Longer formats come first, because text that one format has matched is hidden from the later ones.
_FORMATS: list[tuple[str, _Parser]] = [
    (rf"{_YEAR}[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?)(?:t\d\d)?)?", _parse_calendar_date),
    (rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]{_YEAR}", _parse_ambiguous_date),
    (rf"(?:{_YEAR}[年년] ?)?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日号일])?", _parse_calendar_date),
    (rf"{_DAY}\.? (?:of |de )?{_MONTH}{_YEAR_SUFFIX}?", _parse_calendar_date),
    (rf"{_MONTH}\.? (?:the )?{_DAY}{_YEAR_SUFFIX}?", _parse_calendar_date),
    (rf"{_MONTH}{_YEAR_SUFFIX}", _parse_calendar_date),
    (rf"{_COUNT} {_UNIT}s? ago", _parse_periods_ago),
    (rf"(?:past|last(?= \w+ (?:of )?\w+s\b)) (?:{_COUNT} )?{_UNIT}s?", _parse_trailing_period),
    (rf"(?P<modifier>{'|'.join(_RELATIVE_OFFSETS)}) {_UNIT}(?! of)", _parse_relative_period),
    (rf"(?:(?P<modifier>last|next) )?(?P<weekday>{'|'.join(_WEEKDAYS)})", _parse_weekday),
    *((normalize_case_and_accents(phrases), _build_phrase_parser(*period)) for period, phrases in _PHRASES.items()),
    # A month or a year alone could be a name, a verb or a number, so it needs a word such as "in" before it.
    (rf"{_PREPOSITION}(?P<month>{'|'.join(_MONTHS)})", _parse_calendar_date),
    (rf"{_PREPOSITION}{_YEAR}", _parse_year),
]
_COMPILED_FORMATS = [(re.compile(f"{_START}(?:{pattern}){_END}"), parse) for pattern, parse in _FORMATS]
_PREFILTER = re.compile(
    "|".join([r"\d|day|week|month|year", *_MONTHS, *_WEEKDAYS, *map(normalize_case_and_accents, _PHRASES.values())])
)
"""Rejects most texts, which contain no date, with a single search."""
