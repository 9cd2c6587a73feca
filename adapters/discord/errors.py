"""Maps the exceptions of discord.py and aiohttp to `PlatformError` subclasses."""

from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
import discord

from adapters.contract.protocols import PlatformError, PlatformRefusedError, PlatformUnavailableError
from adapters.discord.invite import TOKEN_FIX

_DMS_CLOSED_ERROR_CODES = {50007, 50278}
_UNKNOWN_CHANNEL_ERROR_CODE = 10003
_UNKNOWN_MESSAGE_ERROR_CODE = 10008
_AUTHENTICATION_FAILED_CLOSE_CODE = 4004


class ForbiddenError(PlatformRefusedError):
    """The bot lacks a permission."""


class NotFoundError(PlatformRefusedError):
    """The channel, message or member does not exist, or no longer does."""


class UnknownChannelError(NotFoundError):
    """The channel or thread does not exist. One that the bot may not view raises `ForbiddenError` instead."""


class UnknownMessageError(NotFoundError):
    """The channel exists and is readable, but has no such message."""


@contextmanager
def map_errors(action: str) -> Iterator[None]:
    """Raise a `PlatformError` in place of an SDK or network error. `action` completes "Discord would not …".

    The original message is omitted, because it can contain a token.
    """
    try:
        yield
    except (discord.DiscordException, aiohttp.ClientError, OSError) as error:
        raise _map_error(error, action) from None


def _map_error(error: BaseException, action: str) -> PlatformError:
    match error:
        case discord.LoginFailure() | discord.HTTPException(status=401):
            return _build_token_error()
        case discord.ConnectionClosed(code=code) if code == _AUTHENTICATION_FAILED_CLOSE_CODE:
            return _build_token_error()
        case discord.ConnectionClosed(code=code):
            return PlatformRefusedError(f"Discord closed the gateway with code {code}; check the shard settings.")
        case discord.PrivilegedIntentsRequired():
            return PlatformRefusedError("The Message Content intent was switched off; restart to run without it.")
        case discord.Forbidden(code=code) if code in _DMS_CLOSED_ERROR_CODES:
            return PlatformRefusedError(
                "That person's DMs are closed; they can allow DMs in the server's privacy settings."
            )
        case discord.Forbidden():
            return ForbiddenError(f"Discord would not {action} for lack of a permission; run `tactful doctor`.")
        case discord.NotFound(code=code) if code == _UNKNOWN_CHANNEL_ERROR_CODE:
            return UnknownChannelError(f"Discord would not {action}, because the channel no longer exists.")
        case discord.NotFound(code=code) if code == _UNKNOWN_MESSAGE_ERROR_CODE:
            return UnknownMessageError(f"Discord would not {action}, because the message no longer exists.")
        case discord.NotFound():
            return NotFoundError(f"Discord would not {action}, because the resource no longer exists.")
        case discord.HTTPException(status=status, code=code) if status < 500 and status != 429:
            return PlatformRefusedError(f"Discord would not {action} (status {status}, code {code}).")
        case discord.InvalidData():
            return PlatformRefusedError(f"Discord returned invalid data for the request to {action}.")
        case _:
            return PlatformUnavailableError(
                f"Discord could not be reached to {action}; check the network and discordstatus.com."
            )


def _build_token_error() -> PlatformRefusedError:
    return PlatformRefusedError(f"Discord refused DISCORD_TOKEN; {TOKEN_FIX}.")
