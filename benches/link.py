"""The threshold editor at 80x24, inside tmux, over a link of 4 kB/s."""

from __future__ import annotations

import os
import re
import select
import statistics
import subprocess
import time
from collections.abc import Iterator

from harness import Bench, Row
from termlab import Terminal
from watching import cards

BYTES_PER_SECOND = 4000
PACKET = 40
ROUNDS = 4
UP = "\x1b[A"
# Each key, and what the screen shows once it has taken effect.
KEYS = [
    ("9", r"▸ warning +9 "),
    ("0", r"▸ warning +90 "),
    (UP, r"▸ warning +91"),
    ("\t", r"▸ critical"),
    ("9", r"✕ critical +9 "),
    ("8", r"▸ critical +98 "),
]


class SlowTerminal(Terminal):
    """Takes a packet at a time, each after the time that the link needs for it."""

    def _read(self, timeout: float) -> bool:
        if not select.select([self._fd], [], [], timeout)[0]:
            return False
        began, data = time.monotonic(), os.read(self._fd, PACKET)
        self._stream.feed(data)
        time.sleep(max(0, began + len(data) / BYTES_PER_SECOND - time.monotonic()))
        return True

    def answer(self, keys: str, pattern: str) -> float:
        """The seconds until the last byte of the frame that shows `pattern`."""
        began = time.monotonic()
        self.send(keys)
        while not re.search(pattern, self.text()):
            assert self._read(5) and time.monotonic() < began + 20, self.text()
        while self._read(0) and time.monotonic() < began + 20:
            pass
        return time.monotonic() - began


def tune(bench: Bench, env: dict[str, str], arguments: list[str], what: str) -> Iterator[Row]:
    tmux = ["tmux", "-S", str(bench.scratch / "tmux"), "-f", "/dev/null", "-u"]
    opened, keys, held = [], [], []
    terminal = SlowTerminal([*tmux, "new", str(bench.binary), *arguments], (80, 24), env)
    with terminal:
        try:
            terminal.answer("", r"(?s)iB.*q quit")
            for _ in range(ROUNDS):
                opened.append(terminal.answer("t", r"(?s)Thresholds.*esc cancel"))
                for key, pattern in KEYS:
                    terminal.pump(0.17)
                    keys.append(terminal.answer(key, pattern))
                terminal.answer("\x1b[Z20", r"▸ warning +20 ")
                for _ in range(59):
                    terminal.send(UP)
                    terminal.pump(1 / 30)
                held.append(terminal.answer(UP, r"▸ warning +80"))
                terminal.answer("\x1b", "q quit")
                terminal.pump(2.3)
        finally:
            subprocess.run([*tmux, "kill-server"], check=False)
    for name, times, most in [
        ("The editor opens", opened, 1),
        ("A key shows", keys, 0.3),
        ("The last of 60 repeats of a held key shows", held, 0.3),
    ]:
        figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
        yield Row(f"{name}, {what}", figures, "", f"{most} s", max(times) <= most)


def measure(bench: Bench) -> Iterator[Row]:
    with cards(bench) as env:
        yield from tune(bench, env, [], "8 GPUs")
    yield from tune(bench, bench.env, ["--backend", "cpu"], "no GPU")
    yield from tune(bench, bench.env, ["--demo"], "the demo")
