"""Redis keys for spending. The daily keys share one hash tag, so that one script can check all three caps."""

from datetime import date, timedelta

from memory.domain.owner import Owner, WorkspaceId

TOTALS_TTL = timedelta(days=2)
HISTORY_DAYS = 90
INSTALLATION_ACCOUNT = "all"
"""The account of the whole installation. A workspace's account is its `WorkspaceId`, and a member's their `Owner`."""


def build_totals_key(day: date) -> str:
    """Return the key of the hash that holds the totals for `day`.

    `spent:ACCOUNT` is the settled cost, `owed:ACCOUNT` is that plus the open reservations, and `until:ACCOUNT` is the
    latest deadline of a reservation. `hold:ID` marks a reservation as open.
    """
    return f"tactful:{{spending}}:{day}:totals"


def build_workspaces_key(day: date) -> str:
    """Return the key of the set of workspaces that were billed on `day`."""
    return f"tactful:{{spending}}:{day}:homes"


def build_entries_key(day: date, workspace_id: WorkspaceId) -> str:
    """Return the key of a hash from `USER:PURPOSE:MEASURE` to a sum. The measures are `cost`, `saved` and `calls`."""
    return f"tactful:{{spending}}:{day}:entries:{workspace_id}"


def build_billing_workspace_key(owner: Owner) -> str:
    return f"tactful:sponsor:{owner}"


def build_alert_key(day: date, account: str, cap_dollars: float) -> str:
    """Return the key that marks an alert as sent. It includes the cap, so that a raised cap gets its own alert."""
    return f"tactful:alerted:{day}:{account}:{cap_dollars}"


def build_rate_limit_key(owner: Owner) -> str:
    return f"tactful:rate:{owner}"


def build_notice_key(owner: Owner, reason: str) -> str:
    return f"tactful:told:{owner}:{reason}"
