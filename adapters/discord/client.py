"""The discord.py client: authentication, shards, readiness, and synchronous event handlers."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, override

import discord
import structlog

from adapters.contract.protocols import PlatformRefusedError
from adapters.discord import sdk_patches
from adapters.discord.config import DiscordConfig
from adapters.discord.errors import map_errors
from adapters.discord.sdk_patches import GatewayParser

log = structlog.get_logger()

type BeforeSessionHook = Callable[[int], Awaitable[None]]
"""Receives the id of a shard that is about to open a new session. Unlike a resumed one, it replays no events."""

HEARTBEAT_TIMEOUT_SECONDS = 60.0
"""Discord acknowledges a heartbeat every 41 seconds, so a socket that is silent for this long is dead."""
IDENTIFY_INTERVAL_SECONDS = 5.0
"""Discord allows one new session per interval in each rate limit bucket of shards."""
_MAX_RATE_LIMIT_WAIT_SECONDS = 30


class DiscordClient(discord.AutoShardedClient):
    """Dispatches two events besides discord.py's own: `server_joined` and `server_loaded`."""

    def __init__(self, config: DiscordConfig) -> None:
        sdk_patches.configure_sdk(config)
        self._requested_intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True)
        shard_options: dict[str, Any] = {"shard_count": config.shard_count, "shard_ids": config.shard_ids or None}
        super().__init__(
            intents=self._requested_intents,
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            heartbeat_timeout=HEARTBEAT_TIMEOUT_SECONDS,
            max_ratelimit_timeout=_MAX_RATE_LIMIT_WAIT_SECONDS,
            http_trace=sdk_patches.build_trace_config(),
            **shard_options,
        )
        sdk_patches.patch_http_client(self.http)
        self.application_owners: tuple[discord.abc.User, ...] = ()
        """The application's owner, or the members of its team."""
        self.guilds_loaded = asyncio.Event()
        """Set once one shard has connected and received its servers."""
        self._before_session_hooks: list[BeforeSessionHook] = []
        self._handlers_by_event: dict[str, list[Callable[..., None]]] = defaultdict(list)
        self._connected_shard_ids: set[int] = set()
        self._pending_servers_by_shard: dict[int, set[int]] = {}
        self._identify_bucket_count = 1
        self._identified_at_by_bucket: dict[int, float] = {}
        self._track_gateway_state()

    @property
    def bot_id(self) -> int:
        return sdk_patches.get_bot_id(self)

    @property
    def is_receiving_events(self) -> bool:
        is_fully_connected = len(self._connected_shard_ids) == self._local_shard_count
        return self.guilds_loaded.is_set() and is_fully_connected and not self.is_closed()

    @property
    def _local_shard_count(self) -> int:
        """The number of shards that this process connects."""
        return len(self.shard_ids or ()) or self.shard_count

    def add_event_handler(self, event: str, handler: Callable[..., None]) -> None:
        """Call `handler` synchronously on `event`, before a later event changes the cache. It must not block."""
        self._handlers_by_event[event].append(handler)

    def add_before_session_hook(self, hook: BeforeSessionHook) -> None:
        self._before_session_hooks.append(hook)

    async def authenticate_token(self, token: str) -> None:
        if not (token.isascii() and token.strip().isprintable()):
            raise PlatformRefusedError("DISCORD_TOKEN contains non-ASCII or control characters; paste it again.")
        with map_errors("log in"):
            await self.login(token)

    async def run_gateway(self) -> None:
        """Stay connected until cancelled. When a socket is lost, resume its session or open a new one."""
        with map_errors("connect"):
            recommended_shard_count, _, session_start_limit = await self.http.get_bot_gateway()
            self.shard_count = self.shard_count or recommended_shard_count
            self._identify_bucket_count = session_start_limit["max_concurrency"]
            if session_start_limit["remaining"] < self._local_shard_count:
                reset_minutes = math.ceil(session_start_limit["reset_after"] / 60_000)
                raise PlatformRefusedError(
                    "Discord's daily limit on new sessions is reached, and one more would reset the token; "
                    f"start again in {reset_minutes} minutes."
                )
            await self.connect()

    async def disconnect(self) -> None:
        """Release the client in any state. `close` alone fails before login and leaves discord.py's tasks running."""
        if isinstance(self.loop, asyncio.AbstractEventLoop):
            await self.close()
        sdk_patches.cancel_ready_tasks(self)

    def get_messageable(self, channel_id: int, server_id: int | None) -> discord.PartialMessageable:
        """Return a handle for REST calls to `channel_id`, whether or not its server is on this process's shards."""
        return self.get_partial_messageable(channel_id, guild_id=server_id)

    async def get_or_fetch_guild(self, server_id: int) -> discord.Guild:
        """Return the server with its roles. One on another process's shard is fetched, and has no channels."""
        server = self.get_guild(server_id)
        if server and not server.unavailable:
            return server
        with map_errors("describe the server"):
            return await self.fetch_guild(server_id, with_counts=False)

    @override
    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        for handler in self._handlers_by_event.get(event, ()):
            handler(*args)
        super().dispatch(event, *args, **kwargs)

    @override
    async def setup_hook(self) -> None:
        assert self.application
        flags = self.application.flags
        # Discord closes the socket of a client that requests an intent which the application lacks.
        self._requested_intents.message_content = flags.gateway_message_content or flags.gateway_message_content_limited
        if team := self.application.team:
            accepted = discord.TeamMembershipState.accepted
            self.application_owners = tuple(member for member in team.members if member.membership_state is accepted)
        else:
            self.application_owners = (self.application.owner,)

    @override
    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        shard_id = shard_id or 0
        for hook in self._before_session_hooks:
            await hook(shard_id)
        bucket = shard_id % self._identify_bucket_count
        if bucket in self._identified_at_by_bucket:
            await asyncio.sleep(self._identified_at_by_bucket[bucket] + IDENTIFY_INTERVAL_SECONDS - time.monotonic())
        self._identified_at_by_bucket[bucket] = time.monotonic()

    def _track_gateway_state(self) -> None:
        """Subscribe to the events that tell which shards are connected and which servers have loaded."""
        sdk_patches.wrap_gateway_parser(self, "READY", self._parse_ready)
        sdk_patches.wrap_gateway_parser(self, "GUILD_CREATE", self._parse_guild_create)
        for event_type in sdk_patches.list_gateway_event_types(self):
            sdk_patches.wrap_gateway_parser(self, event_type, partial(_parse_or_skip, event_type))
        self.add_event_handler("shard_connect", self._connected_shard_ids.add)
        self.add_event_handler("shard_resumed", self._connected_shard_ids.add)
        self.add_event_handler("shard_disconnect", self._connected_shard_ids.discard)
        # A fallback for a server that is in an outage: discord.py stops waiting for servers after two seconds.
        self.add_event_handler("shard_ready", lambda shard_id: self.guilds_loaded.set())

    def _parse_ready(self, sdk_parser: GatewayParser, payload: Any) -> None:
        shard_id = payload["shard"][0]
        server_ids = {int(server["id"]) for server in payload["guilds"]}
        # Discord does not report a removal that happened between two sessions.
        for server in self.guilds:
            if server.shard_id == shard_id and server.id not in server_ids:
                sdk_patches.simulate_guild_delete(self, server.id)
        sdk_parser(payload)
        self._pending_servers_by_shard[shard_id] = server_ids
        if not server_ids:
            self.guilds_loaded.set()

    def _parse_guild_create(self, sdk_parser: GatewayParser, payload: Any) -> None:
        """Dispatch `server_joined` or `server_loaded`.

        discord.py's equivalent events are delayed, and miss a join that happens while a shard is starting.
        """
        server_id = int(payload["id"])
        is_new = self.get_guild(server_id) is None
        sdk_parser(payload)
        if (server := self.get_guild(server_id)) and not server.unavailable:
            self.dispatch("server_joined" if is_new else "server_loaded", server)
            pending_server_ids = self._pending_servers_by_shard.get(server.shard_id, set())
            pending_server_ids.discard(server_id)
            if not pending_server_ids:
                self.guilds_loaded.set()


def _parse_or_skip(event_type: str, parser: GatewayParser, payload: Any) -> None:
    """Parse `payload`, and log a failure. discord.py would close every shard because of one missing field."""
    try:
        parser(payload)
    except Exception as error:  # noqa: BLE001
        log.warning("discord_event_ignored", reason="malformed payload", kind=event_type, error=type(error).__name__)
