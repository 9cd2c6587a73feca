import pytest

from adapters.contract.events import ChannelRef, Member, MemberType, Room, RoomKind
from bot.workspaces.access import Admission, DenialReason, decide_admission, get_denial_reason
from bot.workspaces.settings import WorkspaceSettings

GENERAL = ChannelRef("slack", "T1", "C1", thread="17.1"), Room("C1", RoomKind.OPEN, "it is public")
DM = ChannelRef("slack", "T1", "D1"), Room("D1", RoomKind.DM, "it is a DM")
DISCORD_DM = ChannelRef("discord", "dm", "5"), Room("5", RoomKind.DM, "it is a DM")


@pytest.mark.parametrize(
    ("settings_fields", "location", "member_type", "expected"),
    [
        ({}, GENERAL, MemberType.MEMBER, None),
        ({}, DM, MemberType.EXTERNAL, DenialReason.EXTERNAL_MEMBER),
        ({}, GENERAL, MemberType.UNKNOWN, DenialReason.UNKNOWN_MEMBER),
        ({"serves_guests": True}, GENERAL, MemberType.EXTERNAL, None),
        ({"serves_guests": True, "people": {"ana"}}, GENERAL, MemberType.UNSERVED, DenialReason.UNSERVED_SERVER),
        ({"is_paused": True}, DM, MemberType.ADMIN, DenialReason.PAUSED),
        ({"blocked": {"ana"}, "people": {"ana"}}, DM, MemberType.MEMBER, DenialReason.BLOCKED),
        ({"people": {"ben"}}, DM, MemberType.MEMBER, DenialReason.NOT_LISTED),
        ({"roles": {"sales"}}, GENERAL, MemberType.MEMBER, DenialReason.NOT_LISTED),
        ({"people": {"ben"}}, GENERAL, MemberType.ADMIN, None),
        ({"people": {"ben"}, "roles": {"engineers"}}, GENERAL, MemberType.MEMBER, None),
        ({"people": {"ana"}, "roles": {"sales"}}, GENERAL, MemberType.MEMBER, None),
        ({"channels": {"C2"}}, GENERAL, MemberType.ADMIN, DenialReason.WRONG_CHANNEL),
        ({"channels": {"C1"}}, GENERAL, MemberType.MEMBER, None),
        ({"channels": {"C2"}}, DM, MemberType.MEMBER, None),
    ],
)
def test_denial_reason_follows_settings_room_and_member_type(settings_fields, location, member_type, expected):
    ana = Member("ana", "Ana", member_type, roles=frozenset({"engineers"}))
    assert get_denial_reason(WorkspaceSettings(**settings_fields), *location, ana) is expected


def test_discord_dm_is_billed_to_first_server_that_admits_it():
    ana = Member("ana", "Ana", servers=(("3", "Chess"), ("2", "Work"), ("1", "Band")))
    default, blocking = WorkspaceSettings(), WorkspaceSettings(blocked={"ana"})
    assert decide_admission({"1": blocking, "2": default, "3": default}, *DISCORD_DM, ana) == Admission("2", default)
    assert decide_admission(dict.fromkeys("123", blocking), *DISCORD_DM, ana) is DenialReason.BLOCKED


@pytest.mark.parametrize(
    ("member_type", "expected"),
    [
        (MemberType.UNSERVED, DenialReason.NO_SHARED_SERVER),
        (MemberType.MEMBER, DenialReason.NO_SHARED_SERVER),
        (MemberType.UNKNOWN, DenialReason.UNKNOWN_MEMBER),
    ],
)
def test_discord_dm_without_shared_server_is_denied(member_type, expected):
    assert decide_admission({}, *DISCORD_DM, Member("ana", "Ana", member_type)) is expected


def test_mcp_server_is_enabled_only_in_configured_scopes():
    settings = WorkspaceSettings(mcp_places={"jira": {"C1"}, "notes": {"dms"}, "time": {"everywhere"}})
    assert settings.get_enabled_mcp_servers(*GENERAL) == {"jira", "time"}
    assert settings.get_enabled_mcp_servers(*DM) == {"notes", "time"}


def test_denial_reasons_keep_their_stored_codes_and_have_a_text():
    assert {reason.code for reason in DenialReason if reason.text} == {
        "unserved_server",
        "no_shared_server",
        "unknown_member",
        "blocked",
        "paused",
        "outsider",
        "not_listed",
        "wrong_channel",
    }
