"""Builds the Slack app manifest from the command table. Imports no SDK."""

import json
from typing import Any
from urllib.parse import quote

from adapters.contract.components import CommandSpec

EVENTS_PATH = "/slack/events"
INSTALL_PATH = "/slack/install"
REDIRECT_PATH = "/slack/oauth_redirect"

SCOPES = {
    "app_mentions:read": "receive mentions",
    "assistant:write": "show its status and a stop button",
    "channels:history": "read threads, edits and deletions in public channels",
    "channels:read": "tell who can read a public channel",
    "chat:write": "reply",
    "commands": "offer its slash commands",
    "files:read": "read attached files",
    "files:write": "send exports",
    "groups:history": "read threads, edits and deletions in private channels",
    "groups:read": "tell who can read a private channel",
    "im:history": "receive DMs",
    "im:read": "tell a DM from other rooms",
    "im:write": "send reminders and exports by DM",
    "mpim:history": "receive group DMs",
    "mpim:read": "tell who is in a group DM",
    "reactions:write": "show that it is working where Slack has no status",
    "usergroups:read": "allow access by user group",
    "users:read": "tell members from guests and admins",
}
"""Maps each bot scope to its purpose, which `tactful doctor` prints if the scope is missing."""

BOT_EVENTS = (
    "agent_session_stopped",
    "app_home_opened",
    "app_mention",
    "app_uninstalled",
    "channel_deleted",
    "channel_shared",
    "channel_unshared",
    "file_deleted",
    "group_deleted",
    "member_joined_channel",
    "member_left_channel",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "subteam_created",
    "subteam_members_changed",
    "subteam_updated",
    "team_join",
    "tokens_revoked",
    "user_change",
)

SUGGESTED_PROMPTS = (
    {"title": "What do you know about me?", "message": "What do you know about me?"},
    {"title": "Pick up where we left off", "message": "What was I working on, and what is left to do?"},
    {"title": "Set a reminder", "message": "Remind me tomorrow at 9 to review my open tasks."},
    {"title": "Keep it short", "message": "From now on, keep your answers short."},
)

_DESCRIPTION = "An assistant on Claude that remembers you, and keeps what you say in private out of public channels."


def build_manifest(commands: tuple[CommandSpec, ...], *, public_url: str = "") -> dict[str, Any]:
    """Return the manifest: for HTTP and OAuth if `public_url` locates `tactful serve`, otherwise for Socket Mode."""
    base_url = public_url.rstrip("/")

    def build_url_field(field: str) -> dict[str, str]:
        return {field: base_url + EVENTS_PATH} if base_url else {}

    return {
        "display_information": {"name": "tactful", "description": _DESCRIPTION},
        "features": {
            "agent_view": {"agent_description": _DESCRIPTION, "suggested_prompts": list(SUGGESTED_PROMPTS)},
            "app_home": {
                "home_tab_enabled": True,
                "messages_tab_enabled": True,
                "messages_tab_read_only_enabled": False,
            },
            "bot_user": {"display_name": "tactful", "always_online": True},
            "slash_commands": [
                {
                    "command": f"/{command.name}",
                    "description": command.summary,
                    "usage_hint": " | ".join(subcommand.name for subcommand in command.subcommands),
                    "should_escape": True,
                    **build_url_field("url"),
                }
                for command in commands
            ],
        },
        "oauth_config": {
            "scopes": {"bot": list(SCOPES)},
            **({"redirect_urls": [base_url + REDIRECT_PATH]} if base_url else {}),
        },
        "settings": {
            "event_subscriptions": {"bot_events": list(BOT_EVENTS), **build_url_field("request_url")},
            "interactivity": {"is_enabled": True, **build_url_field("request_url")},
            "socket_mode_enabled": not base_url,
        },
    }


def build_manifest_json(commands: tuple[CommandSpec, ...], *, public_url: str = "") -> str:
    return json.dumps(build_manifest(commands, public_url=public_url), indent=2) + "\n"


def build_manifest_url(commands: tuple[CommandSpec, ...], *, public_url: str = "") -> str:
    """Return a URL that opens Slack's "create an app" page with the manifest filled in."""
    compact_json = json.dumps(build_manifest(commands, public_url=public_url), separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact_json, safe='')}"
