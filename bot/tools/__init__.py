"""The tools that Claude can call while it answers a message.

To add a built-in tool:

1. In a module of `builtin/`, write a pydantic model of its arguments and an async function decorated with
   `definition.tool`. `builtin/conversation.py` has the shortest examples.
2. Add it to `registry.BUILTIN_TOOLS`.
3. Update the prompt snapshots, as `tests/bot/context/test_prompt_snapshot.py` describes.

A tool gets the request, the user and the stores from its `ToolContext`. If it needs another store, add a field to
`definition.ToolDependencies`. If it sends data to a third party, give it a `get_approval_reason` that uses `egress`.

A tool may import `definition`, `egress`, `offers`, `paging` and `citations` from this package, `memory`,
`adapters.contract`, and the packages below `tools` in the "bot layers" contract in pyproject.toml, such as
`bot.context` and `bot.llm`. It may not import another tool, `registry`, `approvals`, `bot.agent`, `bot.settings`,
`bot.inbox` or `bot.jobs.payloads`.
"""
