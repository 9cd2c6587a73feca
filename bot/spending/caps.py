"""Daily spending caps, in dollars per UTC day, and the errors and alerts about them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from enum import StrEnum

from adapters.capabilities import get_capabilities
from memory.domain.owner import WorkspaceId


class CapScope(StrEnum):
    MEMBER = "member"
    WORKSPACE = "workspace"
    INSTALLATION = "installation"


@dataclass(frozen=True, slots=True)
class DailyCaps:
    member: float = 2.0
    workspace: float = 25.0
    installation: float = 50.0

    def get_cap(self, scope: CapScope) -> float:
        match scope:
            case CapScope.MEMBER:
                return float(self.member)
            case CapScope.WORKSPACE:
                return float(self.workspace)
            case CapScope.INSTALLATION:
                return float(self.installation)


type CapsGetter = Callable[[WorkspaceId], Awaitable[DailyCaps]]
"""Returns the caps that apply in a workspace, whose admins can lower them."""


class CapReachedError(Exception):
    """The call could exceed a cap, so it was not made. The message is shown to the member."""

    def __init__(self, scope: CapScope, resets_at: datetime, *, cap_dollars: float, platform: str) -> None:
        super().__init__(
            f"Too little is left of {_describe_budget(scope, cap_dollars, platform)} for me to answer. "
            f"Ask me again after it resets at {resets_at:%H:%M} UTC. Until then, `/memory` still works."
        )
        self.scope = scope
        self.resets_at = resets_at


@dataclass(frozen=True, slots=True)
class SpendingAlert:
    """A workspace, or the whole installation, has spent most of its cap."""

    scope: CapScope
    workspace_id: WorkspaceId
    """The workspace whose call crossed the alert threshold."""
    spent_dollars: float
    cap_dollars: float
    resets_at: datetime

    @property
    def text(self) -> str:
        """The message for the admins of the workspace."""
        if self.scope is CapScope.INSTALLATION:
            # No amounts, because the installation's spending concerns the operator and not each workspace.
            spent, advice = "most", "Ask whoever runs this bot to raise it."
        else:
            spent, advice = f"${self.spent_dollars:,.2f}", "`/tactful usage` shows where it went."
        return (
            f"I have spent {spent} of {_describe_budget(self.scope, self.cap_dollars, self.workspace_id.platform)}. "
            f"When it runs out, I stop answering until {self.resets_at:%H:%M} UTC. {advice}"
        )


def get_next_reset_time(now: datetime) -> datetime:
    return datetime.combine(now.astimezone(UTC).date() + timedelta(days=1), time(), UTC)


def _describe_budget(scope: CapScope, cap_dollars: float, platform: str) -> str:
    """Return the name of a cap for a member on `platform`. The installation's amount is not disclosed."""
    match scope:
        case CapScope.MEMBER:
            return f"your daily budget of ${cap_dollars:,.2f}"
        case CapScope.WORKSPACE:
            return f"the {get_capabilities(platform).terms.workspace}'s daily budget of ${cap_dollars:,.2f}"
        case CapScope.INSTALLATION:
            return "my overall daily budget"
