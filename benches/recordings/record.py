#!/usr/bin/env python3
"""Record small PyTorch jobs on the CPU, with glibc's default allocator, for benches/leaks.py.

    record.py SEED [JOB...]

Writes JOB-SEED.jsonl.gz beside this script. Needs torch and stormlog. A job whose name begins
with `leak-` keeps memory in the phase that its name ends with. The jobs rest between phases, so
that each spans a few samples and a run stays small.
"""

from __future__ import annotations

import gc
import gzip
import importlib
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

JOBS = ["plain", "lengths", "evaluation", "garbage", "leak-data", "leak-forward", "leak-log"]
SECONDS, INTERVAL, PHASE_SECONDS = 45, 0.2, 0.16
BATCH, LENGTH, WIDTH = 64, 256, 64


def train(job: str, seed: int, sink: Path) -> None:
    torch: Any = importlib.import_module("torch")
    profiler: Any = importlib.import_module("stormlog.cpu_profiler")
    sinks: Any = importlib.import_module("stormlog.telemetry_sink")
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    lengths = random.Random(seed)
    nn = torch.nn
    layers = [nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)]
    model = nn.Sequential(*layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    config = sinks.TelemetrySinkConfig(root_dir=sink)
    tracker = profiler.CPUMemoryTracker(sampling_interval=INTERVAL, telemetry_sink_config=config)

    @contextmanager
    def phase(name: str) -> Iterator[None]:
        with tracker.phase(name):
            until = time.monotonic() + PHASE_SECONDS
            yield
            time.sleep(max(0.0, until - time.monotonic()))

    kept: list[Any] = []
    if job == "leak-forward":
        model[3].register_forward_hook(lambda _module, _input, out: kept.append(out.detach()))
    tracker.start_tracking()
    began, step = time.monotonic(), 0
    while time.monotonic() - began < SECONDS:
        step += 1
        with phase("data"):
            longest = min(LENGTH, 64 + 12 * step)
            length = lengths.randint(longest // 2, longest) if job == "lengths" else LENGTH
            inputs = torch.randn(BATCH, length, WIDTH)
            if job == "leak-data" or (job == "evaluation" and step <= 6):
                kept.append(inputs.clone())
        with phase("forward"):
            outputs = model(inputs)
            loss = nn.functional.mse_loss(outputs, inputs)
        with phase("backward"):
            loss.backward()
        with phase("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        with phase("log"):
            if job == "leak-log":
                kept.append(outputs.detach()[: BATCH // 2].clone())
            if job == "garbage":
                cycle: list[Any] = [outputs.detach().clone()]
                cycle.append(cycle)
                if step % 6 == 0:
                    gc.collect()
        if job == "evaluation" and step % 15 == 0:
            with phase("eval"), torch.no_grad():
                model(torch.randn(3 * BATCH, LENGTH, WIDTH))
    tracker.stop_tracking()


def record(job: str, seed: str) -> None:
    """Runs the job in a process of its own, so that it starts with a fresh heap."""
    with tempfile.TemporaryDirectory() as sink:
        subprocess.run([sys.executable, __file__, "--train", job, seed, sink], check=True)
        text = "".join(path.read_text() for path in sorted(Path(sink).glob("segment-*.jsonl")))
    text = text.replace(f'"host": "{socket.gethostname()}"', '"host": "cpu-box"')
    packed = gzip.compress(text.encode(), mtime=0)
    Path(__file__).with_name(f"{job}-{seed}.jsonl.gz").write_bytes(packed)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--train":
        train(sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
    else:
        for name in sys.argv[2:] or JOBS:
            record(name, sys.argv[1])
