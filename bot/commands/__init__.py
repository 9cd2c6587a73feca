"""Slash commands. Each subcommand is declared beside its handler, and `registry` lists them all.

To add a subcommand, decorate an async function with `definition.subcommand`. Then list it in `registry._COMMAND_GROUPS`
for `/memory`, or in `admin.overview.ADMIN_SUBCOMMANDS` for `/tactful`. CONTRIBUTING.md has an example.
"""
