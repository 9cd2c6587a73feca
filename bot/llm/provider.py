"""Builds the Anthropic SDK client and sends single requests with it. Retries and billing are in `client`."""

from collections.abc import Callable
from datetime import timedelta
from functools import cache

import anthropic
import httpx2
from pydantic import BaseModel
from pydantic_core import from_json

from bot.llm.error_mapping import is_missing_endpoint, map_error
from bot.llm.errors import MisconfiguredError
from bot.llm.responses import Json

ANTHROPIC_URL = "https://api.anthropic.com"
MAX_CONNECTIONS = 4096
CONNECT_TIMEOUT_SECONDS = 5
MODEL_LOOKUP_TIMEOUT_SECONDS = 10

_SDK_ERRORS = (anthropic.APIError, httpx2.HTTPError)


class AnthropicProvider:
    """Sends single requests to the Claude API, and raises a `ClaudeError` in place of the SDK's exception."""

    def __init__(self, *, api_key: str, base_url: str | None, read_timeout: timedelta) -> None:
        self._has_custom_base_url = bool(base_url)
        self._sdk = anthropic.AsyncAnthropic(
            api_key=api_key,
            # With None, the SDK reads ANTHROPIC_BASE_URL itself, and treats an empty value as a URL.
            base_url=base_url or ANTHROPIC_URL,
            # An SDK retry would resend a request that may already have been billed, under the same reservation.
            max_retries=0,
            timeout=httpx2.Timeout(read_timeout.total_seconds(), connect=CONNECT_TIMEOUT_SECONDS),
            http_client=anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=MAX_CONNECTIONS)),
        )

    async def close(self) -> None:
        await self._sdk.close()

    async def stream_events(self, body: bytes, *, model: str, on_event: Callable[[Json], None]) -> None:
        """Send `body`, a JSON Messages API request for `model`, and pass each raw stream event to `on_event`."""
        try:
            response = await self._sdk.post("/v1/messages", cast_to=httpx2.Response, content=body, stream=True)
            try:
                await _read_events(response, on_event)
            finally:
                await response.aclose()
        except _SDK_ERRORS as error:
            raise map_error(error, model) from error

    async def count_tokens(self, request: Json) -> int | None:
        """Return the API's count of the prompt tokens in `request`, or None if the server lacks that endpoint."""
        parameters = {name: value for name, value in request.items() if name not in ("max_tokens", "stream")}
        try:
            return (await self._sdk.messages.count_tokens(**parameters)).input_tokens
        except anthropic.NotFoundError:
            return None
        except _SDK_ERRORS as error:
            raise map_error(error, request["model"]) from error

    async def check_model_access(self, model: str) -> bool:
        """Return True if the API key can use `model`, or False if a custom server has no model lookup endpoint."""
        try:
            await self._sdk.models.retrieve(model, timeout=MODEL_LOOKUP_TIMEOUT_SECONDS)
        except anthropic.APIError as error:
            if self._has_custom_base_url and is_missing_endpoint(error, model):
                return False
            raise map_error(error, model) from error
        return True


@cache
def build_output_format(schema: type[BaseModel]) -> Json:
    """Return the `output_config.format` value that constrains a response to `schema`."""
    return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}


async def _read_events(response: httpx2.Response, on_event: Callable[[Json], None]) -> None:
    # A proxy may send a stream with the wrong content type, so any event also proves that it is a stream.
    is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
    async for event in anthropic.AsyncStream.raw_events(response):
        is_stream = True
        if event.event == "error":
            raise anthropic.APIStatusError("error event", response=response, body=from_json(event.data))
        if event.data:
            on_event(from_json(event.data))
    if not is_stream:
        raise MisconfiguredError(
            "The server did not stream its answer; set ANTHROPIC_BASE_URL to one that streams the Messages API."
        )
