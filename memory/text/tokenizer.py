"""The lexical analyzer: case and accent normalization, tokenization, stop-word removal and stemming, for any script.

A word is a normalized token, and a term is a word's stem. Index entries store hashes of terms, so a change in the
terms of a text makes existing entries stop matching it.
"""

import re
import threading
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

import Stemmer

from memory.resources import read_resource

_HAN = "\u3005\u3400-\u9fff\U00020000-\U0003134f"
_KANA_AND_HANGUL = "\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7af"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED_CHARACTERS = _HAN + _KANA_AND_HANGUL + _SOUTHEAST_ASIAN
# Python's \w leaves out the vowel signs of Indic scripts, which would split their words.
_LETTERS = rf"(?:[^\W_{UNSPACED_CHARACTERS}]|[\u0900-\u0963\u0966-\u0dff])+"
_WORD = re.compile(rf"([{UNSPACED_CHARACTERS}]+)|({_LETTERS}(?:[-_.]{_LETTERS})*)")
_JOINER = re.compile("[-_.]")
_IDENTIFIER = re.compile(r"[\d_]")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_SOUTHEAST_ASIAN_CHARACTER = re.compile(f"[{_SOUTHEAST_ASIAN}]")
_LATIN = re.compile("[0-9a-z\u00c0-\u024f]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad\u200c\u200d]")
_NON_DECOMPOSING_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_MAX_STEMMED_WORD_CHARS = 40


class _Stemmers(threading.local):
    """Per-thread stemmers, which are not thread-safe. Their caches are off, or they would retain erased words."""

    def __init__(self) -> None:
        self.english = Stemmer.Stemmer("english", 0)
        self.russian = Stemmer.Stemmer("russian", 0)


_stemmers = _Stemmers()


def extract_terms(text: str) -> list[str]:
    """Return the stem of each word in `text`, in order, including stop words."""
    return [stem_word(word) for word in tokenize_text(text)]


def extract_content_terms(text: str) -> set[str]:
    """Return the distinct stems of the words in `text`, without stop words."""
    return set(map(stem_word, remove_stop_words(tokenize_text(text))))


def remove_stop_words(words: Sequence[str]) -> list[str]:
    """Return `words` without stop words. Pass a whole text: ambiguous ones are removed only if it is not English."""
    stop_words = get_stop_words()
    ambiguous = get_word_list("ambiguous_stop")
    if not ambiguous.isdisjoint(words) and not is_english(words):
        stop_words |= ambiguous
    return [word for word in words if word not in stop_words]


def is_english(words: Sequence[str]) -> bool:
    """Guess from stop words and scripts whether `words` are English. Return True if there is no evidence."""
    english = get_word_list("english_stop")
    foreign = get_word_list("foreign_stop")
    ambiguous = get_word_list("ambiguous_stop")
    foreign_count = sum(word in foreign or not (word.isascii() or _LATIN.match(word)) for word in words)
    ambiguous_count = sum(word in ambiguous for word in words)
    if foreign_count + ambiguous_count > 1:  # One ambiguous word alone is not evidence.
        foreign_count += ambiguous_count
    return foreign_count <= sum(word in english for word in words)


def tokenize_text(text: str) -> list[str]:
    """Return the normalized words of `text`, in order.

    An identifier such as `PROJ-12` yields its parts and itself. A script without spaces yields character n-grams.
    """
    words: list[str] = []
    for unspaced_run, word in _WORD.findall(normalize_case_and_accents(text)):
        if unspaced_run:
            words += _generate_ngrams(unspaced_run)
        elif word.isalnum():
            words.append(word)
        else:
            parts = _JOINER.split(word)
            words += [*parts, word] if len(parts) > 1 and _IDENTIFIER.search(word) else parts
    return words


def normalize_case_and_accents(text: str) -> str:
    """Return `text` case-folded, without accents, and with full-width and other compatibility forms replaced."""
    if text.isascii():
        return text.lower()
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", unaccented).translate(_NON_DECOMPOSING_LETTERS)


def stem_word(word: str) -> str:
    """Return the Snowball stem of the normalized `word`: the Russian one if it is Cyrillic, else the English one."""
    if len(word) > _MAX_STEMMED_WORD_CHARS or not word.isalpha():
        return word
    stemmer = _stemmers.russian if _CYRILLIC.match(word) else _stemmers.english
    return str(stemmer.stemWord(word))


@cache
def get_word_list(name: str) -> frozenset[str]:
    """Return the normalized words of the list `name` in `words.toml`."""
    return frozenset(normalize_case_and_accents(tomllib.loads(read_resource(__file__, "words.toml"))[name]).split())


@cache
def get_stop_words() -> frozenset[str]:
    return get_word_list("english_stop") | get_word_list("foreign_stop") | get_word_list("unspaced_stop")


def _generate_ngrams(unspaced_run: str) -> Iterator[str]:
    """Split `unspaced_run` at stop words, and yield those, the overlapping n-grams and each Han character."""
    for part in filter(None, _compile_unspaced_stop_pattern().split(unspaced_run)):
        if part in get_stop_words():
            yield part
            continue
        # A Chinese character is often a word; a Thai one is only a letter, so Thai needs trigrams.
        ngram_chars = 3 if _SOUTHEAST_ASIAN_CHARACTER.match(part) else 2
        yield from (part[start : start + ngram_chars] for start in range(max(len(part) - ngram_chars, 0) + 1))
        if len(part) > 1:
            yield from _HAN_CHARACTER.findall(part)


@cache
def _compile_unspaced_stop_pattern() -> re.Pattern[str]:
    return re.compile(f"({'|'.join(sorted(get_word_list('unspaced_stop'), key=len, reverse=True))})")
