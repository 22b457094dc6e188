"""How fast a large Slurm array is listed, and one job found among many runs."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Row
from loading import watched_report

TASKS, SECONDS, RUNS = 1000, 600, 10_000
# One task in this many is killed together with its recorder.
KILLED_EVERY = 50
RECORDED_SECONDS = 10
ARRAY = 70000


def record_one(bench: Bench) -> Path:
    """A real run, as the first task of an array. No Slurm answers."""
    state = bench.scratch / "sweep-model"
    shutil.rmtree(state, ignore_errors=True)
    task = {"JOB_ID": ARRAY + 1, "ARRAY_JOB_ID": ARRAY, "ARRAY_TASK_ID": 0, "MEM_PER_NODE": 600}
    env = {**os.environ, **bench.env, **{f"SLURM_{key}": str(it) for key, it in task.items()}}
    job = f"import time; kept = b'x' * (200 << 20); time.sleep({RECORDED_SECONDS})"
    command = [str(bench.binary), "run", "--headless", "--", "python3", "-c", job]
    subprocess.run(command, env={**env, "XDG_STATE_HOME": str(state)}, check=True)
    return next(state.glob("stormlog-tui/runs/*"))


def stretched(model: Path) -> list[str]:
    """Its records, with those of its eighth second repeated to fill ten minutes."""
    lines = (model / "sink/segment-000001.jsonl").read_text().splitlines(keepends=True)
    times = [json.loads(line)["timestamp_ns"] for line in lines]
    second = [(at - times[0]) // 10**9 for at in times]

    def later(place: int, seconds: int) -> str:
        return lines[place].replace(str(times[place]), str(times[place] + seconds * 10**9))

    places, added = range(len(lines)), SECONDS - RECORDED_SECONDS
    return [
        *(lines[it] for it in places if second[it] < 7),
        *(later(it, shift) for shift in range(added + 1) for it in places if second[it] == 7),
        *(later(it, added) for it in places if second[it] > 7),
    ]


def copy(model: Path, runs: Path, name: str, job_id: int, lines: list[str], killed: bool) -> None:
    session = json.loads(lines[0])["session_id"]

    def renamed(text: str) -> str:
        text = text.replace(f"{ARRAY}_0", name).replace(f'"{ARRAY + 1}"', f'"{job_id}"')
        return text.replace(session, f"{job_id:08}{session[8:]}")

    folder = runs / renamed(model.name)
    (folder / "sink").mkdir(parents=True)
    record = json.loads(renamed((model / "run.json").read_text()))
    manifest = renamed((model / "sink/manifest.json").read_text())
    if killed:
        record.update(state="running", ended_at_ns=None, assessment=None)
        manifest, lines = manifest.replace('"completed"', '"running"'), lines[:-10]
        (folder / "recorder.lock").touch()
    (folder / "run.json").write_text(json.dumps(record, indent=2) + " " * 4096)
    (folder / "sink/manifest.json").write_text(manifest)
    (folder / "sink/segment-000001.jsonl").write_text(renamed("".join(lines)))


def generate(bench: Bench) -> Path:
    runs = Path(bench.env["XDG_STATE_HOME"]) / "stormlog-tui/runs"
    model = record_one(bench)
    long = stretched(model)
    for task in range(TASKS):
        copy(model, runs, f"{ARRAY}_{task}", ARRAY + 1 + task, long, task % KILLED_EVERY == 1)
    for job in range(RUNS - TASKS):
        copy(model, runs, str(job), job, [*long[:10], long[-1]], False)
    return runs


def seconds_of(command: list[str], bench: Bench) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(
            command, env={**os.environ, **bench.env}, check=True, stdout=subprocess.DEVNULL
        )
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(bench: Bench) -> Iterator[Row]:
    bench = Bench(bench.binary, bench.scratch / "sweep")
    shutil.rmtree(bench.scratch, ignore_errors=True)
    bench.scratch.mkdir()
    os.environ["SLURM_CONF"] = os.devnull
    runs = generate(bench)
    sinks = [str(it) for it in runs.glob(f"*-job{ARRAY}_*/sink/*.jsonl")]
    seconds, _, peak = sorted(watched_report(bench, Path(f"job:{ARRAY}")) for _ in range(5))[2]
    rows = json.loads((bench.scratch / "report.json").read_text())["jobs"]
    assert len(rows) == TASKS and all(row["peak_host_bytes"] > 200 << 20 for row in rows)
    size = sum(map(os.path.getsize, sinks))
    yield Row(
        f"The table of {TASKS:,} tasks, {size / 1e9:.1f} GB of records",
        f"{seconds:.2f} s, {peak:.0f} MiB",
        f"`wc -l` on the records: {seconds_of(['wc', '-l', *sinks], bench):.2f} s",
        "2 s, 100 MiB",
        seconds <= 2 and peak <= 100,
    )
    found = seconds_of([str(bench.binary), "report", "job:4242"], bench)
    grep = seconds_of(["grep", "-rlF", "--include=run.json", '"name": "4242"', str(runs)], bench)
    yield Row(
        f"`report job:ID` among {RUNS:,} runs",
        f"{found:.3f} s",
        f"`grep` in each `run.json`: {grep:.2f} s",
        "0.2 s",
        found <= 0.2,
    )
    shutil.rmtree(bench.scratch)
