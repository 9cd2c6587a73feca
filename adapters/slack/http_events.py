"""Receives payloads over HTTP, rejecting requests that are unsigned or replayed."""

from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp
from slack_sdk.signature import SignatureVerifier

from adapters.transport.cache import Clock, TtlCache
from adapters.transport.tasks import BackgroundTasks

_SIGNATURE_TTL_SECONDS = 600
"""`SignatureVerifier` accepts a timestamp up to five minutes before or after the current time."""


class HttpEventReceiver:
    def __init__(self, signing_secret: str, app: AsyncApp, clock: Clock, background_tasks: BackgroundTasks) -> None:
        self._verifier = SignatureVerifier(signing_secret)
        self._app = app
        self._seen_signatures: TtlCache[bool] = TtlCache(
            _SIGNATURE_TTL_SECONDS, clock, background_tasks, max_entries=200_000
        )

    async def handle_request(self, request: web.Request) -> web.Response:
        if not self._verifier.is_valid_request(await request.read(), request.headers):
            raise web.HTTPUnauthorized(text="The Slack signature is missing, wrong or too old.")
        signature = request.headers["X-Slack-Signature"]
        if self._seen_signatures.peek(signature):
            raise web.HTTPConflict(text="This request was already received.")
        self._seen_signatures.put(signature, True)
        is_handled = False
        try:
            response = await self._app.async_dispatch(await to_bolt_request(request))
            is_handled = response.status < 500
        finally:
            # Slack's first retry can arrive within the same second, and then has the same signature.
            if not is_handled:
                self._seen_signatures.invalidate(signature)
        return await to_aiohttp_response(response)
