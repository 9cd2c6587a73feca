"""The records that describe one installation of the app, and the storage protocol for OAuth installations."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol


class InstallationStore(Protocol):
    """Stores serialized installations, which contain tokens and must be encrypted. Raises `PlatformError`."""

    async def get(self, key: str) -> str | None: ...

    async def put(self, key: str, installation: str) -> None: ...

    async def delete(self, key: str) -> None: ...

    async def list_keys(self) -> Sequence[str]: ...


@dataclass(frozen=True, slots=True)
class InstallationKey:
    """Identifies the team or organization in which the app is installed."""

    workspace: str
    """The organization id on Enterprise Grid, otherwise the team id."""
    team: str
    """The team id, or "" for an organization-wide installation."""

    @classmethod
    def from_ids(cls, enterprise: str | None, team: str | None, *, is_org_wide: bool | None) -> InstallationKey:
        return cls(enterprise or team or "", "" if is_org_wide else team or "")

    @classmethod
    def from_storage_key(cls, key: str) -> InstallationKey:
        workspace, _, team = key.partition(":")
        return cls(workspace, team)

    @property
    def storage_key(self) -> str:
        return f"{self.workspace}:{self.team}"

    @property
    def is_grid(self) -> bool:
        return self.workspace != self.team


@dataclass(frozen=True, slots=True)
class Installation:
    """The credentials of one installation. Times are Unix timestamps."""

    bot_user: str
    token: str = field(repr=False)
    installed_at: float = 0
    refresh_token: str = field(default="", repr=False)
    expires_at: float = 0
    """Zero unless the app rotates its tokens."""

    @classmethod
    def from_json(cls, serialized: str) -> Installation:
        fields = json.loads(serialized)
        return cls(
            bot_user=fields["bot_user"],
            token=fields["token"],
            installed_at=fields.get("installed_at", 0),
            refresh_token=fields.get("refresh_token", ""),
            expires_at=fields.get("expires_at", 0),
        )

    def to_json(self) -> str:
        """Return the stored form. Its keys are part of the storage format and must not change."""
        fields = {
            "bot_user": self.bot_user,
            "token": self.token,
            "installed_at": self.installed_at,
            "refresh_token": self.refresh_token,
            "expires_at": self.expires_at,
        }
        return json.dumps(fields)
