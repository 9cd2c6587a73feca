"""Hypothesis strategies for Markdown, and a function that splits text into stream chunks."""

from hypothesis import strategies as st

FAMILY_EMOJI = "👨\u200d👩\u200d👧\u200d👦"
ATOMIC_SPANS = ("[a (b) c](https://example.org/a_(b))", "`f(**kwargs, x)`", "https://example.org/long/path?q=1")
GRAPHEME_CLUSTERS = (FAMILY_EMOJI, "🇩🇪", "e\u0301", "👍🏽")

_words = st.sampled_from(["word", "naïve", "日本語", "a&b", "1<2", "**bold text**", *ATOMIC_SPANS, *GRAPHEME_CLUSTERS])
_prose = st.builds(
    lambda words, repeat_count: " ".join(words * repeat_count), st.lists(_words, min_size=1), st.integers(1, 9)
)
_code_lines = st.lists(st.sampled_from(["x = 1", "    return y", "", "\tif a < b:", "a | b", "z" * 300]))


def _build_code_block(margins, delimiter, language, lines, repeat_count):
    first_margin, margin = margins
    nested_fence = ["```", "inner", "```"] if delimiter != "```" else []
    return "\n".join(
        [
            first_margin + delimiter + language,
            *(margin + line for line in [*lines * repeat_count, *nested_fence, delimiter]),
        ]
    )


_code = st.builds(
    _build_code_block,
    st.sampled_from([("", ""), ("> ", "> "), ("- ", "  "), ("1. step\n   ", "   ")]),
    st.sampled_from(["```", "````", "~~~"]),
    st.sampled_from(["", "python"]),
    _code_lines,
    st.integers(1, 9),
)
_table = st.integers(1, 40).map(lambda rows: "| a | b |\n|---|--:|" + "\n| one | 22 |" * rows)
_unspaced = st.builds(str.__mul__, st.sampled_from(["x", "語", *GRAPHEME_CLUSTERS]), st.integers(1, 300))

valid_documents = st.lists(_prose | _code | _table | _unspaced, min_size=1, max_size=8).map("\n\nThen:\n\n".join)
"""Well-formed Markdown."""

_fragments = st.sampled_from(["```", "~~~", "`", "\n", "\r\n", " ", "    ", "> ", "- ", "|-|\n", "[", "](", "&"])
malformed_documents = st.lists(
    st.builds(str.__mul__, _fragments | st.text(max_size=5), st.sampled_from([1, 1, 1, 2, 90]))
).map("".join)
"""Arbitrary text with a high density of Markdown syntax."""

chunk_sizes = st.lists(st.integers(1, 400), min_size=1, max_size=6)


def split_into_chunks(text, sizes):
    """Yield consecutive chunks of `text`, cycling through `sizes`."""
    start = 0
    while start < len(text):
        for size in sizes:
            yield text[start : start + size]
            start += size
