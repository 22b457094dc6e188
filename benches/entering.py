"""`inspect`: how long entering stops a job, beside a debugger's attach."""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator

from harness import Bench, Row

VISITS = 15
# It prints the longest gap in a loop of plain Python when its input closes.
JOB = """
import sys, threading, time
{imports}
waiter = threading.Thread(target=sys.stdin.read)
waiter.start()
print(flush=True)
longest, last = 0.0, time.perf_counter()
while waiter.is_alive():
    for _ in range(2000):
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
print(longest)
"""


def longest_gap(bench: Bench, imports: str, visitor: list[str]) -> float:
    """In milliseconds. `visitor` is given the job's pid."""
    command = [sys.executable, "-c", JOB.format(imports=imports)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout
        job.stdout.readline()
        env = {**os.environ, **bench.env}
        subprocess.run([*visitor, str(job.pid)], env=env, capture_output=True, check=True)
        return 1000 * float(job.communicate()[0])


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"


def measure(bench: Bench) -> Iterator[Row]:
    own = Bench(bench.binary, bench.scratch / "entering")
    shutil.rmtree(own.scratch, ignore_errors=True)
    inspect = [str(bench.binary), "inspect", "--yes", "--duration", "1"]
    # It attaches, and detaches half a second later.
    strace = ["sh", "-c", 'timeout 0.5 strace -qo /dev/null -e trace=none -p "$0"; sleep 0.5']
    for what, imports, visits in [("plain Python", "", VISITS), ("PyTorch", "import torch", 5)]:
        ours, peers = (
            [longest_gap(own, imports, it) for _ in range(visits)] for it in (inspect, strace)
        )
        is_met = statistics.median(ours) < 10
        title = f"Longest pause while the probe loads, runs for 1 s and leaves, {what}"
        yield Row(title, spread(ours), f"strace: {spread(peers)}", "under 10 ms", is_met)
    logs = "".join(path.read_text() for path in own.scratch.rglob("recorder.log"))
    stops = [int(time) / 1000 for time in re.findall(r"stopped_us=(\d+)", logs)]
    yield Row("Stopped through `ptrace`", spread(stops), "", "under 10 ms", max(stops) < 10)
