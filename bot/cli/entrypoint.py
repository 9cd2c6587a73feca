"""Shared by all commands: settings and logging setup, error reporting, and terminal-safe output."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate

import click

from adapters.contract.protocols import PlatformError
from bot.errors import SetupError
from bot.observability.logging import configure_logging
from bot.settings import Settings, load_settings
from bot.storage.connection import REDIS_ERRORS, describe_redis_error


def pass_settings[**CommandParams](
    command: Callable[Concatenate[Settings, CommandParams], Coroutine[Any, Any, None]],
) -> Callable[CommandParams, None]:
    """Convert `command`, an async function whose first parameter is the settings, to a click callback.

    Apply it below the click decorators. An error that the operator can fix is reported as one sentence, with exit
    status 1 and no traceback.
    """

    @wraps(command)
    def run_command(*arguments: CommandParams.args, **options: CommandParams.kwargs) -> None:
        try:
            settings = load_settings()
            configure_logging(settings.log_level, settings.log_format)
            asyncio.run(command(settings, *arguments, **options))
        except Exception as error:
            if message := _describe_error(error):
                raise click.ClickException(message) from None
            raise

    return run_command


def _describe_error(error: BaseException) -> str | None:
    """Return a message for the operator, or None if `error` is unexpected and needs a traceback."""
    if isinstance(error, SetupError | PlatformError):
        return str(error)
    if isinstance(error, REDIS_ERRORS):
        return describe_redis_error(error)
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_describe_error, error.exceptions)), None)
    return None


def escape_unprintable(text: str) -> str:
    """Return `text` with newlines and control characters escaped, so that it prints safely on one line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
