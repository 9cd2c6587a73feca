"""Middleware for the fake REST API: authentication, rate limits, injected faults and the request log."""

import asyncio
import json
import re
import time
from dataclasses import dataclass, field

from aiohttp import web

from tests.fakes.discord.state import INVALID_FORM_BODY, TOKEN, DiscordApiError

API_PREFIX = "/api/v10"
MAX_REQUESTS_PER_SECOND = 50
MAX_WRITES_PER_CHANNEL = 5


def build_json_response(data, status=200, headers=None):
    # discord.py parses JSON only if the Content-Type has no charset parameter.
    headers = {"Content-Type": "application/json", "Via": "1.1 google", **(headers or {})}
    return web.Response(body=json.dumps(data).encode(), status=status, headers=headers)


@dataclass
class RestCall:
    route: str
    """Such as "POST /channels/123/messages"."""
    at: float
    status: int = 0


@dataclass
class InjectedFault:
    pattern: str
    kind: int | str
    remaining_count: float
    retry_after: float = 0.05
    is_global: bool = False
    cleared: asyncio.Event = field(default_factory=asyncio.Event)

    def clear_fault(self):
        self.remaining_count = 0
        self.cleared.set()


class RestMiddleware:
    def __init__(self, state, gateway, *, rate_window_seconds):
        self.state = state
        self.gateway = gateway
        self.rate_window_seconds = rate_window_seconds
        self.calls = []
        self.faults = []
        self._windows = {}

    @web.middleware
    async def handle_request(self, request, handler):
        if request.path == "/gateway":
            return await handler(request)
        call = RestCall(f"{request.method} {request.path.removeprefix(API_PREFIX)}", time.monotonic())
        self.calls.append(call)
        try:
            response = await self._build_response(request, handler, call.route)
        except web.HTTPException:
            self.state.violations.append(f"called {call.route}, which the fake does not implement")
            raise
        call.status = response.status
        return response

    async def _build_response(self, request, handler, route):
        headers = {}
        try:
            # Interactions and files carry their own tokens, and are exempt from the bot's rate limits.
            if not re.match(r"\w+ /(interactions|webhooks|attachments)/", route):
                if request.headers.get("Authorization") != f"Bot {TOKEN}":
                    raise DiscordApiError(401, 0, "401: Unauthorized")
                if rate_limit_response := self._apply_rate_limits(request, route, headers):
                    return rate_limit_response
            response = await self._call_with_faults(request, handler, route)
        except DiscordApiError as error:
            if error.code == INVALID_FORM_BODY:
                self.state.violations.append(f"{route}: {error}")
            response = build_json_response({"code": error.code, "message": str(error)}, error.status)
        response.headers.update(headers)
        return response

    async def _call_with_faults(self, request, handler, route):
        fault = next(
            (fault for fault in self.faults if fault.remaining_count and re.search(fault.pattern, route)), None
        )
        if fault is None:
            return await handler(request)
        fault.remaining_count -= 1
        if fault.kind == 429:
            return _build_rate_limit_response(fault.retry_after, fault.is_global)
        if fault.kind == "stall":
            await fault.cleared.wait()
            raise DiscordApiError(503, 0, "upstream timed out")
        if fault.kind == "lost":
            response = await handler(request)
            request.transport.abort()
            return response
        raise DiscordApiError(fault.kind, 50013 if fault.kind == 403 else 0, "Injected fault")

    def _apply_rate_limits(self, request, route, headers):
        """Count `request` and add rate limit fields to `headers`. Return a 429 response if it exceeds a limit."""
        remaining, reset_seconds = self._count_request("global", MAX_REQUESTS_PER_SECOND, 1)
        is_global = remaining < 0
        if not is_global:
            bucket = f"{request.method} {getattr(request.match_info.route.resource, 'canonical', '')}"
            is_write = request.method != "GET" and "channel" in request.match_info
            limit = MAX_WRITES_PER_CHANNEL if is_write else MAX_REQUESTS_PER_SECOND
            window_seconds = self.rate_window_seconds if is_write else 1
            remaining, reset_seconds = self._count_request(
                (bucket, request.match_info.get("channel")), limit, window_seconds
            )
            headers |= {
                "X-RateLimit-Bucket": bucket,
                "X-RateLimit-Limit": str(limit),
                "X-RateLimit-Remaining": str(max(remaining, 0)),
                "X-RateLimit-Reset-After": f"{reset_seconds + 0.001:.3f}",
            }
        if remaining >= 0:
            return None
        # After a second login, a 429 is not a violation: one process cannot know another's request count.
        if sum(call.route == "GET /users/@me" for call in self.calls) <= 1:
            self.state.violations.append(f"exceeded the {'global' if is_global else 'route'} rate limit at {route}")
        return _build_rate_limit_response(reset_seconds, is_global)

    def _count_request(self, key, limit, window_seconds):
        """Count one request under `key`, and return the remaining requests and the seconds until the reset."""
        now = time.monotonic()
        resets_at, request_count = self._windows.get(key, (0, 0))
        if now >= resets_at:
            resets_at = now + window_seconds
            request_count = 0
        self._windows[key] = (resets_at, request_count + 1)
        return limit - request_count - 1, resets_at - now


def _build_rate_limit_response(retry_after, is_global):
    body = {"message": "You are being rate limited.", "retry_after": retry_after, "global": is_global}
    return build_json_response(body, 429)
