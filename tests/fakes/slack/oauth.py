"""Slack's side of OAuth: the consent page, the code exchange and token rotation."""

import html
import secrets

from aiohttp import web
from yarl import URL

from tests.fakes.slack.limits import FakeSlackError
from tests.fakes.slack.state import APP_ID, BOT_USER_ID

CLIENT_ID = "1111.2222"
CLIENT_SECRET = "loopback-client-secret"
TOKEN_TTL_SECONDS = 12 * 3600


class FakeOAuth:
    def __init__(self, slack):
        self.slack = slack
        self.rotates_tokens = False
        self.redirect_url = ""
        """The only redirect URL that is registered for the app."""
        self._grants = {}

    async def serve_consent_page(self, request):
        query = request.query
        if query.get("client_id") != CLIENT_ID or query.get("redirect_uri", self.redirect_url) != self.redirect_url:
            raise web.HTTPBadRequest(text="bad client_id or redirect_uri")
        buttons = "".join(
            f'<button id="allow-{team}" name="team" value="{team}">Allow {team}</button>' for team in self.slack.teams
        )
        page = f"""<p>tactful asks for {html.escape(query["scope"])}</p>
            <form method="post">{buttons}<button id="cancel">Cancel</button></form>"""
        return web.Response(text=page, content_type="text/html")

    async def handle_consent(self, request):
        fields = {"error": "access_denied"}
        if team := self.slack.teams.get((await request.post()).get("team")):
            team.scopes = set(request.query["scope"].split(","))
            fields = {"code": self._issue_grant(team)}
        raise web.HTTPFound(URL(self.redirect_url).with_query(state=request.query["state"], **fields))

    def exchange_token(self, credentials, code=None, refresh_token=None, grant_type=None, redirect_uri=None):
        if credentials != (CLIENT_ID, CLIENT_SECRET):
            raise FakeSlackError("bad_client_secret")
        is_refresh = grant_type == "refresh_token"
        team = self._grants.pop(refresh_token if is_refresh else code, None)
        if team is None:
            raise FakeSlackError("invalid_refresh_token" if is_refresh else "invalid_code")
        token = f"{'xoxe.' if self.rotates_tokens else ''}xoxb-{secrets.token_hex(8)}"
        self.slack.tokens[token] = team
        fields = {
            "app_id": APP_ID,
            "token_type": "bot",
            "access_token": token,
            "bot_user_id": BOT_USER_ID,
            "scope": ",".join(sorted(team.scopes)),
            "team": None if team.is_org_wide else {"id": team.id, "name": f"Team <{team.id}>"},
            "enterprise": {"id": team.enterprise, "name": "Grid"} if team.enterprise else None,
            "is_enterprise_install": team.is_org_wide,
        }
        if self.rotates_tokens:
            self.slack.token_expiries[token] = self.slack.get_time() + TOKEN_TTL_SECONDS
            fields |= {"refresh_token": self._issue_grant(team), "expires_in": TOKEN_TTL_SECONDS}
        return fields

    def _issue_grant(self, team):
        secret = secrets.token_hex(8)
        self._grants[secret] = team
        return secret
