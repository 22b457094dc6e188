#!/usr/bin/env python3
"""Remake every picture in this folder from the real binary. Run it with target/venv/bin/python."""

from __future__ import annotations

import argparse
import tempfile
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from stage import LARGE, SMALL, Stage
from termlab import picture, press

HERE = Path(__file__).resolve().parent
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


def shots(stage: Stage, ranks: dict[str, str]) -> list[Shot]:
    job, card, cards = stage.leaking_job(), stage.card_of_job(), {**stage.cards("h100x8"), **ranks}
    return [
        Shot("overview", (132, 38), job, "held by", wait=14, env=card),
        Shot("overview-80x24", SMALL, ["--demo"], "leaking"),
        Shot("gpus-80x24", SMALL, [], "is rising", keys=r"\x1b[H j j j", wait=15, env=cards),
        Shot("ranks-80x24", SMALL, ["leak-ddp"], "died", keys="2"),
        Shot("heat-map", LARGE, ["pretrain"], "died", keys="2"),
        Shot("post-mortem", LARGE, ["--demo"], "out of memory", keys="5"),
        Shot("holders", LARGE, job, "held by", keys="7", wait=14, env=card),
        Shot("thresholds-light", SMALL, ["--demo"], "leaking", keys="t 6 5", light=True),
        Shot("ascii-no-color", SMALL, ["leak-ddp"], "died", env={"NO_COLOR": "1", "LANG": "C"}),
    ]


def take(stage: Stage, shot: Shot) -> None:
    env = {**shot.env, "XDG_STATE_HOME": str(stage.folder / shot.name)}
    with stage.start(shot.arguments, shot.size, shot.ready, env) as terminal:
        terminal.pump(shot.wait)
        press(terminal, shot.keys)
        picture(terminal.screen, HERE / f"{shot.name}.png", shot.light)
        if shot.arguments[:1] == ["run"]:
            # The next picture needs the card, which the job holds until it runs out of memory.
            assert terminal.wait_for("Post-mortem", 120), terminal.text()


def film(stage: Stage) -> None:
    screens = []
    with stage.start(["--demo"], (120, 36), "leaking", {}) as terminal:
        for seconds, key in FILM:
            for _ in range(max(1, round(seconds / FRAME_SECONDS))):
                terminal.pump(FRAME_SECONDS)
                screens.append(deepcopy(terminal.screen))
            terminal.send(key)
    frames = []
    for screen in screens:
        picture(screen, stage.folder / "frame.png")
        frames.append(Image.open(stage.folder / "frame.png").quantize(64))
    lengths = [FRAME_SECONDS * 1000] * (len(frames) - 1) + [4000]
    frames[0].save(
        HERE / "demo.gif", save_all=True, append_images=frames[1:], duration=lengths, loop=0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="the cargo profile to picture")
    profile = parser.parse_args().profile
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage.build(profile, Path(folder))
        with stage.ranks() as ranks:
            for shot in shots(stage, ranks):
                take(stage, shot)
        film(stage)


if __name__ == "__main__":
    main()
