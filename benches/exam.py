#!/usr/bin/env python3
"""Run the jobs of benches/jobs, check what is said of them at every moment, and print the score."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ROOT, Bench

JOBS = ROOT / "benches" / "jobs"
TRUTH = json.loads((JOBS / "truth.json").read_text())
SECOND = 10**9
# Only a run of this many seconds must show its leak.
LONG_ENOUGH = 50
Finding = dict[str, Any]


@dataclass(frozen=True)
class Result:
    name: str
    seconds: int
    # When a risk was first reported while the job ran, and the last leak that was.
    flagged_at: int | None
    leak: Finding | None
    at_end: list[Finding]

    @property
    def truth(self) -> dict[str, Any]:
        return dict(TRUTH[self.name])

    @property
    def has_holder(self) -> bool:
        holder = self.leak and self.leak["holder"] or ""
        return any(name in holder for name in self.truth["holder"] or ())

    @property
    def has_line(self) -> bool:
        site = self.leak and self.leak["site"] or {"file": "", "line": 0}
        return site["file"].endswith(f"{self.name}.py") and site["line"] in self.truth["lines"]

    @property
    def is_false_alarm(self) -> bool:
        return not self.truth["leaks"] and (self.flagged_at is not None or bool(self.at_end))


def inspect(bench: Bench, job: list[str], after: int, sink: Path, **options: Any) -> None:
    with subprocess.Popen(job, **options) as running:
        time.sleep(after)
        command = [str(bench.binary), "inspect", str(running.pid), "--yes", "--sink", str(sink)]
        subprocess.run(command, check=True, **options)
    assert running.returncode == 0


def record(bench: Bench, name: str, seconds: int, enter_after: int | None) -> Path:
    """The job's sink. It is recorded once."""
    stem = f"{name}-{seconds}" + ("" if enter_after is None else f"-inspected-{enter_after}")
    sink, unfinished = (bench.scratch / f"{stem}{end}" for end in ("", ".part"))
    if not sink.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        job = [sys.executable, str(JOBS / f"{name}.py"), "--seconds", str(seconds)]
        command = [str(bench.binary), "run", "--headless", "--sink", str(unfinished), "--", *job]
        with open(f"{sink}.log", "w") as log:
            env = {**os.environ, **bench.env}
            options: dict[str, Any] = dict(cwd=bench.scratch, env=env, stdout=log, stderr=log)
            if enter_after is None:
                subprocess.run(command, check=True, **options)
            else:
                inspect(bench, job, enter_after, unfinished, **options)
        unfinished.rename(sink)
    return sink


def risks(bench: Bench, path: Path) -> list[Finding]:
    """What `report` holds against the job. The other jobs fill the host too."""
    command = [str(bench.binary), "report", "--json", str(path)]
    report = json.loads(subprocess.check_output(command, env={**os.environ, **bench.env}))
    return [
        found
        for found in report["findings"]
        if (found["severity"] != "info" or found["kind"] == "leak")
        and (found["kind"] != "pressure" or found["device"] != "host")
    ]


def moments(bench: Bench, sink: Path, every: int) -> Iterator[tuple[int, list[Finding]]]:
    """The risks at each moment of the run, as if that were now."""
    paths = sorted(sink.glob("*.jsonl"))
    records = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    times = [each["timestamp_ns"] for each in records if each["event_type"] == "sample"]
    for until in range(times[0] + every * SECOND, times[-1], every * SECOND):
        shift = time.time_ns() - until
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(
                json.dumps({**each, "timestamp_ns": each["timestamp_ns"] + shift}) + "\n"
                for each in records
                if each["timestamp_ns"] <= until
            )
            file.flush()
            yield (until - times[0]) // SECOND, risks(bench, Path(file.name))


def examine(bench: Bench, name: str, seconds: int, every: int, enter_after: int | None) -> Result:
    sink = record(bench, name, seconds, enter_after)
    flagged = [(second, found) for second, found in moments(bench, sink, every) if found]
    leaks = [it for _, found in flagged for it in reversed(found) if it["kind"] == "leak"]
    first = flagged[0][0] if flagged else None
    return Result(name, seconds, first, leaks[-1] if leaks else None, risks(bench, sink))


def row(result: Result) -> str:
    def marked(text: object, is_right: bool) -> str:
        return f"{text}" if is_right else f"**{text}**"

    truth, leak = result.truth, result.leak or {"holder": None, "site": None}
    flagged = "no" if result.flagged_at is None else f"at {result.flagged_at} s"
    cells = [result.name, result.seconds, "yes" if truth["leaks"] else "no"]
    cells.append(marked(flagged, bool(result.leak) if truth["leaks"] else flagged == "no"))
    cells.append(marked(leak["holder"] or "none", result.has_holder or not truth["holder"]))
    line = leak["site"]["line"] if leak["site"] else "none"
    cells.append(marked(line, result.has_line or not truth["leaks"]))
    at_end = ", ".join(sorted({found["kind"] for found in result.at_end})) or "none"
    cells.append(marked(at_end, truth["leaks"] or not result.at_end))
    return "| " + " | ".join(map(str, cells)) + " |"


def score(results: list[Result]) -> str:
    leaking = [it for it in results if it.truth["leaks"]]
    held = [it for it in leaking if it.truth["holder"]]
    return (
        f"{sum(bool(it.leak) for it in leaking)} of {len(leaking)} leaks found while running, "
        f"{sum(it.has_holder for it in held)} of {len(held)} holders, "
        f"{sum(it.has_line for it in leaking)} of {len(leaking)} lines; "
        f"{sum(it.is_false_alarm for it in results)} of {len(results) - len(leaking)} "
        "healthy jobs flagged"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB")
    parser.add_argument("--set", choices=["first", "second"], help="only the jobs of this set")
    parser.add_argument("--seconds", type=int, nargs="+", default=[LONG_ENOUGH])
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/stormlog-tui")
    parser.add_argument("--scratch", type=Path, help="keeps the recordings, and reuses those there")
    parser.add_argument("--every", type=int, default=1, help="seconds between replayed moments")
    parser.add_argument("--at-once", type=int, default=3, help="jobs to run at a time")
    parser.add_argument("--inspect", type=int, metavar="AFTER", help="start alone, and enter later")
    args = parser.parse_args()
    names = [name for name in args.names or TRUTH if args.set in (None, TRUTH[name]["set"])]
    runs = [(name, seconds) for seconds in args.seconds for name in names]

    print("| Job | Seconds | Leaks | Flagged while running | Holder | Line | At its end |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    results = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.at_once) as pool:
        bench = Bench(args.binary.resolve(), (args.scratch or Path(folder)).resolve())
        bench.scratch.mkdir(parents=True, exist_ok=True)
        options = (args.every, args.inspect)
        for result in pool.map(lambda run: examine(bench, run[0], run[1], *options), runs):
            results.append(result)
            print(row(result), flush=True)
    for key in sorted({(it.truth["set"], it.seconds) for it in results}):
        chosen = [it for it in results if (it.truth["set"], it.seconds) == key]
        print(f"\nThe {key[0]} set, {key[1]} s: {score(chosen)}")
    long_leaks = [it for it in results if it.truth["leaks"] and it.seconds >= LONG_ENOUGH]
    missed = [it for it in long_leaks if not it.leak]
    if args.inspect is not None:
        missed = [it for it in results if it.truth["holder"] and not it.has_holder]
    return int(bool(missed) or any(it.is_false_alarm for it in results))


if __name__ == "__main__":
    sys.exit(main())
