"""A fake Discord on loopback that enforces the documented limits: REST API, gateway, interactions and CDN."""

from tests.fakes.discord.driver import DiscordDriver

__all__ = ["DiscordDriver"]
