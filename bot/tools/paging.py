"""Splits a long tool result into pages, which Claude requests with the `read_result` tool."""

MAX_CHARS_PER_RESULT_PAGE = 8000
_CONTINUATION_NOTICE_CHARS = 200


def format_result_page(text: str, call_id: str, start: int = 0) -> str:
    """Return the page of `text` that begins at index `start`, with how to request the next page if there is one."""
    end = start + MAX_CHARS_PER_RESULT_PAGE - _CONTINUATION_NOTICE_CHARS
    if end >= len(text):
        return text[start:]
    notice = f"[Cut at {end} of {len(text)} characters. For more: read_result(id={call_id!r}, start={end})]"
    return f"{text[start:end]}\n{notice}"
