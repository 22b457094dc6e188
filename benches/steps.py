"""The time that the probe takes from a job with 20 ms steps, measured inside the job."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator

from batch import CARD
from harness import Bench, Row

SECONDS = 40
# Two processes differ by more than the target, so each of the probe's calls on the job's thread is
# timed where it happens. The work on the CPU empties the caches, as a real step does.
JOB = """
import sys, threading, time
import stormlog_probe, torch
torch.set_num_threads(1)
spent, is_inside, main, quietly = 0.0, False, threading.get_ident(), stormlog_probe._quietly
def timed(*arguments):
    global spent, is_inside
    if is_inside or threading.get_ident() != main:
        return quietly(*arguments)
    is_inside, began = True, time.perf_counter()
    try:
        return quietly(*arguments)
    finally:
        is_inside, spent = False, spent + time.perf_counter() - began
stormlog_probe._quietly = timed
device, work = sys.argv[1], torch.ones(400, 400)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
def train(seconds):
    end = time.perf_counter() + seconds
    for (batch,) in torch.utils.data.DataLoader([(torch.ones(64),)] * 10**5, 8):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch.to(device)).sum()
        while time.perf_counter() < began + 0.018:
            work @ work
        loss.backward()
        optimizer.step()
        if began > end:
            return
train(10)
spent, began = 0.0, time.perf_counter()
train(int(sys.argv[2]))
print(spent / (time.perf_counter() - began))
"""


def measure(bench: Bench) -> Iterator[Row]:
    for device, where in (("cuda", CARD), ("cpu", [])):
        job = [sys.executable, "-c", JOB, device, str(SECONDS)]
        command = [*where, str(bench.binary), "run", "--headless", "--", *job]
        share = float(subprocess.check_output(command, env={**os.environ, **bench.env}))
        what = f"Time in the probe's calls, with 20 ms steps on `{device}`"
        yield Row(what, f"{100 * share:.2f} %", "", "under 0.5 %", share < 0.005)
