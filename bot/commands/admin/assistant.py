"""The `/tactful` subcommands that control how the bot answers: its persona, its model and web search."""

from adapters.contract.components import (
    MAX_OPTIONS_PER_SELECT,
    Argument,
    Button,
    Modal,
    Panel,
    PanelRow,
    Select,
    SelectKind,
)
from bot.commands.admin.arguments import (
    MAX_IDS_PER_LIST,
    ON_OFF_ARGUMENT,
    apply_boolean_setting,
    format_ids,
    get_settings,
    select_displayed_ids,
    set_settings_fields,
    update_settings,
    validate_id,
)
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.text import quote_input, split_first_word
from bot.spending.prices import Price
from bot.workspaces.settings import WorkspaceSettings

MAX_PERSONA_CHARS = 2000


@subcommand(
    "persona",
    "Set my tone and focus, everywhere or in one channel",
    Argument(
        "change",
        '"set" and a description, or "clear". Start with "in" and a channel to change only that one',
        "[in CHANNEL] set TEXT | clear",
    ),
)
async def set_persona(context: CommandContext) -> Panel:
    channel_id = ""
    action, persona = split_first_word(context.argument)
    if action == "in":
        typed_channel, remainder = split_first_word(persona)
        channel_id = validate_id(context, typed_channel, SelectKind.CHANNEL)
        action, persona = split_first_word(remainder)
    if not action:
        return _build_persona_panel(context, await get_settings(context), channel_id)

    if action != ("set" if persona else "clear"):
        raise UsageError(
            "Type `/tactful persona set TEXT` or `/tactful persona clear`, or `/tactful persona` for more."
        )
    if len(persona) > MAX_PERSONA_CHARS:
        raise UsageError(
            f"That persona has {len(persona):,} characters. Shorten it to at most {MAX_PERSONA_CHARS:,} and try again."
        )
    settings = await update_settings(context, lambda current: _replace_persona(current, channel_id, persona))
    return _build_persona_panel(context, settings, channel_id)


@subcommand(
    "model",
    "Choose the Claude model that answers",
    Argument("model", "A model's name. Leave this out to pick from a menu"),
)
async def set_model(context: CommandContext) -> Panel:
    defaults = context.deps.workspace_store.defaults
    if model := context.argument:
        if model not in defaults.models:
            raise UsageError(
                f"{quote_input(model)} is not available. Choose one of {format_ids(defaults.models)}, "
                "or ask whoever runs this bot to add it to `TACTFUL_OTHER_MODELS`."
            )
        # The default is stored as "", so that the workspace follows it when the operator changes it.
        await set_settings_fields(context, model="" if model == defaults.model else model)
    prices = context.deps.ledger.prices
    choices = tuple(
        (name, _format_model_label(name, prices.get_price(name))) for name in defaults.models[:MAX_OPTIONS_PER_SELECT]
    )
    current_model = defaults.resolve_model(await get_settings(context))
    return Panel(
        f"I answer with `{current_model}`. The menu shows each model's price per million tokens.",
        selects=(Select("Pick a model", "tactful model", SelectKind.CHOICE, choices),),
    )


@subcommand("search", "Turn web search on or off", ON_OFF_ARGUMENT)
async def set_web_search(context: CommandContext) -> Panel:
    if await apply_boolean_setting(context, "web_search"):
        text = "Web search is on. Searches count against the daily budgets."
        return Panel(text, buttons=(Button("Turn it off", "tactful search off"),))
    return Panel("Web search is off.", buttons=(Button("Turn it on", "tactful search on"),))


def _replace_persona(settings: WorkspaceSettings, channel_id: str, persona: str) -> WorkspaceSettings:
    """Return `settings` with `persona` for `channel_id`, or for the workspace if that is empty."""
    if not channel_id:
        return settings.with_changes(persona=persona)
    personas = {**settings.channel_personas, channel_id: persona}
    if not persona:
        del personas[channel_id]
    if len(personas) > MAX_IDS_PER_LIST:
        raise UsageError(f"At most {MAX_IDS_PER_LIST} channels can have a persona of their own. Clear one first.")
    return settings.with_changes(channel_personas=personas)


def _build_persona_panel(context: CommandContext, settings: WorkspaceSettings, channel_id: str) -> Panel:
    workspace_term = context.terms.workspace
    if channel_id:
        command_line = f"tactful persona in {channel_id}"
        persona = settings.channel_personas.get(channel_id, "")
        lines = [f"**Persona in** `{channel_id}`"]
        if not persona:
            lines.append(f"None of its own, so I use the {workspace_term}'s.")
    else:
        command_line = "tactful persona"
        persona = settings.persona
        lines = [f"**Persona for this {workspace_term}**"]
        if not persona:
            lines.append('None yet. A persona sets my tone and focus, such as "Be brief, and assume we use Python."')
        if settings.channel_personas:
            lines.append(f"Channels with their own: {format_ids(settings.channel_personas)}")
    lines.append(f"Change it with `/{command_line} set TEXT`.")

    edit_button = Button("Edit", command_line, opens_modal=True)
    clear_button = Button("Clear", f"{command_line} clear", is_danger=True)
    return Panel(
        "\n".join(lines),
        rows=(PanelRow(persona),) if persona else (),
        buttons=(edit_button, clear_button) if persona else (edit_button,),
        selects=(Select("Persona for one channel", "tactful persona in", SelectKind.CHANNEL),),
        modal=Modal("Persona", "How should I come across?", f"{command_line} set", persona),
        ids=(channel_id,) if channel_id else select_displayed_ids(settings.channel_personas),
    )


def _format_model_label(name: str, price: Price) -> str:
    return f"{name} (${price.input:.2f} input, ${price.output:.2f} output)"
