"""The settings that a workspace's admins choose, and the operator's defaults and upper limits for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any, Self

from pydantic import BaseModel

from adapters.contract.events import ChannelRef, Room, RoomKind
from bot.spending.caps import DailyCaps
from memory.domain.retention import RetentionPolicy

MCP_SCOPE_EVERYWHERE = "everywhere"
MCP_SCOPE_DMS = "dms"
"""`WorkspaceSettings.mcp_places` holds these two scopes as well as channel ids."""


class WorkspaceSettings(BaseModel, frozen=True):
    """Only what admins chose. Read the model, caps and retention through `OperatorDefaults`, which applies its limits.

    Stored as JSON under these field names. Unknown keys are ignored, so renaming a field silently drops its value.
    """

    is_paused: bool = False
    serves_guests: bool = False
    channels: frozenset[str] = frozenset()
    """If any are listed, the only channels served. DMs are not affected."""
    roles: frozenset[str] = frozenset()
    people: frozenset[str] = frozenset()
    """If any roles or people are listed, only they and admins are served."""
    blocked: frozenset[str] = frozenset()
    persona: str = ""
    channel_personas: Mapping[str, str] = {}
    model: str = ""
    retention_days: int | None = None
    member_cap: float | None = None
    workspace_cap: float | None = None
    everyone_role: str = ""
    """A Discord role that every real member has, so that a channel gated by it alone counts as open."""
    web_search: bool = False
    mcp_places: Mapping[str, frozenset[str]] = {}
    """Where each MCP server is available. One that is not listed is available nowhere."""

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with `changes`. Raises `TypeError` for an unknown field, which `model_copy` would accept."""
        if unknown_fields := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"WorkspaceSettings has no field {min(unknown_fields)!r}.")
        return self.model_copy(update=changes)

    def get_persona(self, channel: str) -> str:
        return self.channel_personas.get(channel, self.persona)

    def get_enabled_mcp_servers(self, channel_ref: ChannelRef, room: Room) -> frozenset[str]:
        room_scopes = {MCP_SCOPE_EVERYWHERE, MCP_SCOPE_DMS if room.kind is RoomKind.DM else channel_ref.channel}
        return frozenset(server for server, scopes in self.mcp_places.items() if scopes & room_scopes)


@dataclass(frozen=True, slots=True)
class OperatorDefaults:
    """The operator's defaults, which are also upper limits. Lowering one overrides what admins chose before."""

    model: str = "claude-sonnet-5-6"
    caps: DailyCaps = field(default_factory=DailyCaps)
    retention: RetentionPolicy = field(default_factory=RetentionPolicy)
    other_models: tuple[str, ...] = ()
    """The models that admins may choose besides `model`."""
    mcp_servers: tuple[str, ...] = ()
    """The names of the servers that admins may make available."""

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.model, *self.other_models)))

    def resolve_model(self, settings: WorkspaceSettings) -> str:
        return settings.model if settings.model in self.other_models else self.model

    def resolve_caps(self, settings: WorkspaceSettings) -> DailyCaps:
        caps = self.caps
        if settings.member_cap is not None:
            caps = replace(caps, member=min(settings.member_cap, caps.member))
        if settings.workspace_cap is not None:
            caps = replace(caps, workspace=min(settings.workspace_cap, caps.workspace))
        return caps

    def resolve_retention(self, settings: WorkspaceSettings) -> RetentionPolicy:
        if settings.retention_days is None:
            return self.retention
        max_ttl = timedelta(days=settings.retention_days)
        ttls = {tier.name: min(getattr(self.retention, tier.name), max_ttl) for tier in fields(RetentionPolicy)}
        return RetentionPolicy(**ttls)
