"""`/tactful mcp`, which controls where the tools of each MCP server are available."""

from collections.abc import Sequence

from adapters.contract.components import MAX_OPTIONS_PER_SELECT, Argument, Button, Panel, Select, SelectKind
from bot.commands.admin.arguments import (
    apply_list_edit,
    format_ids,
    get_settings,
    select_displayed_ids,
    update_settings,
    validate_id,
)
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.text import quote_input, split_first_word
from bot.formatting import format_count
from bot.workspaces.settings import MCP_SCOPE_DMS, MCP_SCOPE_EVERYWHERE, WorkspaceSettings

_SCOPE_LABELS = {MCP_SCOPE_DMS: "in DMs", MCP_SCOPE_EVERYWHERE: "everywhere"}
"""The scopes that are not channel ids."""


@subcommand(
    "mcp",
    "Choose where I can use each MCP server's tools",
    Argument(
        "change",
        'An MCP server, "add" or "remove", then a channel, "dms" or "everywhere". Leave this out for a menu',
        "NAME add WHERE | NAME remove WHERE",
    ),
)
async def configure_mcp_servers(context: CommandContext) -> Panel:
    server_names = context.deps.workspace_store.defaults.mcp_servers
    if not server_names:
        raise UsageError("No MCP servers are set up. Whoever runs this bot can add them with `TACTFUL_MCP_CONFIG`.")
    server_name, change = split_first_word(context.argument)
    if not server_name:
        return _build_server_list_panel(await get_settings(context), server_names[:MAX_OPTIONS_PER_SELECT])
    if server_name not in server_names:
        raise UsageError(
            f"No MCP server is called {quote_input(server_name)}. Choose one of {format_ids(server_names)}."
        )
    if change:
        await _edit_scopes(context, server_name, change)
    return _build_server_panel(await get_settings(context), server_name)


async def _edit_scopes(context: CommandContext, server_name: str, change: str) -> None:
    action, scope = split_first_word(change)
    if action not in ("add", "remove"):
        raise UsageError(
            f"I don't understand {quote_input(action)}. "
            f"Type `add` or `remove`, then a channel, `{MCP_SCOPE_DMS}` or `{MCP_SCOPE_EVERYWHERE}`."
        )
    if scope not in _SCOPE_LABELS:
        scope = validate_id(context, scope, SelectKind.CHANNEL)

    def edit_scopes(settings: WorkspaceSettings) -> WorkspaceSettings:
        scopes = apply_list_edit(_get_scopes(settings, server_name), action, scope)
        return settings.with_changes(mcp_places={**settings.mcp_places, server_name: scopes})

    await update_settings(context, edit_scopes)


def _build_server_list_panel(settings: WorkspaceSettings, server_names: Sequence[str]) -> Panel:
    lines = ["**Where MCP servers are available**"]
    for name in server_names:
        scopes = _get_scopes(settings, name)
        channel_count = len(_get_channel_ids(scopes))
        lines.append(f"`{name}`: {_describe_scopes(scopes, format_count(channel_count, 'channel'))}")
    choices = tuple((name, name) for name in server_names)
    return Panel("\n".join(lines), selects=(Select("Pick an MCP server", "tactful mcp", SelectKind.CHOICE, choices),))


def _build_server_panel(settings: WorkspaceSettings, server_name: str) -> Panel:
    command_line = f"tactful mcp {server_name}"
    scopes = _get_scopes(settings, server_name)
    channel_ids = _get_channel_ids(scopes)
    return Panel(
        f"`{server_name}` **is available:** {_describe_scopes(scopes, format_ids(channel_ids))}\n"
        "Anyone that I answer there can use its tools.",
        selects=(
            Select("Add a channel", f"{command_line} add", SelectKind.CHANNEL),
            Select("Remove a channel", f"{command_line} remove", SelectKind.CHANNEL),
        ),
        buttons=tuple(
            Button(f"Stop allowing {label}", f"{command_line} remove {scope}")
            if scope in scopes
            else Button(f"Allow {label}", f"{command_line} add {scope}")
            for scope, label in _SCOPE_LABELS.items()
        ),
        ids=select_displayed_ids(channel_ids),
    )


def _get_scopes(settings: WorkspaceSettings, server_name: str) -> frozenset[str]:
    return settings.mcp_places.get(server_name, frozenset())


def _get_channel_ids(scopes: frozenset[str]) -> frozenset[str]:
    return scopes.difference(_SCOPE_LABELS)


def _describe_scopes(scopes: frozenset[str], channels_text: str) -> str:
    """Return `scopes` in words, with `channels_text` in place of any channel ids."""
    labels = [label for scope, label in _SCOPE_LABELS.items() if scope in scopes]
    if _get_channel_ids(scopes):
        labels.append(f"in {channels_text}")
    return ", ".join(labels) or "nowhere"
