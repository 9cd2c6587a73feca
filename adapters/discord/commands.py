"""Registers the command table as slash commands."""

from typing import Any

import discord
import structlog

from adapters.contract.components import Argument, CommandSpec, Subcommand
from adapters.contract.protocols import PlatformError
from adapters.discord.client import DiscordClient
from adapters.discord.errors import map_errors
from adapters.discord.markup import truncate_text

log = structlog.get_logger()

# Enum values and limits of Discord's application command API.
_COMMAND_TYPE_CHAT_INPUT = 1
_OPTION_TYPE_SUBCOMMAND = 1
_OPTION_TYPE_STRING = 3
_CONTEXT_GUILD = 0
_CONTEXT_BOT_DM = 1
_INTEGRATION_GUILD_INSTALL = 0
_MAX_DESCRIPTION_CHARS = 100

_COMPARED_FIELDS = ("type", "name", "description", "required", "contexts", "default_member_permissions")


async def sync_commands(client: DiscordClient, commands: tuple[CommandSpec, ...]) -> None:
    """Register `commands` if they differ from the registered ones. On failure, log it and leave those in place.

    The comparison comes first because Discord limits how often commands may be written.
    """
    assert client.application_id
    payloads: list[Any] = [_build_command_payload(command) for command in commands]
    try:
        with map_errors("register the slash commands"):
            registered = await client.http.get_global_commands(client.application_id)
            if _normalize_commands(registered) != _normalize_commands(payloads):
                await client.http.bulk_upsert_global_commands(client.application_id, payloads)
                log.info("slash_commands_registered", count=len(payloads))
    except PlatformError as error:
        log.warning("slash_command_registration_failed", reason=str(error), fix="Restart later to try again.")


def _build_command_payload(command: CommandSpec) -> dict[str, Any]:
    admin_permissions = str(discord.Permissions(manage_guild=True).value)
    return {
        "type": _COMMAND_TYPE_CHAT_INPUT,
        "name": command.name,
        "description": truncate_text(command.summary, _MAX_DESCRIPTION_CHARS),
        "options": [_build_subcommand_payload(subcommand) for subcommand in command.subcommands],
        "integration_types": [_INTEGRATION_GUILD_INSTALL],
        # A DM belongs to no server, so there is nothing to administer in one.
        "contexts": [_CONTEXT_GUILD] if command.is_admin_only else [_CONTEXT_GUILD, _CONTEXT_BOT_DM],
        "default_member_permissions": admin_permissions if command.is_admin_only else None,
    }


def _build_subcommand_payload(subcommand: Subcommand) -> dict[str, Any]:
    return {
        "type": _OPTION_TYPE_SUBCOMMAND,
        "name": subcommand.name,
        "description": truncate_text(subcommand.summary, _MAX_DESCRIPTION_CHARS),
        "options": [_build_argument_payload(subcommand.argument)] if subcommand.argument else [],
    }


def _build_argument_payload(argument: Argument) -> dict[str, Any]:
    return {
        "type": _OPTION_TYPE_STRING,
        "name": argument.name,
        "description": truncate_text(argument.description, _MAX_DESCRIPTION_CHARS),
        "required": argument.is_required,
    }


def _normalize_commands(payloads: list[Any]) -> dict[str, Any]:
    return {payload["name"]: _normalize_payload(payload) for payload in payloads}


def _normalize_payload(payload: Any) -> tuple[Any, ...]:
    """Return a comparable form of a command or option. Discord adds its own fields, and omits false or empty ones."""
    fields = [payload.get(name) or None for name in _COMPARED_FIELDS]
    options = [_normalize_payload(option) for option in payload.get("options") or []]
    return fields, options
