"""The breakdown and the forecast of the largest batch, against the true sums and against trial."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from harness import ROOT, TOOLS, Bench, Row

CARD = [str(TOOLS / "cuda-sim/cuda-sim"), str(ROOT / "target/cuda-sim"), "--memory", "24G", "--"]
JOB = [sys.executable, str(ROOT / "benches/jobs/models.py")]
MODELS = ["decoder", "encoder", "lora", "frozen", "sgd", "checkpointing", "tied", "gpt2", "llama"]
BATCHES = (1, 8)


def largest_by_trial(bench: Bench, model: str) -> int:
    known = bench.scratch / f"largest-batch-{model}"
    if not known.exists():
        known.write_bytes(subprocess.check_output([*CARD, *JOB, model, "largest"]))
    return int(known.read_text())


def forecast(bench: Bench, model: str, batch: int) -> tuple[int, float]:
    """The largest batch, and the worst error of the three sums."""
    env = {**os.environ, **bench.env}
    with tempfile.TemporaryDirectory() as sink:
        run = [str(bench.binary), "run", "--headless", "--sink", sink, "--"]
        true = json.loads(subprocess.check_output([*CARD, *run, *JOB, model, str(batch)], env=env))
        report = subprocess.check_output([bench.binary, "report", "--json", sink], env=env)
    (found,) = json.loads(report)["breakdown"]
    return found["largest_batch"], max(abs(found[it] - true[it]) / max(1, true[it]) for it in true)


def measure(bench: Bench) -> Iterator[Row]:
    for model in MODELS:
        real = largest_by_trial(bench, model)
        sizes, errors = zip(*(forecast(bench, model, batch) for batch in BATCHES))
        told = (f"{size} from {batch} ({size / real:.0%})" for size, batch in zip(sizes, BATCHES))
        yield Row(
            model,
            f"{', '.join(told)}; sums off by {max(errors):.2%}".replace("%", " %"),
            f"{real} by trial",
            "80 to 100 %; 1 %",
            all(0.8 * real <= size <= real for size in sizes) and max(errors) <= 0.01,
        )
