import asyncio

import pytest
from prometheus_client import REGISTRY
from redis.exceptions import ConnectionError as RedisConnectionError

from bot.spending.caps import CapReachedError, CapScope
from memory.domain.owner import Owner, WorkspaceId
from tests.support.claude_calls import ANA, MIDNIGHT, NOON, SONNET, load_todays_usage, make_ledger
from tests.support.spending import CARL, MINUTE, make_usage, record_spending, reserve_dollars

BEN = Owner("slack", "T1", "ben")


@pytest.mark.parametrize(
    ("payer", "scope"), [(ANA, CapScope.MEMBER), (BEN, CapScope.WORKSPACE), (CARL, CapScope.INSTALLATION)]
)
async def test_each_cap_can_be_reached_exactly_and_reports_its_reset_time(redis, payer, scope):
    ledger = make_ledger(redis, **{scope.value: 1})
    await record_spending(ledger, ANA, 0.75)
    with pytest.raises(CapReachedError, match="00:00 UTC") as exc_info:
        await record_spending(ledger, payer, 0.26)
    assert (exc_info.value.scope, exc_info.value.resets_at) == (scope, MIDNIGHT)
    await record_spending(ledger, payer, 0.25)
    assert (ledger.dollars_spent, (await load_todays_usage(redis)).reserved_dollars) == (1, 0)


async def test_a_call_waits_for_another_reservation_to_release_unused_budget(redis):
    ledger = make_ledger(redis)
    async with reserve_dollars(ledger, ANA, 1.5) as reservation:
        waiting_task = asyncio.create_task(record_spending(ledger, ANA, 1.5))
        await record_spending(ledger, BEN, 1.5)
        assert not waiting_task.done()
        reservation.usage = make_usage(0.1)
    await waiting_task
    assert (await load_todays_usage(redis)).group_by(lambda entry: entry.payer.user)["ana"].dollars == 1.6


async def test_a_reservation_past_its_deadline_counts_as_spent_until_settled(redis):
    async with reserve_dollars(make_ledger(redis), ANA, 1.5):
        later_ledger = make_ledger(redis, clock=lambda: NOON + 2 * MINUTE)
        with pytest.raises(CapReachedError):
            await record_spending(later_ledger, ANA, 1)
    await record_spending(later_ledger, ANA, 2)


async def test_a_call_across_midnight_is_billed_to_the_day_of_its_reservation(redis):
    now = MIDNIGHT - MINUTE
    ledger = make_ledger(redis, clock=lambda: now)
    async with reserve_dollars(ledger, ANA, 2) as reservation:
        now = MIDNIGHT
        reservation.usage = make_usage(2)
    await record_spending(ledger, ANA, 1.5)
    days = (await load_todays_usage(redis, today=MIDNIGHT.date(), days=7)).group_by_day()
    assert [(day, total.dollars) for day, total in days.items()] == [("2027-03-05", 1.5), ("2027-03-04", 2)]


async def test_a_dm_is_billed_to_its_server_in_every_process_and_shares_the_members_cap(redis):
    dm_owner = Owner("discord", "dm", "7")
    server_owner = Owner("discord", "99", "7")
    await make_ledger(redis).set_billing_workspace(dm_owner, "99")
    nightly_ledger = make_ledger(redis)
    await record_spending(nightly_ledger, dm_owner, 1.5, "episodes")
    report = await load_todays_usage(redis, workspace_id=WorkspaceId("discord", "99"))
    assert [entry.payer for entry in report.entries] == [server_owner]
    with pytest.raises(CapReachedError):
        await record_spending(nightly_ledger, server_owner, 1)


async def test_one_alert_is_sent_at_80_percent_by_a_process_that_has_an_alert_callback(redis):
    alerts = []

    async def on_alert(alert):
        alerts.append(alert)

    caps = {"member": 5, "workspace": 5, "installation": 10}
    first_ledger, second_ledger = (make_ledger(redis, on_alert=on_alert, **caps) for _ in range(2))
    await record_spending(first_ledger, ANA, 3.9)
    await record_spending(make_ledger(redis, **caps), ANA, 0.1)
    assert alerts == []
    await asyncio.gather(
        *(record_spending(ledger, BEN, 0.1) for ledger in (first_ledger, second_ledger, first_ledger, second_ledger))
    )
    await record_spending(first_ledger, CARL, 3.7)
    assert [(alert.scope, alert.workspace_id) for alert in alerts] == [
        (CapScope.WORKSPACE, WorkspaceId("slack", "T1")),
        (CapScope.INSTALLATION, WorkspaceId("slack", "T2")),
    ]
    assert (alerts[1].spent_dollars, alerts[1].cap_dollars) == (8.10, 10)
    assert "most of my overall daily budget" in alerts[1].text
    assert "$" not in alerts[1].text


async def test_a_failed_alert_does_not_fail_the_call_and_can_be_retried(redis):
    async def on_alert(alert):
        raise OSError

    await record_spending(make_ledger(redis, on_alert=on_alert, workspace=1), ANA, 1)
    [key] = await redis.keys("tactful:alerted:*")
    assert await redis.ttl(key) <= 600


async def test_a_redis_failure_during_settlement_does_not_raise_and_keeps_the_reservation(redis, monkeypatch):
    async def raise_connection_error(*arguments):
        raise RedisConnectionError

    with monkeypatch.context() as patch:
        async with reserve_dollars(make_ledger(redis), ANA, 1.5) as reservation:
            reservation.usage = make_usage(0.1)
            patch.setattr(redis, "evalsha", raise_connection_error)
    assert (await load_todays_usage(redis)).reserved_dollars == 1.5


async def test_tokens_and_dollars_are_counted_for_prometheus(redis):
    await record_spending(make_ledger(redis), ANA, 0.5, "counted")
    labels = {"model": SONNET, "purpose": "counted"}
    assert REGISTRY.get_sample_value("tactful_dollars_total", labels) == 0.5
    assert REGISTRY.get_sample_value("tactful_tokens_total", labels | {"kind": "output"}) == 50_000
