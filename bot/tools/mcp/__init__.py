"""Tools from the operator's MCP servers. Only `connection` and `tools` import the SDK, which is an optional extra."""
