"""Wraps the tools that an MCP server lists as `Tool` objects."""

import hashlib
import json
import re

from mcp import MCPError, types

from bot.llm.responses import Json
from bot.tools.definition import Tool, ToolContext, ToolError, ToolOutcomeUnknownError
from bot.tools.egress import PRIVATE_DATA_APPROVAL_REASON, has_private_context
from bot.tools.mcp.connection import McpConnection, McpConnectionLostError, McpServerUnavailableError

MAX_TOOL_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 2000
SIDE_EFFECT_APPROVAL_REASON = "This tool is not marked read-only, so it may change something."
_UNSUPPORTED_TOP_LEVEL_KEYWORDS = ("anyOf", "oneOf", "allOf", "$schema")
"""The Claude API rejects these at the top level of a schema. The MCP server still validates the arguments."""


def build_mcp_tools(connection: McpConnection) -> list[Tool]:
    return [_build_tool(connection, mcp_tool) for mcp_tool in connection.tools]


def build_tool_name(server_name: str, tool_name: str) -> str:
    """Return `SERVER__TOOL`, sanitized and with a hash suffix if the Claude API would not accept it as it is.

    The name does not depend on the other tools, so it is the same in every process and after any configuration change.
    """
    full_name = f"{server_name}__{tool_name}"
    sanitized_name = re.sub(r"[^a-zA-Z0-9_-]", "_", full_name)
    if sanitized_name == full_name and len(full_name) <= MAX_TOOL_NAME_CHARS:
        return full_name
    suffix = f"_{hashlib.blake2b(full_name.encode(), digest_size=4).hexdigest()}"
    return sanitized_name[: MAX_TOOL_NAME_CHARS - len(suffix)] + suffix


def _build_tool(connection: McpConnection, mcp_tool: types.Tool) -> Tool:
    is_read_only = bool(mcp_tool.annotations and mcp_tool.annotations.read_only_hint)

    def get_approval_reason(context: ToolContext, args: Json) -> str:
        reasons = (
            "" if is_read_only else SIDE_EFFECT_APPROVAL_REASON,
            PRIVATE_DATA_APPROVAL_REASON if args and has_private_context(context) else "",
        )
        return " ".join(filter(None, reasons))

    async def run(_: ToolContext, args: Json) -> str:
        try:
            result = await connection.call_tool(mcp_tool.name, args, is_read_only=is_read_only)
        except McpServerUnavailableError:
            raise ToolError(f"The {connection.name} server cannot be reached just now, so nothing was done.") from None
        except McpConnectionLostError:
            raise ToolOutcomeUnknownError from None
        except MCPError as error:
            raise ToolError(f"The {connection.name} server answered with an error: {error.message}") from None
        text = "\n".join(map(_render_content_block, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text

    schema = {key: value for key, value in mcp_tool.input_schema.items() if key not in _UNSUPPORTED_TOP_LEVEL_KEYWORDS}
    definition = {
        "name": build_tool_name(connection.name, mcp_tool.name),
        "description": (mcp_tool.description or mcp_tool.title or mcp_tool.name)[:MAX_DESCRIPTION_CHARS],
        "input_schema": schema | {"type": "object"},
    }
    return Tool(
        definition=definition,
        activity=f"Using {connection.name}",
        run=run,
        returns_untrusted_text=True,
        get_approval_reason=get_approval_reason,
        is_idempotent=is_read_only,
        is_external=True,
    )


def _render_content_block(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return f"[The {block.type} that was here cannot be shown.]"
