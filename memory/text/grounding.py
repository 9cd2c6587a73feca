"""Grounding check: finds the names and numbers in a model's output that do not occur in its input."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Set
from datetime import datetime
from zoneinfo import ZoneInfo

from memory.text.tokenizer import extract_terms

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_GROUPED_NUMBER = re.compile(r"\d{1,3}(?:[.,]\d{3})+")
# A word that does not start its sentence, so that capitalization marks it as a name.
_MID_SENTENCE_WORD = re.compile(r"(?<=[\w,)] )[^\W\d_]{2,}+(?!\d)")
# The letters of scripts that have capitals. Other scripts may adjoin an identifier without a space.
_CASED_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏΆ-ԯ]"
_IDENTIFIER = re.compile(rf"(?<!{_CASED_LETTER})({_CASED_LETTER}+)(\d+)")
_LETTERS_THEN_NUMBER = re.compile(rf"(?<!{_CASED_LETTER})({_CASED_LETTER}+)[-_. ]?(\d+)")
_DIGITS = re.compile(r"\d+")
_GERMAN_WORD = re.compile(r"\b(?:und|der|das|dem|ist|nicht|für|eine?[mnr]?|zum|zur|wurde|möchte|sich)\b")
_STEM_PREFIX_CHARS = 4
"""Long enough to distinguish names, and short enough for "Warszawie" to match "Warszawa"."""


def find_ungrounded_terms(texts: Iterable[str], sources: Iterable[str]) -> set[str]:
    """Return the names and numbers in `texts` that occur in none of `sources`."""
    source = "\n".join(sources)
    # Without digits, so that the letters of "EC2" or "10GB" are a term of their own.
    source_terms = _extract_stem_prefixes(_DIGITS.sub(" ", source))
    source_terms.update(form for number in _NUMBER.findall(source) for form in _iter_number_forms(number))
    source_pairs = {
        (letters.casefold(), _normalize_number(digits)) for letters, digits in _LETTERS_THEN_NUMBER.findall(source)
    }
    ungrounded_terms: set[str] = set()
    for text in texts:
        ungrounded_terms.update(
            term for term in _extract_names_and_numbers(text) if not _is_grounded(term, source_terms)
        )
        ungrounded_terms.update(_iter_ungrounded_identifiers(text, source_pairs))
    return ungrounded_terms


def format_long_date(timestamp: datetime, zone: ZoneInfo) -> str:
    """Format the date of `timestamp` in `zone` both in words and as ISO 8601, so that either form is grounded."""
    day = timestamp.astimezone(zone)
    return f"{day:%A} {day.day} {day:%B} {day.year} ({day.date()})"


def _extract_names_and_numbers(text: str) -> set[str]:
    """Return the names and numbers in `text`.

    Names are detected by capitalization, which fails in German, at a sentence start and in caseless scripts.
    """
    words = [] if _GERMAN_WORD.search(text) else _MID_SENTENCE_WORD.findall(text)
    return {word for word in words if word[0].isupper()} | set(_NUMBER.findall(text))


def _iter_ungrounded_identifiers(text: str, source_pairs: Set[tuple[str, str]]) -> Iterator[str]:
    """Yield each name in `text`, such as "EC2" or "Q3", whose letters and number are not adjacent in the source.

    `source_pairs` holds each word of the source that a number follows, with that number. The letters may abbreviate it.
    """
    for letters, digits in _IDENTIFIER.findall(text):
        words = (word for word, number in source_pairs if number == _normalize_number(digits))
        if not letters.islower() and not any(word.startswith(letters.casefold()) for word in words):
            yield letters + digits


def _is_grounded(term: str, source_terms: set[str]) -> bool:
    if term[0].isdigit():
        return _normalize_number(term) in source_terms
    return _extract_stem_prefixes(term) <= source_terms


def _extract_stem_prefixes(text: str) -> set[str]:
    return {term[:_STEM_PREFIX_CHARS] for term in extract_terms(text) if not term.isdigit()}


def _iter_number_forms(number: str) -> Iterator[str]:
    yield _normalize_number(number)
    if not _GROUPED_NUMBER.fullmatch(number):  # It may be a list or a date, such as 8.5.2026.
        yield from map(_normalize_number, re.split("[.,]", number))


def _normalize_number(number: str) -> str:
    """Return `number` in ASCII digits, with a decimal point and without thousands separators or leading zeros."""
    digits = "".join(str(unicodedata.digit(char)) if char.isdigit() else "." for char in number)
    return (digits.replace(".", "") if _GROUPED_NUMBER.fullmatch(number) else digits).lstrip("0")
