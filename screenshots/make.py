#!/usr/bin/env python3
"""Remake every picture in this folder from the real binary. Run it with target/venv/bin/python."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / "tests" / "tools"
sys.path.append(str(TOOLS))

from termlab import Terminal, picture, press  # noqa: E402

SMALL, LARGE = (80, 24), (160, 48)
# Seconds to watch, and the key to press afterwards.
FILM = [
    (2.5, "2"),
    (1.5, "1"),
    (0.5, "t"),
    (0.5, "6"),
    (0.2, "5"),
    (1.0, "\x1b"),
    (3.0, "5"),
    (3, ""),
]
FRAME_SECONDS = 0.5


@dataclass(frozen=True)
class Shot:
    name: str
    size: tuple[int, int]
    arguments: list[str]
    ready: str
    keys: str = ""
    wait: float = 0.5
    light: bool = False
    env: dict[str, str] = field(default_factory=dict)


def shots(scratch: Path) -> list[Shot]:
    simulator = TOOLS / "nvml-sim"
    subprocess.run(["sh", str(simulator / "build.sh"), str(scratch / "driver")], check=True)
    cards = {
        "LD_LIBRARY_PATH": str(scratch / "driver"),
        "NVML_SIM_FILE": str(simulator / "scenarios" / "h100x8.txt"),
    }
    capture = [sys.executable, str(TOOLS / "make_capture.py"), str(scratch / "pretrain")]
    capture += ["--ranks", "256", "--seconds", "240", "--interval", "1", "--kill", "200:150"]
    capture += ["--leak", "77:optimizer:1200", "--spike", "13:100"]
    subprocess.run(capture, check=True, stdout=subprocess.DEVNULL)
    (scratch / "leak-ddp").symlink_to(HERE.parent / "tests/corpus/runs/leak-ddp")
    return [
        Shot("overview", LARGE, ["--demo"], "leaking", keys="j j j"),
        Shot("overview-80x24", SMALL, ["--demo"], "leaking"),
        Shot("gpus-80x24", SMALL, [], "cuda:7", wait=28, env=cards),
        Shot("ranks-80x24", SMALL, ["leak-ddp"], "died", keys="2"),
        Shot("heat-map", LARGE, ["pretrain"], "died", keys="2"),
        Shot("post-mortem", LARGE, ["--demo"], "out of memory", keys="5"),
        Shot("thresholds-light", SMALL, ["--demo"], "leaking", keys="t 6 5", light=True),
        Shot("ascii-no-color", SMALL, ["leak-ddp"], "died", env={"NO_COLOR": "1", "LANG": "C"}),
    ]


def start(binary: Path, scratch: Path, shot: Shot) -> Terminal:
    env = {"XDG_CONFIG_HOME": str(scratch), "XDG_STATE_HOME": str(scratch), **shot.env}
    terminal = Terminal([str(binary), *shot.arguments], shot.size, env, scratch)
    assert terminal.wait_for(shot.ready, 60), terminal.text()
    terminal.pump(shot.wait)
    return terminal


def film(binary: Path, scratch: Path) -> None:
    screens = []
    with start(binary, scratch, Shot("demo", (120, 36), ["--demo"], "leaking", wait=0)) as terminal:
        for seconds, key in FILM:
            for _ in range(max(1, round(seconds / FRAME_SECONDS))):
                terminal.pump(FRAME_SECONDS)
                screens.append(deepcopy(terminal.screen))
            terminal.send(key)
    frames = []
    for screen in screens:
        picture(screen, scratch / "frame.png")
        frames.append(Image.open(scratch / "frame.png").quantize(64))
    lengths = [FRAME_SECONDS * 1000] * (len(frames) - 1) + [4000]
    frames[0].save(
        HERE / "demo.gif", save_all=True, append_images=frames[1:], duration=lengths, loop=0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="the cargo profile to picture")
    profile = parser.parse_args().profile
    subprocess.run(["cargo", "build", "--quiet", "--profile", profile], cwd=HERE.parent, check=True)
    binary = HERE.parent / "target" / ("debug" if profile == "dev" else profile) / "stormlog-tui"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for shot in shots(scratch):
            with start(binary, scratch, shot) as terminal:
                press(terminal, shot.keys)
                picture(terminal.screen, HERE / f"{shot.name}.png", shot.light)
        film(binary, scratch)


if __name__ == "__main__":
    main()
