"""Identifiers of workspaces and of the owners of memory."""

import re
from dataclasses import dataclass
from typing import Self

_ID_PART_PATTERN = re.compile(r"[^\s:{}]{1,100}")
_TEAM_USER = "*team"
_DM_WORKSPACE = "dm"


@dataclass(frozen=True, slots=True, order=True)
class WorkspaceId:
    """A workspace together with its platform. `str()` gives the stored form, `platform:workspace`."""

    platform: str
    workspace: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the id whose stored form is `text`."""
        platform, _, workspace = text.partition(":")
        return cls(platform, workspace)

    def __str__(self) -> str:
        return f"{self.platform}:{self.workspace}"


@dataclass(frozen=True, slots=True, order=True)
class Owner:
    """One user in one workspace. It comes from a platform event or an operator, never from model output."""

    platform: str
    workspace: str
    user: str

    def __post_init__(self) -> None:
        # A colon or a brace could make the Redis keys of two owners collide.
        if not all(_ID_PART_PATTERN.fullmatch(part) for part in (self.platform, self.workspace, self.user)):
            raise ValueError(_format_invalid_owner_message(str(self)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the owner whose stored form is `text`. Raises `ValueError` if it is malformed."""
        parts = text.split(":")
        if len(parts) != 3:
            raise ValueError(_format_invalid_owner_message(text))
        return cls(*parts)

    @property
    def workspace_id(self) -> WorkspaceId:
        return WorkspaceId(self.platform, self.workspace)

    @property
    def team_owner(self) -> Owner:
        """The owner of this workspace's team memory."""
        return Owner(self.platform, self.workspace, _TEAM_USER)

    @property
    def is_team(self) -> bool:
        return self.user == _TEAM_USER

    @property
    def dm_owner(self) -> Owner:
        """The same user's owner for DMs, on a platform where DMs belong to no workspace."""
        return Owner(self.platform, _DM_WORKSPACE, self.user)

    @property
    def is_dm_owner(self) -> bool:
        """Whether this is the owner of DMs that belong to no workspace."""
        return self.workspace == _DM_WORKSPACE

    def __str__(self) -> str:
        return f"{self.platform}:{self.workspace}:{self.user}"


def _format_invalid_owner_message(text: str) -> str:
    return f"{text[:120]!r} is not an owner; write platform:workspace:user, such as slack:T024BE:U0AB12."
