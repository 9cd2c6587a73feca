"""Downloads attached files within the request's limits, and passes each to the reader for its media type."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import structlog

from adapters.contract.events import Attachment, ChannelRef
from adapters.contract.protocols import Adapter, PlatformError
from bot.attachments.image import read_image
from bot.attachments.parsed_file import UNSUPPORTED_TYPE_REASON, FileReader, ParsedFile, Redactor, UnreadableFileError
from bot.attachments.pdf import read_pdf
from bot.attachments.text import MAX_CHARS_PER_TEXT_FILE, read_text

READERS_BY_MEDIA_TYPE: Mapping[str, FileReader] = {
    "application/pdf": read_pdf,
    "image/svg*": read_text,
    "image/*": read_image,
    "*": read_text,
}
"""The keys are glob patterns, and the first match is used. To support another file type, add its reader here."""

MAX_FILES_PER_REQUEST = 10
"""The most that Slack or Discord allows in one message."""
MAX_BYTES_PER_FILE = 20_000_000
MAX_ATTACHMENT_TOKENS_PER_REQUEST = 600_000
MAX_ATTACHMENT_BYTES_PER_REQUEST = 28_000_000
"""Measured after base64 encoding. The Claude API rejects a request over 32 MB."""
MAX_TITLE_CHARS = 100

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class LoadedAttachments:
    files: tuple[ParsedFile, ...] = ()
    notices: tuple[str, ...] = ()
    """One Markdown sentence for each skipped or truncated file, shown to the user and to Claude."""

    @property
    def blocks(self) -> list[dict[str, Any]]:
        return [file.block for file in self.files]

    @property
    def token_count(self) -> int:
        return sum(file.token_count for file in self.files)


async def load_attachments(
    adapter: Adapter,
    channel_ref: ChannelRef,
    attachments: Sequence[Attachment],
    *,
    redact: Redactor,
    max_tokens: int = MAX_ATTACHMENT_TOKENS_PER_REQUEST,
) -> LoadedAttachments:
    """Download and parse `attachments` in order, up to the limits. An unreadable file gives a notice, not an error."""
    files: list[ParsedFile] = []
    notices: list[str] = []
    for attachment in attachments[:MAX_FILES_PER_REQUEST]:
        label = f"`{_build_title(attachment.name, redact)}`"
        try:
            content = await _download_file(adapter, channel_ref, attachment)
            file = await asyncio.to_thread(parse_file, attachment.name, attachment.media_type, content, redact)
            _check_request_limits([*files, file], max_tokens)
        except UnreadableFileError as error:
            notices.append(f"I skipped {label}: {error}.")
            continue
        files.append(file)
        if file.is_truncated:
            notices.append(f"I read only the first {MAX_CHARS_PER_TEXT_FILE:,} characters of {label}.")
    if len(attachments) > MAX_FILES_PER_REQUEST:
        notices.append(
            f"I looked at only {MAX_FILES_PER_REQUEST} of the {len(attachments)} files. Send the rest separately."
        )
    return LoadedAttachments(tuple(files), tuple(notices))


def parse_file(name: str, media_type: str, content: bytes, redact: Redactor) -> ParsedFile:
    """Return `content` as a content block. Blocks while decoding. Raises `UnreadableFileError`.

    `redact` is applied to `name` and to text files, but not to images or PDFs.
    """
    if content.startswith(b"%PDF-"):
        media_type = "application/pdf"
    reader = next(reader for pattern, reader in READERS_BY_MEDIA_TYPE.items() if fnmatchcase(media_type, pattern))
    return reader(_build_title(name, redact), content, redact)


async def _download_file(adapter: Adapter, channel_ref: ChannelRef, attachment: Attachment) -> bytes:
    # TypeScript shares its extension, and so its media type, with a video format.
    if attachment.media_type.startswith(("audio/", "video/")) and not attachment.name.endswith(".ts"):
        raise UnreadableFileError(UNSUPPORTED_TYPE_REASON)
    if attachment.size > MAX_BYTES_PER_FILE:
        raise UnreadableFileError(f"it is over {MAX_BYTES_PER_FILE // 1_000_000} MB, so send a smaller copy")
    try:
        return await adapter.download_attachment(channel_ref, attachment, max_bytes=MAX_BYTES_PER_FILE)
    except PlatformError as error:
        log.info("attachment_download_failed", attachment_id=attachment.id, reason=str(error))
        raise UnreadableFileError("it could not be downloaded, so attach it again") from error


def _check_request_limits(files: list[ParsedFile], max_tokens: int) -> None:
    total_bytes = sum(len(file.block["source"]["data"].encode()) for file in files)
    if total_bytes > MAX_ATTACHMENT_BYTES_PER_REQUEST or sum(file.token_count for file in files) > max_tokens:
        raise UnreadableFileError("it is more than I can read in one answer, so send less at a time")


def _build_title(name: str, redact: Redactor) -> str:
    """Return `name` as one short, redacted line that is safe inside a Markdown code span."""
    printable = "".join(character for character in redact(name) if character.isprintable() and character != "`")
    return printable.strip()[:MAX_TITLE_CHARS] or "file"
