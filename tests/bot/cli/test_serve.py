"""Piped input to `tactful chat` and the embedding model."""

import socket
import sys

from tests.support.factories import EMBEDDING_MODEL
from tests.support.processes import CliProcessManager

SHORT_TIMEOUT_SCRIPT = "from bot.cli import main, serve; serve.ENCODER_TIMEOUT_SECONDS = 0.1; main()"


async def test_the_first_piped_line_is_recalled_with_the_embedding_model(redis_url, tmp_path, embedder):
    async with CliProcessManager(tmp_path, REDIS_URL=redis_url, TACTFUL_EMBEDDING_MODEL=EMBEDDING_MODEL) as tactful:
        await tactful.run("chat", stdin="My tortoise is called Quillfeather.\n")
        result = await tactful.run("chat", stdin="What did I name my turtle?\n")
    assert "Quillfeather" in result.stdout
    assert "has not loaded" not in result.stderr


async def test_piped_input_is_answered_if_the_model_download_stalls(redis_url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        environment = {
            "REDIS_URL": redis_url,
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_server.getsockname()[1]}",
            "HF_HUB_CACHE": tmp_path,
            "HF_HUB_ETAG_TIMEOUT": 3600,
            "HF_HUB_OFFLINE": 0,
            "TACTFUL_EMBEDDING_MODEL": EMBEDDING_MODEL,
        }
        command = (sys.executable, "-c", SHORT_TIMEOUT_SCRIPT)
        async with CliProcessManager(tmp_path, command=command, **environment) as tactful:
            result = await tactful.run("chat", stdin="hello\n")
    assert result.exit_code == 0
    assert "has not loaded yet" in result.stderr
    assert "Claude would be given" in result.stdout
