"""Downloads and loads the embedding model on a background thread, so that startup and recall never block on it."""

import asyncio
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

WEIGHTS_FILENAMES = ("onnx/model_quantized.onnx", "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", "model.onnx")
"""Candidate paths of the weights within a model's directory, smallest file first."""
TOKENIZER_FILENAME = "tokenizer.json"
RETRY_SECONDS = 600
MAX_HUB_TIMEOUT_SECONDS = 86_400

log = structlog.get_logger()


class EncoderLoader:
    """Provides the `Encoder` for a Hugging Face model name or a local directory.

    Loading begins on first use. After a failure, the first use that is `RETRY_SECONDS` later retries it.
    """

    def __init__(self, name_or_directory: str) -> None:
        self.model_name = name_or_directory
        self.error_message = f"The embedding model {self.model_name} has not loaded yet, so recall matches words only."
        """Why recall is lexical only, or empty once the model has loaded."""
        self._encoder: Encoder | None = None
        self._attempt: Future[None] | None = None
        self._retry_at = float("inf")

    @property
    def encoder(self) -> Encoder | None:
        """The encoder, or None if it has not loaded. Reading this starts loading."""
        self.start()
        return self._encoder

    def start(self) -> Future[None]:
        """Start loading if an attempt is due, and return the future of the latest attempt without blocking."""
        if self._attempt is None or time.monotonic() >= self._retry_at:
            self._retry_at = float("inf")
            self._attempt = Future()
            self._attempt.set_running_or_notify_cancel()  # Otherwise cancelling one waiter would cancel them all.
            # A daemon thread, so that a stalled download cannot block process exit.
            threading.Thread(target=self._load_encoder, args=[self._attempt], name="fetch-model", daemon=True).start()
        return self._attempt

    async def wait_until_loaded(self) -> bool:
        """Wait for the current attempt to finish, and return whether the model is loaded."""
        await asyncio.wrap_future(self.start())
        return self._encoder is not None

    def _load_encoder(self, attempt: Future[None]) -> None:
        # huggingface_hub and onnxruntime read these at import time.
        for variable in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS", "ORT_DISABLE_TELEMETRY"):
            os.environ.setdefault(variable, "1")
        try:
            paths = _resolve_model_paths(self.model_name)
            # Use a non-daemon thread: native code that is interrupted at exit can abort the process.
            with ThreadPoolExecutor(1, "open-model") as executor:
                self._encoder = executor.submit(_create_encoder, *paths).result()
            self.error_message = ""
        except Exception as error:  # noqa: BLE001 - three libraries raise unrelated types, all handled alike.
            cause = str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
            self.error_message = (
                f"The embedding model {self.model_name} could not be loaded ({cause}), so recall matches words only; "
                "set TACTFUL_EMBEDDING_MODEL to a Hugging Face model or a directory with ONNX weights."
            )
            self._retry_at = time.monotonic() + RETRY_SECONDS
            if threading.main_thread().is_alive():
                log.warning("embedding_model_load_failed", reason=self.error_message)
        finally:
            attempt.set_result(None)


def _create_encoder(weights_path: Path, tokenizer_path: Path) -> Encoder:
    from memory.recall.embedding.encoder import Encoder

    return Encoder(weights_path, tokenizer_path)


def _resolve_model_paths(name: str) -> tuple[Path, Path]:
    """Return the paths of the weights and the tokenizer of `name`, which is a directory or a Hugging Face model."""
    directory = Path(name).expanduser()
    if not (directory.is_absolute() or name.startswith(".") or directory.is_dir()):
        directory = _fetch_from_hub(name)
    weights_path = _find_weights(directory)
    if weights_path is None or not (directory / TOKENIZER_FILENAME).is_file():
        raise FileNotFoundError(f"it needs {TOKENIZER_FILENAME} and model.onnx")
    return weights_path, directory / TOKENIZER_FILENAME


def _find_weights(directory: Path) -> Path | None:
    return next((path for filename in WEIGHTS_FILENAMES if (path := directory / filename).is_file()), None)


def _fetch_from_hub(name: str) -> Path:
    """Return the directory of model `name` in the Hugging Face cache, downloading it only if it is not there."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    tokenizer_path = try_to_load_from_cache(name, TOKENIZER_FILENAME)
    if isinstance(tokenizer_path, str) and _find_weights(Path(tokenizer_path).parent):
        return Path(tokenizer_path).parent
    # A huge HF_HUB_ETAG_TIMEOUT is how operators turn it off, but httpcore2 overflows on one above 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    # Behind a firewall that drops packets this fails in seconds, whereas a download would retry for minutes.
    get_hf_file_metadata(hf_hub_url(name, TOKENIZER_FILENAME), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    directory = Path(hf_hub_download(name, TOKENIZER_FILENAME)).parent
    for filename in WEIGHTS_FILENAMES:
        try:
            hf_hub_download(name, filename, revision=directory.name)
        except RemoteEntryNotFoundError:
            continue
        break
    return directory
