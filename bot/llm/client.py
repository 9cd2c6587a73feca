"""The only path to a model: reserve budget, stream the response, settle, and retry if no text was shown yet."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from bot.llm import cost_estimate
from bot.llm.errors import (
    ClaudeError,
    ClaudeUnavailableError,
    MisconfiguredError,
    PromptTooLongError,
    RejectedRequestError,
)
from bot.llm.provider import AnthropicProvider, build_output_format
from bot.llm.responses import Json, ModelResponse, StopReason
from bot.llm.stream import StreamAccumulator
from bot.spending.caps import CapReachedError
from bot.spending.ledger import Ledger
from memory.domain.owner import Owner
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError, Purpose

MAX_ATTEMPTS_PER_CALL = 4
MAX_OUTPUT_TOKENS = 8192
MEMORY_EFFORT = "low"
MODELS_WITHOUT_EFFORT = ("claude-haiku-4-5",)
EXACT_COUNT_THRESHOLD_TOKENS = 20_000
"""Below this prompt size, `MAX_OUTPUT_TOKENS` dominates a reservation, so an exact count would barely reduce it."""

_PLACEHOLDER_MESSAGES = [{"role": "user", "content": "{}"}]


@dataclass(slots=True)
class _Call:
    """A request and the state that its attempts share."""

    request: Json
    payer: Owner
    purpose: str
    on_text: Callable[[str], None] | None
    has_emitted_text: bool = False


class ClaudeClient:
    """Calls Claude within the spending caps. It is an async context manager, and implements `StructuredModel`.

    `timeout` limits a whole call, including its retries. `read_timeout` limits the wait for the next byte of a stream.
    `backoff` is the delay before the first retry, and doubles for each later one.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        api_key: str,
        base_url: str | None = None,
        memory_model: str = "claude-haiku-5-5",
        effort: str = "low",
        timeout: timedelta = timedelta(minutes=3),
        read_timeout: timedelta = timedelta(minutes=1),
        backoff: timedelta = timedelta(seconds=1),
    ) -> None:
        self._ledger = ledger
        self._provider = AnthropicProvider(api_key=api_key, base_url=base_url, read_timeout=read_timeout)
        self._memory_model = memory_model
        self._effort = effort
        self._timeout = timeout
        self._backoff = backoff

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._provider.close()

    async def stream_message(
        self,
        *,
        model: str,
        system: list[Json],
        tools: list[Json],
        messages: list[Json],
        on_text: Callable[[str], None],
        payer: Owner,
        purpose: str,
        tool_choice: Json | None = None,
    ) -> ModelResponse:
        """Return one response, and pass its text to `on_text` as it arrives.

        Raises `ClaudeError` or `CapReachedError`. Cancelling the call, or raising from `on_text`, disconnects
        immediately and bills `payer` for the usage so far.
        """
        request = _build_request(model, self._effort, system, messages)
        if tools:
            request["tools"] = tools
            if tool_choice:
                request["tool_choice"] = tool_choice
        return await self._send_with_retries(_Call(request, payer, purpose, on_text))

    async def generate_structured[Schema: BaseModel](
        self, schema: type[Schema], *, instructions: str, data: str, owner: Owner, purpose: Purpose
    ) -> Schema:
        """Return the memory model's output for `data` as an instance of `schema`.

        Raises `InvalidOutputError` if this `data` produced no valid output, and `ModelUnavailableError` if the failure
        is unrelated to `data`.
        """
        system = [{"type": "text", "text": instructions, "cache_control": {"type": "ephemeral"}}]
        request = _build_request(self._memory_model, MEMORY_EFFORT, system, [{"role": "user", "content": data}])
        request.setdefault("output_config", {})["format"] = build_output_format(schema)
        try:
            response = await self._send_structured_request(_Call(request, owner, purpose, on_text=None))
        except CapReachedError as error:
            raise ModelUnavailableError(f"the {error.scope} cap is reached", error.resets_at) from error
        except (PromptTooLongError, RejectedRequestError) as error:
            raise InvalidOutputError(str(error)) from error
        except ClaudeError as error:
            raise ModelUnavailableError(str(error)) from error
        if response.stop_reason is not StopReason.END_TURN:
            raise InvalidOutputError(response.stop_reason.value, response.text)
        try:
            return schema.model_validate_json(response.text)
        except ValidationError:
            # Not chained, because pydantic's message quotes the output.
            raise InvalidOutputError("does not fit the schema", response.text) from None

    async def check_model_access(self, model: str) -> bool:
        """Return True if the API key can use `model`, or False if the server cannot tell. The request is not billed.

        Raises `ClaudeError` if the key cannot use `model` or the request fails.
        """
        return await self._provider.check_model_access(model)

    async def _send_structured_request(self, call: _Call) -> ModelResponse:
        """Send `call`, and raise `RejectedRequestError` only if the API accepts the same request without its data.

        Callers eventually skip data that is always rejected. A misconfiguration must not make them skip all data.
        """
        try:
            return await self._send_with_retries(call)
        except RejectedRequestError:
            try:
                await self._send_with_retries(replace(call, request=call.request | {"messages": _PLACEHOLDER_MESSAGES}))
            except RejectedRequestError:
                raise MisconfiguredError(
                    f"Claude rejects requests for structured output from {call.request['model']!r}; "
                    "check TACTFUL_MEMORY_MODEL and ANTHROPIC_BASE_URL."
                ) from None
            raise

    async def _send_with_retries(self, call: _Call) -> ModelResponse:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout.total_seconds()
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                for attempt_index in range(MAX_ATTEMPTS_PER_CALL - 1):
                    try:
                        return await self._estimate_and_send(call)
                    except ClaudeUnavailableError as error:
                        delay_seconds = error.retry_after_seconds
                        if delay_seconds is None:
                            delay_seconds = self._backoff.total_seconds() * 2**attempt_index * random.uniform(0.5, 1)
                        if call.has_emitted_text or loop.time() + delay_seconds >= deadline:
                            raise
                        await asyncio.sleep(delay_seconds)
                return await self._estimate_and_send(call)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise ClaudeUnavailableError("Claude did not finish in time; try again later.") from None

    async def _estimate_and_send(self, call: _Call) -> ModelResponse:
        """Make one attempt, with a reservation based on an upper bound of the prompt's token count.

        The bound is the request's byte count, which is fast to compute but several times too high. The API is asked
        for a count only if the prompt contains a PDF, or if the bound would exceed a cap.
        """
        body = to_json(call.request)
        if cost_estimate.has_pdf(call.request):
            counted_tokens = await self._count_tokens_with_margin(call)
            if counted_tokens is None:
                raise RejectedRequestError("This server cannot count tokens, so it cannot be sent a PDF.")
            return await self._reserve_and_send(call, body, counted_tokens)

        estimated_tokens = cost_estimate.estimate_max_prompt_tokens(call.request, len(body))
        try:
            return await self._reserve_and_send(call, body, estimated_tokens)
        except CapReachedError:
            if estimated_tokens <= EXACT_COUNT_THRESHOLD_TOKENS:
                raise
            counted_tokens = await self._count_tokens_with_margin(call)
            if counted_tokens is None:
                raise
        return await self._reserve_and_send(call, body, counted_tokens)

    async def _reserve_and_send(self, call: _Call, body: bytes, prompt_tokens: int) -> ModelResponse:
        model = call.request["model"]
        max_usage = cost_estimate.estimate_max_usage(call.request, prompt_tokens)
        async with self._ledger.reserve_budget(
            call.payer, purpose=call.purpose, model=model, max_usage=max_usage, max_duration=self._timeout
        ) as reservation:
            accumulator = StreamAccumulator(call.on_text)
            is_billed = True
            try:
                await self._provider.stream_events(body, model=model, on_event=accumulator.add_event)
            except ClaudeError as error:
                is_billed = not error.is_unbilled
                raise
            finally:
                call.has_emitted_text = accumulator.has_emitted_text
                if is_billed:
                    reservation.usage = accumulator.get_billed_usage(max_usage)
        if not accumulator.raw_stop_reason:
            raise ClaudeUnavailableError("Claude's answer ended early; try again later.")
        return accumulator.build_response()

    async def _count_tokens_with_margin(self, call: _Call) -> int | None:
        token_count = await self._provider.count_tokens(call.request)
        return None if token_count is None else cost_estimate.add_token_margin(token_count)


def _build_request(model: str, effort: str, system: list[Json], messages: list[Json]) -> Json:
    request: Json = {"model": model, "max_tokens": MAX_OUTPUT_TOKENS, "stream": True, "messages": messages}
    if system:
        request["system"] = system
    if not model.startswith(MODELS_WITHOUT_EFFORT):
        request["output_config"] = {"effort": effort}
    return request
