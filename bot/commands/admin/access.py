"""The `/tactful` subcommands that control whom the bot answers, and where."""

from dataclasses import dataclass

from adapters.contract.components import Argument, Button, Panel, Select, SelectKind
from bot.commands.admin.arguments import (
    ON_OFF_ARGUMENT,
    apply_boolean_setting,
    apply_list_edit,
    format_ids,
    get_select_noun,
    get_settings,
    select_displayed_ids,
    set_settings_fields,
    update_settings,
    validate_id,
)
from bot.commands.definition import CommandContext, SubcommandHandler, UsageError, subcommand
from bot.commands.text import split_first_word
from bot.workspaces.settings import WorkspaceSettings

_ALLOWLIST_DESCRIPTION = "If any people or {role}s are listed, I answer only them and admins."


@dataclass(frozen=True, slots=True, kw_only=True)
class _IdListEditor:
    """A subcommand that shows one list of ids in the settings, and edits it with the platform's own selects."""

    name: str
    summary: str
    field_name: str
    kind: SelectKind
    title: str
    description: str
    """In this and in `title`, `{role}` stands for the platform's word for a role."""
    add_label: str = "Allow"
    remove_label: str = "Remove"

    def build_handler(self) -> SubcommandHandler:
        argument = Argument(
            "change",
            f'"add" or "remove" and a {self.kind}, or "clear". Leave this out to pick from a menu',
            f"add {self.kind.upper()} | remove {self.kind.upper()} | clear",
        )
        return subcommand(self.name, self.summary, argument)(self._run)

    async def _run(self, context: CommandContext) -> Panel:
        settings = await (self._apply_edit(context) if context.argument else get_settings(context))
        ids: frozenset[str] = getattr(settings, self.field_name)
        command_line = f"tactful {self.name}"
        noun = get_select_noun(context, self.kind)
        add_select = Select(f"{self.add_label} a {noun}", f"{command_line} add", self.kind)
        remove_select = Select(f"{self.remove_label} a {noun}", f"{command_line} remove", self.kind)
        title = self.title.format(role=context.terms.role)
        description = self.description.format(role=context.terms.role)
        return Panel(
            f"**{title}:** {format_ids(ids) or 'none listed'}\n{description}",
            selects=(add_select, remove_select) if ids else (add_select,),
            buttons=(Button("Empty the list", f"{command_line} clear", is_danger=True),) if ids else (),
            ids=select_displayed_ids(ids),
        )

    async def _apply_edit(self, context: CommandContext) -> WorkspaceSettings:
        action, target = split_first_word(context.argument)
        if action == "clear" and not target:
            return await set_settings_fields(context, **{self.field_name: frozenset()})
        if action not in ("add", "remove"):
            # A mention alone adds, so that `/tactful block @ana` blocks her.
            action, target = "add", context.argument
        target_id = validate_id(context, target, self.kind)

        def edit_list(settings: WorkspaceSettings) -> WorkspaceSettings:
            ids = apply_list_edit(getattr(settings, self.field_name), action, target_id)
            return settings.with_changes(**{self.field_name: ids})

        return await update_settings(context, edit_list)


edit_allowed_channels = _IdListEditor(
    name="channels",
    summary="Choose the channels that I answer in",
    field_name="channels",
    kind=SelectKind.CHANNEL,
    title="Allowed channels",
    description="If any are listed, I answer only in those channels, their threads and DMs.",
).build_handler()

edit_allowed_users = _IdListEditor(
    name="people",
    summary="Choose the people that I answer",
    field_name="people",
    kind=SelectKind.USER,
    title="Allowed people",
    description=_ALLOWLIST_DESCRIPTION,
).build_handler()

edit_allowed_roles = _IdListEditor(
    name="roles",
    summary="Choose who I answer by role or group",
    field_name="roles",
    kind=SelectKind.ROLE,
    title="Allowed {role}s",
    description=_ALLOWLIST_DESCRIPTION,
).build_handler()

edit_blocked_users = _IdListEditor(
    name="block",
    summary="Block or unblock a person",
    field_name="blocked",
    kind=SelectKind.USER,
    title="Blocked people",
    description="I don't answer them. They can still see and erase their own memory.",
    add_label="Block",
    remove_label="Unblock",
).build_handler()


@subcommand("guests", "Choose whether I answer guests and people from other organizations", ON_OFF_ARGUMENT)
async def set_guest_access(context: CommandContext) -> Panel:
    if await apply_boolean_setting(context, "serves_guests"):
        return Panel(
            "I answer guests and people from other organizations. "
            f"That counts against this {context.terms.workspace}'s daily budget.",
            buttons=(Button("Answer only full members", "tactful guests off"),),
        )
    return Panel("I answer only full members.", buttons=(Button("Answer guests too", "tactful guests on"),))


@subcommand("pause", "Stop answering anyone here, without erasing anything")
async def pause_workspace(context: CommandContext) -> Panel:
    await set_settings_fields(context, is_paused=True)
    return Panel(
        f"I am paused for everyone in this {context.terms.workspace}. Nothing is erased, and `/memory` still works.",
        buttons=(Button("Resume", "tactful resume"),),
    )


@subcommand("resume", "Start answering again after a pause")
async def resume_workspace(context: CommandContext) -> Panel:
    await set_settings_fields(context, is_paused=False)
    return Panel("I am answering again.")


@subcommand(
    "everyone",
    "Choose the Discord role that all verified members have",
    Argument("role", 'A role, or "clear". Leave this out to pick from a menu', "ROLE | clear"),
)
async def set_everyone_role(context: CommandContext) -> Panel:
    if not context.capabilities.supports_everyone_role:
        raise UsageError("This setting is only for Discord servers. `/tactful` shows the settings that apply here.")
    if context.argument:
        role_id = "" if context.argument == "clear" else validate_id(context, context.argument, SelectKind.ROLE)
        await set_settings_fields(context, everyone_role=role_id)
    role_id = (await get_settings(context)).everyone_role
    return Panel(
        f"**The role that counts as everyone:** {f'`{role_id}`' if role_id else 'none'}\n"
        "Pick one if new members must get a role before they can see your channels. I then treat the channels that "
        "it can read as public: what a member tells me there can come up when I answer them in other channels.",
        selects=(Select("Pick the role", "tactful everyone", SelectKind.ROLE),),
        buttons=(Button("Use no role", "tactful everyone clear"),) if role_id else (),
        ids=(role_id,) if role_id else (),
    )
