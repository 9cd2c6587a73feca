import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.text.tokenizer import extract_content_terms, extract_terms


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Café", "CAFE"),
        ("Straße", "strasse"),
        ("running", "runs"),
        ("Łódź", "lodz"),
        ("ＡＢＣ", "abc"),
        ("книгу", "книга"),
    ],
)
def test_case_accents_width_and_inflection_are_normalized(first, second):
    assert extract_terms(first) == extract_terms(second)


def test_identifier_yields_its_parts_and_itself():
    assert extract_terms("see PROJ-12.") == ["see", "proj", "12", "proj-12"]
    assert extract_terms("well-known") == ["well", "known"]


def test_indic_words_keep_their_vowel_signs():
    assert extract_terms("मेरी बिल्ली") == ["मेरी", "बिल्ली"]


def test_ambiguous_stop_word_is_kept_only_in_english():
    assert extract_content_terms("I moved to LA before the war") == {"move", "la", "war"}
    assert extract_content_terms("Wo war die Katze?") == {"katz"}


@given(st.text())
def test_content_terms_are_a_subset_of_the_terms(text):
    assert extract_content_terms(text) <= set(extract_terms(text))
