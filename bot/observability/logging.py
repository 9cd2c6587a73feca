"""Configures logs, which go to standard error and contain ids and timings but never message text.

Libraries put payloads and tokens in their log records, and exception messages quote invalid values. A library's record
is therefore reduced to its source location, and an exception to its type and stack frames.
"""

import logging
import sys
import traceback
from pathlib import Path
from types import TracebackType
from typing import override

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

_MAX_FRAMES_PER_EXCEPTION = 12


def configure_logging(level: str = "info", style: str = "auto") -> None:
    """Configure structlog and `logging`, replacing any earlier setup. `style` is `text`, `json` or `auto`."""
    is_text_format = style == "text" or (style == "auto" and sys.stderr.isatty())
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
        if is_text_format
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _replace_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    logging.basicConfig(handlers=[_LibraryHandler(logging.WARNING)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = _log_crash


class _LibraryHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        # `msg` is a safe template only if there are `args`. Otherwise it may already contain formatted values.
        template = {"template": record.msg} if record.args and isinstance(record.msg, str) else {}
        structlog.get_logger().log(
            logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING,
            "library_message",
            library=record.name,
            location=_format_location(record.pathname, record.lineno, record.funcName),
            exc_info=record.exc_info,
            **template,
        )


def _log_crash(_error_type: type[BaseException], error: BaseException, _traceback: TracebackType | None) -> None:
    structlog.get_logger().critical("crashed", exc_info=error)


def _replace_exc_info(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Replace `exc_info` in `event` with a summary that omits exception messages."""
    error = event.pop("exc_info", None)
    if error is True:
        error = sys.exception()
    elif isinstance(error, tuple):
        _, error, _ = error
    if isinstance(error, BaseException):
        event["exception_chain"] = _summarize_exception(error, set())
    return event


def _summarize_exception(error: BaseException | None, visited_ids: set[int]) -> list[str]:
    """Return one line for `error`, followed by the lines for its cause or for the members of its group."""
    if error is None or id(error) in visited_ids:
        return []
    visited_ids.add(id(error))
    locations = [
        _format_location(frame.f_code.co_filename, line_number, frame.f_code.co_name)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
    ]
    innermost_locations = locations[::-1][:_MAX_FRAMES_PER_EXCEPTION]
    lines = [" < ".join([f"{type(error).__module__}.{type(error).__qualname__}", *innermost_locations])]
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
    for cause in causes:
        lines += _summarize_exception(cause, visited_ids)
    return lines


def _format_location(filename: str, line_number: int, function_name: str) -> str:
    return f"{'/'.join(Path(filename).parts[-2:])}:{line_number} {function_name}"
