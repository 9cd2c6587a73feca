"""The script runs with a PATH of stub programs, which record their arguments."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/install-redis"


@pytest.fixture
def run_installer(tmp_path):
    def run_installer(programs, *arguments, user_input=None):
        for name in ("sh", "grep"):
            (tmp_path / name).symlink_to(shutil.which(name))
        bodies = {"id": "echo 1000"} | {name: f'echo {name} "$@" >>calls' for name in programs}
        for name, body in bodies.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "calls").touch()
        master_fd, slave_fd = pty.openpty()
        os.write(master_fd, (user_input or "").encode())
        stdin = slave_fd if user_input else subprocess.DEVNULL
        result = subprocess.run([SCRIPT, *arguments], cwd=tmp_path, env={"PATH": tmp_path}, stdin=stdin)
        os.close(master_fd)
        os.close(slave_fd)
        return result.returncode, (tmp_path / "calls").read_text().splitlines()

    return run_installer


@pytest.mark.parametrize(
    ("programs", "expected"),
    [
        (["redis-server", "brew"], (0, [])),
        (["apt-get", "sudo"], (0, ["sudo apt-get update -qq", "sudo apt-get install -y -qq redis-server"])),
        (["apt-get", "brew"], (0, ["brew install redis"])),
        (["conda"], (0, ["conda create -y -q -p ./.tools --override-channels -c conda-forge redis-server"])),
        ([], (1, [])),
    ],
)
def test_the_available_package_manager_is_used(run_installer, programs, expected):
    assert run_installer(programs) == expected


@pytest.mark.parametrize(("user_input", "expected"), [("\n", (0, ["brew install redis"])), ("no\n", (1, []))])
def test_confirmation_is_requested_on_a_terminal(run_installer, user_input, expected):
    assert run_installer(["brew"], user_input=user_input) == expected


@pytest.mark.parametrize(("line", "calls"), [('REDIS_URL="redis://host"', []), ("REDIS_URL=", ["brew install redis"])])
def test_installation_is_skipped_if_redis_url_is_configured(run_installer, tmp_path, line, calls):
    (tmp_path / ".env").write_text(line)
    assert run_installer(["brew"], "--unless-configured") == (0, calls)
