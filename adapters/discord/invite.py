"""Builds the URL that adds the bot to a server with the minimum permissions."""

import base64
from urllib.parse import urlencode

from adapters.contract.protocols import PlatformRefusedError

REQUIRED_PERMISSIONS = {
    "View Channels": 1 << 10,
    "Send Messages": 1 << 11,
    "Attach Files": 1 << 15,
    "Read Message History": 1 << 16,
    "Send Messages in Threads": 1 << 38,
}
TOKEN_FIX = "copy a new one from Bot > Reset Token at https://discord.com/developers/applications"


def build_invite_url(token: str) -> str:
    """Return the invite URL for `token`. No request is needed, because a token begins with its application's id."""
    query = {
        "client_id": _parse_application_id(token),
        "scope": "bot applications.commands",
        "permissions": sum(REQUIRED_PERMISSIONS.values()),
    }
    return f"https://discord.com/oauth2/authorize?{urlencode(query)}"


def _parse_application_id(token: str) -> int:
    try:
        return int(base64.urlsafe_b64decode(token.strip().partition(".")[0] + "=="))
    except ValueError:
        raise PlatformRefusedError(f"DISCORD_TOKEN is not a bot token; {TOKEN_FIX}.") from None
