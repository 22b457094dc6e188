#!/usr/bin/env python3
"""Picture the dashboard beside nvitop and btop, in target/peers. It needs btop on the PATH.

The pictures show this machine's processes, so they are for review and are not committed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from stage import LARGE, ROOT, SMALL, Stage
from termlab import Terminal, picture, press

OUT = ROOT / "target" / "peers"
PEERS = {"nvitop": [str(Path(sys.executable).with_name("nvitop"))], "btop": ["btop"]}
IDLE = 'gpu 0 name="NVIDIA GeForce RTX 4090" total=24564M base=4M util=0 temp=31 power=18\n'


def watch(
    stage: Stage, ours: list[str], env: dict[str, str], shots: Mapping[str, tuple[str, float, str]]
) -> None:
    """Starts every program at both sizes. A shot is a text to wait for, more seconds, and keys."""
    env = {"XDG_CONFIG_HOME": str(stage.folder), "XDG_STATE_HOME": str(stage.folder), **env}
    commands = {"ours": [str(stage.binary), *ours], **PEERS}
    with ExitStack() as stack:
        terminals = {
            (name, size): stack.enter_context(Terminal(command, size, env, stage.folder))
            for name, command in commands.items()
            for size in (SMALL, LARGE)
        }

        def pump(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                for terminal in terminals.values():
                    terminal.pump(0.05)

        for scene, (ready, seconds, keys) in shots.items():
            deadline = time.monotonic() + 180
            while ready not in terminals["ours", LARGE].text():
                assert time.monotonic() < deadline, terminals["ours", LARGE].text()
                pump(0.5)
            pump(seconds)
            for (name, size), terminal in terminals.items():
                press(terminal, keys if name == "ours" else "")
                terminal.pump(0.2)
                picture(terminal.screen, OUT / f"{scene}-{size[0]}-{name}.png")


def apart(stage: Stage, name: str) -> dict[str, str]:
    """A state folder that holds no other scene's run."""
    return {"XDG_STATE_HOME": str(stage.folder / name)}


def idle(stage: Stage) -> None:
    (stage.folder / "idle.txt").write_text(IDLE)
    env = {**stage.cards("wsl"), "NVML_SIM_FILE": str(stage.folder / "idle.txt")}
    watch(stage, [], {**env, **apart(stage, "idle")}, {"idle": ("cuda:0", 50, "")})


def busy(stage: Stage) -> None:
    with stage.ranks() as ranks:
        env = {**stage.cards("h100x8"), **ranks, **apart(stage, "busy")}
        shots = {
            "busy": ("cuda:7", 55, ""),
            "slow-leak": ("cuda:7", 0, r"\x1b[H j j j"),
            "editor": ("cuda:7", 0, r"\x1b t 9 0"),
        }
        watch(stage, [], env, shots)


def cpu(stage: Stage) -> None:
    watch(stage, [], apart(stage, "cpu"), {"cpu": ("iB", 50, "")})


def job(stage: Stage) -> None:
    run, *rest = stage.leaking_job()
    env = {**stage.card_of_job(), **apart(stage, "job")}
    command = [str(stage.binary), run, "--headless", *rest]
    quiet, full_env = subprocess.DEVNULL, {**os.environ, **env}
    with subprocess.Popen(command, cwd=stage.folder, env=full_env, stdout=quiet, stderr=quiet):
        time.sleep(2)
        shots = {"leak": ("held by", 8, ""), "post-mortem": ("Post-mortem", 3, "")}
        watch(stage, ["attach"], env, shots)


def main() -> None:
    scenes = {scene.__name__: scene for scene in (idle, busy, cpu, job)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENE", help=", ".join(scenes))
    parser.add_argument("--profile", default="release", help="the cargo profile to picture")
    args = parser.parse_args()
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(len(scenes)) as pool:
        stage = Stage.build(args.profile, Path(folder))
        for taken in [pool.submit(scenes[name], stage) for name in args.names or scenes]:
            taken.result()


if __name__ == "__main__":
    main()
