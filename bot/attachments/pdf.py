"""Reads a PDF file."""

import io
import logging

from bot.attachments.parsed_file import ParsedFile, Redactor, UnreadableFileError, build_base64_source

MAX_PAGES_PER_PDF = 100
MAX_TOKENS_PER_PAGE = 5000
"""Up to 3,000 for the page's text, and the rest for its image."""


def read_pdf(title: str, content: bytes, _redact: Redactor) -> ParsedFile:
    """Return `content` unchanged as a document block, after checking that Claude would accept it."""
    from pypdf import PdfReader  # Slow to import, and rarely needed.

    # pypdf's warnings quote the file's content.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        reader = PdfReader(io.BytesIO(content))
        is_encrypted = reader.is_encrypted
        page_count = 0 if is_encrypted else len(reader.pages)
    except Exception as error:  # pypdf raises many exception types for corrupt files.
        raise UnreadableFileError("it is damaged or is not a PDF, so save it again and resend it") from error
    if is_encrypted:
        raise UnreadableFileError("it is encrypted, so send a copy without a password")
    if not 0 < page_count <= MAX_PAGES_PER_PDF:
        raise UnreadableFileError(f"it has {page_count:,} pages, so send a PDF of 1 to {MAX_PAGES_PER_PDF} pages")
    block = {"type": "document", "title": title, "source": build_base64_source("application/pdf", content)}
    return ParsedFile(block, page_count * MAX_TOKENS_PER_PAGE)
