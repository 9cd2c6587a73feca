import asyncio
from datetime import timedelta

import pytest

from bot.spending.caps import DailyCaps
from bot.workspaces.settings import OperatorDefaults, WorkspaceSettings
from bot.workspaces.store import WorkspaceSettingsStore
from memory.domain.owner import Owner, WorkspaceId
from memory.store.keys import DUE_OWNERS_KEY
from memory.store.owner_index import OwnerIndex
from tests.support.claude_calls import ANA, NOON

WORKSPACE_ID = ANA.workspace_id


async def test_concurrent_updates_are_all_applied(redis):
    def block_user(user):
        return WorkspaceSettingsStore(redis, OperatorDefaults()).update_settings(
            WORKSPACE_ID, lambda current: current.with_changes(blocked=current.blocked | {user})
        )

    await asyncio.gather(*map(block_user, "abcdefghij"))
    assert (await WorkspaceSettingsStore(redis, OperatorDefaults()).get(WORKSPACE_ID)).blocked == set("abcdefghij")


async def test_update_is_visible_locally_at_once_and_in_other_processes_after_cache_ttl(redis):
    now = NOON
    local_store, remote_store = (WorkspaceSettingsStore(redis, OperatorDefaults(), clock=lambda: now) for _ in range(2))
    assert await local_store.get(WORKSPACE_ID) == await remote_store.get(WORKSPACE_ID) == WorkspaceSettings()
    await local_store.update_settings(WORKSPACE_ID, lambda current: current.with_changes(is_paused=True))
    assert (await local_store.get(WORKSPACE_ID)).is_paused
    now += timedelta(seconds=1)
    assert (await remote_store.get(WORKSPACE_ID)).is_paused
    assert not (await local_store.get(WorkspaceId("slack", "T2"))).is_paused


async def test_reads_within_cache_ttl_share_one_redis_call(redis):
    store = WorkspaceSettingsStore(redis, OperatorDefaults(), clock=lambda: NOON)
    await redis.config_resetstat()
    await asyncio.gather(*(store.get(WORKSPACE_ID) for _ in range(100)))
    await store.get_caps(WORKSPACE_ID)
    assert (await redis.info("commandstats"))["cmdstat_get"]["calls"] == 1


async def test_operator_defaults_limit_admin_choices(redis):
    store = WorkspaceSettingsStore(redis, OperatorDefaults(caps=DailyCaps(member=1)))
    changes = {"member_cap": 1.5, "workspace_cap": 0, "retention_days": 30, "model": "claude-opus-5-5"}
    settings = await store.update_settings(WORKSPACE_ID, lambda current: current.with_changes(**changes))
    retention = await store.get_retention(WORKSPACE_ID)
    assert await store.get_caps(WORKSPACE_ID) == DailyCaps(member=1, workspace=0)
    assert (retention.conversation.days, retention.turn.days, retention.fact.days) == (7, 30, 30)
    assert store.defaults.resolve_model(settings) == "claude-sonnet-5-6"


async def test_retention_change_marks_that_workspaces_owners_due(redis):
    next_year = NOON + timedelta(days=365)
    for owner in (ANA, Owner("slack", "T2", "carl")):
        await OwnerIndex(redis).mark_due(owner, next_year, ttl=timedelta(days=365))
    await WorkspaceSettingsStore(redis, OperatorDefaults(), clock=lambda: NOON).update_settings(
        WORKSPACE_ID, lambda current: current.with_changes(retention_days=30)
    )
    assert await redis.zrangebyscore(DUE_OWNERS_KEY, 0, NOON.timestamp()) == [b"slack:T1:ana"]


async def test_delete_removes_key_and_cached_settings(redis):
    store = WorkspaceSettingsStore(redis, OperatorDefaults())
    await store.update_settings(WORKSPACE_ID, lambda current: current.with_changes(persona="A pirate"))
    await store.get(WORKSPACE_ID)
    await store.delete_settings(WORKSPACE_ID)
    assert (await store.get(WORKSPACE_ID), await redis.keys()) == (WorkspaceSettings(), [])


def test_changing_an_unknown_setting_raises():
    assert WorkspaceSettings().with_changes(is_paused=True).is_paused
    with pytest.raises(TypeError, match="is_pasued"):
        WorkspaceSettings().with_changes(is_pasued=True)
