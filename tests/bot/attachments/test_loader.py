import base64
import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageFile
from pypdf import PdfWriter

from adapters.contract.events import Attachment, ChannelRef
from adapters.contract.protocols import PlatformUnavailableError
from bot.attachments.loader import load_attachments, parse_file
from bot.attachments.parsed_file import UnreadableFileError
from bot.attachments.text import MAX_CHARS_PER_TEXT_FILE


def redact_secret(text):
    return text.replace("hunter2-secret", "[redacted]")


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_pdf(page_count, password=None):
    writer, buffer = PdfWriter(), io.BytesIO()
    for _ in range(page_count):
        writer.add_blank_page(200, 200)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(buffer)
    return buffer.getvalue()


def parse_and_decode_image(content, media_type="image/png"):
    source = parse_file("picture", media_type, content, redact_secret).block["source"]
    image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
    assert image.get_format_mimetype() == source["media_type"]
    return image


class FakeDownloader:
    """An adapter that serves `(name, media_type, content)` tuples. A content of None fails to download."""

    def __init__(self, *files):
        self.files = files
        self.requested_names = []

    async def download_attachment(self, channel_ref, attachment, *, max_bytes):
        self.requested_names.append(attachment.name)
        content = self.files[int(attachment.id)][2]
        if content is None:
            raise PlatformUnavailableError("Timed out.")
        return content

    async def load_files(self, **options):
        attachments = [
            Attachment(str(index), name, media_type, len(content or b""), "", "1")
            for index, (name, media_type, content) in enumerate(self.files)
        ]
        return await load_attachments(self, ChannelRef("test", "w", "c"), attachments, redact=redact_secret, **options)


PNG = encode_image(Image.effect_mandelbrot((64, 64), (-2, -2, 2, 2), 20))


def test_large_photo_is_resized_rotated_and_stripped_of_metadata():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Ana"
    image = parse_and_decode_image(encode_image(Image.new("RGB", (4000, 1000)), "JPEG", exif=exif), "image/jpeg")
    assert (image.size, dict(image.getexif())) == ((500, 2000), {})


@pytest.mark.parametrize(
    ("mode", "color", "image_format", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("I;16", 0x8000, "PNG", (128, 128, 128)),
        ("RGB", (255, 0, 0), "GIF", (255, 0, 0)),
        ("RGB", (255, 0, 0), "BMP", (255, 0, 0)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
    ],
)
def test_image_color_is_preserved_for_any_format_and_declared_type(mode, color, image_format, expected):
    assert (
        parse_and_decode_image(encode_image(Image.new(mode, (9, 9), color), image_format)).getpixel((4, 4)) == expected
    )


def test_image_too_large_as_png_is_sent_as_jpeg():
    noise = Image.frombytes("RGB", (900, 900), random.Random(1).randbytes(900 * 900 * 3))
    assert parse_and_decode_image(encode_image(noise, "BMP")).format == "JPEG"


def test_image_with_too_many_pixels_is_rejected_before_decoding(monkeypatch):
    content = encode_image(Image.new("1", (9000, 9000)))
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(UnreadableFileError, match="64 megapixels"):
        parse_file("huge.png", "image/png", content, redact_secret)


def test_svg_is_read_as_text():
    assert parse_file("logo.svg", "image/svg+xml", b"<svg/>", redact_secret).block["source"]["data"] == "<svg/>"


def test_pdf_is_sent_unchanged_with_tokens_estimated_per_page():
    content = make_pdf(3)
    file = parse_file("plan.pdf", "application/octet-stream", content, redact_secret)
    assert base64.b64decode(file.block["source"]["data"]) == content
    assert (file.block["type"], file.block["title"], file.token_count) == ("document", "plan.pdf", 15_000)


@pytest.mark.parametrize(
    ("media_type", "content", "reason"),
    [
        ("application/pdf", make_pdf(101), "101 pages"),
        ("application/pdf", make_pdf(0), "0 pages"),
        ("application/pdf", make_pdf(1, password="pw"), "encrypted"),
        ("application/pdf", make_pdf(1, password=""), "encrypted"),
        ("application/pdf", make_pdf(2)[:200], "damaged"),
        ("application/pdf", b"<html>Sign in</html>", "damaged"),
        ("image/png", PNG[:-90], "damaged"),
        ("application/zip", b"PK\3\4\0\0", "only images"),
        ("text/plain", b"caf\xe9", "UTF-8"),
        ("text/plain", b" \n", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_reason(media_type, content, reason):
    with pytest.raises(UnreadableFileError, match=reason):
        parse_file("file", media_type, content, redact_secret)


@given(st.sampled_from([("image/png", PNG), ("application/pdf", make_pdf(2))]), st.integers(0, 600), st.binary())
def test_corrupt_file_is_parsed_or_rejected_without_other_errors(file, offset, random_bytes):
    media_type, content = file
    try:
        parsed_file = parse_file(
            "file", media_type, content[:offset] + random_bytes + content[offset + len(random_bytes) :], redact_secret
        )
    except UnreadableFileError:
        return
    assert parsed_file.block["source"]["media_type"] == media_type


async def test_text_is_redacted_before_truncation():
    content = b"x" * (MAX_CHARS_PER_TEXT_FILE - 7) + b"hunter2-secret and more"
    loaded = await FakeDownloader(("hunter2-secret`\n.log", "text/plain", content)).load_files()
    assert "hunter2" not in repr(loaded)
    assert loaded.notices == ("I read only the first 200,000 characters of `[redacted].log`.",)


async def test_unreadable_files_give_notices_and_others_are_still_loaded():
    downloader = FakeDownloader(
        ("film.mp4", "video/mp4", b"."),
        ("dump.txt", "text/plain", bytes(20_000_001)),
        ("gone.png", "image/png", None),
        ("main.ts", "video/mp2t", b"let x = 1"),
        ("chart.png", "image/png", PNG),
    )
    loaded = await downloader.load_files()
    assert downloader.requested_names == ["gone.png", "main.ts", "chart.png"]
    assert [block["type"] for block in loaded.blocks] == ["document", "image"]
    assert loaded.blocks[0]["source"] == {"type": "text", "media_type": "text/plain", "data": "let x = 1"}
    assert loaded.notices == (
        "I skipped `film.mp4`: I read only images, PDFs and UTF-8 text files.",
        "I skipped `dump.txt`: it is over 20 MB, so send a smaller copy.",
        "I skipped `gone.png`: it could not be downloaded, so attach it again.",
    )


async def test_files_over_count_or_token_limit_are_skipped():
    small_files = [(f"{number}.txt", "text/plain", b"hi") for number in range(11)]
    loaded = await FakeDownloader(("long.pdf", "application/pdf", make_pdf(3)), *small_files).load_files(
        max_tokens=10_000
    )
    assert len(loaded.files) == 9
    assert loaded.token_count <= 10_000
    assert loaded.notices == (
        "I skipped `long.pdf`: it is more than I can read in one answer, so send less at a time.",
        "I looked at only 10 of the 12 files. Send the rest separately.",
    )
