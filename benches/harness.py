"""What the benchmarks share. Each is a module with `measure(bench) -> Iterator[Row]`."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "tests" / "tools"
# The benchmarks import termlab from there, after this module.
sys.path.append(str(TOOLS))


@dataclass(frozen=True)
class Row:
    """One line of the table in docs/performance.md."""

    what: str
    ours: str
    peer: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Bench:
    """The binary under test, and a folder for large inputs that is kept between runs."""

    binary: Path
    scratch: Path

    @property
    def env(self) -> dict[str, str]:
        """Variables that keep the user's own config and runs out of a measurement."""
        return {
            "XDG_CONFIG_HOME": str(self.scratch / "config"),
            "XDG_STATE_HOME": str(self.scratch / "state"),
        }

    def capture(self, name: str, *options: str) -> Path:
        """A simulated run from make_capture.py, made once."""
        path = self.scratch / name
        done = self.scratch / f"{name}.done"
        if not done.exists():
            command = [sys.executable, str(TOOLS / "make_capture.py"), str(path), *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            done.touch()
        return path

    def internal(self, name: str, *arguments: str) -> str:
        """The output of a measurement in benches/internal that needs the crate's private parts."""
        command = ["cargo", "bench", "--quiet", "--features", "internals", "--bench", "internal"]
        # A profile of its own, so that the binary under test is not built again with the feature.
        command += ["--profile", "profiling", "--", name, *arguments]
        env = {**os.environ, **self.env}
        return subprocess.check_output(command, cwd=ROOT, env=env, text=True)
