"""Resolves and caches the members, guests, admins and user groups of one installation."""

import asyncio
from dataclasses import dataclass, field

from adapters.contract.events import Member, MemberType
from adapters.contract.protocols import PlatformUnavailableError
from adapters.slack.installation import InstallationKey
from adapters.slack.web_api import PAGE_SIZE, Json, SlackRefusedError, WebApiClient
from adapters.transport.cache import Clock, TtlCache, await_or_none, compute_deadline
from adapters.transport.tasks import BackgroundTasks

SYSTEM_USER_IDS = ("USLACK", "USLACKBOT")
"""The authors of Slack's own notices, which are not marked as bots."""
USER_TTL_SECONDS = 60
"""The TTL of one user. A roster is cached for this long per page, since a longer one takes more calls to fetch."""
USER_GROUPS_TTL_SECONDS = 60
FAST_LOOKUP_TIMEOUT_SECONDS = 0.5
SLOW_LOOKUP_TTL_SECONDS = 5
"""After a lookup exceeds `FAST_LOOKUP_TIMEOUT_SECONDS`, the roster is consulted first for this long."""
MAX_INDIVIDUAL_LOOKUPS = 15
"""Up to this many `users.info` calls are faster than fetching an uncached roster."""
MAX_ADMINS = 5


@dataclass(frozen=True, slots=True)
class SlackUser:
    id: str
    name: str
    timezone: str
    team: str
    is_admin: bool
    is_guest: bool
    is_other_organization: bool
    is_bot: bool
    is_deactivated: bool

    @property
    def is_external(self) -> bool:
        return self.is_guest or self.is_other_organization

    @property
    def is_active(self) -> bool:
        return not (self.is_bot or self.is_deactivated)


@dataclass(frozen=True, slots=True)
class _Roster:
    """All users of a team, cached so that resolving a channel needs no call per member."""

    users_by_id: dict[str, SlackUser] = field(default_factory=dict)
    guest_ids: set[str] = field(default_factory=set)

    def add(self, user: SlackUser) -> None:
        if user.is_other_organization:
            return
        self.users_by_id[user.id] = user
        if user.is_guest and user.is_active:
            self.guest_ids.add(user.id)
        else:
            self.guest_ids.discard(user.id)


@dataclass(frozen=True, slots=True)
class UserGroup:
    id: str
    name: str
    user_ids: frozenset[str]


class SlackUserResolver:
    def __init__(
        self, api: WebApiClient, installation_key: InstallationKey, clock: Clock, background_tasks: BackgroundTasks
    ) -> None:
        self._api = api
        self._installation_key = installation_key
        self._user_cache: TtlCache[SlackUser] = TtlCache(USER_TTL_SECONDS, clock, background_tasks)
        self._roster_cache: TtlCache[_Roster] = TtlCache(
            lambda roster: USER_TTL_SECONDS * (1 + len(roster.users_by_id) // PAGE_SIZE), clock, background_tasks
        )
        self._slow_lookup_teams: TtlCache[bool] = TtlCache(SLOW_LOOKUP_TTL_SECONDS, clock, background_tasks)
        self._user_group_cache: TtlCache[tuple[UserGroup, ...]] = TtlCache(
            USER_GROUPS_TTL_SECONDS, clock, background_tasks
        )

    async def fetch_user(self, user_id: str) -> SlackUser:
        async def fetch_uncached() -> SlackUser:
            response = await self._api.call_with_timeout("users.info", user=user_id)
            return self._parse_user(response["user"])

        return await self._user_cache.get(user_id, fetch_uncached)

    async def find_user(self, user_id: str, deadline: float) -> SlackUser | None:
        """Return the user from `users.info`, or from the roster if that is slow. Return None at `deadline`."""
        team = self._installation_key.team
        fast_deadline = min(deadline, compute_deadline(FAST_LOOKUP_TIMEOUT_SECONDS))
        if self._user_cache.peek(user_id) or not self._slow_lookup_teams.peek(team):
            if user := await await_or_none(self.fetch_user(user_id), fast_deadline):
                return user
            has_timed_out = compute_deadline(0) >= fast_deadline
            self._slow_lookup_teams.put(team, has_timed_out)
        # `users.info` allows only 100 calls per minute, whereas one `users.list` call returns 1,000 users.
        roster = (await await_or_none(self._get_roster(team), deadline) if team else None) or _Roster()
        return roster.users_by_id.get(user_id) or await await_or_none(self.fetch_user(user_id), deadline)

    async def fetch_member(self, user_id: str, deadline: float) -> Member:
        user = await self.find_user(user_id, deadline)
        if user is None:
            return Member(user_id, user_id, MemberType.UNKNOWN)
        if user.is_other_organization:
            return _build_member(user)
        groups = await await_or_none(self.list_user_groups(user.team), deadline) or ()
        return _build_member(user, frozenset(group.id for group in groups if user_id in group.user_ids))

    async def list_user_groups(self, team: str) -> tuple[UserGroup, ...]:
        team = self._installation_key.team or team

        async def fetch_uncached() -> tuple[UserGroup, ...]:
            try:
                response = await self._api.call_with_timeout("usergroups.list", include_users=True, team_id=team)
            except SlackRefusedError:  # Free plans have no user groups.
                return ()
            return tuple(
                UserGroup(group["id"], group["name"], frozenset(group.get("users", ())))
                for group in response["usergroups"]
            )

        return await self._user_group_cache.get(team, fetch_uncached)

    async def find_external_users(self, user_ids: set[str], team: str, *, is_shared: bool) -> frozenset[str]:
        """Return the guests and the users of other organizations among `user_ids`.

        If `is_shared`, return only this team's guests: the other party is identified by its team id instead.
        """
        team = self._installation_key.team or team
        if len(user_ids) <= MAX_INDIVIDUAL_LOOKUPS and self._roster_cache.peek(team) is None:
            self._roster_cache.refresh_entry(team, lambda: self._fetch_roster(team))
            roster = _Roster()
        else:
            roster = await self._get_roster(team)
        external_ids = user_ids & roster.guest_ids
        # The roster lacks users who joined after it was fetched, and the other party of a shared channel.
        unlisted_ids = user_ids.difference(roster.users_by_id)
        if len(unlisted_ids) > MAX_INDIVIDUAL_LOOKUPS:
            if is_shared:
                return frozenset(external_ids)
            self._roster_cache.refresh_entry(team, lambda: self._fetch_roster(team))
            raise PlatformUnavailableError("Slack's list of members is being read again: try again shortly.")
        for user in await asyncio.gather(*map(self.fetch_user, unlisted_ids)):
            if user.is_active and user.is_external and not (is_shared and user.is_other_organization):
                external_ids.add(user.id)
        return frozenset(external_ids)

    async def list_team_ids(self) -> list[str]:
        """Return the team of this installation, or the first 100 teams of an organization-wide one."""
        if self._installation_key.team:
            return [self._installation_key.team]
        return [team["id"] for team in (await self._api.call_with_retry("auth.teams.list"))["teams"]]

    async def list_admins(self) -> tuple[Member, ...]:
        for team in await self.list_team_ids():
            roster = await self._get_roster(team)
            if admins := [user for user in roster.users_by_id.values() if user.is_admin and user.is_active]:
                return tuple(map(_build_member, admins[:MAX_ADMINS]))
        return ()

    def update_user(self, payload: Json) -> tuple[SlackUser, SlackUser | None]:
        """Cache the user object `payload`. Return the updated user and the previously cached one, if any."""
        user = self._parse_user(payload)
        roster = self._roster_cache.peek(self._installation_key.team or user.team) or _Roster()
        previous_user = self._user_cache.peek(user.id) or roster.users_by_id.get(user.id)
        self._user_cache.put(user.id, user)
        roster.add(user)
        return user, previous_user

    def invalidate_user_groups(self, team: str) -> None:
        self._user_group_cache.invalidate(self._installation_key.team or team)

    async def _get_roster(self, team: str) -> _Roster:
        return await self._roster_cache.get(team, lambda: self._fetch_roster(team))

    async def _fetch_roster(self, team: str) -> _Roster:
        roster = _Roster()
        async for page in self._api.iterate_pages("users.list", "members", team_id=team):
            for payload in page:
                roster.add(self._parse_user(payload))
        # A user may have become a guest while the pages were being fetched.
        for user in self._user_cache.list_values():
            if user.is_guest:
                roster.add(user)
        return roster

    def _parse_user(self, payload: Json) -> SlackUser:
        profile = payload.get("profile") or {}
        grid_user = payload.get("enterprise_user") or {}
        affiliations = {payload.get("team_id"), payload.get("enterprise_id"), grid_user.get("enterprise_id")}
        is_affiliated = not affiliations.isdisjoint({self._installation_key.workspace, self._installation_key.team})
        return SlackUser(
            id=payload["id"],
            name=profile.get("display_name") or profile.get("real_name") or payload.get("name") or payload["id"],
            timezone=payload.get("tz") or "",
            team=payload.get("team_id") or "",
            is_admin=any(record.get(flag) for record in (payload, grid_user) for flag in ("is_admin", "is_owner")),
            is_guest=bool(payload.get("is_restricted") or payload.get("is_ultra_restricted")),
            is_other_organization=bool(payload.get("is_stranger")) or not is_affiliated,
            is_bot=bool(payload.get("is_bot")) or payload["id"] in SYSTEM_USER_IDS,
            is_deactivated=bool(payload.get("deleted")),
        )


def _build_member(user: SlackUser, roles: frozenset[str] = frozenset()) -> Member:
    if user.is_external:
        member_type = MemberType.EXTERNAL
    elif user.is_admin:
        member_type = MemberType.ADMIN
    else:
        member_type = MemberType.MEMBER
    return Member(user.id, user.name, member_type, user.timezone, roles)
