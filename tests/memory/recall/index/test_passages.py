from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from memory.recall.index.passages import MAX_PASSAGE_CHARS, OMISSION_MARKER, build_excerpt, split_passages


@given(st.lists(st.sampled_from(["word ", "End. ", "\n\n", "字" * 90, "x" * 333, "a, "]), max_size=200).map("".join))
def test_passages_cover_the_text_within_the_length_limit(text):
    spans = split_passages(text)
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(previous[1] == following[0] for previous, following in pairwise(spans))
    assert all(end - start <= MAX_PASSAGE_CHARS for start, end in spans)
    assert build_excerpt(text, spans) == text.strip()


def test_passages_end_at_sentence_boundaries():
    text = "This sentence is about forty letters long. " * 40
    assert all(text[:end].endswith(". ") for _, end in split_passages(text))


def test_excerpt_marks_each_omission():
    expected = f"{OMISSION_MARKER}bb{OMISSION_MARKER}dd{OMISSION_MARKER}".strip()
    assert build_excerpt("aa bb cc dd ee", [(9, 12), (3, 6)]) == expected
