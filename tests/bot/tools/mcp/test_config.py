"""Parsing of the `mcpServers` file."""

from pathlib import Path

import pytest

from bot.app.composition import build_tool_registry
from bot.errors import SetupError
from bot.settings import Settings
from bot.tools import registry
from bot.tools.mcp.config import read_server_configs
from tests.fakes.mcp_server import write_mcp_config


def test_config_accepts_comments_trailing_commas_and_variables(tmp_path):
    (path := tmp_path / "mcp.json").write_text(
        """{ // From VS Code
          "servers": {
            "My Files": {"type": "stdio", "command": "npx", "args": ["-y", "~/notes", "a,]", 8,], "autoApprove": [],
                         "env": {"PORT": 80, "DEBUG": true, "KEY": "${env:KEY}", "MODE": "${MODE:-ro}", "NO": null}},
            /* "gone": {}, */
            "off": {"disabled": true, "url": "${UNSET}"},
            "api": {"serverUrl": "https://mcp.example//v1", "headers": {"Authorization": "Bearer ${KEY}"}},
          },
        }""",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    servers = read_server_configs(path, {"KEY": 'k"1'})
    assert list(servers) == ["api", "my-files"]
    assert (servers["api"].url, servers["api"].headers) == ("https://mcp.example//v1", {"Authorization": 'Bearer k"1'})
    assert servers["my-files"].args == ("-y", f"{Path.home()}/notes", "a,]", "8")
    assert servers["my-files"].env == {"PORT": "80", "DEBUG": "true", "KEY": 'k"1', "MODE": "ro"}


def test_config_accepts_escaped_backslashes_and_backslashes_in_comments(tmp_path):
    (path := tmp_path / "mcp.json").write_text(r"""{"mcpServers": {"a": {"command": "C:\\Users\\a\"b"}}} // C:\Users""")
    assert read_server_configs(path, {})["a"].command == r'C:\Users\a"b'


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (None, "cannot be read"),
        (b"\xff\xfe{\0", "not UTF-8"),
        (b'/*\n*/{"mcpServers":\n hunter2}', "Line 3"),
        (b"", "Line 1"),
        (b'{\r\n"mcpServers": {\r\n', "Line 3"),
        (b'// C:\\Users\n{"mcpServers": {"a": {"command": "C:\\Users\\hunter2"}}}', "Line 2 .* single backslash"),
        (b"[]", "lists no MCP servers"),
        (b'{"mcpServers": {"a": "hunter2"}}', "not an object"),
        (b'{"mcpServers": {"a": {}}}', "either a command or a url"),
        (b'{"mcpServers": {"a": {"command": "x", "args": "hunter2"}}}', "wrong args"),
        (b'{"mcpServers": {"a": {"url": "hunter2"}}}', "wrong url"),
        (b'{"mcpServers": {"a": {"url": "http://a.example", "headers": {"k": "hunter2\\n"}}}}', "header"),
        (b'{"mcpServers": {"a": {"type": "sse", "url": "https://a.example/hunter2"}}}', "streamable HTTP"),
        (b'{"mcpServers": {"a": {"command": "${input:token}"}}}', "needs the variable input:token"),
        (b'{"mcpServers": {"a b": {"command": "x"}, "A_B": {"command": "x"}}}', "name of its own"),
    ],
)
def test_config_error_names_problem_without_quoting_values(tmp_path, content, expected_error):
    if content is not None:
        (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(SetupError, match=expected_error) as raised:
        read_server_configs(tmp_path / "mcp.json", {})
    assert "hunter2" not in str(raised.value)


def test_config_without_sdk_gives_install_instructions(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match="pip install"):
        build_tool_registry(Settings(mcp_config=write_mcp_config(tmp_path, desk={"command": "true"})))
