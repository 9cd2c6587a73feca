"""Constructs the adapters that the settings configure. A platform's SDK is imported only if that platform is used."""

from collections.abc import Callable, Sequence
from functools import partial

from pydantic import SecretStr
from redis.asyncio import Redis

from adapters.contract.protocols import Adapter
from adapters.discord.config import DiscordConfig
from adapters.slack.config import SlackConfig
from bot.commands.registry import COMMANDS
from bot.errors import SetupError
from bot.platform_state.heartbeats import HeartbeatStore
from bot.settings import Settings

type AdapterFactory = Callable[[Settings, Redis, HeartbeatStore], Sequence[Adapter]]


def build_slack_config(settings: Settings) -> SlackConfig | None:
    """Return the Slack config, or None if no credential is set. The adapter reports an incomplete config."""
    config = SlackConfig(
        bot_token=_reveal_secret(settings.slack_bot_token),
        app_token=_reveal_secret(settings.slack_app_token),
        signing_secret=_reveal_secret(settings.slack_signing_secret),
        api_url=settings.slack_api_url or SlackConfig().api_url,
        client_id=settings.slack_client_id or "",
        client_secret=_reveal_secret(settings.slack_client_secret),
        workspaces=settings.slack_workspaces,
    )
    credentials = (config.bot_token, config.app_token, config.signing_secret, config.client_id, config.client_secret)
    return config if any(credentials) else None


def build_discord_config(settings: Settings) -> DiscordConfig | None:
    if settings.discord_token is None:
        return None
    return DiscordConfig(
        token=_reveal_secret(settings.discord_token),
        api_url=settings.discord_api_url,
        gateway_url=settings.discord_gateway_url,
        servers=settings.discord_servers,
        shard_count=settings.discord_shard_count,
        shard_ids=tuple(map(int, settings.discord_shard_ids)),
    )


def has_platform_config(settings: Settings) -> bool:
    """Return whether `build_platform_adapters` would return any adapter."""
    return bool(build_slack_config(settings) or build_discord_config(settings))


def build_platform_adapters(settings: Settings, redis: Redis, heartbeat_store: HeartbeatStore) -> list[Adapter]:
    """Return an adapter for each platform that `settings` configures. Raises `SetupError`."""
    adapters = []
    if slack_config := build_slack_config(settings):
        adapters.append(_build_slack_adapter(slack_config, settings, redis, heartbeat_store))
    if discord_config := build_discord_config(settings):
        adapters.append(_build_discord_adapter(discord_config, heartbeat_store))
    return adapters


def build_terminal_adapters(settings: Settings, _redis: Redis, _heartbeat_store: HeartbeatStore) -> list[Adapter]:
    """Return a list that contains only the terminal adapter."""
    from adapters.terminal.adapter import TerminalAdapter

    return [TerminalAdapter(COMMANDS, data_dir=settings.data_dir)]


def _build_slack_adapter(
    config: SlackConfig, settings: Settings, redis: Redis, heartbeat_store: HeartbeatStore
) -> Adapter:
    from adapters.slack.adapter import SlackAdapter

    installation_store = None
    if config.has_oauth:
        from bot.platform_state.installations import RedisInstallationStore

        if settings.encryption_key is None:
            raise SetupError("OAuth requires TACTFUL_ENCRYPTION_KEY; generate one with `openssl rand -base64 32`.")
        installation_store = RedisInstallationStore(redis, settings.encryption_key.get_secret_value())
    get_last_heartbeat = partial(heartbeat_store.get_last_heartbeat, "slack")
    return SlackAdapter(config, COMMANDS, installation_store, get_last_heartbeat=get_last_heartbeat)


def _build_discord_adapter(config: DiscordConfig, heartbeat_store: HeartbeatStore) -> Adapter:
    from adapters.discord.adapter import DiscordAdapter

    return DiscordAdapter(
        config,
        COMMANDS,
        get_last_heartbeat=partial(heartbeat_store.get_last_heartbeat, "discord"),
        list_recent_dm_channels=partial(heartbeat_store.list_dm_channels, "discord"),
    )


def _reveal_secret(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""
