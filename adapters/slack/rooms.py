"""Resolves a Slack channel to a `Room`, which says who can read it.

A change event may be delivered to another process, so cache entries are short-lived and are checked against the channel
hints in each event.
"""

from dataclasses import dataclass

from adapters.contract.events import Room, RoomKind
from adapters.slack.installation import InstallationKey
from adapters.slack.users import SlackUserResolver
from adapters.slack.web_api import PAGE_SIZE, Json, WebApiClient
from adapters.transport.cache import Clock, TtlCache, await_or_none
from adapters.transport.tasks import BackgroundTasks

ROOM_TTL_SECONDS = 20
"""The TTL of channel info. A member list is cached for this long per page."""
_DM_TTL_SECONDS = 24 * 3600
_RECENT_FETCH_TTL_SECONDS = 2
"""Channel info this recent is trusted even for an event that has no `channel_type` to confirm it."""
_DM_DEADLINE_GRACE_SECONDS = 0.05
"""Lets a DM still resolve as a DM when only the lookup of its user reaches the deadline."""
UNKNOWN_EXTERNAL_ID = "elsewhere"
"""Placeholder for the other party of a shared channel when Slack does not identify it."""

_SHARING_FLAGS = ("is_ext_shared", "is_pending_ext_shared", "is_org_shared")
_SHARING_LIST_FIELDS = ("shared_team_ids", "connected_team_ids", "pending_connected_team_ids", "pending_shared")


@dataclass(frozen=True, slots=True)
class ChannelHints:
    """The channel properties that an event reports, as of the time of the event."""

    channel_type: str | None
    """Missing from `app_mention` and from commands."""
    is_ext_shared: bool = False


@dataclass(frozen=True, slots=True)
class _ChannelInfo:
    type: str
    name: str = ""
    team: str = ""
    dm_user_id: str = ""
    """Empty unless the channel is a DM."""
    shared_with: frozenset[str] = frozenset()

    def contradicts_hints(self, hints: ChannelHints) -> bool:
        return hints.channel_type not in (None, self.type) or (hints.is_ext_shared and not self.shared_with)


class SlackRoomResolver:
    def __init__(
        self,
        api: WebApiClient,
        installation_key: InstallationKey,
        user_resolver: SlackUserResolver,
        clock: Clock,
        background_tasks: BackgroundTasks,
    ) -> None:
        self._api = api
        self._installation_key = installation_key
        self._user_resolver = user_resolver
        self._channel_cache: TtlCache[_ChannelInfo] = TtlCache(
            lambda channel: _DM_TTL_SECONDS if channel.dm_user_id else ROOM_TTL_SECONDS, clock, background_tasks
        )
        self._recently_fetched: TtlCache[bool] = TtlCache(_RECENT_FETCH_TTL_SECONDS, clock, background_tasks)
        self._member_cache: TtlCache[set[str]] = TtlCache(
            lambda members: ROOM_TTL_SECONDS * (1 + len(members) // PAGE_SIZE), clock, background_tasks
        )

    async def fetch_room(self, channel: str, deadline: float, hints: ChannelHints | None = None) -> Room:
        """Return the room for `channel`, or an unknown room if a lookup fails or is unfinished at `deadline`."""
        room = await await_or_none(self._resolve_room(channel, deadline, hints), deadline + _DM_DEADLINE_GRACE_SECONDS)
        return room or build_unknown_room(channel)

    async def fetch_channel_name(self, channel: str) -> str:
        return (await self._get_channel_info(channel)).name

    def cache_dm_channel(self, channel: str, user: str) -> None:
        self._channel_cache.put(channel, _ChannelInfo("im", dm_user_id=user))

    def invalidate_channel(self, channel: str) -> None:
        self._channel_cache.invalidate(channel)
        self._member_cache.invalidate(channel)

    def update_membership(self, channel: str, user: str, *, is_member: bool) -> None:
        """Apply one join or leave. A large member list is updated in place, to avoid fetching it again."""
        members = self._member_cache.peek(channel)
        if members is None or len(members) < PAGE_SIZE:
            self._member_cache.invalidate(channel)
        elif is_member:
            members.add(user)
        else:
            members.discard(user)

    async def _resolve_room(self, channel_id: str, deadline: float, hints: ChannelHints | None) -> Room:
        cached = self._channel_cache.peek(channel_id)
        if cached and hints and not cached.dm_user_id:
            is_unconfirmed = hints.channel_type is None and not self._recently_fetched.peek(channel_id)
            if is_unconfirmed or cached.contradicts_hints(hints):
                self._channel_cache.invalidate(channel_id)
        channel = await self._get_channel_info(channel_id)
        if channel.dm_user_id:
            return await self._resolve_dm_room(channel_id, channel.dm_user_id, deadline)

        hints = hints or ChannelHints(None)
        shared_with = channel.shared_with or frozenset({UNKNOWN_EXTERNAL_ID} if hints.is_ext_shared else ())
        members = await self._member_cache.get(channel_id, lambda: self._fetch_member_ids(channel_id))
        external_user_ids = await self._user_resolver.find_external_users(
            members, channel.team, is_shared=bool(shared_with)
        )
        is_open = channel.type == "channel" and hints.channel_type in (None, "channel")
        reason = _describe_room(
            channel.type, is_open=is_open, has_guests=bool(external_user_ids), is_shared=bool(shared_with)
        )
        return Room(
            id=channel_id,
            kind=RoomKind.OPEN if is_open else RoomKind.CLOSED,
            reason=reason,
            name="" if channel.type == "mpim" else channel.name,
            external_ids=external_user_ids | shared_with,
            grid_team_id=channel.team if self._installation_key.is_grid else "",
        )

    async def _resolve_dm_room(self, channel_id: str, dm_user_id: str, deadline: float) -> Room:
        """Return the room for a DM.

        On Enterprise Grid a DM belongs to no team, so the user's team is used. A fact shared from the DM becomes
        visible to that team.
        """
        reason = "this is a direct message with me"
        user = await self._user_resolver.find_user(dm_user_id, deadline)
        if user is None or user.is_external:
            return Room(channel_id, RoomKind.DM, reason, external_ids=frozenset({dm_user_id}))
        return Room(channel_id, RoomKind.DM, reason, grid_team_id=user.team if self._installation_key.is_grid else "")

    async def _get_channel_info(self, channel_id: str) -> _ChannelInfo:
        async def fetch_info() -> _ChannelInfo:
            response = await self._api.call_with_timeout(
                "conversations.info", channel=channel_id, include_num_members=True
            )
            members = self._member_cache.peek(channel_id)
            # A higher count means that this process missed a join event.
            if members is not None and response["channel"].get("num_members", 0) > len(members):
                self._member_cache.invalidate(channel_id)
            self._recently_fetched.put(channel_id, True)
            return self._parse_channel_info(response["channel"])

        return await self._channel_cache.get(channel_id, fetch_info)

    async def _fetch_member_ids(self, channel: str) -> set[str]:
        pages = self._api.iterate_pages("conversations.members", "members", channel=channel)
        return {user async for page in pages for user in page}

    def _parse_channel_info(self, info: Json) -> _ChannelInfo:
        if info.get("is_im"):
            return _ChannelInfo("im", dm_user_id=info["user"])
        team = info.get("context_team_id") or self._installation_key.team
        shared_with: set[str] = set()
        if any(info.get(flag) for flag in _SHARING_FLAGS):
            team_ids = {team_id for field in _SHARING_LIST_FIELDS for team_id in info.get(field) or ()}
            shared_with = (team_ids - {team, self._installation_key.workspace}) or {UNKNOWN_EXTERNAL_ID}
        return _ChannelInfo(
            type=parse_channel_type(info), name=info.get("name", ""), team=team, shared_with=frozenset(shared_with)
        )


def build_unknown_room(channel: str) -> Room:
    return Room(channel, RoomKind.UNKNOWN, "Slack did not tell me who can read this channel")


def parse_channel_type(info: Json) -> str:
    """Return the `channel_type` that events report for the conversation object `info`."""
    for flag, channel_type in (("is_im", "im"), ("is_mpim", "mpim"), ("is_private", "group")):
        if info.get(flag):
            return channel_type
    return "channel"


def _describe_room(channel_type: str, *, is_open: bool, has_guests: bool, is_shared: bool) -> str:
    """Return the `Room.reason` of a channel or group DM."""
    if is_open:
        description = "this is a public channel"
    elif channel_type == "mpim":
        description = "this is a group DM"
    else:
        description = "this is a private channel"
    qualifiers = []
    if has_guests:
        qualifiers.append("guests in it")
    if is_shared:
        qualifiers.append("people from another workspace in it")
    return f"{description} with {' and '.join(qualifiers)}" if qualifiers else description
