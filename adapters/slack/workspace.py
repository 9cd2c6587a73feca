"""The API client, resolvers and caches that this process holds for one installation."""

from collections.abc import Awaitable, Callable

from adapters.contract.events import ChannelRef
from adapters.slack.config import PLATFORM
from adapters.slack.installation import InstallationKey
from adapters.slack.rooms import SlackRoomResolver
from adapters.slack.users import SlackUserResolver
from adapters.slack.web_api import SlackTransport, WebApiClient
from adapters.transport.cache import Clock, TtlCache
from adapters.transport.tasks import BackgroundTasks

_HOUR_SECONDS = 3600


class SlackWorkspace:
    def __init__(
        self,
        installation_key: InstallationKey,
        bot_user_id: str,
        get_token: Callable[[], Awaitable[str]],
        transport: SlackTransport,
        clock: Clock,
        background_tasks: BackgroundTasks,
    ) -> None:
        self.installation_key = installation_key
        self.bot_user_id = bot_user_id
        self.clock = clock
        self.background_tasks = background_tasks
        self.api = WebApiClient(transport, installation_key.workspace, get_token)
        self.user_resolver = SlackUserResolver(self.api, installation_key, clock, background_tasks)
        self.room_resolver = SlackRoomResolver(self.api, installation_key, self.user_resolver, clock, background_tasks)
        self.threads_with_replies: TtlCache[bool] = TtlCache(_HOUR_SECONDS, clock, background_tasks)
        """Keyed by (channel, thread). Slack does not display an ephemeral message in a thread without replies."""
        self.non_streaming_channels: TtlCache[bool] = TtlCache(_HOUR_SECONDS, clock, background_tasks)
        """The channels that refused `chat.startStream`, so that only the first reply in each attempts it."""
        self.sent_dm_keys: TtlCache[None] = TtlCache(_HOUR_SECONDS, clock, background_tasks)
        self.stop_callbacks: dict[tuple[str, str], Callable[[], None]] = {}
        """The function that stops each reply in progress in this process, keyed by (channel, thread)."""
        self._dm_channel_cache: TtlCache[str] = TtlCache(24 * _HOUR_SECONDS, clock, background_tasks)

    def build_channel_ref(self, channel: str, thread: str = "") -> ChannelRef:
        return ChannelRef(PLATFORM, self.installation_key.workspace, channel, thread, self.installation_key.team)

    async def open_dm_channel(self, user: str) -> str:
        async def open_uncached() -> str:
            channel: str = (await self.api.call_with_retry("conversations.open", users=user))["channel"]["id"]
            self.room_resolver.cache_dm_channel(channel, user)
            return channel

        return await self._dm_channel_cache.get(user, open_uncached)


def is_dm(channel: str) -> bool:
    return channel.startswith("D")


def build_conversation_key(channel_ref: ChannelRef) -> str:
    """Return the key of the conversation at `channel_ref`.

    A DM is one conversation including its threads, because the agent view and streamed replies put every message in a
    thread.
    """
    if channel_ref.thread and not is_dm(channel_ref.channel):
        return f"{channel_ref.channel}:{channel_ref.thread}"
    return channel_ref.channel
