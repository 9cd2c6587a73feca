"""Converts the SDK's exceptions to `ClaudeError` subclasses."""

import re
from contextlib import suppress

import aiohttp
import anthropic
import httpx2
import structlog

from bot.llm.errors import (
    ClaudeError,
    ClaudeUnavailableError,
    InvalidApiKeyError,
    MisconfiguredError,
    PromptTooLongError,
    RejectedRequestError,
)

_BILLING_ERROR_PATTERN = re.compile(r"credit balance|usage limits?|spend(ing)? (limit|cap)", re.IGNORECASE)

log = structlog.get_logger()


def map_error(error: anthropic.APIError | httpx2.HTTPError, model: str) -> ClaudeError:
    """Log `error`, which a request for `model` raised, and return the equivalent `ClaudeError`."""
    if not isinstance(error, anthropic.APIStatusError):
        log.warning("claude_unreachable", error=type(error.__cause__ or error).__name__)
        return ClaudeUnavailableError(
            "Claude could not be reached; check the network and ANTHROPIC_BASE_URL.",
            is_unbilled=_is_connect_failure(error),
        )
    status = error.status_code
    log.warning(
        "claude_request_failed", status=status, type=error.type, code=error.error_code, request_id=error.request_id
    )
    error_class, message = _classify_status_error(error, model)
    # An error event inside a stream has the stream's status, 200, and the model may have produced output before it.
    return error_class(message, is_unbilled=status != 200, retry_after_seconds=_parse_retry_after(error))


def is_missing_endpoint(error: anthropic.APIError, model: str) -> bool:
    """Return whether the lookup of `model` failed because the server has no lookup endpoint.

    A server that has the endpoint but lacks `model` names the model in its message, outside the request path.
    """
    if not isinstance(error, anthropic.APIStatusError):
        return False
    api_message = error.api_message or ""
    is_about_model = model in api_message and f"/models/{model}" not in api_message
    return error.status_code in (400, 403, 404, 405, 501) and not is_about_model


def _classify_status_error(error: anthropic.APIStatusError, model: str) -> tuple[type[ClaudeError], str]:
    status = error.status_code
    # The API's message may quote the request, so it is never logged or included in the result.
    api_message = error.api_message or ""
    if status == 401:
        return InvalidApiKeyError, "Claude refused ANTHROPIC_API_KEY; set it to a key from the Claude Console."
    if status == 402 or error.type == "billing_error" or _BILLING_ERROR_PATTERN.search(api_message):
        return (
            MisconfiguredError,
            "The Anthropic account is out of credit or at its spending limit; see Billing in the Claude Console.",
        )
    if status in (403, 404):
        return (
            MisconfiguredError,
            f"ANTHROPIC_API_KEY cannot use the model {model!r}; check the model's name and ANTHROPIC_BASE_URL.",
        )
    if status == 413 or "prompt is too long" in api_message:
        return PromptTooLongError, "The prompt is too long for the model."
    if status in (200, 408, 409, 429) or status >= 500:
        return ClaudeUnavailableError, f"Claude is overloaded or failing ({error.type or status}); try again later."
    request_label = f"request {error.request_id}" if error.request_id else "the request"
    return RejectedRequestError, f"Claude rejected {request_label} as invalid ({status})."


def _is_connect_failure(error: anthropic.APIError | httpx2.HTTPError) -> bool:
    """Return whether no connection was established, so that the request was certainly not sent."""
    if not isinstance(error, anthropic.APIError):
        return False
    # The transport also raises ConnectError if the socket closes after sending, so check aiohttp's own exception.
    aiohttp_error = error.__cause__ and error.__cause__.__cause__
    return isinstance(aiohttp_error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


def _parse_retry_after(error: anthropic.APIStatusError) -> float | None:
    with suppress(KeyError, ValueError):
        return float(error.response.headers["retry-after"])
    return None
