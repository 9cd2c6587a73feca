"""Tells a workspace's admins that a spending cap is nearly reached."""

from collections.abc import Mapping

from adapters.contract.components import Panel
from adapters.contract.protocols import Adapter
from bot.spending.caps import SpendingAlert


async def send_spending_alert(adapters: Mapping[str, Adapter], alert: SpendingAlert) -> None:
    """Send `alert` to each admin by DM. Sending it again soon afterwards posts no second message."""
    adapter, workspace = adapters[alert.workspace_id.platform], alert.workspace_id.workspace
    for admin in await adapter.list_admins(workspace):
        key = f"alert:{alert.scope}:{alert.workspace_id}:{alert.resets_at:%F}:{alert.cap_dollars}:{admin.id}"
        await adapter.send_direct_message(workspace, admin.id, Panel(alert.text), key=key)
