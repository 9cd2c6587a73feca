"""The settings of a Slack app. Imports no SDK, so that loading settings stays fast."""

from dataclasses import dataclass, field

from adapters.contract.capabilities import PlatformCapabilities, PlatformTerms

PLATFORM = "slack"
CAPABILITIES = PlatformCapabilities(
    terms=PlatformTerms(role="user group", guests="guests or people from other organizations")
)
ANY_WORKSPACE = "*"

BOT_TOKEN_FIX = "copy the Bot User OAuth Token (xoxb-…) from your Slack app's OAuth & Permissions page"
APP_TOKEN_FIX = "generate an app-level token (xapp-…) with connections:write on your Slack app's Basic Information page"


@dataclass(frozen=True, slots=True)
class SlackConfig:
    bot_token: str = field(default="", repr=False)
    """The token for a single workspace. Other workspaces install through OAuth."""
    app_token: str = field(default="", repr=False)
    """Enables Socket Mode."""
    signing_secret: str = field(default="", repr=False)
    """Enables event delivery over HTTP."""
    api_url: str = "https://slack.com/api/"
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    workspaces: tuple[str, ...] = ()
    """Ids of the workspaces or organizations that may install through OAuth, or `ANY_WORKSPACE`."""

    @property
    def has_oauth(self) -> bool:
        return bool(self.client_id and self.client_secret)

    def find_error(self) -> str:
        """Return the first error that is detectable without calling Slack, with its fix, or "" if there is none."""
        if self.bot_token.startswith("xapp-") and self.app_token.startswith("xoxb-"):
            return "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped: the bot token is the one that starts with xoxb-."
        if self.bot_token and not self.bot_token.startswith("xoxb-"):
            return f"SLACK_BOT_TOKEN is not a bot token: {BOT_TOKEN_FIX}."
        if self.app_token and not self.app_token.startswith("xapp-"):
            return f"SLACK_APP_TOKEN is not an app-level token: {APP_TOKEN_FIX}."
        if bool(self.client_id) != bool(self.client_secret):
            return "OAuth needs both TACTFUL_SLACK_CLIENT_ID and TACTFUL_SLACK_CLIENT_SECRET: set the missing one."
        if not (self.bot_token or self.has_oauth):
            return f"SLACK_BOT_TOKEN is not set: {BOT_TOKEN_FIX}."
        if not (self.app_token or self.signing_secret.strip()):
            return "Slack cannot deliver events: set SLACK_APP_TOKEN for Socket Mode, or SLACK_SIGNING_SECRET for HTTP."
        return ""
