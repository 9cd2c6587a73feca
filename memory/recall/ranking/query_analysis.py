"""Query understanding: extracts weighted terms, date ranges and intent flags, and expands short follow-up queries."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from memory.recall.query import Query
from memory.text.dates import DateRange, parse_date_ranges
from memory.text.tokenizer import (
    extract_content_terms,
    get_word_list,
    is_english,
    remove_stop_words,
    stem_word,
    tokenize_text,
)

MAX_ANALYZED_CHARS = 4000
MAX_EMBEDDED_CHARS = 600
"""A longer query keeps only its start and end, which is where people put their question."""
MAX_DATE_RANGES = 60

MAX_FOLLOW_UP_WORDS = 3
"""A query with more content words than this is not expanded with the recent messages."""
CONTEXT_MESSAGE_COUNT = 2
MAX_CHARS_PER_CONTEXT_MESSAGE = 240
CONTEXT_TERM_WEIGHT = 0.5

_TIME_QUESTION = re.compile(r"\b(?:when|how long|what (?:day|date|time|month|year)|which (?:day|month|year))\b")
_ANSWER_REFERENCE = re.compile(
    r"\b(?:did you|you (?:(?:just|once|had|have|ve|already|previously) )?"
    r"(?:said|told|gave|wrote|sent|showed|made|came|\w{2,}[^e\W]ed)"
    r"|your (?:\w+ )?(?:answer|advice|suggestion|recommendation|reply|list|version|example|explanation)s?)\b"
)
_HELP_REQUEST = re.compile(r"\b(?:how (?:do|can|would|should) (?:i|we)|(?:can|should) i|(?:give|tell|show|help) me)\b")
_CAPITALIZED_WORD = re.compile(r"\b[^\W\da-z_]\w+")


@dataclass(frozen=True, slots=True)
class QueryAnalysis:
    embedding_text: str
    """The truncated query text, preceded by the recent messages if it is a follow-up."""
    term_weights: Mapping[str, float]
    """The weight of each content term: 1 for the query's own, and `CONTEXT_TERM_WEIGHT` for expansion terms."""
    topic_terms: frozenset[str]
    """The terms other than dates, pleasantries and reporting verbs. With no such term and no date, all terms."""
    capitalized_terms: frozenset[str]
    date_ranges: tuple[DateRange, ...]
    is_english: bool
    is_about_owner: bool
    """Whether the query contains a first-person word."""
    is_personal: bool
    """Whether the query is about the owner or an earlier message. A request such as "how do I" does not count."""
    is_about_answer: bool
    """Whether the query asks for an earlier answer of the assistant."""
    is_time_question: bool
    is_small_talk: bool
    """Whether the query has nothing to search for, as in "thanks!"."""

    @classmethod
    def from_query(cls, query: Query, today: date) -> QueryAnalysis:
        """Analyze `query`, resolving relative dates against `today`."""
        message = truncate_middle(query.text, MAX_ANALYZED_CHARS)
        words = tokenize_text(message)
        date_ranges, text_without_dates = parse_date_ranges(message, today)
        content_words = remove_stop_words(tokenize_text(text_without_dates) if date_ranges else words)
        topic_terms = {
            stem_word(word)
            for word in content_words
            if word not in get_word_list("pleasantries") and word not in get_word_list("reporting_verbs")
        }
        term_weights = dict.fromkeys(map(stem_word, remove_stop_words(words)), 1.0)
        embedding_text = truncate_middle(message, MAX_EMBEDDED_CHARS)

        is_question = "?" in message or "？" in message
        has_pleasantry = not get_word_list("pleasantries").isdisjoint(words)
        is_about_owner = not get_word_list("first_person").isdisjoint(words)
        is_short = len(content_words) <= MAX_FOLLOW_UP_WORDS
        is_short_reference = is_short and not get_word_list("follow_up").isdisjoint(words)
        is_follow_up = bool(query.recent_messages) and is_short_reference and (is_question or not has_pleasantry)
        if is_follow_up:
            context = " ".join(
                truncate_middle(recent_message, MAX_CHARS_PER_CONTEXT_MESSAGE)
                for recent_message in query.recent_messages[-CONTEXT_MESSAGE_COUNT:]
            )
            term_weights = dict.fromkeys(sorted(extract_content_terms(context)), CONTEXT_TERM_WEIGHT) | term_weights
            topic_terms |= term_weights.keys()
            embedding_text = f"{context} {embedding_text}"

        joined_words = " ".join(words)
        is_about_answer = bool(_ANSWER_REFERENCE.search(joined_words))
        is_personal = is_about_answer or _has_personal_reference(joined_words)
        has_reporting_verb = not get_word_list("reporting_verbs").isdisjoint(content_words)
        is_about_history = has_reporting_verb and (bool(date_ranges) or not has_pleasantry)
        is_small_talk = not (topic_terms or is_about_answer or is_about_history or (is_personal and is_question))
        return cls(
            embedding_text=embedding_text,
            term_weights=term_weights,
            topic_terms=frozenset(topic_terms if topic_terms or date_ranges else term_weights),
            capitalized_terms=frozenset(extract_content_terms(" ".join(_CAPITALIZED_WORD.findall(message)))),
            date_ranges=tuple(dict.fromkeys(date_ranges))[:MAX_DATE_RANGES],
            is_english=is_english(tokenize_text(embedding_text) if is_follow_up else words),
            is_about_owner=is_about_owner,
            is_personal=is_personal or is_follow_up,
            is_about_answer=is_about_answer,
            is_time_question=bool(_TIME_QUESTION.search(joined_words)),
            is_small_talk=is_small_talk,
        )


def truncate_middle(text: str, max_chars: int) -> str:
    """Return `text`, or only its start and end if it exceeds `max_chars`, with any lone surrogate replaced."""
    truncated = text if len(text) <= max_chars else f"{text[: max_chars // 2]} {text[-max_chars // 2 :]}"
    # JSON can carry a lone surrogate, and the model's tokenizer raises on one.
    return truncated.encode(errors="replace").decode()


def _has_personal_reference(joined_words: str) -> bool:
    """Return whether `joined_words` has a first-person word outside phrases such as "how do I" and "tell me"."""
    return not get_word_list("first_person").isdisjoint(_HELP_REQUEST.sub("", joined_words).split())
