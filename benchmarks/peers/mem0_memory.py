"""Configures mem0 with dense and BM25 search, local Qdrant and tactful's embedding model, in mem0's environment."""

import os

import numpy as np

from benchmarks.peers.environment import TELEMETRY_OFF_ENVIRONMENT

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"


class OnnxEmbedding:
    """Implements mem0's embedder interface, which dictates the method names and parameters."""

    def __init__(self, _config):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        # Every benchmark starts tactful first, which downloads the model, so mem0 needs no network access.
        tokenizer_path = hf_hub_download(EMBEDDING_MODEL, "tokenizer.json", local_files_only=True)
        weights_path = hf_hub_download(EMBEDDING_MODEL, "onnx/model_quantized.onnx", local_files_only=True)
        self.tokenizer = Tokenizer.from_file(tokenizer_path)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(256)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(weights_path, options)

    def embed(self, text, memory_action=None):
        ids = np.array([self.tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self.session.run(None, inputs)[0][0].mean(axis=0)
        return (vector / np.linalg.norm(vector)).tolist()

    def embed_batch(self, texts, memory_action="add"):
        return [self.embed(text) for text in texts]


def open_memory(directory, *, llm=None):
    """Return a `mem0.Memory` stored in `directory`. Without `llm` settings, `add` requires `infer=False`."""
    os.environ.update(TELEMETRY_OFF_ENVIRONMENT, MEM0_DIR=str(directory))  # mem0 reads these at import.
    from fastembed import SparseTextEmbedding
    from mem0 import Memory
    from mem0.utils.factory import EmbedderFactory
    from spacy.lang.en.stop_words import STOP_WORDS

    EmbedderFactory.provider_to_class["huggingface"] = f"{__name__}.OnnxEmbedding"
    qdrant = {"path": str(directory / "qdrant"), "on_disk": True, "embedding_model_dims": 384}
    memory = Memory.from_config(
        {
            "embedder": {"provider": "huggingface"},
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "llm": llm or {"provider": "openai", "config": {"api_key": "never used"}},
            "history_db_path": str(directory / "history.db"),
        }
    )
    # This replaces fastembed's download for BM25, which is only a list of stop words.
    (directory / "english.txt").write_text("\n".join(sorted(STOP_WORDS)), encoding="utf-8")
    memory.vector_store._bm25_encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(directory))
    return memory
