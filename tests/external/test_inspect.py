"""`inspect` on real jobs: what it shows, what it refuses, and how a job's end is told."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from inspected import DEBIAN, conda, has_probe, inspect, inspecting, report, runs, script, started
from simulated import MIB, ROOT, on_cards
from termlab import Terminal

IDLE = "import time\nprint('ready')\nfor _ in range(3000):\n    time.sleep(0.05)\n"
LEAK = """import time
kept = []
print("ready")
for _ in range(1200):
    kept.append(b"x" * (1 << 19))
    time.sleep(0.1)
"""
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
TRAINING = """
model = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.Linear(2048, 512)).cuda()
optimizer, outputs = torch.optim.Adam(model.parameters()), []
def hooks():
    from torch.optim.optimizer import _global_optimizer_post_hooks as after_step
    calls = torch.nn.modules.module._global_backward_pre_hooks
    replaced = (torch.autograd._engine_run_backward, torch.cuda.CUDAGraph.capture_begin)
    return len(after_step), type(calls), replaced, torch._C._cuda_isHistoryEnabled()
before = hooks()
for step in range(3000):
    output = model(torch.empty(1024, 512, device="cuda"))
    output.sum().backward()
    optimizer.step()
    outputs.append(output.detach())
    if step == 3: print("training", flush=True)
    if os.path.exists("check"): os.remove("check"); print(hooks() == before, flush=True)
    if os.path.exists("overflow"): hold(100 * GIB)
    time.sleep(0.05)
"""


def findings(binary, kind):
    found = report(binary, runs(binary)[-1]["id"])["findings"]
    return [it for it in found if it["kind"] == kind]


def holder(binary):
    time.sleep(0.5)
    is_recorded = runs(binary) and list(Path(runs(binary)[-1]["sink"]).glob("*.jsonl"))
    return is_recorded and next((it for it in findings(binary, "leak") if it["holder"]), None)


def flat(text):
    return " ".join(text.split())


def test_a_training_job_gets_its_figures_its_holder_and_its_post_mortem(cuda, binary, wait_for):
    cuda.write(TRAINING)
    with started(*on_cards(), cuda.python, "job.py") as job:
        with inspecting(binary, job.pid):
            leak = wait_for("the holder", lambda: holder(binary))
        assert (leak["holder"], leak["bytes_per_step"]) == ("outputs", 2 * MIB)
        first = runs(binary)[-1]
        assert (first["state"], first["exit_status"], first["inspected"]) == ("ended", None, True)
        (breakdown,) = report(binary, first["id"])["breakdown"]
        weights = 4 * (2 * 512 * 2048 + 2048 + 512)
        assert breakdown["parameter_bytes"] == breakdown["gradient_bytes"] == weights
        assert breakdown["optimizer_bytes"] == 2 * weights
        Path("check").touch()
        assert job.stdout.readline() == "True\n"

        with inspecting(binary, job.pid) as recorder:
            wait_for("the probe", lambda: has_probe(job.pid))
            time.sleep(1.5)
            Path("overflow").touch()
            assert recorder.wait(60) == 0
        assert job.wait() == 1
    (oom,) = findings(binary, "oom")
    assert (oom["cause"], oom["site"]["file"][-6:]) == ("device", "job.py")
    assert "ran out of memory on cuda:0" in recorder.said[0]
    assert "steps are counted from the start of the inspection" in recorder.said[0]
    assert list(Path(runs(binary)[-1]["folder"], "oom").iterdir())
    gate = subprocess.run([binary, "compare", "--check", first["id"], runs(binary)[-1]["id"]])
    assert gate.returncode == 2


def test_ranks_and_workers_are_entered_and_so_are_later_ones(binary, wait_for):
    Path("rank.py").write_text(IDLE)
    text = """import multiprocessing, os, subprocess, sys, time
def work():
    while True: time.sleep(0.05)
def start(rank):
    fork = multiprocessing.get_context("fork").Process(target=work)
    fork.start()
    env = {**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"}
    other = subprocess.Popen([sys.executable, "rank.py"], env=env, stdout=subprocess.DEVNULL)
    print(fork.pid, other.pid)
print("ready")
start(0)
while not os.path.exists("more"): time.sleep(0.05)
start(1)
work()
"""
    with script(text, start_new_session=True) as job:
        try:
            pids = [job.pid, *job.stdout.readline().split()]
            with inspecting(binary, job.pid):
                wait_for("the first probes", lambda: all(map(has_probe, pids)))
                Path("more").touch()
                pids += job.stdout.readline().split()
                wait_for("the later probes", lambda: all(map(has_probe, pids)))
                time.sleep(1)
            assert not any(map(has_probe, pids))
            threads = [Path(f"/proc/{pid}/task") for pid in pids]
            wait_for("one thread each", lambda: all(len(os.listdir(it)) == 1 for it in threads))
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    devices = report(binary, runs(binary)[0]["id"])["devices"]
    assert {it["rank"] for it in devices} == {0, 1}


def test_a_probe_is_joined_and_one_that_lost_its_recorder_is_used_again(binary, wait_for):
    Path("job.py").write_text(LEAK)
    with started(binary, "run", "--headless", "--", sys.executable, "-u", "job.py") as recorder:
        (run,) = wait_for("the run", lambda: runs(binary))
        pid = run["job_pid"]
        try:
            done = subprocess.run(
                [binary, "inspect", str(pid), "--duration", "1"], capture_output=True, text=True
            )
            assert f"its run {run['id']} is joined" in done.stderr and "Peak memory" in done.stdout
            assert len(runs(binary)) == 1 and has_probe(pid)

            elsewhere = ["env", f"XDG_STATE_HOME={Path('other').resolve()}"]
            assert "another recorder" in inspect(binary, pid, 4, before=elsewhere).stderr
            recorder.kill()
            recorder.wait()
            with inspecting(binary, pid):
                assert wait_for("the holder", lambda: holder(binary))["holder"] == "kept"
            assert not has_probe(pid)
        finally:
            os.kill(pid, signal.SIGKILL)


def test_it_asks_first(binary, wait_for):
    with script(IDLE) as job:
        done = subprocess.run([binary, "inspect", str(job.pid)], capture_output=True, text=True)
        assert done.returncode == 64 and f"inspect {job.pid} --yes" in done.stderr
        with Terminal([binary, "inspect", str(job.pid)]) as shown:
            assert shown.wait_for(r"job\.py[\s\S]*loads the probe[\s\S]*\[y/N\]") is not None
            shown.send("\r")
            assert shown.wait_exit() == 1
        assert not runs(binary) and not has_probe(job.pid)

        for ending in ("q", None):
            with Terminal([binary, "inspect", str(job.pid)]) as shown:
                assert shown.wait_for(r"\[y/N\]") is not None
                shown.send("y\r")
                assert shown.wait_for("Probe connected", 30) is not None, shown.text()
                if ending:
                    shown.send(ending)
                    assert shown.wait_for("the inspection is over", 30) is not None
                    assert shown.wait_exit() == 0 and not has_probe(job.pid)
            wait_for("the probe to leave", lambda: not has_probe(job.pid))


def test_the_dashboards_key_names_the_holder_in_place(binary):
    with script(LEAK) as job, Terminal([binary, "--pid", str(job.pid)], (120, 36)) as shown:
        assert shown.wait_for("Processes") is not None
        shown.send("3")
        assert shown.wait_for(r"job\.py[\s\S]*i inspect") is not None, shown.text()
        shown.send("i")
        assert shown.wait_for(rf"Inspect pid {job.pid}\?") is not None
        shown.send("y")
        assert shown.wait_for(f"inspecting pid {job.pid}", 30) is not None, shown.text()
        shown.send("1")
        assert shown.wait_for("held by +kept", 60) is not None, shown.text()
        shown.send("q")
        assert shown.wait_exit(30) == 0 and not has_probe(job.pid)


@pytest.fixture
def for_anyone(binary, monkeypatch):
    """A copy of the binary, in a folder that another user can work in."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("XDG_STATE_HOME", f"{folder}/state")
        monkeypatch.setenv("XDG_CONFIG_HOME", f"{folder}/config")
        yield shutil.copy(binary, folder)


NOT_DUMPABLE = "import ctypes\nctypes.CDLL(None).prctl(4, 0)\n"
NO_CAPABILITY = ["setpriv", "--bounding-set=-sys_ptrace"]
GEVENT = "import _thread\n_thread.start_new_thread = lambda *_: None\n"
REFUSALS = {
    "another user (uid 0); inspect it as that user, or with sudo": (DEBIAN, [], "", NOBODY),
    "--cap-add SYS_PTRACE": (DEBIAN, [], "", NO_CAPABILITY),
    "marked itself as not to be debugged": (DEBIAN, NOBODY, NOT_DUMPABLE, NOBODY),
    "is debugging it": (DEBIAN, ["strace", "-Dqo", "/dev/null"], "", []),
    "remote debugging turned off": (
        conda("3.14"),
        ["env", "PYTHON_DISABLE_REMOTE_DEBUG=1"],
        "",
        [],
    ),
    "gevent or eventlet": (DEBIAN, [], GEVENT, []),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_has_its_cause_and_the_outside_figures(for_anyone, cause):
    python, before_job, first, before_us = REFUSALS[cause]
    with script(first + IDLE, python, before_job) as job:
        done = inspect(for_anyone, job.pid, 1.5, before=before_us)
        assert cause in done.stderr and cause in flat(done.stdout)
        assert re.search(rf"pid {job.pid} +[\d.]+ MiB", done.stdout)
        assert job.poll() is None and len(os.listdir(f"/proc/{job.pid}/task")) == 1


def test_what_is_not_python_or_not_there_is_told_so(binary):
    with started("sh", "-c", "echo ready; exec sleep 60") as job:
        done = inspect(binary, job.pid, 1)
        assert "it is not Python" in done.stderr and f"pid {job.pid}" in done.stdout
    assert "there is no process" in inspect(binary, job.pid, 1, status=1).stderr


def test_root_enters_another_users_job_in_a_container(for_anyone, wait_for):
    container = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
    inside = 'mount -t tmpfs none /tmp && exec "$@"'
    with started(*container, "sh", "-c", inside, "sh", *NOBODY, DEBIAN, "-uc", LEAK) as outer:
        pid = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
        with inspecting(for_anyone, outer.pid):
            assert wait_for("the holder", lambda: holder(for_anyone))["holder"] == "kept"
        assert not has_probe(pid) and not os.listdir(f"/proc/{pid}/root/tmp")
        os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("python", [DEBIAN, conda("3.15")], ids=["Debian", "3.15"])
def test_a_job_in_a_long_call_is_said_to_be_late_and_then_finds_nothing_of_us(binary, python):
    with script("import os\nprint('ready')\nprint(os.read(0, 9))\nprint('done')", python) as job:
        assert "has not answered" in inspect(binary, job.pid, 4.5).stderr
        assert runs(binary)[0]["assessment"] == "unknown"
        assert job.communicate("go") == ("b'go'\ndone\n", "") and job.returncode == 0


def test_a_projects_own_modules_and_its_tracer_are_left_alone(binary, wait_for):
    Path("resource.py").write_text("raise SystemExit('imported')")
    Path("select.py").write_text("")
    text = """import os, select, sys, time
def tracer(*_): return tracer
def step(): time.sleep(0.02)
sys.settrace(tracer)
print("ready")
while not os.path.exists("stop"):
    step()
print(sys.gettrace() is tracer, sys.modules["select"] is select, "resource" in sys.modules)
"""
    with script(text) as job:
        with inspecting(binary, job.pid):
            wait_for("the probe", lambda: has_probe(job.pid))
        Path("stop").touch()
        assert job.communicate() == ("True True False\n", "")


@pytest.mark.parametrize(
    ("ending", "status", "kinds"),
    [("sys.exit(0)", 0, []), ("1 / 0", 1, ["failed"]), ("bytearray(1 << 60)", 1, ["oom"])],
)
def test_a_jobs_end_ends_the_inspection(binary, wait_for, ending, status, kinds):
    text = "import os, sys, time\nprint()\nwhile not os.path.exists('stop'): time.sleep(0.05)\n"
    with script(text + ending) as job, inspecting(binary, job.pid) as recorder:
        wait_for("the probe", lambda: has_probe(job.pid))
        time.sleep(0.5)
        Path("stop").touch()
        assert (job.wait(), recorder.wait(30)) == (status, 0)
    (run,) = runs(binary)
    assert run["state"] == "ended" and run["exit_status"] in (status, None)
    assert [it["kind"] for it in report(binary, run["id"])["findings"]] == kinds


def test_another_users_killed_job_is_not_taken_for_finished(for_anyone, wait_for):
    with script(IDLE) as job, started(
        *NOBODY, "sh", "-c", f"echo; {for_anyone} inspect {job.pid} --duration 60"
    ) as us:
        assert "watching" in us.stderr.readline()
        job.kill()
        assert us.wait(30) == 0
    assert (runs(for_anyone)[0]["exit_status"], runs(for_anyone)[0]["assessment"]) == (
        None,
        "unknown",
    )


def test_forks_made_while_the_probe_comes_and_goes_are_whole(binary, wait_for):
    text = """import os, signal
print("ready")
while not os.path.exists("stop"):
    if not os.fork():
        signal.alarm(20)
        import ctypes
        os._exit(0)
    assert os.wait()[1] == 0
"""
    with script(text) as job:
        with inspecting(binary, job.pid):
            wait_for("the probe", lambda: has_probe(job.pid))
        Path("stop").touch()
        assert job.communicate(timeout=60) == ("", "") and job.returncode == 0


def test_a_job_that_starts_python_anew_is_entered_again(binary, wait_for):
    Path("idle.py").write_text(IDLE)
    text = """import os, sys, time
print("ready")
while not os.path.exists("again"): time.sleep(0.05)
os.execv(sys.executable, [sys.executable, "-u", "idle.py"])
"""
    with script(text) as job, inspecting(binary, job.pid):
        wait_for("the probe", lambda: has_probe(job.pid))
        time.sleep(1.5)
        Path("again").touch()
        assert job.stdout.readline() == "ready\n"
        wait_for("the second probe", lambda: has_probe(job.pid))


def test_a_worker_that_answers_before_its_rank_is_no_rank(binary, wait_for):
    text = """import os, time
worker = os.fork()
if worker:
    print(worker)
    os.read(0, 1)
while os.getppid() > 1 and not os.path.exists("stop"): time.sleep(0.05)
"""
    with script(text, env={**os.environ, "RANK": "1", "WORLD_SIZE": "2"}) as job:
        worker = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().strip()
        with inspecting(binary, job.pid):
            wait_for("the worker's probe", lambda: has_probe(worker))
            time.sleep(1)
        Path("stop").touch()
    assert [it["rank"] for it in report(binary, runs(binary)[0]["id"])["devices"]] == [0]


def test_a_job_that_forbids_recompiling_goes_on(binary, wait_for):
    text = """import os, time, torch
weight = torch.ones(4, requires_grad=True)
weight.grad, optimizer = torch.ones(4), torch.optim.SGD([weight], lr=0.1)
step = torch.compile(lambda: optimizer.step(), backend="eager")
for _ in range(3): step()
torch.compiler.set_stance("fail_on_recompile")
print("ready")
while not os.path.exists("stop"):
    step()
    time.sleep(0.02)
"""
    with script(text) as job:
        with inspecting(binary, job.pid):
            wait_for("the probe", lambda: has_probe(job.pid))
            time.sleep(1.5)
        Path("stop").touch()
        assert job.wait(60) == 0, job.stderr.read()


def test_a_worker_that_leaks_is_named(binary):
    exam = [sys.executable, ROOT / "benches/exam.py", "worker_transform_history"]
    done = subprocess.run([*exam, "--inspect", "8", "--seconds", "45", "--binary", binary])
    assert done.returncode == 0
