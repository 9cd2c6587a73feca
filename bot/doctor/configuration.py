"""Checks for misspelled or overridden settings, and for errors in the MCP configuration."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from shutil import which

from bot.app.composition import build_tool_registry
from bot.doctor.results import DiagnosticResult
from bot.errors import SetupError
from bot.settings import ENV_FILE, ENV_PREFIX, Settings, get_env_var_name, read_env_file

_SETTING_NAMES = [get_env_var_name(field) for field in Settings.model_fields]


def check_environment() -> Iterator[DiagnosticResult]:
    file_values = {name.upper(): value for name, value in read_env_file().items() if value}
    source_note = f" ({len(file_values)} read from {ENV_FILE})" if file_values else ""
    yield DiagnosticResult("ok", f"The settings are valid{source_note}.")
    # The environment also holds other programs' variables, so only names with the prefix are checked there.
    prefixed_names = {name for name, value in os.environ.items() if name.startswith(ENV_PREFIX) and value}
    for name in sorted((prefixed_names | file_values.keys()) - set(_SETTING_NAMES)):
        if suggestion := _suggest_setting_name(name):
            yield DiagnosticResult("warn", f"{name} is not a setting; did you mean {suggestion}?")
        elif name.startswith(ENV_PREFIX):
            yield DiagnosticResult("warn", f"{name} is not a setting; remove it, or look it up in docs/settings.md.")
    for name in _SETTING_NAMES:
        if name in file_values and os.environ.get(name, "") not in ("", file_values[name]):
            yield DiagnosticResult(
                "warn", f"{name} in the environment overrides the one in {ENV_FILE}; unset one of them."
            )


def _suggest_setting_name(name: str) -> str | None:
    """Return the setting most similar to `name`, if any. The prefix is ignored: it would make all names similar."""
    names_by_suffix = {setting_name.removeprefix(ENV_PREFIX): setting_name for setting_name in _SETTING_NAMES}
    matches = get_close_matches(name.removeprefix(ENV_PREFIX), names_by_suffix, n=1, cutoff=0.8)
    return names_by_suffix[matches[0]] if matches else None


def check_mcp_config(settings: Settings) -> Iterator[DiagnosticResult]:
    """Check the MCP file. No server is started, because starting one can have side effects."""
    try:
        connections = build_tool_registry(settings).mcp_connections
    except SetupError as error:
        yield DiagnosticResult("FAIL", str(error))
        return
    for name, connection in connections.items():
        config = connection.config
        if config.command and not config.cwd and not which(config.command, path=config.env.get("PATH")):
            yield DiagnosticResult(
                "FAIL", f"The command for MCP server {name} was not found; install it or use its full path."
            )
        else:
            yield DiagnosticResult("ok", f"MCP server {name} is configured; admins enable it with `/tactful mcp`.")
