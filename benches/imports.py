"""How fast `report` reads a large snapshot and a large log, and in how much memory."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT, TOOLS, Bench, Row
from loading import report, watched_report

EVENTS, LOG_BYTES = 1_000_000, 1_000_000_000
# The real allocator writes the history, as the example trains.
RECORD = """
import runpy, sys, torch
torch.cuda.memory._record_memory_history(stacks="python", max_entries={events})
sys.argv[1:] = ["--batch", "1", "--seq", "64", "--steps", str({events} // 2500)]
runpy.run_path({script!r}, run_name="__main__")
torch.cuda.memory._dump_snapshot({path!r})
"""
LOAD = r"""
import json, pickle, re, sys, time
began = time.perf_counter()
snapshot = pickle.load(open(sys.argv[1], "rb"))
seconds = time.perf_counter() - began
peak = int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps([seconds, peak, len(snapshot["device_traces"][0])]))
"""


def snapshot(bench: Bench, events: int) -> Path:
    path = bench.scratch / f"snapshot-{events}.pickle"
    if not path.exists():
        script = RECORD.format(
            events=events, script=str(TOOLS / "cuda-sim/examples/train.py"), path=str(path)
        )
        card = [str(TOOLS / "cuda-sim/cuda-sim"), str(ROOT / "target/cuda-sim"), "--"]
        subprocess.run([*card, sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
    return path


def log(bench: Bench) -> Path:
    """Eight ranks' progress, with a memory figure on every fourth line, and an OOM at its end."""
    path = bench.scratch / "long.log"
    if not path.exists():
        with path.open("w") as out:
            step = 0
            while out.tell() < LOG_BYTES:
                clock = f"{step // 3600 % 24:02}:{step // 60 % 60:02}:{step % 60:02}"
                figure = "memory: 61.25GiB(77.31%)" if step % 4 == 0 else "grad_norm: 0.4312"
                day = f"2026-01-{step // 86400 + 1:02}"
                line = f"{day} {clock},415 - INFO - step: {step} loss: 2.1  {figure}"
                out.writelines(f"[rank{rank}]:[titan] {line}  tps: 5,432\n" for rank in range(8))
                step += 1
            out.write((ROOT / "tests/fixtures/imports/torchrun.log").read_text())
    return path


def measure(bench: Bench) -> Iterator[Row]:
    path = snapshot(bench, EVENTS)
    loads = [
        json.loads(subprocess.check_output([sys.executable, "-c", LOAD, path])) for _ in range(3)
    ]
    theirs, their_peak, events = min(loads)
    seconds, peak = report(bench, path)[0], watched_report(bench, path)[2]
    yield Row(
        f"A snapshot of {events:,} events, {path.stat().st_size / 1e6:.0f} MB",
        f"{seconds:.2f} s, {peak:.0f} MiB",
        f"`pickle.load`: {theirs:.2f} s, {their_peak:.0f} MiB",
        "a third of the time, a quarter of the memory",
        seconds <= theirs / 3 and peak <= their_peak / 4,
    )
    tenth = report(bench, snapshot(bench, EVENTS // 10))[0]
    yield Row("A tenth of those events", f"{tenth:.3f} s", "", "linear", seconds <= 15 * tenth)
    long = log(bench)
    seconds, _, peak = watched_report(bench, long)
    yield Row("A log of 1 GB", f"{seconds:.1f} s, {peak:.0f} MiB", "", "under 64 MiB", peak < 64)
    longer, _, peak = watched_report(bench, long, 10)
    is_met = longer <= 15 * seconds and peak < 64
    yield Row(
        "Ten times it, through a pipe", f"{longer:.0f} s, {peak:.0f} MiB", "", "linear", is_met
    )
