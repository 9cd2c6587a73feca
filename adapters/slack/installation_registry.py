"""Resolves the installation that serves a workspace or channel, and rotates its token."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from adapters.contract.events import ChannelRef
from adapters.contract.protocols import PlatformError, PlatformRefusedError
from adapters.slack.config import SlackConfig
from adapters.slack.installation import Installation, InstallationKey, InstallationStore
from adapters.slack.web_api import SlackTransport, map_errors
from adapters.slack.workspace import SlackWorkspace
from adapters.transport.cache import Clock, TtlCache
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

_INSTALLATION_CACHE_TTL_SECONDS = 60
"""Bounds how long this process uses a token that another process has replaced or removed."""
_ROTATION_MARGIN_SECONDS = 2 * 3600
"""A token is rotated once it has less than this long until it expires."""
_CONCURRENT_ROTATION_WAIT_SECONDS = 0.25


class NotInstalledError(PlatformRefusedError):
    def __init__(self, workspace: str) -> None:
        super().__init__(f"The app is not installed in the Slack workspace {workspace}: install it there again.")


class InstallationRegistry:
    def __init__(
        self,
        config: SlackConfig,
        storage: InstallationStore | None,
        transport: SlackTransport,
        clock: Clock,
        background_tasks: BackgroundTasks,
    ) -> None:
        self._config = config
        self._storage = storage
        self._transport = transport
        self._clock = clock
        self._background_tasks = background_tasks
        self._configured_installations: dict[InstallationKey, Installation] = {}
        self._installation_cache: TtlCache[Installation] = TtlCache(
            _INSTALLATION_CACHE_TTL_SECONDS, clock, background_tasks
        )
        self._workspaces: dict[InstallationKey, SlackWorkspace] = {}

    def add_configured_installation(self, identity: AsyncSlackResponse) -> InstallationKey:
        """Register the installation of SLACK_BOT_TOKEN, whose `auth.test` response is `identity`."""
        key = InstallationKey.from_ids(
            identity.get("enterprise_id"), identity["team_id"], is_org_wide=identity.get("is_enterprise_install")
        )
        self._configured_installations[key] = Installation(identity["user_id"], self._config.bot_token)
        return key

    async def list_installation_keys(self) -> list[InstallationKey]:
        stored = map(InstallationKey.from_storage_key, await self._storage.list_keys()) if self._storage else ()
        return list(dict.fromkeys((*self._configured_installations, *stored)))

    async def get_workspace(self, key: InstallationKey) -> SlackWorkspace:
        """Return the workspace for `key`. Raises `NotInstalledError` if no installation serves it."""
        try:
            installation = await self._get_installation(key)
        except NotInstalledError:
            # On Enterprise Grid, a DM or shared channel can belong to a team other than the installing one.
            if key.is_grid:
                return await self.get_workspace_by_id(key.workspace)
            raise
        if key not in self._workspaces or self._workspaces[key].bot_user_id != installation.bot_user:

            async def get_token() -> str:
                return (await self._get_installation(key)).token

            self._workspaces[key] = SlackWorkspace(
                key, installation.bot_user, get_token, self._transport, self._clock, self._background_tasks
            )
        return self._workspaces[key]

    async def get_workspace_for_channel(self, channel_ref: ChannelRef) -> SlackWorkspace:
        return await self.get_workspace(InstallationKey(channel_ref.workspace, channel_ref.installation))

    async def get_workspace_by_id(self, workspace: str) -> SlackWorkspace:
        for key in await self.list_installation_keys():
            if key.workspace == workspace:
                return await self.get_workspace(key)
        raise NotInstalledError(workspace)

    async def exchange_grant(self, **grant: Any) -> tuple[InstallationKey, Installation]:
        """Exchange `grant`, an OAuth code or a refresh token, for an access token. Stores nothing."""
        now = self._clock()
        with map_errors("oauth.v2.access"):
            response = await self._transport.sdk_client.oauth_v2_access(
                client_id=self._config.client_id, client_secret=self._config.client_secret, **grant
            )
        enterprise_id = (response.get("enterprise") or {}).get("id")
        team_id = (response.get("team") or {}).get("id")
        key = InstallationKey.from_ids(enterprise_id, team_id, is_org_wide=response.get("is_enterprise_install"))
        installation = Installation(
            bot_user=response["bot_user_id"],
            token=response["access_token"],
            installed_at=now,
            refresh_token=response.get("refresh_token") or "",
            expires_at=now + response["expires_in"] if response.get("expires_in") else 0,
        )
        return key, installation

    async def save_installation(self, key: InstallationKey, installation: Installation) -> None:
        assert self._storage
        await self._storage.put(key.storage_key, installation.to_json())
        self._installation_cache.put(key, installation)

    async def remove_installation(self, key: InstallationKey, *, uninstalled_at: float) -> bool:
        """Remove the installation at `key`, unless it is newer than the timestamp `uninstalled_at`.

        Return whether its workspace has no installation left.
        """
        with suppress(PlatformError):  # An installation that cannot be decrypted is still removed.
            stored = await self._load_installation(key)
            if stored and int(stored.installed_at) > uninstalled_at:
                return False  # A late retry of the uninstall event: the app has been reinstalled since.
        if self._storage:
            await self._storage.delete(key.storage_key)
        self._configured_installations.pop(key, None)
        self._installation_cache.invalidate(key)
        self._workspaces.pop(key, None)
        return all(other.workspace != key.workspace for other in await self.list_installation_keys())

    async def _get_installation(self, key: InstallationKey) -> Installation:
        if installation := self._configured_installations.get(key):
            return installation
        return await self._installation_cache.get(key, lambda: self._load_and_rotate_installation(key))

    async def _load_installation(self, key: InstallationKey) -> Installation | None:
        stored = await self._storage.get(key.storage_key) if self._storage else None
        return Installation.from_json(stored) if stored else None

    async def _load_and_rotate_installation(self, key: InstallationKey) -> Installation:
        installation = await self._load_installation(key)
        if installation and 0 < installation.expires_at < self._clock() + _ROTATION_MARGIN_SECONDS:
            installation = await self._rotate_token(key, installation)
        if installation is None:
            raise NotInstalledError(key.workspace)
        return installation

    async def _rotate_token(self, key: InstallationKey, expiring: Installation) -> Installation | None:
        """Return the installation to use in place of `expiring`, or None if the app has been uninstalled."""
        try:
            _, rotated = await self.exchange_grant(grant_type="refresh_token", refresh_token=expiring.refresh_token)
        except PlatformError as error:
            log.info("slack_token_rotation_failed", workspace=key.workspace, reason=str(error))
            # Another process may have used the refresh token first, and be about to store the new token.
            await asyncio.sleep(_CONCURRENT_ROTATION_WAIT_SECONDS)
            current = await self._load_installation(key)
            if current and current.expires_at <= self._clock():
                raise
            return current
        if await self._load_installation(key) is None:
            return None  # The app was uninstalled during the exchange.
        rotated = replace(rotated, installed_at=expiring.installed_at)
        await self.save_installation(key, rotated)
        return rotated
