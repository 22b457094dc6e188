"""What censuses cost a job: its slowdown, its longest pause and its memory."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Row

from probe import Jobs, train

MINUTES = 5
STEP_SECONDS = 0.02
TURN_STEPS = 5

# As `probe.TRAIN`, with the batch size as its argument. It ends with its other threads' CPU time.
HEALTHY = """
import sys, time
import torch
torch.set_num_threads(1)
torch.manual_seed(0)
layers = [torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.AdamW(model.parameters())
batch, losses = int(sys.argv[1]), []
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        optimizer.zero_grad()
        inputs, labels = torch.randn(batch, 512), torch.randint(10, (batch,))
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(time.perf_counter() - began, flush=True)
print(time.process_time() - time.thread_time())
"""

# Leaks natively, which sets off every kind of census, and times the gaps in a loop of plain Python.
PAUSED = """
import ctypes, gc, json, sys, time
import torch
{setup}
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def resident():
    status = open("/proc/self/status").read()
    return int(status.split("RssAnon:")[1].split()[0]) << 10
gc.collect()
before, leaked, added, longest = resident(), 0, 0, 0.0
end = time.monotonic() + 32
while time.monotonic() < end:
    ctypes.memset(libc.malloc(1 << 18), 1, 1 << 18)
    leaked += 1 << 18
    added = max(added, resident() - before - leaked)
    last = began = time.perf_counter()
    while last < began + 0.05:
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
print(json.dumps([longest, added]))
"""
HEAPS = {
    "PyTorch with an optimiser": "torch.optim.SGD([torch.ones(1, requires_grad=True)])",
    "PyTorch and Transformers imported": "from transformers import Trainer",
    "10 million objects": "rows = [{'id': str(n), 'x': [n + 0.5]} for n in range(2_500_000)]",
}


def batch_size(jobs: Jobs) -> int:
    """The one whose steps take `STEP_SECONDS` on this machine."""
    batch = 256
    for _ in range(3):
        job = jobs.start(HEALTHY, str(batch), flags=None)
        train(job, 5)
        batch = max(1, round(batch * STEP_SECONDS / (train(job, 50) / 50)))
        job.communicate()
    return batch


def slowdown(jobs: Jobs) -> Iterator[Row]:
    batch = str(batch_size(jobs))
    pair = [jobs.start(HEALTHY, batch, flags=None), jobs.start(HEALTHY, batch, flags=[])]
    for job in pair:
        train(job, 1)
    spent, steps = [0.0, 0.0], 0
    deadline = time.monotonic() + 60 * MINUTES
    while time.monotonic() < deadline:
        for side in (0, 1, 1, 0):
            spent[side] += train(pair[side], TURN_STEPS)
        steps += 2 * TURN_STEPS
    bare, probed = (float(job.communicate()[0]) for job in pair)
    slower = spent[1] / spent[0] - 1
    what = f"A healthy job slowed, {spent[0] / steps * 1000:.0f} ms steps for {MINUTES} min"
    yield Row(what, f"{slower:+.2%}", "", "under 0.5 %", slower < 0.005)
    # Two bare jobs differ by more than the target. This bounds what the probe's threads can take.
    share = (probed - bare) / (60 * MINUTES)
    yield Row("CPU time of the probe's threads in that job", f"{share:.2%} of the time")


def pauses(bench: Bench, folder: str, heap: str) -> Iterator[Row]:
    def start(flags: list[str]) -> tuple[float, float, str]:
        Path(folder, "job.py").write_text(PAUSED.format(setup=HEAPS[heap]))
        job = [sys.executable, "job.py"]
        command = [str(bench.binary), "run", "--headless", *flags, "--", *job]
        env = {**os.environ, **bench.env, "STORMLOG_PROBE_DEBUG": "1"}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        longest, added = json.loads(done.stdout)
        return longest * 1000, added / 2**20, done.stderr

    (longest, added, log), (bare_longest, bare_added, _) = start([]), start(["--no-census"])
    costs = [float(it) for it in re.findall(r"took ([\d.]+) s", log)]
    yield Row(
        f"Longest pause, {heap}",
        f"{longest:.0f} ms, in {len(costs)} censuses of {sum(costs):.1f} s in all",
        f"`--no-census`: {bare_longest:.0f} ms",
        "at most 50 ms",
        longest <= 50,
    )
    peer = f"`--no-census`: {bare_added:.0f} MiB"
    yield Row(f"Memory added, {heap}", f"{added:.0f} MiB", peer, "under 50 MiB", added < 50)


def measure(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        for heap in HEAPS:
            yield from pauses(bench, folder, heap)
        yield from slowdown(Jobs(bench, folder))
