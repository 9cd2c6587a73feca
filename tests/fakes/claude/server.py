"""The fake's HTTP server: authentication, validation, and dispatch to the test's handlers."""

import asyncio
import inspect
import time
import traceback

from aiohttp import web

from tests.fakes.claude.cache import PromptCache
from tests.fakes.claude.parts import HttpError
from tests.fakes.claude.request import MessagesRequest
from tests.fakes.claude.response_writer import ResponseWriter
from tests.fakes.claude.rules import MODEL_LIMITS, find_request_errors

API_KEY = "sk-ant-loopback-key"
DEFAULT_TEXT = "Noted."
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class FakeClaude:
    """An async context manager that fails the test on exit if a request was invalid or a handler raised.

    An invalid API key, an unknown model and an oversized prompt are also rejected. They are not recorded in
    `violations`, because an operator or a user causes them, not the code under test.
    """

    def __init__(self, on_chat=None, on_structured=None, *, port=0, record_requests=True, clock=time.monotonic):
        self.on_chat = on_chat or (lambda request: None)
        self.on_structured = on_structured or (lambda request: None)
        self.requests = []
        self.violations = []
        self.token_count_requests = []
        self.context_tokens = None
        """If set, overrides the context window of every model."""
        self._port = port
        self._records_requests = record_requests
        self._cache = PromptCache(clock)

    @property
    def env(self):
        return {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": self.url}

    @property
    def chat_requests(self):
        return [request for request in self.requests if request.schema is None]

    @property
    def structured_requests(self):
        return [request for request in self.requests if request.schema is not None]

    async def __aenter__(self):
        app = web.Application(client_max_size=32 * 2**20, middlewares=[self._authenticate_and_catch_errors])
        app.router.add_post("/v1/messages", self._create_message)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_get("/v1/models/{model}", self._retrieve_model)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()
        assert not self.violations, "FakeClaude recorded violations:\n" + "\n".join(self.violations)

    @web.middleware
    async def _authenticate_and_catch_errors(self, http_request, handler):
        bearer_token = http_request.headers.get("authorization", "").removeprefix("Bearer ")
        if http_request.headers.get("x-api-key", bearer_token) != API_KEY:
            return _build_error_response(HttpError(401, "invalid x-api-key"))
        try:
            return await handler(http_request)
        except _RequestRejectedError as rejection:
            return _build_error_response(rejection.http_error)
        except web.HTTPException, ConnectionError:
            raise
        except Exception:  # noqa: BLE001 - a malformed request or a handler's own assertion must fail the test
            self.violations.append(traceback.format_exc())
            return _build_error_response(HttpError(400, "The request is malformed, or the handler raised."))

    async def _create_message(self, http_request):
        request = self._parse_request(await http_request.json())
        context_tokens = self.context_tokens or MODEL_LIMITS[request.model].context_tokens
        if request.prompt_tokens > context_tokens:
            message = f"prompt is too long: {request.prompt_tokens} tokens > {context_tokens} maximum"
            return _build_error_response(HttpError(400, message))
        if self._records_requests:
            self.requests.append(request)
        try:
            parts = await self._run_handler(request)
            if parts and isinstance(parts[0], HttpError):
                return _build_error_response(parts[0])
            request.usage = self._cache.compute_usage(request)
            return await ResponseWriter(request, http_request).send_parts(parts)
        except asyncio.CancelledError, ConnectionError:
            request.is_aborted = True
            raise

    async def _run_handler(self, request):
        handler, default = (self.on_chat, DEFAULT_TEXT) if request.schema is None else (self.on_structured, {})
        response = handler(request)
        if inspect.isawaitable(response):
            response = await response
        if response is None:
            return [default]
        return response if isinstance(response, list | tuple) else [response]

    async def _count_tokens(self, http_request):
        body = await http_request.json()
        assert not body.keys() & {"max_tokens", "stream"}, "count_tokens takes neither max_tokens nor stream"
        request = self._parse_request(body | {"max_tokens": 1})
        self.token_count_requests.append(request)
        return web.json_response({"input_tokens": request.prompt_tokens})

    async def _retrieve_model(self, http_request):
        model = http_request.match_info["model"]
        limits = _require_model_limits(model)
        return web.json_response(
            {
                "type": "model",
                "id": model,
                "display_name": model,
                "created_at": "2026-10-01T00:00:00Z",
                "lifecycle": "active",
                "max_input_tokens": limits.context_tokens,
                "max_tokens": limits.max_output_tokens,
            }
        )

    def _parse_request(self, body):
        request = MessagesRequest(body)
        _require_model_limits(request.model)
        if violation := next(find_request_errors(request), None):
            self.violations.append(violation)
            raise _RequestRejectedError(HttpError(400, violation))
        return request


class _RequestRejectedError(Exception):
    def __init__(self, http_error):
        super().__init__(http_error.message)
        self.http_error = http_error


def _require_model_limits(model):
    if model not in MODEL_LIMITS:
        raise _RequestRejectedError(HttpError(404, f"model: {model}"))
    return MODEL_LIMITS[model]


def _build_error_response(http_error):
    headers = {"request-id": "req_fake"}
    if http_error.code >= 429 and http_error.retry_after is not None:
        headers["retry-after"] = str(http_error.retry_after)
    error = {"type": ERROR_TYPES.get(http_error.code, "api_error"), "message": http_error.message}
    return web.json_response({"type": "error", "error": error}, status=http_error.code, headers=headers)
