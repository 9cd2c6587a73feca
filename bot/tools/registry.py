"""The table of built-in tools, and the selection of built-in and MCP tools for one request."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from bot.context.room import RoomContext
from bot.errors import SetupError
from bot.tools.builtin import conversation, forget, remember, reminders, search_memory, web_search
from bot.tools.definition import Tool
from bot.tools.mcp.config import McpServerConfig
from bot.workspaces.settings import WorkspaceSettings

if TYPE_CHECKING:
    from bot.tools.mcp.connection import McpConnection

BUILTIN_TOOLS: tuple[Tool, ...] = (
    remember.remember_fact,
    forget.forget_record,
    search_memory.search_memory,
    reminders.set_reminder,
    conversation.leave_thread,
    conversation.read_result,
    web_search.search_web,
)
"""Every built-in tool, in the order sent to Claude. The docstring of `bot.tools` describes how to add one."""

MCP_SDK_MISSING_MESSAGE = (
    "TACTFUL_MCP_CONFIG lists MCP servers, but their SDK is not installed; "
    f"run {sys.executable} -m pip install 'mcp>=2.4,<3'."
)


class ToolRegistry:
    def __init__(self, mcp_configs: Mapping[str, McpServerConfig]) -> None:
        """Prepare a connection for each of `mcp_configs`. Raises `SetupError` if that needs the missing MCP SDK."""
        self.mcp_connections: dict[str, McpConnection] = {}
        if not mcp_configs:
            return
        if find_spec("mcp") is None:
            raise SetupError(MCP_SDK_MISSING_MESSAGE)
        from bot.tools.mcp import connection  # Imports the SDK, which is optional.

        self.mcp_connections = {name: connection.McpConnection(name, config) for name, config in mcp_configs.items()}

    async def maintain_connections(self) -> None:
        """Keep every MCP server connected until cancelled."""
        async with asyncio.TaskGroup() as group:
            for connection in self.mcp_connections.values():
                group.create_task(connection.maintain_connection())

    async def select_tools(self, room_context: RoomContext, settings: WorkspaceSettings) -> Sequence[Tool]:
        """Return the tools that `settings` enables in the room.

        The result must not depend on the message, because any change to the tool list invalidates the prompt cache.
        """
        tools = [tool for tool in BUILTIN_TOOLS if tool.is_enabled(settings)]
        enabled_servers = settings.get_enabled_mcp_servers(room_context.channel_ref, room_context.room)
        for name in sorted(enabled_servers & self.mcp_connections.keys()):
            from bot.tools.mcp.tools import build_mcp_tools  # Imports the SDK, which is optional.

            connection = self.mcp_connections[name]
            await connection.wait_for_startup()
            tools += build_mcp_tools(connection)
        return tools
