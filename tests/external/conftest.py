"""The second suite: the binary against real PyTorch, JAX, stormlog, sshd, Prometheus and Chromium.

`tests/external/run` installs those and runs it. A missing program fails a test; nothing skips.
"""

import os
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def binary():
    path = Path(os.environ.get("STORMLOG_TUI", ROOT / "target/debug/stormlog-tui"))
    assert path.exists(), "build the binary first: cargo build"
    return str(path)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.delenv("LC_ALL", raising=False)


@pytest.fixture
def wait_for():
    def wait(what, look, seconds=60):
        deadline = time.monotonic() + seconds
        while not (found := look()):
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(0.05)
        return found

    return wait
