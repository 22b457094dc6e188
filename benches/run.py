#!/usr/bin/env python3
"""Run the benchmarks beside their peers, and print the table of docs/performance.md."""

from __future__ import annotations

import argparse
import importlib
import subprocess
from pathlib import Path

from harness import ROOT, Bench, Row

BENCHMARKS = [
    "watching",
    "link",
    "loading",
    "imports",
    "fleet",
    "sweep",
    "probe",
    "census",
    "entering",
    "batch",
    "steps",
    "leaks",
]


def line(row: Row) -> str:
    verdict = {True: "met", False: "**missed**", None: ""}[row.met]
    return f"| {row.what} | {row.ours} | {row.peer} | {row.target} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--profile", default="release", help="the cargo profile to measure")
    parser.add_argument("--scratch", type=Path, default=ROOT / "target" / "bench")
    parser.add_argument("--binary", type=Path, help="measure this one, and build none")
    args = parser.parse_args()
    binary = (args.binary or ROOT / "target" / args.profile / "stormlog-tui").resolve()
    if not args.binary:
        build = ["cargo", "build", "--quiet", "--profile", args.profile]
        subprocess.run(build, cwd=ROOT, check=True)
    args.scratch.mkdir(parents=True, exist_ok=True)
    bench = Bench(binary, args.scratch.resolve())
    for name in args.names or BENCHMARKS:
        print(f"\n### {name.capitalize()}\n")
        print("| What | stormlog-tui | Peer | Target | |\n| --- | --- | --- | --- | --- |")
        for row in importlib.import_module(name).measure(bench):
            print(line(row), flush=True)


if __name__ == "__main__":
    main()
