"""Reads the JSON values of an import file with their locations, and collects the errors in them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json

from memory.text.redaction import redact_secrets

MAX_VALUE_CHARS = 20_000_000
"""The limit for one line, or for a file that is one JSON document. A JSON Lines file may have any size."""
MAX_REPORTED_ERRORS = 20
_MAX_FIELD_PATH_CHARS = 60
_MAX_QUOTED_CHARS = 40


class InvalidFileError(Exception):
    """The file cannot be imported, and nothing was written. The message lists `errors` and quotes no message text."""

    def __init__(self, *errors: str) -> None:
        super().__init__("\n".join(("Nothing was imported. Fix these errors and run the import again:", *errors)))


class ErrorCollector:
    """Collects the errors in a file, so that one run reports many of them."""

    def __init__(self) -> None:
        self._errors: list[str] = []

    @contextmanager
    def capture_errors(self, location: str) -> Iterator[None]:
        """Suppress a `ValueError` and record it for `location`. Raises `InvalidFileError` at `MAX_REPORTED_ERRORS`."""
        try:
            yield
        except ValueError as error:
            self._errors.append(f"{location}: {_describe_error(error)}")
            if len(self._errors) == MAX_REPORTED_ERRORS:
                notice = f"Validation stopped after {MAX_REPORTED_ERRORS} errors; the rest of the file was not checked."
                raise InvalidFileError(*self._errors, notice) from None

    def raise_if_errors(self) -> None:
        if self._errors:
            raise InvalidFileError(*self._errors)


def read_json_values(file: TextIO, errors: ErrorCollector) -> Iterator[tuple[str, Any]]:
    """Yield the location, such as "line 7", and the value of each entry in a JSON Lines file or a JSON document.

    Invalid JSON is recorded in `errors`. Raises `InvalidFileError` if `file` is empty.
    """
    numbered_lines = enumerate(iter(partial(file.readline, MAX_VALUE_CHARS + 1), ""), start=1)
    nonblank_lines = ((line_number, line) for line_number, line in numbered_lines if line.strip())
    first_lines = list(islice(nonblank_lines, 2))
    if not first_lines:
        raise InvalidFileError("The file is empty.")

    if _is_json_lines([line.strip() for _, line in first_lines]):
        for line_number, line in chain(first_lines, nonblank_lines):
            location = f"line {line_number}"
            with errors.capture_errors(location):
                yield from _expand_array(_parse_json(line.rstrip(), is_line=True), location)
            if len(line) > MAX_VALUE_CHARS:  # The next read continues this line, so later line numbers would be wrong.
                return
        return

    prefix = ""
    for line_number, line in first_lines:  # Restore the blank lines, so that the parser reports correct line numbers.
        prefix += "\n" * (line_number - 1 - prefix.count("\n")) + line
    with errors.capture_errors("the file"):
        yield from _expand_array(_parse_json(prefix + file.read(MAX_VALUE_CHARS), is_line=False), "the file")


def quote_value(value: str) -> str:
    """Return `value` quoted for an error message, truncated and with secrets redacted. Never pass message text."""
    return repr(redact_secrets(value)[:_MAX_QUOTED_CHARS])


def _is_json_lines(first_lines: list[str]) -> bool:
    # Two lines are examined, so that a JSON Lines file with a malformed first line is still recognized.
    return not first_lines[0].startswith("[") and any(line[0] == "{" and line[-1] == "}" for line in first_lines)


def _expand_array(value: Any, location: str) -> Iterator[tuple[str, Any]]:
    """Yield each element of `value` with its location if it is an array, or else `value` itself."""
    if isinstance(value, list):
        for number, element in enumerate(value, start=1):
            yield f"entry {number} of {location}", element
    else:
        yield location, value


def _parse_json(text: str, *, is_line: bool) -> Any:
    if len(text) > MAX_VALUE_CHARS:
        raise ValueError(f"longer than {MAX_VALUE_CHARS:,} characters; save the file as JSON Lines, one turn per line")
    try:
        return from_json(text.encode())
    except UnicodeEncodeError:
        raise ValueError("not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:
        if "hex escape" in str(error):
            raise ValueError(r"contains an unpaired surrogate such as \ud83d (half of an emoji); remove it") from None
        reason = str(error).replace("line 1 ", "") if is_line else error
        raise ValueError(f"not valid JSON ({reason})") from None


def _describe_error(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(map(_describe_field_error, error.errors()))
    return str(error)


def _describe_field_error(details: ErrorDetails) -> str:
    """Return the field's path and what is wrong with it. The value is omitted, because it may be message text."""
    path = ".".join(map(str, details["loc"]))[:_MAX_FIELD_PATH_CHARS]
    if details["type"] == "missing":
        return f"field '{path}' is missing"
    return f"field '{path}' is invalid: {details['msg'].removeprefix('Value error, ')}"
