"""Decodes a fuzzer's bytes into numbers, text and JSON values."""

import copy
import re

SPECIAL_STRINGS = (
    *("a", " ", "\n", "\r\n", "\t", "\0", "\x1b[2J", "\x85", "\u2028", "\ufeff", "\u202e", "\u200d", "\u0301"),
    *("\ud83d", "\udc00", "😀", "👨\u200d👩\u200d👧", "🇩🇪", "İ", "ß", "ﷺ", "日本語", "ภาษา", "ё", "²", "٣", "Ⅷ"),
    *("`", "```", "*", "**", "\\", "<", ">", "&", "|", ":", "{", "}", '"', "'", "%s", "-1", "0", "9" * 30, "1e999"),
)
EXTREME_TIMES = (
    *("0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:00", "1969-12-31T23:59:59Z", "1600-02-29T12:00:00"),
    *("9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:00", "9999-12-31", "2262-04-12T00:00:00Z", "253402300800.0"),
)
_EXTREME_NUMBERS = (0, -1, 1.5, 2**31, 2**32, 2**63, -(2**63) - 1, 10**30, 10**400, 1e308, float("inf"), float("nan"))
_DATE_PATTERN = re.compile(r"\d{4}-")
_REPEAT_COUNTS = (1, 1, 1, 1, 1, 2, 3, 40, 700)
_NESTING_DEPTHS = (1, 3, 150, 600)


class FuzzInput:
    """Each `draw_` method consumes bytes of `data`. After the last byte, every draw gives the first option."""

    def __init__(self, data):
        self._bytes = iter(data)

    def draw_integer(self, count):
        """Return an integer in `range(count)`."""
        number = 0
        for _ in range(((count - 1).bit_length() + 7) // 8):
            number = number * 256 + next(self._bytes, 0)
        return number % count

    def draw_choice(self, options):
        return options[self.draw_integer(len(options))]

    def draw_one_in(self, count):
        """Return True with a probability of 1 / `count`."""
        return self.draw_integer(count) == count - 1

    def draw_text(self, fragments=(), *, max_parts=12):
        """Return up to `max_parts` parts, some repeated: `fragments`, special strings and arbitrary code points."""

        def draw_part():
            source = self.draw_integer(8)
            if source == 7:
                return chr(self.draw_integer(self.draw_choice((0x80, 0x3000, 0x110000))))
            return self.draw_choice(fragments if fragments and source < 5 else SPECIAL_STRINGS)

        return "".join(draw_part() * self.draw_choice(_REPEAT_COUNTS) for _ in range(self.draw_integer(max_parts + 1)))

    def draw_json_value(self, fragments=()):
        match self.draw_integer(6):
            case 0:
                return copy.copy(self.draw_choice((None, True, False, "", [], {})))
            case 1:
                return self.draw_choice(_EXTREME_NUMBERS)
            case 2:
                return self.draw_choice(EXTREME_TIMES)
            case 3:
                return self.draw_choice(fragments or SPECIAL_STRINGS)
            case 4:
                return self.draw_text(fragments, max_parts=3)
        value = self.draw_choice(SPECIAL_STRINGS)
        name = self.draw_choice((None, "text", "elements", "id"))
        for _ in range(self.draw_choice(_NESTING_DEPTHS)):
            value = {name: value} if name else [value]
        return value

    def mutate_json(self, document, fragments=()):
        """Return a copy of `document` with up to three members, at any depth, removed or replaced."""
        document = copy.deepcopy(document)
        members = list(_iterate_members(document))
        for _ in range(1 + self.draw_integer(3)):
            container, key = self.draw_choice(members)
            if isinstance(container, dict) and self.draw_one_in(4):
                container.pop(key, None)
            elif self.draw_one_in(2):
                container[key] = self.draw_json_value(fragments)
            else:
                old_value = container.get(key) if isinstance(container, dict) else container[key]
                container[key] = self._draw_same_type(old_value, fragments)
        return document

    def _draw_same_type(self, value, fragments):
        """Return a replacement for `value` that passes the target's type checks, and so reaches deeper code."""
        if isinstance(value, int):
            return self.draw_choice(_EXTREME_NUMBERS)
        if isinstance(value, str) and _DATE_PATTERN.match(value):
            return self.draw_choice(EXTREME_TIMES)
        return self.draw_text(fragments, max_parts=2)


def _iterate_members(node):
    """Yield the container and the key or index of every value in the JSON `node`."""
    if not isinstance(node, dict | list):
        return
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        yield from _iterate_members(node[key])
