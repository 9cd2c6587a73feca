"""`/tactful show`, and the list of admin subcommands.

Every control in their panels sets a value and none toggles one, so a repeated click is harmless.
"""

from adapters.contract.components import Panel, PanelRow, Select, SelectKind
from bot.commands.admin import access, assistant, mcp, pins, retention, spending
from bot.commands.admin.arguments import get_settings
from bot.commands.definition import CommandContext, subcommand
from bot.formatting import format_count
from bot.spending.report import format_dollars
from bot.workspaces.settings import WorkspaceSettings


@subcommand("show", "See all settings")
async def show_settings(context: CommandContext) -> Panel:
    settings = await get_settings(context)
    defaults, terms = context.deps.workspace_store.defaults, context.terms
    caps = defaults.resolve_caps(settings)
    retention_days = defaults.resolve_retention(settings).max_ttl.days
    sections = {
        "Who I answer": {
            "People": _describe_allowed_users(settings, terms.role),
            "Guests": "yes" if settings.serves_guests else "no",
            "Blocked": _format_user_count(len(settings.blocked)) if settings.blocked else "nobody",
            "Channels": f"only the {len(settings.channels)} listed, and DMs" if settings.channels else "all",
        },
        "How I answer": {
            "Persona": _describe_personas(settings),
            "Model": defaults.resolve_model(settings),
            "Web search": "on" if settings.web_search else "off",
        },
        "Limits": {
            "Daily budget": (
                f"{format_dollars(caps.member)} for each member, "
                f"{format_dollars(caps.workspace)} for the whole {terms.workspace}"
            ),
            "Memory": f"kept for up to {format_count(retention_days, 'day')}",
        },
    }
    status = "paused, so I answer nobody" if settings.is_paused else "answering"
    return Panel(
        f"**Settings for this {terms.workspace}**\nStatus: {status}",
        rows=tuple(
            PanelRow("\n".join(f"{label}: {value}" for label, value in values.items()), heading=heading)
            for heading, values in sections.items()
        ),
        selects=(_build_subcommand_select(context, settings),),
    )


ADMIN_SUBCOMMANDS = (
    show_settings,
    spending.show_usage,
    access.edit_allowed_channels,
    access.edit_allowed_users,
    access.edit_allowed_roles,
    access.edit_blocked_users,
    access.set_guest_access,
    access.pause_workspace,
    access.resume_workspace,
    access.set_everyone_role,
    assistant.set_persona,
    assistant.set_model,
    assistant.set_web_search,
    mcp.configure_mcp_servers,
    pins.pin_entry,
    pins.unpin_entry,
    spending.set_daily_cap,
    retention.set_retention,
)


def _build_subcommand_select(context: CommandContext, settings: WorkspaceSettings) -> Select:
    """Return a select of the subcommands that apply to this platform and these `settings`."""
    hidden_handlers = [show_settings, access.pause_workspace if settings.is_paused else access.resume_workspace]
    hidden_handlers += (pins.pin_entry, pins.unpin_entry)  # Their buttons are beside the entries.
    if not context.capabilities.supports_everyone_role:
        hidden_handlers.append(access.set_everyone_role)
    if not context.deps.workspace_store.defaults.mcp_servers:
        hidden_handlers.append(mcp.configure_mcp_servers)
    choices = tuple(
        (handler.spec.name, handler.spec.summary) for handler in ADMIN_SUBCOMMANDS if handler not in hidden_handlers
    )
    return Select("What would you like to do?", "tactful", SelectKind.CHOICE, choices)


def _describe_allowed_users(settings: WorkspaceSettings, role_term: str) -> str:
    groups = []
    if settings.people:
        groups.append(_format_user_count(len(settings.people)))
    if settings.roles:
        groups.append(format_count(len(settings.roles), role_term))
    return f"admins, plus {' and '.join(groups)}" if groups else "all full members"


def _describe_personas(settings: WorkspaceSettings) -> str:
    description = "set" if settings.persona else "none"
    if settings.channel_personas:
        description += f", with a separate one in {format_count(len(settings.channel_personas), 'channel')}"
    return description


def _format_user_count(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"
