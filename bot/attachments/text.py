"""Reads a UTF-8 text file."""

from bot.attachments.parsed_file import UNSUPPORTED_TYPE_REASON, ParsedFile, Redactor, UnreadableFileError

MAX_CHARS_PER_TEXT_FILE = 200_000


def read_text(title: str, content: bytes, redact: Redactor) -> ParsedFile:
    """Return `content` as a document block, redacted and truncated to `MAX_CHARS_PER_TEXT_FILE`."""
    try:
        full_text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableFileError(UNSUPPORTED_TYPE_REASON) from error
    if "\0" in full_text:
        raise UnreadableFileError(UNSUPPORTED_TYPE_REASON)
    # Redact before truncating, because the redactor would not recognize half of a secret.
    full_text = redact(full_text)
    text = full_text[:MAX_CHARS_PER_TEXT_FILE]
    if not text.strip():
        raise UnreadableFileError("it is empty")
    block = {"type": "document", "title": title, "source": {"type": "text", "media_type": "text/plain", "data": text}}
    token_count = len((title + text).encode())  # No token is shorter than a byte.
    return ParsedFile(block, token_count, is_truncated=len(text) < len(full_text))
