"""Discord's capabilities and connection settings. This module imports no SDK."""

from dataclasses import dataclass, field

from adapters.contract.capabilities import PlatformCapabilities, PlatformTerms

PLATFORM = "discord"
CAPABILITIES = PlatformCapabilities(
    has_global_user_ids=True,
    # A deletion event does not say whether its message was in a thread, so the turn id cannot include the channel.
    has_global_message_ids=True,
    supports_everyone_role=True,
    terms=PlatformTerms(workspace="server", guests="unverified members"),
)


@dataclass(frozen=True, slots=True)
class DiscordConfig:
    token: str = field(repr=False)
    api_url: str | None = None
    """Overrides https://discord.com/api/v10. Attachments may then be downloaded from this origin too."""
    gateway_url: str | None = None
    servers: tuple[str, ...] = ()
    """Ids of servers to serve, besides those that the application's owner is in."""
    shard_count: int | None = None
    """Defaults to the count that Discord recommends."""
    shard_ids: tuple[int, ...] = ()
    """The shards that this process connects. Defaults to all of them."""
