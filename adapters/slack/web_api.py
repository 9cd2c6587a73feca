"""A Web API client that observes Slack's rate limits and raises only `PlatformError`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.transport.once_logger import OnceLogger
from adapters.transport.rate_limiter import RateLimit, RateLimiter
from adapters.transport.write_guard import check_write_guard

type Json = dict[str, Any]

PAGE_SIZE = 1000
CALL_TIMEOUT_SECONDS = 10.0
LOOKUP_TIMEOUT_SECONDS = 5.0
_MAX_RATE_LIMIT_RETRIES = 3

NEW_STATUS_RATE_KEY = "new_status"
"""A pseudo-method that limits setting a status separately from clearing one, though both use one API method."""
_DEFAULT_MAX_CALLS_PER_MINUTE = 100
_MAX_CALLS_PER_MINUTE = {
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "reactions.remove": 20,
    "usergroups.list": 20,
    "users.list": 20,
    # These two are below Slack's limits, because each call must later be reverted by another call.
    "reactions.add": 20,
    NEW_STATUS_RATE_KEY: 50,
    "chat.delete": 50,
    "chat.update": 50,
    "conversations.history": 50,
    "conversations.info": 50,
    "conversations.open": 50,
    "conversations.replies": 50,
    "users.conversations": 50,
}
_POST_RATE_LIMIT_PER_CHANNEL = RateLimit(3, 3)
_JSON_METHOD_PREFIXES = ("agents.", "assistant.", "chat.", "files.completeUploadExternal", "views.")
_PERMALINK_METHOD = "chat.getPermalink"
"""The only `chat.` method that reads. Like other reads, it takes no JSON body."""
_TRANSIENT_ERROR_CODES = {"fatal_error", "internal_error", "request_timeout", "service_unavailable", "token_expired"}
_FIXES_BY_ERROR_CODE = {
    "missing_scope": "add the {needed} scope on the app's OAuth & Permissions page and reinstall it",
    "not_in_channel": "invite the bot to the channel",
    "restricted_action": "let the app post in this channel, in the channel's posting permissions",
    **dict.fromkeys(("account_inactive", "invalid_auth", "token_revoked"), "reinstall the app and use its new token"),
}


class SlackRefusedError(PlatformRefusedError):
    def __init__(self, method: str, code: str, fix: str = "") -> None:
        super().__init__(f"Slack refused {method} ({code}){': ' if fix else ''}{fix}.")
        self.code = code
        self.fix = fix


class RateLimitedError(PlatformUnavailableError):
    """The rate limit was reached. Unlike after other failures, the call is known to have had no effect."""

    def __init__(self, method: str, retry_after_seconds: float = 0) -> None:
        super().__init__(f"Slack's rate limit for {method} was reached; try again shortly.")
        self.retry_after_seconds = retry_after_seconds


def get_sdk_logger() -> logging.Logger:
    """Return the logger for the Slack SDKs. Below WARNING they log whole payloads, including message text."""
    logger = logging.getLogger("tactful.slack_sdk")
    logger.setLevel(logging.WARNING)
    return logger


@contextmanager
def map_network_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        # Suppress the cause, because its message can contain a secret URL.
        raise PlatformUnavailableError(
            f"Slack could not be reached ({type(error).__name__}): check the network and TACTFUL_SLACK_API_URL."
        ) from None


class SlackTransport:
    """The HTTP session and SDK client that all workspaces share. The caller must close it."""

    def __init__(self, api_url: str) -> None:
        self.api_url = api_url
        self.once_logger = OnceLogger()
        # The SDK's own retries could post a message twice.
        self.sdk_client = AsyncWebClient(base_url=api_url, retry_handlers=[], logger=get_sdk_logger())
        timeout = aiohttp.ClientTimeout(total=CALL_TIMEOUT_SECONDS)
        self.http_session = self.sdk_client.session = aiohttp.ClientSession(
            timeout=timeout, proxy=self.sdk_client.proxy
        )

    async def close(self) -> None:
        await self.http_session.close()

    async def send_request(self, method: str, token: str, **arguments: Any) -> AsyncSlackResponse:
        """Call `method` once, omitting the `arguments` that are None."""
        arguments = {name: value for name, value in arguments.items() if value is not None} | {"token": token}
        if method.startswith("chat.") and method != _PERMALINK_METHOD:
            check_write_guard()
        with map_errors(method):
            if method.startswith(_JSON_METHOD_PREFIXES) and method != _PERMALINK_METHOD:
                return await self.sdk_client.api_call(method, json=arguments)
            return await self.sdk_client.api_call(method, params=arguments)


@contextmanager
def map_errors(method: str) -> Iterator[None]:
    """Convert the SDK exceptions raised by a call to `method` into `PlatformError` subclasses."""
    try:
        with map_network_errors():
            yield
    except SlackApiError as error:
        response = error.response
        body = getattr(response, "data", None)
        code = body.get("error") if isinstance(body, dict) else None
        if code == "ratelimited" or getattr(response, "status_code", None) == 429:
            raise RateLimitedError(method, float(response.headers.get("Retry-After", 1))) from None
        if code is None or code in _TRANSIENT_ERROR_CODES:
            raise PlatformUnavailableError(f"Slack failed to answer {method}: try again shortly.") from None
        fix = _FIXES_BY_ERROR_CODE.get(code, "").format(needed=response.get("needed"))
        raise SlackRefusedError(method, code, fix) from None


class WebApiClient:
    """The client for one installation.

    Slack applies rate limits per method and workspace, except that `chat.postMessage` is limited per channel.
    """

    def __init__(self, transport: SlackTransport, workspace: str, get_token: Callable[[], Awaitable[str]]) -> None:
        self.transport = transport
        self.get_token = get_token
        self._workspace = workspace
        self._rate_limiters = {"chat.postMessage": RateLimiter(_POST_RATE_LIMIT_PER_CHANNEL)}

    async def acquire_permit(self, method: str, channel: str = "") -> None:
        await self._get_rate_limiter(method).acquire(_get_rate_limit_key(method, channel))

    async def acquire_low_priority_permit(self, method: str) -> None:
        """Wait for a permit to call `method`, yielding to callers of `acquire_permit`."""
        await self._get_rate_limiter(method).acquire_preview("")

    def has_permit(self, method: str) -> bool:
        return self._get_rate_limiter(method).has_permit("")

    def try_acquire_permit(self, method: str) -> bool:
        return self._get_rate_limiter(method).try_acquire("")

    async def send_request(self, method: str, **arguments: Any) -> Json:
        """Call `method` once. The caller must already have acquired a permit."""
        try:
            response = await self.transport.send_request(method, await self.get_token(), **arguments)
        except RateLimitedError as error:
            key = _get_rate_limit_key(method, arguments.get("channel", ""))
            self._get_rate_limiter(method).apply_retry_after(key, error.retry_after_seconds)
            raise
        except SlackRefusedError as error:
            if error.fix:
                log_fields = {} if error.code == "missing_scope" else {"channel": arguments.get("channel", "")}
                self.transport.once_logger.warn_once(
                    "slack_call_refused", fix=error.fix, reason=str(error), workspace=self._workspace, **log_fields
                )
            raise
        assert isinstance(response.data, dict)
        return response.data

    async def call_with_retry(self, method: str, **arguments: Any) -> Json:
        """Call `method`, waiting for a permit and retrying on HTTP 429, since other processes share the limit."""
        channel = arguments.get("channel", "")
        get_retry_lock = partial(self._get_rate_limiter(method).get_retry_lock, _get_rate_limit_key(method, channel))
        if not get_retry_lock().locked():
            await self.acquire_permit(method, channel)
            with suppress(RateLimitedError):
                return await self.send_request(method, **arguments)
        async with get_retry_lock():
            for _ in range(_MAX_RATE_LIMIT_RETRIES):
                await self.acquire_permit(method, channel)
                with suppress(RateLimitedError):
                    return await self.send_request(method, **arguments)
        raise RateLimitedError(method)

    async def call_without_waiting(self, method: str, **arguments: Any) -> Json:
        """Call `method` if a permit is available now. Otherwise raise `RateLimitedError`."""
        if not self.try_acquire_permit(method):
            raise RateLimitedError(method)
        return await self.send_request(method, **arguments)

    async def call_with_timeout(self, method: str, **arguments: Any) -> Json:
        """Call `method` with retries, but fail after `LOOKUP_TIMEOUT_SECONDS`, so that lookups cannot accumulate."""
        with map_network_errors():
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                return await self.call_with_retry(method, **arguments)

    async def iterate_pages(self, method: str, field: str, **arguments: Any) -> AsyncIterator[list[Any]]:
        """Yield `field` from each page of the response to `method`."""
        cursor = None
        while cursor != "":
            page = await self.call_with_retry(method, limit=PAGE_SIZE, cursor=cursor, **arguments)
            yield page[field]
            cursor = get_next_cursor(page)

    def _get_rate_limiter(self, method: str) -> RateLimiter:
        if method not in self._rate_limiters:
            max_calls = _MAX_CALLS_PER_MINUTE.get(method, _DEFAULT_MAX_CALLS_PER_MINUTE)
            self._rate_limiters[method] = RateLimiter(RateLimit(max_calls, 60))
        return self._rate_limiters[method]


def get_next_cursor(page: Json) -> str:
    return str((page.get("response_metadata") or {}).get("next_cursor") or "")


def _get_rate_limit_key(method: str, channel: str) -> str:
    return channel if method == "chat.postMessage" else ""
