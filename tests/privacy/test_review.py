"""The review of an erasure: what it is shown, what its verdicts do, and what remains if it cannot finish."""

import asyncio
import io
import json
from datetime import timedelta

import pytest

from bot.app.services import open_services
from bot.ids import get_turn_id
from bot.spending.report import load_usage_report
from memory.domain.records import Episode, Summary, Turn
from memory.erasure import procedure
from memory.erasure.candidates import MAX_CANDIDATES, MAX_WITHHELD_CANDIDATES
from memory.portability import import_file
from memory.store.changes import ChangeSet
from tests.fakes.claude import HttpError, Stall
from tests.support.bot_harness import make_settings
from tests.support.factories import make_turn
from tests.support.panels import check_panel_limits
from tests.support.privacy.steps import (
    HALF_CONVERSATION_TEXT,
    THREAD,
    echo_structured_input,
    forget_fact,
    recall_all,
    seed_fact,
    send_with_reply,
)
from tests.support.redis_scan import find_keys_containing
from tests.support.reviews import (
    REVIEW_SCHEMA,
    fail_reviews,
    list_review_inputs,
    list_reviewed_texts,
    list_withheld_texts,
    script_review,
)
from tests.support.tool_calls import call_tool, click_button, get_last_panel
from tests.support.waiting import wait_until

DIVORCE = "Is getting divorced"
CUSTODY_MESSAGE = "the custody hearing is on Monday"
CUSTODY_ANSWER = "Bring your custody papers."
WEATHER_ANSWER = "It will be sunny."


async def seed_divorce(bot, **options):
    """Store a fact, a message and an answer that imply it, and an unrelated answer that was shown it."""
    message = await seed_fact(bot, "We are getting divorced", DIVORCE, **options)
    await send_with_reply(bot, CUSTODY_MESSAGE, CUSTODY_ANSWER, **options)
    await send_with_reply(bot, "What is the weather?", WEATHER_ANSWER, **options)
    return message


async def load_texts(bot, record_type):
    records = await bot.services.memory_store.load_all_records(bot.get_owner(), record_type)
    return {record.text for record in records.values()}


@pytest.mark.parametrize("options", [{}, {"thread": "1"}], ids=["recalled", "same conversation"])
async def test_forget_erases_revealing_answers_and_offers_the_members_own_message(bot, claude, redis, options):
    await seed_divorce(bot, **options)
    script_review(claude, "custody")
    receipt = await forget_fact(bot, DIVORCE)
    check_panel_limits(receipt)
    assert receipt.text.startswith("Forgotten: 1 fact, 3 messages.\nI found 1 item")
    assert [row.text for row in receipt.rows] == [CUSTODY_MESSAGE]
    assert not await find_keys_containing(redis, "custody papers")
    prompt = await recall_all(bot, **options)
    assert ("custody" in prompt, WEATHER_ANSWER in prompt) == (False, True)


@pytest.mark.parametrize(("label", "is_kept"), [("Keep", True), ("Erase", False)])
async def test_offered_message_is_used_again_after_keep_and_is_gone_after_erase(bot, claude, redis, label, is_kept):
    await seed_divorce(bot, thread="1")
    script_review(claude, "custody")
    await click_button(bot, await forget_fact(bot, DIVORCE), label)
    assert await list_withheld_texts(bot) == []
    assert bool(await find_keys_containing(redis, "custody")) is is_kept
    assert (CUSTODY_MESSAGE in await recall_all(bot)) is is_kept
    assert (CUSTODY_MESSAGE in await bot.capture_prompt("Hello", thread="1")) is is_kept


async def test_forget_keeps_messages_and_answers_that_only_share_its_words(bot, claude):
    await seed_fact(bot, "I use Python", "Uses Python")
    await send_with_reply(bot, "Is Python older than Java?", "```python\nprint(1991 < 1995)\n```")
    receipt = await forget_fact(bot, "Uses Python")
    assert receipt.text.startswith("Forgotten: 1 fact, 2 messages.\n")
    assert "Is Python older than Java?" in list_reviewed_texts(claude)
    assert await load_texts(bot, Turn) == {"Is Python older than Java?", "```python\nprint(1991 < 1995)\n```"}
    assert await list_withheld_texts(bot) == []


async def test_deletion_reviews_only_answers_that_were_shown_the_message(bot, claude):
    message = await bot.send_message("I can't reach Kafka", room="secret")
    await send_with_reply(bot, "What is Kafka?", "Kafka is a log.", room="general")
    await send_with_reply(bot, "Is Kafka up?", "You could not reach Kafka.", room="secret")
    script_review(claude, "Kafka")
    await bot.delete_message(message)
    assert list_reviewed_texts(claude) == ["You could not reach Kafka."]
    assert await load_texts(bot, Turn) == {"What is Kafka?", "Kafka is a log.", "Is Kafka up?"}
    assert not bot.adapter.direct_messages["ana"]


async def test_deletion_that_nothing_was_derived_from_calls_no_model(bot, claude):
    await bot.send_message("I keep bees")
    await bot.delete_message(await bot.send_message("I can't reach Kafka"))
    assert claude.structured_requests == []


async def test_erasure_follows_sources_through_an_answer_that_was_erased_earlier(bot, claude, redis):
    secret = await bot.send_message("My locker code is 4471")
    question = await send_with_reply(bot, "What is my locker code?", "It is 4471, says the walrus.")
    await send_with_reply(bot, "Which walrus?", "The one who told you 4471.")
    assert "My locker code" not in claude.chat_requests[-1].text
    await bot.delete_message(question)
    script_review(claude, "4471")
    await bot.delete_message(secret)
    assert not await find_keys_containing(redis, "told you")


async def test_imported_answer_counts_as_having_seen_earlier_records_but_not_later_ones(bot, claude):
    lines = [
        {"id": "1", "at": "2026-05-01T10:00:00Z", "role": "assistant", "text": "Vegans like dal."},
        {"id": "2", "at": "2026-05-02T10:00:00Z", "role": "user", "text": "No animal products for me"},
        {"id": "3", "at": "2026-05-03T10:00:00Z", "role": "assistant", "text": "Vegans like you love tofu."},
    ]
    owner = bot.get_owner()
    text = "".join(json.dumps(line | {"owner": str(owner), "conversation": line["id"]}) + "\n" for line in lines)
    await import_file(bot.services.memory_store, io.StringIO(text))
    turns = await bot.services.memory_store.load_all_records(owner, Turn)
    await bot.services.eraser.retract_messages(owner, [turn.id for turn in turns.values() if turn.role == "user"])
    assert list_reviewed_texts(claude) == ["Vegans like you love tofu."]


async def test_each_review_call_has_one_owner_and_one_audience_and_is_billed_as_a_review(bot, claude, redis):
    message = await seed_fact(bot, "I keep bees", **THREAD)
    await send_with_reply(bot, "Hi", "Ana in a DM")
    await send_with_reply(bot, "Hi", "Ana in secret", room="secret")
    await send_with_reply(bot, "Hi", "Ana in general", **THREAD)
    await send_with_reply(bot, "Hi", "Ben in general", user="ben", **THREAD)
    await bot.delete_message(message)
    batches = [[record["text"] for record in data["records"]] for data in list_review_inputs(claude)]
    assert sorted(batches) == [["Ana in a DM"], ["Ana in general"], ["Ana in secret"], ["Ben in general"]]
    report = await load_usage_report(redis, today=bot.services.clock().date(), days=1)
    assert [(entry.payer.user, entry.totals.calls) for entry in report.entries if entry.purpose == "review"] == [
        ("ana", 4)
    ]


async def test_review_is_bounded_and_its_search_phrases_find_what_shares_no_word(bot, claude):
    await seed_fact(bot, "I'm pregnant", "Is pregnant")
    now = bot.services.clock()
    texts = [*(f"Note {number} {'x' * 3000}" for number in range(2 * MAX_CANDIDATES)), "El bebé nace en mayo"]
    turns = [make_turn(text, at=now, role="assistant") for text in texts]
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=turns))
    script_review(claude, "bebé", phrases=["bebé"])
    await forget_fact(bot, "Is pregnant")
    assert MAX_WITHHELD_CANDIDATES < len(list_reviewed_texts(claude)) <= MAX_CANDIDATES
    assert sum(len(request.user_text) for request in claude.structured_requests) < 300_000
    assert await load_texts(bot, Turn) == set(texts[:-1])


async def test_long_answer_is_reviewed_by_the_passage_that_is_most_like_the_erased_fact(bot, claude):
    await seed_fact(bot, "I'm vegan", "Is vegan")
    padding = "Chop the onions finely. " * 800
    now = bot.services.clock()
    turns = [
        make_turn(f"{number} {padding} As a vegan, skip the egg.", at=now, role="assistant") for number in range(12)
    ]
    await bot.services.memory_store.commit(bot.get_owner(), ChangeSet(upserts=turns))
    script_review(claude, "As a vegan")
    await forget_fact(bot, "Is vegan")
    assert max(map(len, list_reviewed_texts(claude))) < len(padding)
    assert await load_texts(bot, Turn) == set()


FAILURES = {
    "outage": HttpError(529),
    "invalid key": HttpError(401),
    "not JSON": "I cannot say.",
    "unknown number": {"revealing": [1, 99], "search_phrases": ["getting divorced"]},
    "timeout": Stall(),
}


@pytest.mark.parametrize("failure", [*FAILURES, "cap", "no key", "crash"])
async def test_failed_review_erases_nothing_more_and_leaves_candidates_withheld(
    bot, claude, redis, redis_url, monkeypatch, failure
):
    await seed_divorce(bot, thread="1")
    fact_id = (await bot.list_facts())[DIVORCE]
    fail_reviews(claude, FAILURES.get(failure, Stall()))
    monkeypatch.setattr(bot.services.claude, "_backoff", timedelta())
    monkeypatch.setattr(procedure, "REVIEW_TIMEOUT_SECONDS", 0.05 if failure == "timeout" else 40)
    if failure == "cap":
        await bot.run_command("tactful cap member 0", user="root", room="general")
    if failure == "no key":
        async with open_services(make_settings(redis_url, None)) as services:
            assert not (await services.eraser.forget_records(bot.get_owner(), [fact_id])).is_reviewed
    elif failure == "crash":
        task = asyncio.create_task(bot.run_command(f"memory forget {fact_id}"))
        await wait_until(lambda: list_review_inputs(claude))
        task.cancel()
        await asyncio.wait([task])
    else:
        assert "I could not check" in (await bot.run_command(f"memory forget {fact_id}")).text
    await bot.run_command("tactful cap member 100", user="root", room="general")

    assert not await find_keys_containing(redis, "divorced")
    assert await list_withheld_texts(bot) == [CUSTODY_ANSWER, WEATHER_ANSWER]
    overview = await bot.run_command("memory")
    check_panel_limits(overview)
    assert [(row.text, [button.label for button in row.buttons][:2]) for row in overview.rows[:2]] == [
        (CUSTODY_ANSWER, ["Erase", "Keep"]),
        (WEATHER_ANSWER, ["Erase", "Keep"]),
    ]
    prompt = await recall_all(bot, thread="1")
    assert (CUSTODY_ANSWER in prompt, WEATHER_ANSWER in prompt, "What is the weather?" in prompt) == (
        False,
        False,
        True,
    )


async def test_one_failed_call_discards_the_verdicts_of_the_others(bot, claude):
    message = await seed_fact(bot, "I keep bees", room="general")
    await send_with_reply(bot, "Hi", "Your bees, in a DM")
    await send_with_reply(bot, "Hi", "Your bees, in secret", room="secret")
    claude.on_structured = lambda request: {"revealing": [1]} if "in a DM" in request.text else "Not JSON"
    await bot.delete_message(message)
    assert await list_withheld_texts(bot) == ["Your bees, in a DM", "Your bees, in secret"]
    [notice] = bot.adapter.direct_messages["ana"].values()
    assert ("I could not check" in notice.text, len(notice.rows)) == (True, 2)


async def test_finished_review_does_not_release_what_a_failed_one_withheld(bot, claude):
    first, second = [await bot.send_message(text, thread="1") for text in ("I keep bees", "I row")]
    await send_with_reply(bot, "Hobbies?", "Hives and boats.", thread="1")
    fail_reviews(claude, "Not JSON")
    await bot.delete_message(first)
    script_review(claude)
    await bot.delete_message(second)
    assert await list_withheld_texts(bot) == ["Hives and boats."]


@pytest.mark.parametrize(
    ("label", "expected_texts"), [("Keep all", {CUSTODY_ANSWER, WEATHER_ANSWER}), ("Erase all 2", set())]
)
async def test_all_withheld_items_can_be_decided_at_once(bot, claude, label, expected_texts):
    await seed_divorce(bot, thread="1")
    fail_reviews(claude, "Not JSON")
    await click_button(bot, await click_button(bot, await forget_fact(bot, DIVORCE), "Review all"), label)
    assert await list_withheld_texts(bot) == []
    assert await load_texts(bot, Turn) == {CUSTODY_MESSAGE, "What is the weather?", *expected_texts}


async def test_erase_all_does_nothing_if_more_was_withheld_after_it_was_shown_or_for_another_member(bot, claude):
    await seed_divorce(bot, thread="1")
    later_message = await bot.send_message("I row", thread="2")
    await send_with_reply(bot, "Sport?", "Boats.", thread="2")
    fail_reviews(claude, "Not JSON")
    await forget_fact(bot, DIVORCE)
    panel = await bot.run_command("memory review")
    await bot.run_command(panel.rows[0].buttons[0].command_line, user="ben")
    await send_with_reply(bot, "Again?", "Still boats.", thread="2")
    await bot.delete_message(later_message)
    assert "nothing was erased" in (await click_button(bot, panel, "Erase all 4")).text
    assert {CUSTODY_ANSWER, "Still boats."} <= set(await list_withheld_texts(bot))


async def test_withheld_answer_in_a_shared_thread_is_listed_only_for_the_member_who_asked(bot, claude):
    message = await bot.send_message("I keep bees", **THREAD)
    await send_with_reply(bot, "What does Ana do?", "She has hives.", user="ben", **THREAD)
    fail_reviews(claude, "Not JSON")
    await bot.delete_message(message)
    assert (await list_withheld_texts(bot), await list_withheld_texts(bot, "ben")) == ([], ["She has hives."])
    assert "hives" not in await bot.capture_prompt("Again?", user="cai", **THREAD)
    await click_button(bot, await bot.run_command("memory review", user="ben"), "Keep", user="ben")
    assert "hives" in await bot.capture_prompt("Again?", user="cai", **THREAD)


@pytest.mark.parametrize(("label", "is_kept"), [("Keep", True), ("Erase", False)])
async def test_episode_and_summary_follow_a_withheld_answer(bot, claude, label, is_kept):
    message = await seed_fact(bot, "I keep bees", room="general")
    await send_with_reply(bot, "Gift idea?", "Your own honey.")
    for number in range(4):
        await bot.send_message(f"Lesson {number} was fun", room="dm")
    claude.on_structured = echo_structured_input
    await bot.run_nightly()
    assert "honey" in str(await load_texts(bot, Summary))
    fail_reviews(claude, "Not JSON")
    await bot.delete_message(message)
    assert "honey" not in await recall_all(bot)

    while rows := (await bot.run_command("memory review")).rows:
        is_honey = rows[0].text == "Your own honey."
        [button] = [button for button in rows[0].buttons if button.label == (label if is_honey else "Keep")]
        await bot.run_command(button.command_line)
    assert ("honey" in str(await load_texts(bot, Episode))) is is_kept
    assert ("honey" in await bot.capture_prompt("Hello")) is is_kept


async def test_rolling_summary_omits_a_withheld_answer_until_it_is_kept(bot, claude, redis):
    async def is_summarized(word):
        return [key for key in await find_keys_containing(redis, word) if key.endswith(":fields")]

    message = await seed_fact(bot, "I keep bees", room="general")
    claude.on_structured = echo_structured_input
    await send_with_reply(bot, "Gift idea?", "Your own honey.", thread="1")
    for _ in range(2):
        await bot.send_message(HALF_CONVERSATION_TEXT, thread="1")
    await wait_until(lambda: is_summarized("honey"))
    fail_reviews(claude, "Not JSON")
    await bot.delete_message(message)
    await wait_until(lambda: is_summarized("Gift idea"))
    assert not await is_summarized("honey")
    await click_button(bot, await bot.run_command("memory review"), "Keep all")
    await wait_until(lambda: is_summarized("honey"))


async def test_reply_that_starts_during_a_review_is_stored(bot, claude):
    message = await seed_divorce(bot, thread="1")
    is_released = asyncio.Event()

    async def review_slowly(request):
        assert request.schema_title == REVIEW_SCHEMA
        await is_released.wait()

    async def answer_after_review(_request):
        is_released.set()
        await task
        return "Still stored."

    claude.on_structured, claude.on_chat = review_slowly, answer_after_review
    task = asyncio.create_task(bot.services.eraser.retract_messages(bot.get_owner(), [get_turn_id(message)]))
    await wait_until(lambda: list_review_inputs(claude))
    await bot.send_message("Hello", thread="1")
    assert "Still stored." in await load_texts(bot, Turn)


async def test_deletion_offers_a_colleagues_fact_that_was_taken_from_the_message(bot, claude):
    message = await bot.create_message("We are buying Initech", user="ben", **THREAD)
    await call_tool(bot, "remember the decision above", "remember", {"text": "The team buys Initech"}, **THREAD)
    await click_button(bot, get_last_panel(bot), "Approve", room="general")
    script_review(claude, "Initech")
    await bot.delete_message(message)
    assert await list_withheld_texts(bot) == ["The team buys Initech"]
    assert "Initech" not in await recall_all(bot)
