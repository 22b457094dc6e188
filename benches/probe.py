"""What the probe costs a job, beside the package's own tracker at the same interval."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from harness import TOOLS, Bench, Row

INTERVAL = 0.5
IDLE_SECONDS = 20
STARTS = 40
PAIRS = 24
# Each pair of jobs trains for this long, in turns so short that both meet the same noise.
PAIR_SECONDS = 4.0
TURN_SECONDS = 0.03

# The CPU time of every thread but the main one, which sleeps, as a share of a core. The first
# stretch has the censuses that follow a rise in memory.
IDLE = """
import sys, time
{setup}
time.sleep(1.5)
def others(): return time.process_time() - time.thread_time()
for _ in range(2):
    before = others()
    time.sleep({seconds})
    print((others() - before) / {seconds})
"""
WITH_A_DEVICE = "import torch; held = torch.empty(1 << 30, device='cuda')"
PACKAGE = f"""
from stormlog.cpu_profiler import CPUMemoryTracker
from stormlog.telemetry_sink import TelemetrySinkConfig
sink = TelemetrySinkConfig(root_dir="sink")
CPUMemoryTracker(sampling_interval={INTERVAL}, telemetry_sink_config=sink).start_tracking()
"""

# Starts Python with and without the probe's variables, in turns, from inside a run.
START = """
import json, os, subprocess, sys, time
bare = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and "STORMLOG" not in k}
def once(env):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "pass"], env=env, check=True)
    return time.perf_counter() - began
print(json.dumps([once(None) - once(bare) for _ in range(int(sys.argv[1]))]))
"""

# Trains for as many steps as each line of input asks, and answers with the time taken.
TRAIN = """
import sys, time
import torch
torch.set_num_threads(1)
torch.manual_seed(0)
layers = [torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.AdamW(model.parameters())
inputs, labels = torch.randn(512, 128), torch.randint(10, (512,))
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    print(time.perf_counter() - began, flush=True)
"""


class Jobs:
    """Starts Python scripts in one folder, bare or under `run`."""

    def __init__(self, bench: Bench, folder: str) -> None:
        self.folder = folder
        self.env = {**os.environ, **bench.env}
        self.run = [str(bench.binary), "run", "--headless", "--interval", str(INTERVAL)]

    def start(
        self, script: str, *arguments: str, flags: list[str] | None, on_card: bool = False
    ) -> subprocess.Popen[str]:
        command = [sys.executable, "-c", script, *arguments]
        command = command if flags is None else [*self.run, *flags, "--", *command]
        card = [str(TOOLS / "cuda-sim/cuda-sim"), str(TOOLS.parents[1] / "target/cuda-sim"), "--"]
        return subprocess.Popen(
            [*card, *command] if on_card else command,
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )


def idle_cost(jobs: Jobs) -> Iterator[Row]:
    ours = jobs.start(
        IDLE.format(setup=WITH_A_DEVICE, seconds=IDLE_SECONDS),
        flags=[],
        on_card=True,
    )
    theirs = jobs.start(IDLE.format(setup=PACKAGE, seconds=IDLE_SECONDS), flags=None)
    shares = (map(float, job.communicate()[0].split()) for job in (ours, theirs))
    stretches = (f"in the {IDLE_SECONDS} s after the job takes its memory", "from then on")
    for when, probe, package in zip(stretches, *shares, strict=True):
        yield Row(
            f"Probe's CPU at {INTERVAL} s, {when}",
            f"{probe:.3%} of a core",
            f"stormlog's CPU tracker with a sink: {package:.3%}",
            "under 0.1 %, and half the peer's",
            probe < 0.001 and probe <= package / 2,
        )


def start_cost(jobs: Jobs) -> Iterator[Row]:
    added = statistics.median(json.loads(jobs.start(START, str(STARTS), flags=[]).communicate()[0]))
    what = f"Added to Python's start (median of {STARTS} pairs)"
    yield Row(what, f"{added * 1000:.1f} ms", "", "under 40 ms", added < 0.040)


def train(job: subprocess.Popen[str], steps: int) -> float:
    assert job.stdin and job.stdout
    print(steps, file=job.stdin, flush=True)
    return float(job.stdout.readline())


def slowdown(jobs: Jobs, flags: list[str]) -> tuple[float, float]:
    """A fresh pair of jobs takes turns. Gives the slowdown, and the time of a step."""
    pair = [jobs.start(TRAIN, flags=None), jobs.start(TRAIN, flags=flags)]
    step = [train(job, 20) and train(job, 20) / 20 for job in pair][0]
    steps = max(1, round(TURN_SECONDS / step))
    # Sums, since a median would leave out the few turns in which the probe samples.
    spent = [0.0, 0.0]
    deadline = time.monotonic() + PAIR_SECONDS
    while time.monotonic() < deadline:
        # In the order ABBA, so that drift cancels.
        for side in (0, 1, 1, 0):
            spent[side] += train(pair[side], steps)
    for job in pair:
        job.communicate()
    return spent[1] / spent[0] - 1, step


def training_cost(jobs: Jobs) -> Iterator[Row]:
    # Two processes differ by the luck of their memory layout, so the pair is the unit.
    found, steps = zip(*(slowdown(jobs, ["--no-census"]) for _ in range(PAIRS)), strict=True)
    mean, error = statistics.mean(found), statistics.stdev(found) / PAIRS**0.5
    step = statistics.median(steps)
    yield Row(
        f"Training slowed, without the census ({step * 1000:.1f} ms steps, {PAIRS} pairs of jobs)",
        f"{mean:+.2%} (standard error {error:.2%})",
        "",
        "under 1 %",
        mean < 0.01,
    )
    first = statistics.mean(slowdown(jobs, [])[0] for _ in range(PAIRS // 2))
    yield Row(f"With the census, in a job's first {PAIR_SECONDS:.0f} s", f"{first:+.1%}")
    traced, _ = slowdown(jobs, ["--trace-allocations"])
    yield Row("The same with --trace-allocations", f"{traced:+.0%}")


def measure(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        jobs = Jobs(bench, folder)
        for part in (idle_cost, start_cost, training_cost):
            yield from part(jobs)
