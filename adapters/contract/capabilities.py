"""The differences between platforms. The core reads these instead of comparing platform names."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class PlatformTerms:
    """The platform's own terms, for text that its members read. Discord calls a workspace a "server"."""

    workspace: str = "workspace"
    role: str = "role"
    guests: str = "guests"
    """The people who can read a room without being full members of its workspace."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PlatformCapabilities:
    """Static facts about one platform. The defaults are safe for an unknown platform."""

    has_global_user_ids: bool = False
    """One user id means the same person in every workspace, so their preferences and erasures apply to all."""
    has_global_message_ids: bool = False
    """A message id is unique without its channel, and is used alone as the turn id."""
    is_operator_console: bool = False
    """The only reader is the operator, so replies may include configuration errors and repeat notices."""
    supports_everyone_role: bool = False
    """An admin can name a role that counts as everyone when a room's audience is decided."""
    handles_sigint: bool = False
    """The adapter handles Ctrl-C itself, so the process must not stop on it."""
    id_pattern: str = r"[A-Z0-9][A-Z0-9_]{0,39}"
    """A regular expression that matches the id of a user, channel or role."""
    has_case_insensitive_ids: bool = False
    """Ids that differ only in case are the same id."""
    terms: PlatformTerms = PlatformTerms()
