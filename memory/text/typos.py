"""Finds the typos that an edit fixed, so that text which was taken from the old message can be fixed too."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from memory.text.tokenizer import UNSPACED_CHARACTERS

MAX_CHANGED_CHARS_PER_WORD = 2
"""A larger change is new content, which must not reach a shared fact without its owner's approval."""
MAX_COMPARED_TOKENS = 3000
"""The comparison takes quadratic time at worst. Past this many tokens from first to last change, none is made."""
_MIN_UNAMBIGUOUS_CHARS = 3

_WORD_CHARACTER = rf"[^\W{UNSPACED_CHARACTERS}]"
_TOKEN = re.compile(rf"{_WORD_CHARACTER}+|.", re.DOTALL)
_CONTEXT_TOKEN_COUNTS = (2, 4, 6)
"""In spaced text, these are one, two and three words with their spaces."""


@dataclass(frozen=True, slots=True)
class TypoFixes:
    replacements: tuple[tuple[str, str], ...] = ()
    """Pairs of old and new text, in the order in which they are tried."""

    @classmethod
    def from_edit(cls, old_text: str, new_text: str) -> Self:
        old_tokens, new_tokens = _TOKEN.findall(old_text), _TOKEN.findall(new_text)
        replacements: list[tuple[str, str]] = []
        for old_span, new_span in _find_changed_spans(old_tokens, new_tokens):
            old, new = "".join(old_tokens[old_span]), "".join(new_tokens[new_span])
            if not _is_typo_fix(old, new):
                continue
            if len(old) >= _MIN_UNAMBIGUOUS_CHARS and not _compile_pattern([old]).search(new_text):
                replacements.append((old, new))
                continue
            # Only the neighboring words tell this occurrence from the others.
            for token_count in _CONTEXT_TOKEN_COUNTS:
                before = "".join(old_tokens[max(0, old_span.start - token_count) : old_span.start])
                after = "".join(old_tokens[old_span.stop : old_span.stop + token_count])
                for prefix, suffix in ((before, after), (before, ""), ("", after)):
                    if (prefix or suffix) and prefix + old + suffix not in new_text:
                        replacements.append((prefix + old + suffix, prefix + new + suffix))
        return cls(tuple(replacements))

    def apply_to(self, text: str) -> str:
        """Return `text` with each typo fixed."""
        if not self.replacements:
            return text
        new_by_old = dict(self.replacements)
        return _compile_pattern(list(new_by_old)).sub(lambda match: new_by_old[match[0]], text)


def _find_changed_spans(old_tokens: list[str], new_tokens: list[str]) -> list[tuple[slice, slice]]:
    """Return each run of `old_tokens` that was changed, with the run of `new_tokens` that replaced it."""
    start = _count_equal_tokens(old_tokens, new_tokens)
    suffix_count = _count_equal_tokens(old_tokens[start:][::-1], new_tokens[start:][::-1])
    old_middle = old_tokens[start : len(old_tokens) - suffix_count]
    new_middle = new_tokens[start : len(new_tokens) - suffix_count]
    if max(len(old_middle), len(new_middle)) > MAX_COMPARED_TOKENS:
        return []
    return [
        (slice(start + old_start, start + old_end), slice(start + new_start, start + new_end))
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_middle, new_middle).get_opcodes()
        if tag != "equal"
    ]


def _count_equal_tokens(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(len(first), len(second)))


def _is_typo_fix(old: str, new: str) -> bool:
    matching_chars = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
    return max(len(old), len(new)) - matching_chars <= MAX_CHANGED_CHARS_PER_WORD * max(1, len(old.split()))


def _compile_pattern(texts: list[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of `texts`, except as part of a longer word."""
    boundary = rf"(?:(?<!{_WORD_CHARACTER})|(?!{_WORD_CHARACTER}))"
    return re.compile(f"{boundary}(?:{'|'.join(map(re.escape, texts))}){boundary}")
