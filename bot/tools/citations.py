"""Extracts the web pages that Claude cites, and formats them as Markdown links."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from bot.llm.responses import Json

MAX_SOURCES_PER_REPLY = 8
MAX_TITLE_CHARS = 80
_URL_PATTERN = re.compile(r"https?://(?P<host>[^/?#\s@]+)(?:[/?#].{0,1000})?", re.IGNORECASE)


def extract_citations(block: Json) -> dict[str, str]:
    """Return the title of each HTTP(S) page that the text `block` cites, by percent-encoded URL."""
    titles_by_url = {}
    for citation in block.get("citations") or ():
        if match := _URL_PATTERN.fullmatch(citation.get("url") or ""):
            title = " ".join((citation.get("title") or "").split())[:MAX_TITLE_CHARS]
            titles_by_url[quote(match[0], safe="%/:?#@!$&'*+,;=~")] = title or match["host"]
    return titles_by_url


def format_link(url: str, title: str) -> str:
    """Return a Markdown link. A page chooses its own `title`, so it is escaped and cannot act as markup."""
    escaped_title = re.sub(r"[\\\[\]<>*_`~|&]", r"\\\g<0>", title)
    return f"[{escaped_title}]({url})"


def append_sources(answer: str, titles_by_url: Mapping[str, str]) -> str:
    """Return `answer` followed by links to the pages in `titles_by_url` that it does not already link."""
    links = [format_link(url, title) for url, title in titles_by_url.items() if f"]({url})" not in answer]
    if not links:
        return answer
    return f"{answer.rstrip()}\n\nSources: {' · '.join(links[:MAX_SOURCES_PER_REPLY])}"
