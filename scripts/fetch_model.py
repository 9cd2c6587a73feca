"""Downloads the embedding model to the Hugging Face cache, and fails if it does not load. The Dockerfile runs it."""

import asyncio

from bot.settings import load_settings
from memory.recall.embedding.loader import EncoderLoader

if __name__ == "__main__":
    encoder_loader = EncoderLoader(load_settings().embedding_model)
    if not asyncio.run(encoder_loader.wait_until_loaded()):
        raise SystemExit(encoder_loader.error_message)
