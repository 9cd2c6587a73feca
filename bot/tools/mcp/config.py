"""Parses the `mcpServers` file, in the formats of Claude Desktop, Claude Code, Cursor and VS Code."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from bot.errors import SetupError

MAX_SERVER_NAME_CHARS = 24
"""A server name and a channel id must fit together in the id of a `/tactful mcp` button."""

_VARIABLE_PATTERN = re.compile(r"\$\{(?:env:)?(?P<name>[^}:]+(?::[^}-][^}]*)?)(?::-(?P<default>[^}]*))?\}")
"""Matches `${NAME}`, `${env:NAME}` and `${NAME:-default}`."""
_ESCAPE_PATTERN = re.compile(r"""\\(?:["'\\/bfnrtu\n]|(?P<unknown>.))""")


class McpServerConfig(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """One server's entry. Unknown fields are ignored. Any value may be a secret, so never log or display one."""

    type: str = Field("", validation_alias=AliasChoices("type", "transport"))
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: Mapping[str, str] = {}


def read_server_configs(path: Path, variables: Mapping[str, str | None]) -> dict[str, McpServerConfig]:
    """Return the enabled servers in the file at `path`, sorted by normalized name. Raises `SetupError`.

    `variables` supplies the values of the `${NAME}` references.
    """
    document = _read_document(path)
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise SetupError(f'{path} lists no MCP servers; write it as {{"mcpServers": {{"NAME": {{"command": …}}}}}}.')
    servers: dict[str, McpServerConfig] = {}
    for raw_name, entry in entries.items():
        if isinstance(entry, dict) and (entry.get("disabled") is True or entry.get("enabled") is False):
            continue
        name = re.sub(r"[^a-z0-9]+", "-", raw_name.lower()).strip("-")[:MAX_SERVER_NAME_CHARS]
        try:
            if not name or name in servers:
                raise ValueError(f"needs a name of its own in up to {MAX_SERVER_NAME_CHARS} Latin letters; rename it")
            servers[name] = _parse_server_config(entry, variables)
        except ValueError as error:
            raise SetupError(f"The MCP server {raw_name[:60]!r} in {path} {error}.") from None
    return dict(sorted(servers.items()))


def _read_document(path: Path) -> object:
    """Parse the file at `path` as JSON5, since editors allow comments and trailing commas in it."""
    import json5  # Slow to import, and only needed if there is an MCP file.

    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path} cannot be read ({error.strerror}); correct TACTFUL_MCP_CONFIG.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    document, syntax_error, offset = json5.parse(text)
    if syntax_error:
        # The parser's message is not shown, because it quotes the file, which may hold secrets.
        column = offset - text.rfind("\n", 0, offset)
        raise SetupError(
            f"Line {_get_line_number(text, offset)} of {path} is not JSON (syntax error at column {column}); "
            "correct it."
        )
    # JSON5 drops the backslash of an unknown escape, as in "C:\Users". In a comment, doubling it has no effect.
    for escape in _ESCAPE_PATTERN.finditer(text):
        if escape["unknown"] and json5.parse(f"{text[: escape.start()]}\\{text[escape.start() :]}")[0] != document:
            line_number = _get_line_number(text, escape.start())
            raise SetupError(f"Line {line_number} of {path} has a single backslash in a string; write it as \\\\.")
    return document


def _get_line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _parse_server_config(entry: object, variables: Mapping[str, str | None]) -> McpServerConfig:
    """Validate `entry`. Raises `ValueError` with a message that continues "The MCP server NAME in PATH"."""
    if not isinstance(entry, dict):
        raise ValueError("is not an object; give it a command or a url in braces")
    try:
        server = McpServerConfig.model_validate(_expand_variables(entry, variables))
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
        field = ".".join(map(str, detail["loc"]))
        raise ValueError(f"has a wrong {field} ({detail['msg'].replace('tuple', 'list')}); correct it") from None
    if server.type.lower() in ("sse", "ws", "websocket"):
        raise ValueError(f"uses {server.type}; give its streamable HTTP address, or disable it")
    if bool(server.command) == bool(server.url):
        raise ValueError("needs either a command or a url; give it one of them")
    if server.url and not re.fullmatch(r"https?://\S+", server.url):
        raise ValueError("has a wrong url; start it with https:// or http://")
    if not all(text.isascii() and text.isprintable() for header in server.headers.items() for text in header):
        raise ValueError("has a header with a line break or a typographic character; remove it")
    return server


def _expand_variables(value: Any, variables: Mapping[str, str | None]) -> Any:
    """Return `value` with variables and a leading `~/` expanded, booleans as strings, and null fields removed."""

    def get_variable(match: re.Match[str]) -> str:
        replacement = variables.get(match["name"]) or match["default"]
        if replacement is None:
            raise ValueError(f"needs the variable {match['name']}; set it in the environment or .env")
        return replacement

    match value:
        case dict():
            return {name: _expand_variables(item, variables) for name, item in value.items() if item is not None}
        case list():
            return [_expand_variables(item, variables) for item in value]
        case bool():
            return json.dumps(value)
        case str():
            text = _VARIABLE_PATTERN.sub(get_variable, value)
            # `Path.expanduser` would drop a trailing slash.
            return os.path.expanduser(text) if text.startswith("~/") else text  # noqa: PTH111
    return value
