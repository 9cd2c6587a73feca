import pytest

from adapters.contract.events import MemberType
from adapters.discord import users
from tests.fakes.discord.state import ADMINISTRATOR
from tests.fakes.event_sink import COMMANDS, run_adapter


async def test_server_owner_and_managers_are_admins(driver, ask_bot):
    driver.server.members[driver.resolve_id("ben")] = [driver.role_ids["managers"]]
    authors = {name: (await ask_bot(room="general", user=name))[1].author for name in ("ana", "ben", "root")}
    driver.set_role("staff", ADMINISTRATOR)

    member_types = [author.member_type for author in authors.values()]
    assert member_types == [MemberType.MEMBER, MemberType.ADMIN, MemberType.ADMIN]
    assert authors["ana"].roles == {driver.role_ids["staff"]}
    assert (await ask_bot(room="general"))[1].author.member_type is MemberType.ADMIN


@pytest.mark.parametrize("room", ["dm", "general"])
async def test_owner_of_an_unserved_server_is_unserved(ask_bot, room):
    _, message = await ask_bot(user="guest", room=room)
    assert (message.author.member_type, message.author.servers) == (MemberType.UNSERVED, ())


@pytest.mark.parametrize(
    ("scenario", "expected_type"),
    [
        ("configured", MemberType.ADMIN),
        ("owner", MemberType.ADMIN),
        ("team", MemberType.ADMIN),
        ("invited", MemberType.UNSERVED),
    ],
)
async def test_server_is_served_if_configured_or_joined_by_an_application_owner(
    driver, event_sink, scenario, expected_type
):
    driver.other_server.members[driver.resolve_id("root" if scenario == "owner" else "ben")] = []
    if membership_state := {"invited": 1, "team": 2}.get(scenario):
        driver.state.team = [(driver.resolve_id("ben"), membership_state)]
    config = driver.make_config(servers=(driver.other_server.id,) if scenario == "configured" else ())
    async with run_adapter(driver.create_adapter(COMMANDS, config=config), event_sink):
        await driver.send_message("hi", user="guest", room="general")
        assert (await event_sink.wait_for_event()).author.member_type is expected_type


async def test_dm_author_has_shared_served_servers_and_lookups_are_cached(driver, ask_bot):
    driver.other_server.members[driver.resolve_id("ana")] = []
    _, message = await ask_bot()
    lookups = driver.list_calls("GET")
    await ask_bot()

    assert (message.author.servers, message.author.roles) == (((driver.server.id, "Acme"),), {driver.role_ids["staff"]})
    assert driver.list_calls("GET") == lookups


async def test_user_who_left_the_server_becomes_unserved(driver, ask_bot, monkeypatch):
    await ask_bot()
    del driver.server.members[driver.resolve_id("ana")]
    monkeypatch.setattr(users, "MEMBERSHIP_TTL_SECONDS", 0)
    assert (await ask_bot())[1].author.member_type is MemberType.UNSERVED


async def test_member_type_is_cached_or_unknown_during_an_outage(driver, ask_bot, monkeypatch):
    await ask_bot(user="ana")
    monkeypatch.setattr(users, "MEMBERSHIP_TTL_SECONDS", 0)
    driver.inject_fault("/members/", 503, times=99)

    assert (await ask_bot(user="ana"))[1].author.member_type is MemberType.MEMBER
    assert (await ask_bot(user="ben"))[1].author.member_type is MemberType.UNKNOWN


async def test_listed_admins_are_the_owner_and_managers_who_used_the_bot(driver, adapter, ask_bot):
    driver.server.members[driver.resolve_id("ben")] = [driver.role_ids["managers"]]
    await ask_bot(room="general", user="ana")
    await ask_bot(room="general", user="ben")
    assert [admin.name for admin in await adapter.list_admins(driver.server.id)] == ["Root", "Ben"]

    driver.server.members[driver.resolve_id("ben")] = []
    assert [admin.name for admin in await adapter.list_admins(driver.server.id)] == ["Root"]


async def test_admins_are_listed_by_most_recent_message(driver, adapter, ask_bot):
    driver.set_role("staff", ADMINISTRATOR)
    for user, expected_names in [("ana", ["Ana"]), ("ben", ["Ben", "Ana"]), ("ana", ["Ana", "Ben"])]:
        await ask_bot(room="general", user=user)
        assert [admin.name for admin in await adapter.list_admins(driver.server.id)] == ["Root", *expected_names]
