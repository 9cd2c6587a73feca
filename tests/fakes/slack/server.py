"""The fake Slack server: authentication, scopes, rate limits, fault injection, files and events."""

import asyncio
import inspect
import json
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from aiohttp import BasicAuth, web

from tests.fakes.slack import limits
from tests.fakes.slack.chat_methods import ChatMethods
from tests.fakes.slack.delivery import PayloadDelivery
from tests.fakes.slack.limits import FakeSlackError, require_valid
from tests.fakes.slack.oauth import FakeOAuth
from tests.fakes.slack.read_methods import ReadMethods
from tests.fakes.slack.state import APP_ID, BOT_USER_ID, PrivateView, TeamState, generate_id, generate_ts

APP_TOKEN = "xapp-1-loopback"
USER_TOKEN = "xoxp-loopback"
MAX_DELIVERY_RETRIES = 3
_JSON_FIELDS = {"blocks", "metadata", "view", "files", "chunks", "prompts"}


@dataclass
class WebApiCall:
    method: str
    arguments: dict
    at: float
    """The `time.monotonic` value when the call arrived."""


@dataclass
class ResponseUrlState:
    """The state of one `response_url`."""

    team: TeamState
    user: str
    channel: str
    issued_at: float
    use_count: int = 0


class FakeSlack:
    def __init__(self):
        self.url = ""
        self.teams = {}
        self.tokens = {}
        self.token_expiries = {}
        self.triggers = {}
        self.response_urls = {}
        self.file_contents = {}
        self.delivery = PayloadDelivery()
        self.oauth = FakeOAuth(self)
        self.calls = []
        self.violations = []
        self.rate_limited_methods = []
        self.enforces_rate_limits = True
        self.clock_offset_seconds = 0
        """Increase this to expire streams, tokens and rate limit windows."""
        self._faults = defaultdict(deque)
        self._call_times = defaultdict(deque)
        self._tasks = set()
        self._runner = None

    async def start(self):
        app = web.Application(client_max_size=64 * 2**20)
        app.add_routes(
            [
                web.route("*", "/api/{method}", self._serve_api),
                web.get("/socket", self.delivery.serve_socket),
                web.get("/files/{id}", self._serve_file),
                web.get("/moved", self._serve_redirect),
                web.post("/upload/{id}", self._serve_upload),
                web.post("/respond/{id}", self._serve_response_url),
                web.get("/oauth/v2/authorize", self.oauth.serve_consent_page),
                web.post("/oauth/v2/authorize", self.oauth.handle_consent),
            ]
        )
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        self.delivery.drop_sockets()
        await self._runner.cleanup()

    def get_time(self):
        return time.monotonic() + self.clock_offset_seconds

    def add_team(self, team_id, **options):
        self.teams[team_id] = self.tokens[f"xoxb-{team_id}"] = TeamState(team_id, **options)
        return self.teams[team_id]

    def inject_fault(self, method, fault, *, times=1):
        """Make the next `times` calls to `method` fail.

        `fault` is 429, 500, "stall", a Slack error code, or "lose_answer", for which the call takes effect but the
        response has status 500.
        """
        self._faults[method].extend([fault] * times)

    def clear_faults(self):
        self._faults.clear()

    def count_calls(self, method):
        return sum(call.method == method for call in self.calls)

    def record_pings(self, message):
        self.violations += [f"pinged {ping}" for ping in limits.find_pings(message)]

    def create_trigger(self, user):
        self.triggers[trigger := generate_id("trigger")] = (user, self.get_time())
        return trigger

    def create_response_url(self, team, user, channel):
        self.response_urls[key := generate_id("response")] = ResponseUrlState(team, user, channel, self.get_time())
        return f"{self.url}/respond/{key}"

    def build_envelope(self, team, event, channel=None):
        """Return the Events API payload for `event`, which occurred in `channel` if one is given."""
        if channel:
            event = (
                {"channel": channel.id} | ({"channel_type": channel.type} if event["type"] == "message" else {}) | event
            )
        authorization = {
            "enterprise_id": team.enterprise or None,
            "team_id": None if team.is_org_wide else team.id,
            "user_id": BOT_USER_ID,
            "is_bot": True,
            "is_enterprise_install": team.is_org_wide,
        }
        return {
            "type": "event_callback",
            "api_app_id": APP_ID,
            "team_id": team.id,
            "event_id": generate_id("Ev"),
            "event_time": int(time.time()),
            "event": {"event_ts": generate_ts(), **event},
            "authorizations": [authorization],
            "is_ext_shared_channel": bool(channel and channel.flags.get("is_ext_shared")),
        }

    async def emit_event(self, team, event, channel=None):
        """Deliver an event, with Slack's retries, and return whether it was acknowledged."""
        payload = self.build_envelope(team, event, channel)
        for retry in range(MAX_DELIVERY_RETRIES + 1):
            if await self.delivery.send_payload("events_api", payload, retry=retry):
                return True
        return False

    def emit_in_background(self, team, event, channel=None):
        self._tasks.add(task := asyncio.create_task(self.emit_event(team, event, channel)))
        task.add_done_callback(self._tasks.discard)

    async def _serve_api(self, request):
        method = request.match_info["method"]
        if request.content_type == "application/json":
            arguments = await request.json()
        else:
            fields = {**request.query, **await request.post()}
            arguments = {name: json.loads(value) if name in _JSON_FIELDS else value for name, value in fields.items()}
        self.calls.append(WebApiCall(method, arguments, time.monotonic()))
        fault = self._faults[method].popleft() if self._faults[method] else None
        if fault == "stall":
            await asyncio.Event().wait()
        if fault == 429:
            return _build_rate_limited_response(1)
        if fault == 500:
            raise web.HTTPInternalServerError
        try:
            if fault not in (None, "lose_answer"):
                raise FakeSlackError(fault)
            response = self._dispatch_method(method, dict(arguments), request.headers.get("Authorization", ""))
        except FakeSlackError as error:
            if error.is_violation:
                self.violations.append(f"{method}: {error.body}")
            return web.json_response(error.body)
        if fault == "lose_answer":
            raise web.HTTPInternalServerError
        return response

    def _dispatch_method(self, method, arguments, authorization):
        if method == "oauth.v2.access":
            require_valid(authorization.startswith("Basic "), "invalid_client_id")
            return _build_ok_response(self.oauth.exchange_token(BasicAuth.decode(authorization)[:2], **arguments))
        token = authorization.removeprefix("Bearer ")
        if method == "apps.connections.open":
            if token != APP_TOKEN:
                raise FakeSlackError("not_allowed_token_type" if token in self.tokens else "invalid_auth")
            return _build_ok_response(
                {"url": f"{self.url.replace('http', 'ws')}/socket?ticket={self.delivery.issue_ticket()}"}
            )
        if method == "auth.test" and token in (APP_TOKEN, USER_TOKEN):
            return _build_ok_response(
                {"app_id": APP_ID} if token == APP_TOKEN else {"team_id": "T0TEAM", "user_id": "U0ANA"}
            )
        team = self._authenticate_token(token)
        for prefix, scope in limits.REQUIRED_SCOPES.items():
            if method.startswith(prefix) and scope not in team.scopes:
                raise FakeSlackError("missing_scope", needed=scope)
        if retry_after_seconds := self._apply_rate_limit(team, method, arguments):
            self.rate_limited_methods.append(method)
            return _build_rate_limited_response(retry_after_seconds)
        name = method.replace(".", "_")
        handler = getattr(ChatMethods(self, team), name, None) or getattr(ReadMethods(self, team), name, None)
        require_valid(handler, "unknown_method")
        try:
            inspect.signature(handler).bind(**arguments)
        except TypeError as error:
            raise FakeSlackError("invalid_arguments", is_violation=True, detail=str(error)) from error
        return _build_ok_response(handler(**arguments), headers={"x-oauth-scopes": ",".join(sorted(team.scopes))})

    def _authenticate_token(self, token):
        if token not in self.tokens:
            raise FakeSlackError("invalid_auth")
        if self.get_time() > self.token_expiries.get(token, math.inf):
            raise FakeSlackError("token_expired")
        return self.tokens[token]

    def _apply_rate_limit(self, team, method, arguments):
        """Count the call and return 0, or return the seconds to wait if the rate limit is reached."""
        if not self.enforces_rate_limits:
            return 0
        key = (team.id, method)
        max_calls = limits.MAX_CALLS_PER_MINUTE.get(method, 100)
        window_seconds = 60
        if method == "chat.postMessage":
            key = (team.id, method, arguments.get("channel"))
            max_calls = limits.MAX_POSTS_PER_BURST + 1
            window_seconds = limits.MAX_POSTS_PER_BURST
        elif team.is_unlisted and method in ("conversations.history", "conversations.replies"):
            max_calls = 1
        call_times = self._call_times[key]
        now = self.get_time()
        while call_times and call_times[0] <= now - window_seconds:
            call_times.popleft()
        if len(call_times) >= max_calls:
            return call_times[0] + window_seconds - now
        call_times.append(now)
        return 0

    async def _serve_file(self, request):
        team = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if team is None or "files:read" not in team.scopes:
            return web.Response(text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html")
        if (file := team.files.get(request.match_info["id"])) is None:
            raise web.HTTPNotFound
        headers = {"Content-Disposition": "attachment"}
        return web.Response(body=self.file_contents[file["id"]], content_type=file["mimetype"], headers=headers)

    async def _serve_redirect(self, request):
        raise web.HTTPFound(request.query["to"])

    async def _serve_upload(self, request):
        self.file_contents[request.match_info["id"]] = await request.read()
        return web.Response(text="OK")

    async def _serve_response_url(self, request):
        url_state = self.response_urls[request.match_info["id"]]
        body = await request.json()
        url_state.use_count += 1
        if self.get_time() - url_state.issued_at > 1800:
            raise web.HTTPNotFound(text="expired_url")
        try:
            require_valid(url_state.use_count <= 5, "used_url")
            require_valid(body.get("response_type", "ephemeral") == "ephemeral", "answered_in_public")
            limits.check_blocks(body.get("blocks", []))
        except FakeSlackError as error:
            self.violations.append(f"response_url: {error.body}")
            return web.json_response(error.body, status=404)
        self.record_pings(body)
        surface = "replacement" if body.get("replace_original") else "answer"
        url_state.team.private_views.append(
            PrivateView(url_state.user, body.get("blocks", []), surface, url_state.channel)
        )
        return web.Response(text="ok")


def _build_ok_response(fields, headers=None):
    return web.json_response({"ok": True, **fields}, headers=headers)


def _build_rate_limited_response(seconds):
    headers = {"Retry-After": str(math.ceil(seconds))}
    return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers=headers)
