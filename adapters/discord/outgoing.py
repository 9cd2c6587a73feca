"""Size limits, nonces and uploads for the messages that the bot sends."""

import gzip
import hashlib
import io

import discord

from adapters.contract.components import File

MAX_MESSAGE_CHARS = 2000
MAX_UPLOAD_BYTES = 10 * 1024 * 1024
_MAX_NONCE_CHARS = 25


def build_nonce(*parts: object) -> str:
    """Return an idempotency key that is derived from the `repr` of `parts`.

    For a few minutes, Discord answers a post that repeats a nonce with the earlier message, and creates no new one.
    """
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:_MAX_NONCE_CHARS]


def build_upload(file: File) -> discord.File:
    """Return `file` as an upload, gzipped if it exceeds `MAX_UPLOAD_BYTES`. discord.py closes it after one request."""
    if len(file.content) > MAX_UPLOAD_BYTES:
        return discord.File(io.BytesIO(gzip.compress(file.content, compresslevel=1)), f"{file.name}.gz")
    return discord.File(io.BytesIO(file.content), file.name)
