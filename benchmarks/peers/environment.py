"""Installs mem0 in a separate virtual environment, because it requires an older `tokenizers` than tactful does."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

MEM0_VERSION = "2.2.1"
MEM0_REQUIREMENTS = (f"mem0ai=={MEM0_VERSION}", "fastembed", "tokenizers<1", "onnxruntime", "spacy>=3.8,<3.9")
SHARED_SDKS = ("anthropic", "slack-bolt", "slack-sdk", "aiohttp")
"""The baseline bot uses the same versions of these as tactful."""
REPOSITORY_DIRECTORY = Path(__file__).parents[2]
TELEMETRY_OFF_ENVIRONMENT = {"MEM0_TELEMETRY": "False", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
"""`MEM0_TELEMETRY` also stops mem0 from fetching its notices."""
PEER_ENVIRONMENT = TELEMETRY_OFF_ENVIRONMENT | {"PYTHONPATH": str(REPOSITORY_DIRECTORY)}
"""The variables to add when running a `benchmarks` module with mem0's interpreter."""


def ensure_mem0_python():
    """Return the path of the environment's interpreter, after installing it if needed, which requires `micromamba`."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tactful-benchmarks" / "mem0"
    python = directory / "bin" / "python"
    marker_file = directory / "installed.txt"
    requirements = {*MEM0_REQUIREMENTS, *(f"{name}=={version(name)}" for name in SHARED_SDKS)}
    if marker_file.exists() and requirements <= set(marker_file.read_text().splitlines()):
        return python
    subprocess.run([sys.executable, "-m", "venv", "--clear", directory], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    _install_spacy_model(next(directory.glob("lib/*/site-packages")))
    marker_file.write_text("\n".join(sorted(requirements)))
    return python


def _install_spacy_model(site_packages):
    """Copy spaCy's English model from conda-forge. It is not on PyPI, and without it mem0 uses only dense search."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        prefix = Path(temporary_directory) / "model"
        command = "micromamba create --yes --quiet --no-deps -c conda-forge spacy-model-en_core_web_sm=3.8 -p"
        subprocess.run([*command.split(), prefix], check=True)
        for package in prefix.glob("en_core_web_sm*"):
            shutil.copytree(package, site_packages / package.name, dirs_exist_ok=True)
