"""A small MCP server built on the SDK. As a script it uses stdio, and `serve_mcp` runs it over streamable HTTP.

Each `read` or `write` call appends a line to a log in the server's directory, then blocks for as long as that directory
has a file named `TEXT.hold`, where TEXT is the call's `text` argument.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

CALL_LOG_FILE_NAME = "calls.log"
READ_ONLY_ANNOTATIONS = types.ToolAnnotations(read_only_hint=True)


def build_mcp_server(directory):
    server = MCPServer("desk", log_level="CRITICAL")

    async def record_call(name, text):
        with (directory / CALL_LOG_FILE_NAME).open("a") as call_log:
            call_log.write(f"{name} {text}\n")
        while (directory / f"{text[:50]}.hold").exists():  # noqa: ASYNC110 - released by another process
            await asyncio.sleep(0.01)

    @server.tool(name="read", annotations=READ_ONLY_ANNOTATIONS)
    async def read_item(text: str, times: int = 1) -> str:
        """Look something up."""
        await record_call("read", text)
        return "".join(f"found {text} #{number}\n" for number in range(times))

    @server.tool(name="write")
    async def write_ticket(text: str) -> str:
        """File a ticket."""
        await record_call("write", text)
        return "filed"

    @server.tool(name="about.me", annotations=READ_ONLY_ANNOTATIONS)
    def describe_process(context: Context) -> str:
        request = context.request_context.request
        return json.dumps({"pid": os.getpid(), "env": dict(os.environ)} if request is None else dict(request.headers))

    @server.tool(name="fail", annotations=READ_ONLY_ANNOTATIONS)
    def return_error() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="internal error")], is_error=True)

    return server


def read_call_log(directory):
    path = directory / CALL_LOG_FILE_NAME
    return path.read_text().splitlines() if path.exists() else []


def make_stdio_config(directory):
    return {"command": sys.executable, "args": [__file__, str(directory)]}


def write_mcp_config(directory, **servers):
    path = directory / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


@asynccontextmanager
async def serve_mcp(directory, port=0):
    """Run the server on loopback and yield its URL."""
    app = build_mcp_server(directory).streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="critical", timeout_graceful_shutdown=0.1))
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await server_task


if __name__ == "__main__":
    build_mcp_server(Path(sys.argv[1])).run()
