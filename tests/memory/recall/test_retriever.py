from datetime import UTC, date, datetime, timedelta

import pytest

from memory.domain.audience import DM, OPEN, build_room_audience
from memory.domain.records import Episode, Summary, Turn
from memory.recall.query import Query, RecallResult, RecallScope
from tests.support.factories import ANA, BEN, START_TIME, make_fact, make_turn
from tests.support.labelled_chats import load_unrelated_messages, load_workplace_chat

ROOM_AUDIENCE = build_room_audience("G1")
TOPICS = ["The invoice run finished", "Our cat sleeps on the router", "Lunch is at noon", "The ferry was cancelled"]


def make_separate_turns(texts=TOPICS, **fields):
    """Return a turn for each of `texts`, each in its own conversation so that none gains from a neighbor."""
    return [make_turn(text, conversation=text, **fields) for text in texts]


def get_time_days_ago(days):
    return START_TIME - timedelta(days)


@pytest.mark.parametrize(
    ("turn_text", "query_text"),
    [
        ("我养了一只猫，名字叫咪咪。", "我的猫叫什么名字？"),
        ("来週の火曜日に歯医者の予約があります。", "歯医者はいつですか？"),
        ("แมวของฉันชื่อส้มโอ", "แมวของฉันชื่ออะไร"),
        ("제 고양이는 나비입니다", "고양이 이름이 뭐예요?"),
        ("Meine Katzen heißen Mimi und Müller.", "Wie heißt meine Katze?"),
        ("Je travaille à Orléans.", "orleans"),
        ("The deploy died with 0x80070005 again", "0x80070005"),
        ("I own PROJ-4417 now", "any news on proj-4417?"),
    ],
)
async def test_text_in_any_script_and_identifiers_are_found(harness, turn_text, query_text):
    distractors = [
        "明天开会讨论预算。",
        "駅まで歩きました。",
        "วันนี้ฝนตกหนัก",
        "Der Zug hat Verspätung.",
        "PROJ-12 took 4417 ms",
    ]
    await harness.put_records(expected := make_turn(turn_text), *make_separate_turns([*TOPICS, *distractors]))
    assert (await harness.find_records(query_text))[0] == expected


async def test_dense_retrieval_finds_a_turn_with_no_shared_term(create_harness, embedder):
    harness = create_harness(embedder)
    await harness.put_records(expected := make_turn("I have played the clarinet for years"), *make_separate_turns())
    assert (await harness.find_records("which musical instrument do I know?"))[0] == expected


@pytest.mark.parametrize(
    "message", ["", "thanks!", "good morning", "How are you today?", "Who won the Battle of Hastings?", "ภูเขาไฟสูงเท่าไร"]
)
async def test_small_talk_and_unrelated_messages_recall_nothing(harness, message):
    await harness.put_records(
        *make_separate_turns([*TOPICS, "Good morning! How are you today?", "Thanks!", "แมวชอบกินปลา"])
    )
    assert await harness.find_records(message) == []
    assert await harness.find_records(message, applies_threshold=False)


@pytest.mark.parametrize(
    ("turn_text", "query_text"), [("I work at a bakery", "Where do I work?"), ("I love sailing", "What do I love?")]
)
async def test_personal_question_in_common_words_is_not_small_talk(harness, turn_text, query_text):
    await harness.put_records(expected := make_turn(turn_text), *make_separate_turns())
    assert (await harness.find_records(query_text))[0] == expected


async def test_only_a_follow_up_is_expanded_with_recent_messages(harness):
    await harness.put_records(*(turns := make_separate_turns()))
    context = ["Which ferry crossings were cancelled?", "Two ferry crossings were."]
    assert await harness.find_records("and the second one?") == []
    assert (await harness.find_records("and the second one?", recent_messages=context))[0] == turns[3]
    assert await harness.find_records("thanks, that helps", recent_messages=context) == []
    assert (await harness.find_records("when is lunch?", recent_messages=context))[0] == turns[2]


async def test_last_passage_of_a_long_turn_is_returned_as_an_excerpt(harness):
    text = "The meeting covered the usual updates from each team. " * 200 + "The locker combination is 8841."
    await harness.put_records(make_turn(text), *make_separate_turns())
    top_hit = (await harness.run_query("what is the locker combination?", budget_chars=600)).hits[0]
    assert top_hit.text.startswith("Ana: … ")
    assert top_hit.text.endswith("is 8841.")


@pytest.mark.parametrize("budget_chars", [0, 30, 450, 1000, 4000])
async def test_hits_nearly_fill_the_budget_without_exceeding_it(harness, budget_chars):
    await harness.put_records(
        *make_separate_turns([f"Ferry {number} is late. " * number for number in range(1, 70, 3)])
    )
    used_chars = sum(len(hit.text) for hit in (await harness.run_query("ferry late", budget_chars=budget_chars)).hits)
    assert budget_chars - 400 < used_chars <= budget_chars


async def test_excluded_turns_are_not_returned(harness):
    await harness.put_records(*(turns := make_separate_turns(["The ferry leaves at six", "The ferry costs ten euros"])))
    assert await harness.find_records("ferry", excluded_turn_ids=frozenset({turns[0].id})) == turns[1:]


async def test_an_answer_is_found_through_its_question(harness):
    exchange = [make_turn("Which ferry should we take?"), make_turn("The 7:15.", role="assistant", position=1)]
    await harness.put_records(*exchange, *make_separate_turns(TOPICS[:3]))
    assert exchange[1] in await harness.find_records("which ferry did you suggest?")


async def test_named_speaker_ranks_first(harness):
    ana_turn = make_turn("I adopted a dog from Porto", speaker="Ana")
    rui_turn = make_turn("I adopted a dog from Faro", speaker="Rui")
    await harness.put_records(ana_turn, rui_turn, *make_separate_turns())
    assert (await harness.find_records("Where did Rui adopt a dog?"))[0] == rui_turn
    assert (await harness.find_records("Where did Ana adopt a dog?"))[0] == ana_turn


async def test_relative_dates_use_the_query_timezone(harness):
    early, late = (datetime(2027, 2, 28, hour, tzinfo=UTC) for hour in (2, 20))
    await harness.put_records(ferry := make_turn(TOPICS[3], at=early), lunch := make_turn(TOPICS[2], at=late))
    assert await harness.find_records("what did we discuss yesterday?", timezone="Asia/Tokyo") == [ferry]
    assert await harness.find_records("what did we discuss yesterday?", timezone="America/Los_Angeles") == [lunch]


async def test_date_selects_among_identical_turns(harness):
    await harness.put_records(
        *(runs := [make_turn("I went for a run", at=get_time_days_ago(days)) for days in (50, 30, 10)])
    )
    assert (await harness.find_records("how was my run on 30 January?"))[0] == runs[1]
    assert await harness.find_records("run", date_range=(date(2027, 1, 1), date(2027, 1, 20))) == runs[:1]
    assert len(await harness.find_records("run", date_range=(date.min, date.max), timezone="Asia/Tokyo")) == 3


async def test_a_fact_is_found_by_the_day_that_it_is_about(harness):
    dentist = make_fact("Ana sees the dentist", at=get_time_days_ago(20), holds_until=date(2027, 3, 2))
    await harness.put_records(dentist, *make_separate_turns())
    assert await harness.find_records("what do I have tomorrow?") == [dentist]


async def test_expired_turns_are_not_returned_from_the_cache(harness, clock):
    await harness.put_records(make_turn("The ferry was cancelled"), fact := make_fact("Ana takes the ferry"))
    assert len(await harness.find_records("ferry")) == 2
    clock.advance(days=91)
    assert await harness.find_records("ferry") == [fact]


async def test_only_the_requested_tiers_are_searched(harness):
    episode = Episode(
        id="e", audience=DM, at=START_TIME, started_at=START_TIME, conversation="c", goal="Ferry", outcome="Booked"
    )
    await harness.put_records(episode, make_turn("The ferry was cancelled"), fact := make_fact("Ana takes the ferry"))
    assert await harness.find_records("ferry", tiers={"fact"}, applies_threshold=False) == [fact]
    assert await harness.find_records("ferry", tiers={"episode"}) == [episode]


async def test_superseded_fact_is_returned_with_its_current_version(harness):
    paris = make_fact("Ana lives in Paris", at=get_time_days_ago(30))
    rome = make_fact("Ana moved to Rome", at=get_time_days_ago(20), replaces=(paris.id,))
    await harness.put_records(
        paris, rome, oslo := make_fact("Home is Oslo", at=get_time_days_ago(10), replaces=(rome.id,))
    )
    hits = (await harness.run_query("Paris")).hits
    assert [(hit.record, hit.superseded_at) for hit in hits[:2]] == [(oslo, None), (paris, rome.at)]
    assert paris not in await harness.find_records("Paris", budget_chars=len(paris.text))


async def test_duplicate_resolves_to_the_merged_fact_and_tombstone_to_the_ended_fact(harness):
    duplicate = make_fact("Ana cycles daily", at=get_time_days_ago(9))
    merged = make_fact("Ana rides a bike", duplicate_ids=(duplicate.id,))
    car = make_fact("Ana owns a Volvo", at=get_time_days_ago(9))
    sold = make_fact("It was sold", replaces=(car.id,), is_tombstone=True)
    await harness.put_records(duplicate, car, merged, sold)
    assert (await harness.find_records("cycles daily"))[0] == merged
    assert duplicate not in await harness.find_records("cycles daily")
    top_hit = (await harness.run_query("sold")).hits[0]
    assert (top_hit.record, top_hit.superseded_at) == (car, sold.at)


async def test_core_facts_and_summaries_have_budgets_and_are_not_repeated(harness):
    old = make_fact("Ana avoids nuts", is_core=True, at=get_time_days_ago(2), audience=OPEN)
    new = make_fact("Ana avoids eggs", is_core=True, at=get_time_days_ago(1), audience=OPEN)
    summaries = [
        Summary(id=audience, audience=audience, at=get_time_days_ago(age), text="Ana avoids meetings")
        for age, audience in enumerate([OPEN, DM, ROOM_AUDIENCE])
    ]
    await harness.put_records(old, new, *summaries)
    result = await harness.run_query(
        "Ana avoids", reply_audience=ROOM_AUDIENCE, core_chars=len(new.text), summary_chars=100
    )
    assert [hit.record for hit in result.core_facts] == [new]
    assert [hit.record for hit in result.summaries] == [summaries[0], summaries[2]]
    assert [hit.record for hit in result.hits] == [old]
    assert (await harness.run_query("hi", core_chars=100)).core_facts


async def test_hidden_records_do_not_affect_the_ranking(harness):
    visible_turns = make_separate_turns(
        [*TOPICS, "The ferry costs ten euros", "A cancelled lunch", "The cat took the ferry"], audience=OPEN
    )
    hidden_turns = [make_turn(f"cancelled cancelled secret {number}", conversation=TOPICS[2]) for number in range(30)]
    await harness.put_records(*visible_turns, *hidden_turns, make_fact("The ferry secret", is_core=True))
    await harness.put_records(*visible_turns, owner=BEN)
    for message in ("cancelled ferry", "secret", "lunch", "cat"):
        options = {"reply_audience": ROOM_AUDIENCE, "applies_threshold": False, "core_chars": 100}
        assert await harness.find_records(message, **options) == await harness.find_records(
            message, owner=BEN, **options
        )
    assert not (await harness.run_query("secret", reply_audience=ROOM_AUDIENCE, core_chars=100)).core_facts
    external_audience = build_room_audience("G2", has_outsiders=True)
    assert (
        await harness.run_query("secret", reply_audience=external_audience, applies_threshold=False) == RecallResult()
    )


async def test_scopes_are_ranked_together_and_filtered_by_their_own_audience(harness):
    await harness.put_records(own_turn := make_turn("The ferry was cancelled"), *make_separate_turns(TOPICS[:3]))
    shared_fact = make_fact("The team ferry leaves at six", audience=OPEN)
    await harness.put_records(shared_fact, make_fact("A secret ferry"), owner=BEN)
    scopes = [RecallScope(ANA, DM), RecallScope(BEN, OPEN)]
    hits = (await harness.retriever.recall_records(scopes, Query("ferry"))).hits
    assert {(hit.owner, hit.record) for hit in hits[:2]} == {(ANA, own_turn), (BEN, shared_fact)}
    assert not any("secret" in hit.text for hit in hits)


@pytest.mark.parametrize(
    "text", ["", "\n" * 900, "\x00", "🙂" * 3000, "[SEP] [CLS]", "a" * 40_000, "2026-05-08 " * 900]
)
async def test_unusual_text_can_be_stored_and_queried(harness, text):
    await harness.put_records(make_turn(text, speaker="a b\n"), *(turns := make_separate_turns()))
    assert turns[3] in await harness.find_records(f"{text} \ud800 cancelled ferry", applies_threshold=False)


async def test_workplace_chat_meets_the_recall_and_false_positive_targets(create_harness, embedder):
    harness = create_harness(embedder)
    chat = load_workplace_chat()
    await harness.put_records(*(Turn(audience=DM, stored_at=START_TIME, **line) for line in chat.turns))

    async def recall_items(text, budget_chars):
        result = await harness.run_query(text, budget_chars=budget_chars)
        return [{"id": hit.record.id, "text": hit.text} for hit in result.hits]

    for budget_chars, min_recall in [(4000, 0.96), (1200, 0.87)]:
        recalls = [
            question.compute_recall(await recall_items(question.text, budget_chars)) for question in chat.questions
        ]
        assert sum(recalls) / len(recalls) >= min_recall
    false_positives = [
        text
        for text in load_unrelated_messages()
        if sum(len(hit["text"]) for hit in await recall_items(text, 4000)) > 500
    ]
    assert len(false_positives) <= len(load_unrelated_messages()) / 10
