"""How fast `report` reads a recording, beside DuckDB, `wc -l` and the Python package's loader."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import ROOT, Bench, Row
from termlab import Terminal

REPEATS = 5
REAL_BYTES = 700_000_000

# Each peer prints the seconds that its work took, without its start, and how many events it saw.
DUCKDB = """
import duckdb, sys, time
query = '''
select count(*), max(allocator_allocated_bytes), max(allocator_reserved_bytes),
       max(device_used_bytes), min(timestamp_ns), max(timestamp_ns)
from read_ndjson(?, columns = {
    host: 'VARCHAR', rank: 'INTEGER', device_id: 'INTEGER', timestamp_ns: 'BIGINT',
    allocator_allocated_bytes: 'BIGINT', allocator_reserved_bytes: 'BIGINT',
    device_used_bytes: 'BIGINT'})
group by host, rank, device_id'''
times = []
for _ in range(3):
    began = time.perf_counter()
    rows = duckdb.execute(query, [sys.argv[1]]).fetchall()
    times.append(time.perf_counter() - began)
print(min(times), sum(row[0] for row in rows))
"""
PACKAGE = """
import sys, time
from stormlog.telemetry import load_telemetry_sessions
began = time.perf_counter()
sessions = load_telemetry_sessions(sys.argv[1])
print(time.perf_counter() - began, sum(len(session.events) for session in sessions))
"""


def peer(script: str, path: Path, events: int) -> float:
    seconds, seen = subprocess.check_output([sys.executable, "-c", script, str(path)]).split()[-2:]
    assert int(seen) == events, f"the peer saw {int(seen)} events, and we {events}"
    return float(seconds)


def timed(command: Sequence[str], env: dict[str, str]) -> tuple[float, bytes]:
    """The best of several runs, from start to exit, and what the command printed."""
    runs = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        output = subprocess.check_output(command, env={**os.environ, **env})
        runs.append((time.perf_counter() - began, output))
    return min(runs)


def report(bench: Bench, path: Path) -> tuple[float, int]:
    """Seconds and events."""
    seconds, output = timed([str(bench.binary), "report", "--json", str(path)], bench.env)
    return seconds, json.loads(output)["events"]


def beside_duckdb(bench: Bench, path: Path) -> tuple[float, int, float]:
    """Our seconds, the events, and DuckDB's seconds. They take turns, since the machine drifts."""
    ours, theirs = [], []
    for _ in range(3):
        ours.append(report(bench, path))
        theirs.append(peer(DUCKDB, path, ours[0][1]))
    return (*min(ours), min(theirs))


def watched_report(bench: Bench, path: Path, piped_times: int = 0) -> tuple[float, int, float]:
    """Seconds, events and peak MiB. A child's `rusage` would count this process's memory too."""
    began, peak = time.perf_counter(), 0.0
    output = bench.scratch / "report.json"
    with contextlib.ExitStack() as stack:
        pipe = None
        if piped_times:
            cat = subprocess.Popen(["cat", *[str(path)] * piped_times], stdout=subprocess.PIPE)
            pipe = stack.enter_context(cat).stdout
        child = subprocess.Popen(
            [str(bench.binary), "report", "--json", "-" if pipe else str(path)],
            stdin=pipe,
            stdout=stack.enter_context(output.open("w")),
            env={**os.environ, **bench.env},
        )
        while child.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) / 1024) if found else peak
            time.sleep(0.01)
    return time.perf_counter() - began, json.loads(output.read_text())["events"], peak


def recordings(bench: Bench) -> Iterator[Path]:
    """Really recorded lines, unpacked: the package's tracker and our own recorder wrote them."""
    for folder in ("benches/recordings", "tests/fixtures/jobs"):
        for packed in sorted((ROOT / folder).glob("*.jsonl.gz")):
            path = bench.scratch / packed.stem
            path.write_bytes(gzip.decompress(packed.read_bytes()))
            yield path


def real_recording(bench: Bench) -> Path:
    """The corpus's real PyTorch runs, over and over, each time later and as new sessions."""
    path = bench.scratch / "real.jsonl"
    if not path.exists():
        segments = sorted((ROOT / "tests" / "corpus" / "runs").glob("*/*/segment-*.jsonl"))
        text = b"".join(segment.read_bytes() for segment in segments)
        parts = re.split(rb'(?<="timestamp_ns": )(\d+)', text)
        times = [int(part) for part in parts[1::2]]
        partial = path.with_suffix(".partial")
        with partial.open("wb") as out:
            for turn in range(REAL_BYTES // len(text)):
                later = turn * (max(times) - min(times) + 10**9)
                parts[1::2] = [b"%d" % (moment + later) for moment in times]
                out.write(b"".join(parts).replace(b'"session_id": "', b'"session_id": "%d-' % turn))
        partial.rename(path)
    return path


def first_frame(bench: Bench, path: Path) -> tuple[float, float]:
    """Milliseconds to the first frame, and then until a key has opened the help."""
    runs = []
    for _ in range(REPEATS):
        with Terminal([str(bench.binary), "--follow", str(path)], (160, 48), bench.env) as terminal:
            assert terminal.wait_for("Overview") is not None, terminal.text()
            drawn = time.monotonic()
            terminal.send("?")
            assert terminal.wait_for("esc close") is not None, terminal.text()
            runs.append((1000 * (drawn - terminal.started), 1000 * (time.monotonic() - drawn)))
    return min(run[0] for run in runs), min(run[1] for run in runs)


def speed(path: Path, seconds: float, times: int = 1) -> str:
    return f"{seconds:.2f} s, {times * path.stat().st_size / seconds / 1e9:.3g} GB/s"


def measure(bench: Bench) -> Iterator[Row]:
    big = bench.capture("big.jsonl", "--ranks", "8", "--seconds", "18000")
    seconds, events, duckdb = beside_duckdb(bench, big)
    yield Row(
        f"`report` of {big.stat().st_size / 1e9:.2f} GB, {events:,} events",
        f"{speed(big, seconds)}; {seconds / duckdb:.2f} of DuckDB's time",
        f"DuckDB, query alone: {speed(big, duckdb)}",
        "at most half of DuckDB's time",
        seconds <= duckdb / 2,
    )
    counted, _ = timed(["wc", "-l", str(big)], {})
    yield Row(
        "The same, beside reading alone", speed(big, seconds), f"`wc -l`: {speed(big, counted)}"
    )
    peak = watched_report(bench, big)[2]
    yield Row("Peak memory for it", f"{peak:.0f} MiB", "", "under 64 MiB", peak < 64)

    def first_lines(name: str, count: int) -> Path:
        with big.open("rb") as lines, (bench.scratch / name).open("wb") as out:
            out.writelines(itertools.islice(lines, count))
        return bench.scratch / name

    tenth = first_lines("tenth.jsonl", events // 10)
    (short, few), (start, _) = report(bench, tenth), report(bench, first_lines("start.jsonl", 200))
    yield Row(
        "A tenth of it",
        f"{short * 1000:.0f} ms; 200 lines take {start * 1000:.0f} ms",
        f"stormlog's loader: {speed(tenth, peer(PACKAGE, tenth, few))}",
        "linear: beyond the start, within 1.5 times a tenth of the time",
        short - start <= 1.5 * (seconds - start) / 10,
    )

    once = min(watched_report(bench, big, 1)[0] for _ in range(2))
    long, many, long_peak = watched_report(bench, big, 10)
    assert many == 10 * events
    yield Row(
        "Ten times it, through a pipe",
        f"{speed(big, long, 10)}, {long_peak:.0f} MiB; once through the pipe: {once:.2f} s",
        "",
        "linear: within 1.5 times ten times the time; under 64 MiB",
        long <= 1.5 * 10 * once and long_peak < 64,
    )

    real = real_recording(bench)
    seconds, events, duckdb = beside_duckdb(bench, real)
    yield Row(
        f"Real PyTorch runs, repeated: {events:,} lines of {real.stat().st_size // events:,} bytes",
        f"{speed(real, seconds)}; {seconds / duckdb:.2f} of DuckDB's time",
        f"DuckDB: {speed(real, duckdb)}",
        "at most half of DuckDB's time",
        seconds <= duckdb / 2,
    )

    lines = bench.internal("decoders", *map(str, recordings(bench))).splitlines()
    ratios = sorted(json.loads(line)["ratio"] for line in lines)
    yield Row(
        f"Speed of the decoder of line shapes on {len(ratios)} recordings, each read afresh",
        f"median {statistics.median(ratios):.1f} times the plain one's"
        f" ({ratios[0]:.1f} to {ratios[-1]:.1f})",
        "",
        "at least twice",
        statistics.median(ratios) >= 2,
    )

    frame, key = first_frame(bench, big)
    yield Row(
        "The dashboard on the large file",
        f"first frame in {frame:.0f} ms; a key answered in {key:.0f} ms while it loads",
        "",
        "first frame within 50 ms",
        frame <= 50,
    )
