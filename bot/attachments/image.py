"""Reads an image file."""

import io
import math

from PIL import Image, ImageOps

from bot.attachments.parsed_file import ParsedFile, Redactor, UnreadableFileError, build_base64_source
from bot.spending.prices import MAX_TOKENS_PER_IMAGE

MAX_PIXELS_PER_IMAGE = 64_000_000
MAX_EDGE_PIXELS = 2000
"""The longest edge that Claude accepts regardless of how many images a request has."""
MAX_PNG_BYTES = 2_000_000
"""A larger PNG is sent as a JPEG."""
_INPUT_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")


def read_image(_title: str, content: bytes, _redact: Redactor) -> ParsedFile:
    """Return `content` as an image block. Re-encoding validates it and drops metadata such as its GPS position."""
    try:
        with Image.open(io.BytesIO(content), formats=_INPUT_FORMATS) as original:
            if original.width * original.height > MAX_PIXELS_PER_IMAGE:
                raise Image.DecompressionBombError
            is_photo = original.format in {"JPEG", "MPO"}
            image = _normalize_image(original)
    except Image.DecompressionBombError as error:
        raise UnreadableFileError(
            f"it is over {MAX_PIXELS_PER_IMAGE // 1_000_000} megapixels, so send a smaller copy"
        ) from error
    except Exception as error:  # Decoders raise many exception types for corrupt files.
        raise UnreadableFileError(
            "it is damaged or in a format that I cannot read, so send it as a PNG or JPEG"
        ) from error
    # PNG is preferred because it keeps the small text of a screenshot sharp.
    if is_photo or len(png_content := _encode_image(image, "png", compress_level=3)) > MAX_PNG_BYTES:
        source = build_base64_source("image/jpeg", _encode_image(image, "jpeg", quality=85))
    else:
        source = build_base64_source("image/png", png_content)
    token_count = math.ceil((image.width + 28) * (image.height + 28) / 750)
    return ParsedFile({"type": "image", "source": source}, min(token_count, MAX_TOKENS_PER_IMAGE))


def _normalize_image(image: Image.Image) -> Image.Image:
    """Return `image` in RGB on a white background, with its EXIF orientation applied and within `MAX_EDGE_PIXELS`."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    if image.mode not in {"RGB", "RGBA"} or "transparency" in image.info:
        image = image.convert("RGBA")
    image.thumbnail((MAX_EDGE_PIXELS, MAX_EDGE_PIXELS))
    oriented = ImageOps.exif_transpose(image).convert("RGBA")
    opaque = Image.new("RGB", oriented.size, "white")
    opaque.paste(oriented, mask=oriented)
    return opaque


def _encode_image(image: Image.Image, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
