"""The Discord adapter. Nothing is imported here, so that `config` and `invite` load without discord.py."""
