"""Each job of `sameness_jobs.py` runs with and without `run`, and nothing may differ.

Under `run` it gets a census at every step.
"""

import re
import subprocess
from pathlib import Path

import pytest
import sameness_jobs
from simulated import Cuda, on_cards

# Asking how much is free changes nothing.
QUERY = "cudaMemGetInfo"


def start(cuda, job, folder, watched):
    folder.mkdir()
    run = [cuda.binary, "run", "--headless", "--sink", "sink", "--interval", "0.05", "--"]
    command = [*on_cards("--cards", "2", "--log", "calls"), *(run if watched else [])]
    with open(folder / "out", "w") as out, open(folder / "err", "w") as err:
        command += [cuda.python, sameness_jobs.__file__, job]
        return subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)


def calls_by_process(folder):
    calls, log = {}, folder / "calls"
    for line in log.read_text().splitlines() if log.exists() else []:
        name, pid, rest = line.split(" ", 2)
        if name != QUERY:
            calls.setdefault(pid, []).append(f"{name} {rest}")
    return sorted(calls.values())


def outcome(process, folder):
    status = process.wait(400)
    # What `run` itself says comes after all that the job has printed.
    errors = re.split(
        r"^(?:stormlog-tui: |\nPost-mortem )", (folder / "err").read_text(), flags=re.M
    )[0]
    return {
        "status": status,
        "output": (folder / "out").read_text(),
        "errors": errors,
        "calls": calls_by_process(folder),
        **{path.name: path.read_text().splitlines() for path in folder.glob("state of *")},
    }


def assert_same(cuda, job):
    folders = [Path("bare").resolve(), Path("watched").resolve()]
    processes = [start(cuda, job, folder, folder.name == "watched") for folder in folders]
    bare, watched = map(outcome, processes, folders)
    assert bare["status"] == (1 if job == "out_of_memory" else 0), bare["errors"]
    if job == "ddp":
        # How many pinned buffers gloo takes depends on the timing of its threads.
        for side in (bare, watched):
            lists = side["calls"]
            side["calls"] = sorted([it for it in one if "HostAlloc" not in it] for one in lists)
    assert bare.keys() == watched.keys()
    for name in bare:
        assert watched[name] == bare[name], name
    return bare, "".join(path.read_text() for path in folders[1].glob("sink/*.jsonl"))


@pytest.mark.parametrize("job", [job for job in sameness_jobs.JOBS if job != "jax"])
def test_a_pytorch_job_is_the_same_under_run(cuda, job):
    bare, recording = assert_same(cuda, job)
    assert bare["calls"] and '"stormlog_tui.probe"' in recording and '"cuda"' in recording
    assert job == "graph_capture" or '"stormlog_tui_census"' in recording
    assert job != "leak" or '"kept.append(activations.detach())"' in recording.replace("  ", "")


def test_a_jax_job_is_the_same_under_run(binary):
    bare, recording = assert_same(Cuda(binary, "newest"), "jax")
    assert bare["output"] and recording
