"""The built-in tools, one module per subject. `bot.tools.registry.BUILTIN_TOOLS` lists them."""
