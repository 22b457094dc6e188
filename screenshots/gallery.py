#!/usr/bin/env python3
"""Picture every view, dialog and empty state for review, in target/gallery.

Each sheet has one screen at one size, four times: on dark and on light, then in ASCII and with
NO_COLOR. Run it with target/venv/bin/python.
"""

from __future__ import annotations

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from stage import LARGE, ROOT, SMALL, Stage
from termlab import picture

OUT = ROOT / "target" / "gallery"
LOOKS = {"dark": {}, "ascii": {"LANG": "C"}, "no-color": {"NO_COLOR": "1"}}
SHEET = ["dark", "light", "ascii", "no-color"]
BACK = "\x1b \x1b \x1b \x1b 1"
F9 = "\x1b[20~"


@dataclass(frozen=True)
class Scene:
    """One start of the binary, and the keys that lead from its Overview to each screen."""

    name: str
    arguments: list[str]
    ready: str
    screens: dict[str, str]
    wait: float = 0.5
    env: dict[str, str] = field(default_factory=dict)


def scenes(stage: Stage) -> list[Scene]:
    tabs = {"overview": "1", "ranks": "2", "processes": "3", "events": "4", "findings": "5"}
    remote = ["--ssh", "node-[01-04]", "--ssh-command", "sh ssh"]
    remote += ["--remote-binary", str(stage.binary)]
    job = ["run", "--interval", "0.1", "--trace-allocations", "--", "python3", "train.py"]
    cards = stage.cards("h100x8")
    return [
        Scene("demo", ["--demo"], "leaking", {**tabs, "editor": "t 6 5", "help": "?"}),
        Scene("died", ["--demo"], "out of memory", {"overview": "1", "findings": "5"}),
        Scene("file", ["leak-ddp"], "died", {
            "overview": "1", "ranks": "2", "findings": "5", "cursor": "h h h h + +",
            "event": "4 j \r", "phases": "p", "no-match": "4 / z z", "export": "e",
            "wrong-level": "= t 1 2 0", "no-cleanup": "c", "no-warnings": "w", "no-processes": "3",
        }),
        Scene("sessions", ["corpus/sinks/cpu-three-sessions"], "MiB", {"pick": "S"}),
        Scene("torn", ["corpus/jsonl/cuda-torn-tail.jsonl", "train.py"], "iB", {"warnings": "w"}),
        Scene("large", ["pretrain"], "died", {"overview": "1", "ranks": "2", "hosts": "6"}),
        Scene("gpus", [], "cuda:7", {**tabs, "no-phases": "p"}, wait=20, env=cards),
        Scene("hung", [], "cuda:3", {"overview": "1"}, wait=8, env=stage.cards("hanging-gpu")),
        Scene("no-driver", [], "iB", {"overview": "1"}, wait=8, env=stage.cards("driver-mismatch")),
        Scene("job", [*job, "200", "0"], "cuda:0", {
            "overview": "1", "processes": "3", "process": "3 \r", "signal": f"3 {F9}",
            "output": "6", "aggressive": "C", "snapshot": "m 1 m", "cleaned": "c",
        }, wait=6),
        Scene("failed", [*job, "200", "3"], "Post-mortem", {"findings": "5", "output": "6"}),
        Scene("fleet", remote, "node-03", {
            "hosts": "6", "host": "6 j", "overview": "1",
        }, wait=6, env=cards),
        Scene("waiting", ["--follow", "not-yet"], "not-yet", {**tabs, "editor": "t"}),
    ]  # fmt: skip


def take(stage: Stage, scene: Scene, size: tuple[int, int], look: str) -> None:
    state = tempfile.mkdtemp(dir=stage.folder)
    env = {**scene.env, **LOOKS[look], "XDG_STATE_HOME": state}
    with stage.start(scene.arguments, size, scene.ready, env) as terminal:
        terminal.pump(scene.wait)
        for screen, keys in scene.screens.items():
            for key in f"{BACK} {keys}".split(" "):
                terminal.send(key)
                terminal.pump(0.08)
            terminal.pump(0.5)
            stem = f"{scene.name}-{screen}-{size[0]}"
            picture(terminal.screen, stage.folder / f"{stem}-{look}.png")
            if look == "dark":
                picture(terminal.screen, stage.folder / f"{stem}-light.png", light=True)


def mount(folder: Path, stem: str) -> None:
    pictures = [Image.open(folder / f"{stem}-{look}.png") for look in SHEET]
    width, height = (length + 8 for length in pictures[0].size)
    sheet = Image.new("RGB", (2 * width - 8, 2 * height - 8), "gray")
    for place, image in enumerate(pictures):
        sheet.paste(image, (place % 2 * width, place // 2 * height))
    sheet.save(OUT / f"{stem}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENE", help="only these scenes")
    parser.add_argument("--profile", default="release", help="the cargo profile to picture")
    args = parser.parse_args()
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(3) as pool:
        stage = Stage.build(args.profile, Path(folder))
        chosen = [scene for scene in scenes(stage) if scene.name in args.names or not args.names]
        for scene, size in ((scene, size) for scene in chosen for size in (SMALL, LARGE)):
            for taken in [pool.submit(take, stage, scene, size, look) for look in LOOKS]:
                taken.result()
            for screen in scene.screens:
                mount(stage.folder, f"{scene.name}-{screen}-{size[0]}")


if __name__ == "__main__":
    main()
