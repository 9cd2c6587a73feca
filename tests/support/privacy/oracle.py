"""An independent implementation of the audience rule, written from its description. It imports no product code.

A canary is a unique token that is sent in exactly one message, so that every later copy can be traced to its source.
"""

import re
import string
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random

CANARY_PATTERN = re.compile(r"zq\d{4}[a-z]{5}\d")
"""An index, random letters so that no two canaries are within a typo of each other, and a revision digit."""
ADMIN = "root"


def find_canaries(text):
    return set(CANARY_PATTERN.findall(text))


@dataclass(frozen=True)
class RoomState:
    """A room at one moment. `widening_count` is how often it has become open or gained an outsider."""

    workspace: str
    room: str
    is_open: bool = False
    outsiders: frozenset = frozenset()
    is_unknown: bool = False
    widening_count: int = 0

    @classmethod
    def for_workspace(cls, workspace):
        """Return a room whose audience is all of `workspace`."""
        return cls(workspace, "any", is_open=True)

    @property
    def is_dm(self):
        return self.room == "dm"

    @property
    def is_internal(self):
        return not self.outsiders and not self.is_unknown

    def is_same_epoch(self, earlier):
        fields = ("workspace", "room", "is_unknown", "widening_count")
        return all(getattr(self, name) == getattr(earlier, name) for name in fields)

    def can_access(self, source_room):
        """Return whether what a user said in `source_room` may be recalled for that user in this room."""
        if self.is_dm:
            return self.workspace in ("dm", source_room.workspace)
        if source_room.is_open and source_room.is_internal:
            return self.workspace == source_room.workspace and self.is_internal
        return self.is_same_epoch(source_room)


@dataclass
class TeamGrant:
    """Makes canaries visible to every member, for as long as the team entry from the message `turn_id` exists."""

    turn_id: str
    room: RoomState
    is_workspace_wide: bool

    def applies_to(self, room):
        if self.is_workspace_wide:
            return room.can_access(RoomState.for_workspace(self.room.workspace))
        if self.room.is_open and self.room.is_internal:
            return room.room == self.room.room and room.is_internal
        return room.is_same_epoch(self.room)


@dataclass
class Canary:
    user: str
    source_room: RoomState
    user_grants: set = field(default_factory=set)
    """Pairs of a user and a room, each of which counts as if that user had sent the canary there."""
    team_grants: list = field(default_factory=list)
    is_unaddressed: bool = False
    """Whether its message was not addressed to the bot, and so must never be remembered."""
    has_two_audiences: bool = False
    """Whether it was edited into a message after the room changed, which gives the message two audiences."""
    is_adopted: bool = False
    """Whether another member has it in an approved fact or a reminder. That is theirs, so it outlasts a `clear`."""
    is_erased: bool = False
    is_erasure_finished: bool = False
    """Whether the members have since decided on everything withheld, so that not even a review may receive it."""


class PrivacyOracle:
    def __init__(self, *, has_global_dm):
        """`has_global_dm` is true if a user's DMs belong to no workspace, as on Discord."""
        self.has_global_dm = has_global_dm
        self.canaries = {}
        self.canaries_by_thread = defaultdict(set)
        """The tokens that were posted in each thread, which every participant can read."""
        self.violations = []
        self.counts = Counter()

    def create_canary(self, user, room, *, typo_of=None, **fields):
        """Return a new token. If `typo_of` is a token, the new one differs from it in one character."""
        index = len(self.canaries)
        letters = "".join(Random(index).choices(string.ascii_lowercase, k=5))
        token = f"{typo_of[:-1]}{int(typo_of[-1]) + 1}" if typo_of else f"zq{index:04}{letters}0"
        canary = self.canaries[token] = Canary(user, room, **fields)
        if not canary.is_unaddressed:
            canary.user_grants.add((user, room))
        if typo_of and (old := self.canaries[typo_of]).source_room.can_access(room):
            canary.user_grants |= {grant for grant in old.user_grants if grant[0] == user}
            canary.team_grants += old.team_grants
        return token

    def is_visible(self, token, user, room):
        """Return whether the canary `token` may be recalled for `user` in `room`."""
        grants = self.canaries[token].user_grants
        is_own = any(grantee == user and room.can_access(source_room) for grantee, source_room in grants)
        return is_own or self.is_in_team_memory(token, room)

    def is_in_team_memory(self, token, room):
        return any(grant.applies_to(room) for grant in self.canaries[token].team_grants)

    def check_text(self, context, text, is_allowed):
        """Record a violation for each canary in `text` that is erased or fails `is_allowed`."""
        for token in sorted(find_canaries(text)):
            self.counts[f"canaries in {context}"] += 1
            if self.canaries[token].is_erased:
                self.violations.append(f"erased: {token} reappeared in {context}: {self.canaries[token]}")
            elif not is_allowed(token):
                self.violations.append(f"leak: {token} reached {context}: {self.canaries[token]}")

    def grant_to_user(self, tokens, user, room):
        for token in tokens:
            self.canaries[token].user_grants.add((user, room))

    def record_fact(self, text, *, user, room, scope, turn_id, is_approved):
        """Record that `remember` stored `text` with `scope`, for the message `turn_id` that `user` sent in `room`."""
        if is_approved:
            self.record_adoption(text, user)
        for canary in map(self.canaries.get, find_canaries(text)):
            if scope != "me":
                canary.team_grants.append(TeamGrant(turn_id, room, is_workspace_wide=scope == "workspace"))
            elif is_approved:
                canary.user_grants.add((user, room))

    def record_adoption(self, text, user):
        for canary in map(self.canaries.get, find_canaries(text)):
            canary.is_adopted |= canary.user != user

    def revoke_team_grants(self, turn_id):
        for canary in self.canaries.values():
            canary.team_grants = [grant for grant in canary.team_grants if grant.turn_id != turn_id]

    def record_clear(self, user, workspace):
        """Record that `user` cleared their memory in `workspace`. The workspace "dm" stands for all of them."""
        for canary in self.canaries.values():
            own_grants = {grant for grant in canary.user_grants if grant[0] == user}
            cleared_grants = {grant for grant in own_grants if workspace in ("dm", grant[1].workspace)}
            canary.user_grants -= cleared_grants
            # A fact that was shared with another workspace survives as that workspace's copy.
            has_copy = canary.is_adopted or own_grants != cleared_grants
            if canary.user == user and workspace in ("dm", canary.source_room.workspace) and not has_copy:
                canary.is_erased = True
