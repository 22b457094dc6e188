"""Each way of installing gives a binary that works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def shared_dependencies(monkeypatch, tmp_path):
    """Reuses the checkout's compiled dependencies, and leaves its own binary alone."""
    monkeypatch.setenv(
        "CARGO_BUILD_BUILD_DIR", os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target"))
    )
    monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "target"))
    monkeypatch.setenv("CARGO_INCREMENTAL", "0")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def check(binary):
    """Uses each thing that the binary must carry within it: the probe and the report's page."""
    assert json.loads(run(binary, "status", "--json", "--backend", "cpu"))["devices"]
    job = "import stormlog_probe; print(callable(stormlog_probe.phase))"
    assert run(binary, "run", "--headless", "--", sys.executable, "-c", job) == "True\n"
    run(binary, "record", "--backend", "cpu", "--duration", "0.1", "--sink", "sink")
    run(binary, "report", "sink", "--html", "page.html")
    assert "<svg" in Path("page.html").read_text()


def test_cargo_installs_from_the_packaged_crate(tmp_path):
    own = {**os.environ, "CARGO_BUILD_BUILD_DIR": str(tmp_path / "target")}
    run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", cwd=ROOT, env=own)
    (crate,) = Path("target/package").glob("*.crate")
    # With the archive's old times, cargo would take an earlier build for this one.
    run("tar", "-xmf", crate)
    # A setting of its own keeps this build from taking the place of the checkout's.
    apart = "--config=profile.dev.package.stormlog-tui.codegen-units=8"
    run(
        "cargo",
        "install",
        "--locked",
        "--offline",
        "--debug",
        "--root=.",
        apart,
        "--path",
        crate.stem,
    )
    shutil.rmtree(crate.stem)
    check("bin/stormlog-tui")


def test_cargo_installs_from_a_git_url():
    run("cargo", "install", "--locked", "--debug", "--root=.", "--git", ROOT.as_uri())
    check("bin/stormlog-tui")


def test_pip_installs_the_wheel_with_its_manual_and_completions(monkeypatch):
    # This is the checkout's own build, which is there already.
    monkeypatch.delenv("CARGO_INCREMENTAL")
    run(ROOT / "packaging/build", "dist", "--offline", "--compatibility", "linux")
    run(sys.executable, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--no-index", *Path("dist").glob("*.whl"))
    check("fresh/bin/stormlog-tui")

    (archive,) = Path("dist").glob("*.tar.gz")
    with tarfile.open(archive) as files:
        packed = {name.partition("/")[2] for name in files.getnames()}
    for path, holds in [
        ("share/man/man1/stormlog-tui.1", b".TH stormlog-tui"),
        ("share/bash-completion/completions/stormlog-tui", b"--on-alert"),
        ("share/zsh/site-functions/_stormlog-tui", b"#compdef"),
        ("share/fish/vendor_completions.d/stormlog-tui.fish", b"complete -c"),
        ("share/stormlog-tui/prometheus/alerts.yml", b"alert:"),
        ("bin/stormlog-tui", b"stormlog"),
    ]:
        assert holds in Path("fresh", path).read_bytes() and path in packed
