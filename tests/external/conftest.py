"""The second suite: the binary against real PyTorch, JAX, stormlog, sshd, Prometheus and Chromium.

`tests/external/run` installs those and runs it. A missing program fails a test; nothing skips.
"""

import os
import time
from pathlib import Path

import pytest
from simulated import PYTHONS, Cuda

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
    monkeypatch.setenv("SLURM_CONF", os.devnull)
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


@pytest.fixture(params=PYTHONS)
def cuda(request, binary, monkeypatch):
    """Each test that uses it runs on the oldest PyTorch that we test, and on the newest."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return Cuda(binary, request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share servers or a VM, and so run in one process, except those on cards."""
    for item in items:
        if "cuda" not in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
