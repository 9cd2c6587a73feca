"""`.python-version` is the one source of the version. The scripts run with a PATH of stubs and no pyenv shims."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()
MAJOR, MINOR = map(int, VERSION.split("."))
OLDER_VERSION, NEWER_VERSION = f"{MAJOR}.{MINOR - 1}", f"{MAJOR}.{MINOR + 1}"

# Runs `-c` code under a patched sys.version. For `-m venv`, it runs the real module, less the slow installation of pip.
INTERPRETER_STUB = """
case "$1" in
  --version) echo Python {version}.0 ;;
  -c) exec "{python}" -S -c "import sys; sys.version, sys.executable = '{version}.0', '$0'; $2" ;;
  -m) for venv; do :; done; "{python}" "$@" --without-pip && ln -sf "{true}" "$venv/bin/pip" ;;
esac
"""


@pytest.fixture
def add_program(tmp_path):
    def add_program(relative_path, body=""):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return add_program


@pytest.fixture
def add_interpreter(add_program):
    def add_interpreter(relative_path, version=VERSION):
        body = INTERPRETER_STUB.format(version=version, python=sys.executable, true=shutil.which("true"))
        return add_program(relative_path, body)

    return add_interpreter


@pytest.fixture
def run_command(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("cat", "dirname", "grep", "ln", "ls", "make", "rm", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)

    def run_command(*command, **variables):
        environment = {"PATH": f"{tmp_path}/first:{tmp_path}/bin", **variables}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run_command


@pytest.fixture
def run_make(run_command):
    return lambda *arguments: run_command("make", ".venv/runtime.installed", *arguments)


@pytest.fixture
def venv(tmp_path, add_interpreter, run_make):
    """An installed environment of the required version. Its file `marker` disappears if it is rebuilt."""
    add_interpreter(f"bin/python{VERSION}")
    assert "Installing" in run_make().stdout
    (tmp_path / ".venv/marker").touch()
    return tmp_path / ".venv"


def set_venv_version(venv, version):
    (venv / "pyvenv.cfg").write_text(f"version = {version}.0\n")


def test_pyproject_requires_the_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={VERSION},<{NEWER_VERSION}"


def test_the_dockerfile_uses_the_version():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert f"\nARG PYTHON_VERSION={VERSION}\n" in dockerfile
    assert set(re.findall(r"^FROM (\S+)", dockerfile, re.MULTILINE)) == {"python:${PYTHON_VERSION}-slim"}


@pytest.mark.parametrize("page", ["README.md", "docs/deployment.md"])
def test_the_documented_install_commands_use_the_version(page):
    commands = set(re.findall(r"(?:uv tool|pipx) install [^`\n]*", (ROOT / page).read_text()))
    assert commands == {f"uv tool install --python {VERSION} .", f"pipx install --python {VERSION} ."}


@pytest.mark.parametrize("name", [f"python{VERSION}", "python3", "python"])
def test_a_matching_interpreter_is_found_behind_other_versions(run_command, add_interpreter, name):
    add_interpreter("first/python3", NEWER_VERSION)
    add_interpreter("first/python", OLDER_VERSION)
    expected = add_interpreter(f"bin/{name}")
    assert run_command("scripts/find-python").stdout == f"{expected}\n"


def test_a_failing_shim_is_skipped(run_command, add_program, add_interpreter):
    add_program(f"first/python{VERSION}", "echo 'pyenv: command not found' >&2; exit 127")
    expected = add_interpreter(f"bin/python{VERSION}")
    result = run_command("scripts/find-python")
    assert (result.stdout, result.stderr) == (f"{expected}\n", "")


def test_an_interpreter_that_only_uv_knows_is_found(run_command, add_program, add_interpreter):
    expected = add_interpreter("managed/python")
    add_program("bin/uv", f"echo {expected}")
    assert run_command("scripts/find-python").stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("program", "expected_command"),
    [
        ("uv", f"with: uv python install {VERSION}"),
        ("brew", f"with: brew install python@{VERSION}"),
        ("pyenv", f"with: pyenv install {VERSION}"),
        ("conda", f"-c conda-forge python={VERSION}"),
        ("apt-get", f"| sh && ~/.local/bin/uv python install {VERSION}"),
    ],
)
def test_a_missing_interpreter_fails_with_the_install_command(
    run_command, add_program, add_interpreter, program, expected_command
):
    add_interpreter("bin/python3", NEWER_VERSION)
    add_program(f"bin/{program}", "exit 1")
    result = run_command("scripts/find-python")
    assert (result.returncode, result.stdout) == (1, "")
    [message] = result.stderr.splitlines()
    assert message.endswith(expected_command)


def test_the_python_variable_overrides_the_search(run_make, add_interpreter):
    add_interpreter(f"bin/python{VERSION}")
    expected = add_interpreter("custom/python")
    assert f"Creating .venv with {expected}" in run_make(f"PYTHON={expected}").stdout


@pytest.mark.parametrize(("name", "reason"), [("python3", f"is Python {NEWER_VERSION}.0"), ("absent", "does not run")])
def test_a_wrong_python_variable_is_rejected(run_make, add_interpreter, venv, name, reason):
    add_interpreter("bin/python3", NEWER_VERSION)
    result = run_make(f"PYTHON={name}")
    assert result.returncode != 0
    assert f"tactful needs Python {VERSION}, but PYTHON={name} {reason}." in result.stderr
    assert (venv / "marker").exists()


def test_a_matching_venv_is_neither_rebuilt_nor_reinstalled(run_make, venv):
    result = run_make()
    assert result.returncode == 0
    assert "Installing" not in result.stdout
    assert (venv / "marker").exists()


@pytest.mark.parametrize("version", [OLDER_VERSION, NEWER_VERSION])
def test_a_venv_of_another_version_is_rebuilt_and_reinstalled(run_make, venv, version):
    set_venv_version(venv, version)
    (venv / "runtime.installed").touch()
    assert "Installing" in run_make().stdout
    assert not (venv / "marker").exists()
    assert f"version = {VERSION}." in (venv / "pyvenv.cfg").read_text()


def test_a_venv_of_another_version_is_kept_if_no_interpreter_matches(run_make, venv, tmp_path):
    set_venv_version(venv, OLDER_VERSION)
    (tmp_path / f"bin/python{VERSION}").unlink()
    assert run_make().returncode != 0
    assert (venv / "marker").exists()


@pytest.mark.parametrize("name", ["python", "pip"])
def test_a_matching_venv_with_a_dangling_symlink_is_repaired(run_make, venv, name):
    (venv / "bin" / name).unlink()
    (venv / "bin" / name).symlink_to("absent")
    assert run_make().returncode == 0
    assert (venv / "bin" / name).exists()
    assert (venv / "marker").exists()


def test_a_directory_that_is_not_a_venv_is_left_unchanged(run_make, add_interpreter, add_program):
    add_interpreter(f"bin/python{VERSION}")
    user_file = add_program(".venv/notes")
    result = run_make()
    assert result.returncode != 0
    assert "not a virtual environment" in result.stderr
    assert list(user_file.parent.iterdir()) == [user_file]
