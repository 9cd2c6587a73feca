"""Describes the languages of many texts by their most frequent short words, from which a model can name them."""

from collections import Counter
from collections.abc import Sequence

from memory.text.tokenizer import get_word_list, is_english, tokenize_text

MAX_SAMPLED_TEXTS = 5000
MAX_LANGUAGES = 10
MIN_TEXTS_PER_WORD = 3
MAX_WORD_CHARS = 4
"""Together with `MIN_TEXTS_PER_WORD`, this selects function words, which say nothing of a text's content."""
WORDS_PER_LANGUAGE = 4


def list_language_samples(texts: Sequence[str]) -> list[str]:
    """Return a few words, such as "ich die und", for each language of `texts` but English, most frequent first."""
    english_words = get_word_list("english_stop")
    word_sets = []
    for text in texts[:: 1 + len(texts) // MAX_SAMPLED_TEXTS]:
        words = tokenize_text(text[:300])
        # `is_english` knows the stop words of only a few languages.
        if not is_english(words) or (len(words) > 4 and english_words.isdisjoint(words)):
            word_sets.append({word for word in words if len(word) <= MAX_WORD_CHARS and word.isalpha()})

    samples: list[str] = []
    while len(samples) < MAX_LANGUAGES and (top_words := _list_frequent_words(word_sets)):
        language_words = _list_frequent_words([words for words in word_sets if top_words[0] in words])
        samples.append(" ".join(language_words))
        word_sets = [words for words in word_sets if top_words[0] not in words and len(words & {*language_words}) < 2]
    return samples


def _list_frequent_words(word_sets: Sequence[set[str]]) -> list[str]:
    counts = Counter(word for words in word_sets for word in sorted(words))
    return [word for word, count in counts.most_common(WORDS_PER_LANGUAGE) if count >= MIN_TEXTS_PER_WORD]
