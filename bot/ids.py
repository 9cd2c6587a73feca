"""Converts a platform's ids to memory's."""

from adapters.capabilities import get_capabilities
from adapters.contract.events import ChannelRef, Message
from memory.domain.owner import Owner, WorkspaceId


def build_owner(channel_ref: ChannelRef, user_id: str) -> Owner:
    return Owner(channel_ref.platform, channel_ref.workspace, user_id)


def build_workspace_id(channel_ref: ChannelRef) -> WorkspaceId:
    return WorkspaceId(channel_ref.platform, channel_ref.workspace)


def build_turn_id(channel_ref: ChannelRef, message_id: str) -> str:
    """Return the id under which a platform message is stored. It is unique within the workspace."""
    if get_capabilities(channel_ref.platform).has_global_message_ids:
        return message_id
    return f"{channel_ref.channel}:{message_id}"


def get_turn_id(message: Message) -> str:
    return build_turn_id(message.channel_ref, message.id)
