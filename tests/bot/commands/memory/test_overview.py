"""The main `/memory` panel: its sections, rows and pages, and its description of the room."""

from datetime import timedelta

import pytest

from adapters.contract.components import MAX_COMMAND_LINE_CHARS, MAX_ROWS_PER_PANEL
from adapters.contract.events import RoomKind
from adapters.discord.components import build_layout_views
from memory.domain.audience import DM, build_room_audience
from memory.domain.records import Episode, FactKind, TaskStatus
from memory.store.changes import ChangeSet
from tests.support.bot_harness import start_bot
from tests.support.factories import START_TIME, FakeClock, make_fact
from tests.support.panels import check_panel_limits, get_command_line


async def test_records_are_grouped_by_kind_with_open_tasks_first(redis_url, claude):
    records = [
        Episode(
            id="e", audience=DM, at=START_TIME, started_at=START_TIME, conversation="c", goal="Plan", outcome="a trip"
        ),
        make_fact("Pay the rent", kind=FactKind.TASK, status=TaskStatus.DONE),
        make_fact("The door code is on the fridge", kind=FactKind.NOTE),
        make_fact("Likes tea", kind=FactKind.PREFERENCE),
        make_fact("Keeps bees", at=START_TIME - timedelta(days=1)),
        make_fact("Book a flight", kind=FactKind.TASK, status=TaskStatus.OPEN, id="ce26fe"),
    ]
    async with start_bot(redis_url, claude, clock=FakeClock()) as bot:
        await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=records, renews_ttl=True))
        await bot.send_message("hello")
        rows = [row for page in (1, 2) for row in (await bot.run_command(f"memory show {page}")).rows]
    assert [(row.heading, row.text) for row in rows] == [
        ("Open tasks (1)", "Book a flight"),
        ("Facts and preferences (2)", "Likes tea"),
        ("", "Keeps bees"),
        ("Notes (1)", "The door code is on the fridge"),
        ("Closed tasks (1)", "Pay the rent"),
        ("Recent messages (1)", "hello"),
        ("Past conversations (1)", "Plan a trip"),
    ]
    assert rows[0].detail == "Only in your DMs · 1 Mar 2027 · ID ce26fe"
    assert rows[4].detail.startswith("Finished task · ")


async def test_a_message_is_listed_until_it_is_learned(bot):
    await bot.send_message("I like green tea")
    assert [row.text for row in (await bot.run_command("memory")).rows] == ["I like green tea"]
    await bot.run_learning()
    assert not (await bot.run_command("memory")).rows


async def test_pages_list_every_fact_once(bot):
    for number in range(14):
        await bot.run_command(f"memory remember {number:02} " + "long " * 99)
    listed_numbers = []
    line = "memory"
    for page in (1, 2, 3):
        panel = await bot.run_command(line)
        assert f"page {page} of 3" in panel.text
        assert panel.rows[0].heading == "Facts and preferences (14)"
        assert len(panel.rows) <= MAX_ROWS_PER_PANEL
        assert len(panel.text) + sum(len(row.text + row.detail) for row in panel.rows) < 4000
        assert all(len(button.command_line) <= MAX_COMMAND_LINE_CHARS for row in panel.rows for button in row.buttons)
        listed_numbers += (row.text[:2] for row in panel.rows)
        line = get_command_line(panel.buttons, "Next" if page < 3 else "Previous")
    assert sorted(listed_numbers) == [f"{number:02}" for number in range(14)]
    assert "page 3 of 3" in (await bot.run_command("memory show 99999999999999999999")).text


@pytest.mark.parametrize("page", [1, 2, 3])
async def test_a_full_page_of_long_rows_fits_one_message_on_both_platforms(redis_url, claude, page):
    kinds = [{"kind": FactKind.STEP, "status": TaskStatus.OPEN}, {}, {"kind": FactKind.NOTE}]
    kinds += [{"kind": FactKind.STEP, "status": TaskStatus.DROPPED}] * (3 * MAX_ROWS_PER_PANEL - len(kinds))
    origin = {"audience": build_room_audience("secret"), "source": "#" + "c" * 100, "quote": "long"}
    facts = [make_fact(f"{index:02} " + "long " * 99, **origin, **kind) for index, kind in enumerate(kinds)]
    async with start_bot(redis_url, claude, platform="discord", clock=FakeClock()) as bot:
        bot.servers = ("W" * 100,)
        await bot.run_command("memory timezone America/Argentina/ComodRivadavia")
        await bot.run_command("memory pause")
        owner = bot.get_owner(workspace=bot.servers[0])
        await bot.services.memory_store.commit(owner, ChangeSet(upserts=facts, renews_ttl=True))
        panel = await bot.run_command(f"memory show {page}")
    assert [len(row.buttons) for row in panel.rows] == [3] * MAX_ROWS_PER_PANEL
    check_panel_limits(panel)
    assert len(build_layout_views(panel, "9" * 20)) == 1


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        ("dm", "This is a DM"),
        ("general", "in other channels, because it is public"),
        ("secret", "What you tell me here stays here and in your DMs, because it is private"),
        ("shared", "I use only what you told me here"),
    ],
)
async def test_the_panel_describes_the_privacy_of_the_room(bot, room, expected):
    assert expected in (await bot.run_command("memory", room=room)).text


async def test_an_unknown_room_is_described_as_the_most_restricted(bot):
    await bot.change_room("general", kind=RoomKind.UNKNOWN, reason="it could not be looked up")
    text = (await bot.run_command("memory", room="general")).text
    assert "only what you told me here, and it stays here and in your DMs, because it could not be looked up" in text
