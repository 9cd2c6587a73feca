"""The two HTTP routes through which a workspace installs the app."""

import secrets

import structlog
from aiohttp import web
from yarl import URL

from adapters.contract.events import MembershipChanged
from adapters.contract.protocols import EventSink, PlatformError
from adapters.slack.config import ANY_WORKSPACE, PLATFORM, SlackConfig
from adapters.slack.installation_registry import InstallationRegistry
from adapters.slack.manifest import SCOPES

log = structlog.get_logger()

_STATE_COOKIE = "tactful-slack-state"
_STATE_TTL_SECONDS = 600


class OAuthHandler:
    def __init__(self, config: SlackConfig, registry: InstallationRegistry, event_sink: EventSink) -> None:
        self._config = config
        self._registry = registry
        self._event_sink = event_sink

    async def handle_install(self, request: web.Request) -> web.Response:
        # The state is stored only in a cookie, so that any process can handle the redirect.
        state = secrets.token_urlsafe()
        query = {"client_id": self._config.client_id, "scope": ",".join(SCOPES), "state": state}
        authorize_url = URL(self._config.api_url).with_path("/oauth/v2/authorize").with_query(query)
        response = web.Response(status=302, headers={"Location": str(authorize_url), "Cache-Control": "no-store"})
        is_https = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        response.set_cookie(
            _STATE_COOKIE, state, max_age=_STATE_TTL_SECONDS, httponly=True, samesite="Lax", secure=is_https
        )
        return response

    async def handle_redirect(self, request: web.Request) -> web.Response:
        status, text = await self._complete_installation(request)
        response = web.Response(status=status, text=text, headers={"Cache-Control": "no-store"})
        response.del_cookie(_STATE_COOKIE)
        return response

    async def _complete_installation(self, request: web.Request) -> tuple[int, str]:
        """Validate the redirect and store the installation. Return the HTTP status and the text of the page."""
        state = request.query.get("state", "")
        expected = request.cookies.get(_STATE_COOKIE, "")
        if not (expected and expected.isascii() and state.isascii() and secrets.compare_digest(state, expected)):
            return 400, "This link has expired or began in another browser: open the install link again."
        if not (code := request.query.get("code")):
            return 400, "Nothing was installed, because Slack was not given permission."
        try:
            key, installation = await self._registry.exchange_grant(code=code)
        except PlatformError as error:
            return 502, f"{error} Open the install link to try again."
        if not any(allowed in (ANY_WORKSPACE, key.workspace, key.team) for allowed in self._config.workspaces):
            log.warning("slack_installation_refused", workspace=key.workspace, fix="add it to TACTFUL_SLACK_WORKSPACES")
            fix = f"ask the operator to add {key.workspace} to TACTFUL_SLACK_WORKSPACES"
            return 403, f"This workspace is not served: {fix}."
        await self._registry.save_installation(key, installation)
        await self._event_sink.enqueue_event(MembershipChanged(PLATFORM, key.workspace, is_active=True))
        return 200, "tactful is installed. Go back to Slack and send it a message."
