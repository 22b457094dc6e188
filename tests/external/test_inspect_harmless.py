"""Entering and leaving change nothing, whenever we are killed.

`VISITS=200 tests/external/run -k every_visit` is the long form.
"""

import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from inspected import DEBIAN, JOBS, Steady, compiled, conda, has_probe, inspecting, runs
from simulated import ROOT

KINDS = ["compute", "vectors", "allocate", "sleep", "wait", "write"]
VERSIONS = [*(ROOT / "tests/external/pythons.txt").read_text().split(), "3.14"]
VISITS = -(-int(os.environ.get("VISITS", "18")) // len(KINDS))


@pytest.fixture
def library():
    return compiled("native.so", JOBS / "native.c", "-march=native", "-shared", "-fPIC")


def visit(binary, job, wait_for):
    with inspecting(binary, job.pid) as recorder:
        wait_for("the probe", lambda: has_probe(job.pid) or recorder.poll() is not None, 30)
        assert job.state() != job.before
    assert recorder.returncode == 0 and "goes on" in recorder.said[1], recorder.said
    assert not has_probe(job.pid) and job.is_as_before()


@pytest.mark.parametrize("kind", KINDS)
def test_every_visit_leaves_the_job_as_it_was(binary, library, kind, wait_for):
    with Steady([sys.executable], kind, library) as job:
        for _ in range(VISITS):
            visit(binary, job, wait_for)
    logs = "".join(Path(run["folder"], "recorder.log").read_text() for run in runs(binary))
    stops = [int(time) for time in re.findall(rf"pid={job.pid} stopped_us=(\d+)", logs)]
    assert len(stops) == VISITS
    print(f"{kind}: stopped for {sorted(stops)} microseconds")


@pytest.mark.parametrize("kind", KINDS)
def test_every_visit_can_be_killed_at_any_moment(binary, library, kind, wait_for):
    moments = random.Random(kind)
    for first in range(0, VISITS, 4):
        # Only a job's first visit loads the probe.
        with Steady([sys.executable], kind, library) as job:
            for _ in range(first, min(first + 4, VISITS)):
                with inspecting(binary, job.pid) as recorder:
                    time.sleep(0.6 * moments.random() ** 2)
                    recorder.kill()
                assert job.is_as_before()
            visit(binary, job, wait_for)


@pytest.mark.parametrize("kind", ["vectors", "sleep"])
def test_a_kill_at_each_step_of_entering(binary, library, kind, wait_for):
    """Entering takes too little time for a random kill to hit it."""
    with Steady([sys.executable], kind, library) as job:
        for step in range(1, 9):
            kill = f"inject=ptrace:signal=KILL:when={step}"
            tracer = ["strace", "-fqo", "/dev/null", "-e", "trace=ptrace", "-e", kill]
            inspect = [binary, "inspect", str(job.pid), "--yes", "--duration", "1"]
            done = subprocess.run([*tracer, *inspect], capture_output=True, timeout=60)
            assert done.returncode == -9 or step == 8, (step, done.stderr)
            assert job.is_as_before()
        visit(binary, job, wait_for)


@pytest.mark.parametrize("python", [DEBIAN, *map(conda, VERSIONS)], ids=["Debian", *VERSIONS])
@pytest.mark.parametrize("kind", ["compute", "wait"])
def test_each_python_is_entered_and_left(binary, library, python, kind, wait_for):
    with Steady([python], kind, library) as job:
        visit(binary, job, wait_for)
        with inspecting(binary, job.pid) as recorder:
            wait_for("the probe", lambda: has_probe(job.pid))
            recorder.kill()
        assert job.is_as_before()


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_so_is_a_shared_libpython(binary, library, version, wait_for):
    home = ROOT / f"target/python-{version}"
    Path("main.c").write_text(
        "int Py_BytesMain(int, char **); int main(int n, char **a) { return Py_BytesMain(n, a); }"
    )
    linking = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", f"-lpython{version}"]
    python = ["env", f"PYTHONHOME={home}", compiled("shared", "main.c", *linking)]
    with Steady(python, "compute", library) as job:
        assert "libpython" in Path(f"/proc/{job.pid}/maps").read_text()
        visit(binary, job, wait_for)
