"""The click parameter types that commands share."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from click.types import FuncParamType

from memory.domain.owner import Owner, WorkspaceId


def _parse_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, OSError, ValueError:
        raise ValueError(f"{name!r} is not a time zone; expected an IANA name, such as Europe/Lisbon.") from None


def _parse_workspace_id(name: str) -> WorkspaceId | None:
    if name and not re.fullmatch(r"[^\s:]+:[^\s:]+", name):
        raise ValueError("expected platform:workspace, such as slack:T024BE.")
    return WorkspaceId.parse(name) if name else None


WORKSPACE_ID_TYPE = FuncParamType(_parse_workspace_id)
OWNER_TYPE = FuncParamType(Owner.parse)
TIMEZONE_TYPE = FuncParamType(_parse_timezone)
