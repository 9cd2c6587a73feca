"""The capabilities of each platform, by name. Importing this module loads no platform SDK."""

from adapters.contract.capabilities import PlatformCapabilities
from adapters.discord import config as discord_config
from adapters.slack import config as slack_config
from adapters.terminal import config as terminal_config

_CAPABILITIES = {
    discord_config.PLATFORM: discord_config.CAPABILITIES,
    slack_config.PLATFORM: slack_config.CAPABILITIES,
    terminal_config.PLATFORM: terminal_config.CAPABILITIES,
}
_DEFAULT_CAPABILITIES = PlatformCapabilities()


def get_capabilities(platform: str) -> PlatformCapabilities:
    """Return the capabilities of `platform`, or the defaults if no adapter serves it, as for an imported owner."""
    return _CAPABILITIES.get(platform, _DEFAULT_CAPABILITIES)
