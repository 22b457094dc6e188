"""Jobs on a real Slurm. The slow ones are submitted first, and run beside the other tests."""

import os
import re
import shlex
import shutil
import signal
import tempfile
import time
from datetime import datetime
from pathlib import Path

import pytest
from cluster import Cluster, until
from simulated import MIB, ROOT, on_cards, python_with

RUN = "stormlog-tui run --headless"
# What a Python and its recorder hold besides.
OVERHEAD = 90 * MIB


def recipe(title):
    """The batch script under a heading of the manual."""
    page = (ROOT / "docs/slurm.md").read_text().split(title, 1)[1]
    return page.split("```sh\n", 1)[1].split("```", 1)[0]


@pytest.fixture(scope="module")
def slurm(binary):
    # munge refuses a folder that others cannot search, as pytest's is.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        cluster = Cluster(binary, Path(folder))
        try:
            cluster.daemons("start")
            yield cluster
        finally:
            cluster.daemons("stop")


@pytest.fixture(scope="module", autouse=True)
def slow(slurm):
    leak = recipe("# Slurm").replace("train.py", "host_leak.py 300 5")
    two = f"srun {RUN} -- python3 host_leak.py 300 3"
    jobs = {
        "leak": slurm.submit(leak, "--mem=600M"),
        "shared": slurm.submit(two, "--mem=800M", "--ntasks=2"),
        "timeout": slurm.submit(f"srun {RUN} -- python3 hold.py 50 600", "--time=1", "--mem=400M"),
    }
    brief = "-- python3 host_leak.py 45 5"
    outside = "env -u SLURM_JOB_ID"
    for name, script in {
        "off": f"{RUN} --stderr-warning off {brief}",
        "outside": f"{outside} {RUN} {brief}",
        "on": f"{outside} {RUN} --stderr-warning on {brief}",
    }.items():
        jobs[name] = slurm.submit(script, "--mem=600M")
    # For the moment at which the warning is in the file.
    watch = 'until grep -q "warning:" slurm-%s.out; do sleep 0.5; done; touch warned'
    slurm.submit(watch % jobs["leak"] + " 2>/dev/null", "--mem=50M", "--output=/dev/null")
    return jobs


def kinds(report, *severities):
    return {it["kind"] for it in report["findings"] if it["severity"] in severities}


def assert_shows(terminal, pattern):
    assert terminal.wait_for(pattern, 60), terminal.text()


def the_job(report):
    (job,) = report["jobs"]
    return job


def test_each_way_to_ask_for_memory_gives_the_limit(slurm):
    step = f"{RUN} -- python3 hold.py 50 2"
    jobs = {
        slurm.submit(step, "--mem=500M"): 500,
        slurm.submit(f"srun {step}", "--mem-per-cpu=150M", "--ntasks=2", "--cpus-per-task=2"): 600,
        slurm.submit(f"srun {step}", "--mem-per-gpu=350M", "--gpus=2"): 700,
        slurm.submit(step): 1500,
    }
    for job, mib in jobs.items():
        report = slurm.report(f"job:{slurm.wait(job)}")
        assert {it["limit_bytes"] for it in report["limits"] if it["pool"] == "host"} == {mib * MIB}
        row = the_job(report)
        assert (row["job"], row["outcome"], row["host_limit_bytes"]) == (
            job,
            "completed",
            mib * MIB,
        )
        assert report["verdict"] == "clear", report


def test_srun_alone_sets_no_variable_and_still_gives_the_limit(slurm):
    shown = slurm.output("srun", "--mem=300M", slurm.binary, "status", "--json")
    assert f'"limit_bytes":{300 * MIB}' in "".join(shown.split())
    assert '"limit_source":"slurm"' in "".join(shown.split())


def test_ranks_on_two_nodes_and_two_steps_make_one_job_while_it_runs_and_after(slurm):
    elsewhere = "unshare --uts sh -c 'hostname node-$SLURM_PROCID; exec \"$@\"' -"
    script = f"srun {elsewhere} {RUN} -- python3 hold.py 100 2\nsrun -n1 {RUN} -- sh wait.sh"
    (slurm.folder / "wait.sh").write_text("until [ -e go ]; do sleep 0.2; done")
    job = slurm.submit(script, "--ntasks=2", "--mem=900M")
    until("the second step", lambda: len(slurm.runs(job)) == 3)
    assert the_job(slurm.report(f"job:{job}"))["outcome"] == "running"
    (slurm.folder / "go").touch()

    report = slurm.report(f"job:{slurm.wait(job)}")
    assert {"node-0", "node-1"} < {device["host"] for device in report["devices"]}
    assert sorted(run["step"] for run in slurm.runs(job)) == ["0", "0", "1"]
    row = the_job(report)
    assert row["outcome"] == "completed"
    assert 200 * MIB < row["peak_host_bytes"] < 200 * MIB + 2 * OVERHEAD
    assert 1.2 * row["peak_host_bytes"] <= row["suggested_host_bytes"] <= 500 * MIB

    assert the_job(slurm.report(job)) == row
    assert "completed" in slurm.output(slurm.binary, "attach", f"job:{job}")
    slurm.output(slurm.binary, "compare", "--check", f"job:{job}", f"job:{job}")
    slurm.output(slurm.binary, "export", f"job:{job}", "-o", "job.jsonl")
    assert the_job(slurm.report("job.jsonl")) == row
    missing = slurm.call(slurm.binary, "report", "job:999999")
    assert missing.returncode == 1 and "no run of job 999999" in missing.stderr


def test_parallel_steps_each_have_their_own_limit_and_one_is_killed(slurm):
    script = recipe("### Steps side by side").replace("8G", "300M").replace("16G", "600M")
    script = script.replace("train.py a", "hold.py 20 6").replace("train.py b", "hold.py 330 60")
    job = slurm.wait(slurm.submit(script))
    report = slurm.report(f"job:{job}")
    assert {it["limit_bytes"] for it in report["limits"] if it["pool"] == "host"} == {300 * MIB}
    (oom,) = [it for it in report["findings"] if it["kind"] == "oom"]
    assert "exceeded memory limit" in " ".join(oom["evidence"]) and "probably" not in oom["message"]
    assert "COMPLETED" in slurm.output("scontrol", "show", "job", job)
    row = the_job(report)
    assert (row["outcome"], row["host_limit_bytes"]) == ("oom", 600 * MIB)
    assert sorted(run["assessment"] for run in slurm.runs(job)) == ["clear", "risk"]


def test_a_kill_that_no_sample_saw_coming_is_an_oom_from_the_login_node(slurm):
    burst = "import time; time.sleep(1); kept = b'x' * (400 << 20); time.sleep(60)"
    elsewhere = "unshare --uts sh -c 'hostname node-9; exec \"$@\"' -"
    script = f'{elsewhere} {RUN} --interval 1h --sink burst -- python3 -c "{burst}"'
    job = slurm.wait(slurm.submit(script, "--mem=300M"))
    for word, env in [("burst", {}), (f"job:{job}", {"PATH": ""})]:
        report = slurm.report(word, **env)
        assert (the_job(report)["outcome"], kinds(report, "critical")) == ("oom", {"oom"})
    assert re.search(rf" {job} +node-9 .* out of memory +risk ", slurm.output(slurm.binary, "runs"))


def test_an_array_has_a_row_for_each_task_by_the_name_that_squeue_shows(slurm):
    task = "hold.py $((SLURM_ARRAY_TASK_ID == 1 ? 500 : 60)) 5 $((SLURM_ARRAY_TASK_ID == 2))"
    script = re.sub("train.py.*", task, recipe("### An array"))
    sink = "--sink 'shared/{job}/{step}-{job_id}' -- "
    job = slurm.submit(script.replace(" -- ", f" {sink}"), "--array=0-3", "--mem=300M")
    names = [f"{slurm.wait(job)}_{task}" for task in range(4)]
    listed = slurm.output("squeue", "-h", "-r", "-t", "all", "-j", job, "-o", "%i/0-%A").split()
    folders = slurm.folder.glob("shared/*/*")
    assert sorted(f"{it.parent.name}/{it.name}" for it in folders) == sorted(listed)
    assert sorted(run["job"] for run in slurm.runs(job)) == names

    for word in [f"job:{job}", "shared"]:
        rows = slurm.report(word)["jobs"]
        assert [row["job"] for row in rows] == names
        assert [row["outcome"] for row in rows] == ["completed", "oom", "failed", "completed"]
        assert [row["suggested_host_bytes"] for row in rows] == [200 * MIB, None, None, 200 * MIB]
        text = slurm.output(slurm.binary, "report", word)
        assert text.index("4 jobs: 2 completed") < text.index(f"job {names[1]} ran out")
    assert slurm.report(f"job:{names[0]}")["verdict"] == "clear"
    own_id = next(it for it in listed if it.startswith(names[1])).split("-")[1]
    assert the_job(slurm.report(f"job:{own_id}"))["job"] == names[1]

    for words in [["attach", f"job:{job}"], ["shared"]]:
        with slurm.screen(slurm.binary, *words) as shown:
            assert_shows(shown, rf"{names[1]} +out of memory")
            shown.send("\r")
            assert_shows(shown, r"ran out of host memory[\s\S]*job RAM")
            shown.send("\x1b")
            assert_shows(shown, "4 jobs: 2 completed")
            shown.send("k\r")
            assert_shows(shown, rf"job {names[0]}[\s\S]*No memory risk[\s\S]*job RAM")


def test_of_a_large_array_the_worst_jobs_are_read_and_any_other_can_be_opened(slurm):
    task = "$([ $SLURM_ARRAY_TASK_ID = 33 ] && echo 300 60 || echo 1 1)"
    script = f"{RUN} --no-probe -- python3 hold.py {task}"
    job = slurm.wait(slurm.submit(script, "--array=0-34%12", "--mem=200M"))
    report = slurm.report(f"job:{job}")
    assert [row["outcome"] for row in report["jobs"]] == 33 * ["completed"] + ["oom", "completed"]
    assert report["findings"][0]["job"] == f"{job}_33" and "all 35 jobs" in report["left_out"]
    assert len({device["run"] for device in report["devices"]}) == 32
    assert report["jobs"][34] == the_job(slurm.report(f"job:{job}_34"))
    with slurm.screen(slurm.binary, f"job:{job}") as shown:
        assert_shows(shown, f"job {job}_33 ran out")
        shown.send("j\r")
        assert_shows(shown, rf"job {job}_34[\s\S]*job RAM")


def test_torchrun_inside_sbatch_tells_of_a_ranks_leak_in_the_jobs_output(slurm):
    torchrun = f"{python_with('newest')} -m torch.distributed.run"
    script = recipe("### torchrun").replace("torchrun", torchrun)
    cards = shlex.join(on_cards("--cards", "2"))
    script = script.replace("stormlog-tui run", f"{cards} stormlog-tui run")
    job = slurm.submit(script, "--mem=6G")
    line = until("the warning", lambda: re.search("stormlog-tui: warning: .*", slurm.log(job)))[0]
    assert "rank 1" in line and line.endswith(f"(stormlog-tui attach job:{job})")

    def holders():
        return [it for it in slurm.report(f"job:{job}")["findings"] if it["holder"] == "history"]

    assert until("the holder", holders)[0]["rank"] == 1
    (slurm.folder / "enough").touch()
    report = slurm.report(f"job:{slurm.wait(job)}")
    row = the_job(report)
    assert (row["job"], row["outcome"], row["suggested_host_bytes"]) == (job, "completed", None)
    assert row["host_limit_bytes"] == 6144 * MIB > row["peak_host_bytes"] > 600 * MIB
    assert row["peak_device_bytes"] > 500 * MIB and row["worst_finding"]["kind"] == "leak"
    assert {it["rank"] for it in report["devices"] if it["device_id"] >= 0} == {0, 1}


def assert_stopped(slurm, job, outcome, words, **env):
    report = slurm.report(f"job:{slurm.wait(job)}", **env)
    assert (the_job(report)["outcome"], report["verdict"]) == (outcome, "clear"), report
    assert [it["message"] for it in report["findings"]] == [f"the job {words}"]
    assert f"but the job {words}" in slurm.output(slurm.binary, "report", f"job:{job}", **env)
    assert "Post-mortem" not in slurm.log(job)
    assert {run["assessment"] for run in slurm.runs(job)} == {"clear"}


def test_a_cancelled_job_is_no_risk_even_if_its_recorder_is_killed(slurm):
    gentle = slurm.submit(f"srun {RUN} -- python3 hold.py 20 600", "--ntasks=2", "--mem=400M")
    abrupt = slurm.submit(f"{RUN} -- python3 hold.py 20 600", "--mem=400M")
    slurm.wait_until_ready(gentle)
    slurm.wait_until_ready(abrupt, None)
    until("both ranks", lambda: len(slurm.runs(gentle)) == 2)
    (run,) = slurm.runs(abrupt)
    os.kill(run["recorder_pid"], signal.SIGSTOP)
    slurm.output("scancel", gentle, abrupt)
    os.kill(run["recorder_pid"], signal.SIGKILL)
    # The recorder has kept the answer, so no command is needed.
    assert_stopped(slurm, gentle, "cancelled", "was cancelled", PATH="")
    assert_stopped(slurm, abrupt, "cancelled", "was cancelled")


def test_a_requeued_job_is_judged_by_its_last_attempt(slurm):
    # The first attempt is over the warning level.
    hold = "hold.py $((SLURM_RESTART_COUNT ? 20 : 840)) $((SLURM_RESTART_COUNT ? 2 : 600))"
    job = slurm.submit(f"srun {RUN} -- python3 {hold}", "--mem=1000M", "--requeue")
    until("the risk", lambda: slurm.runs(job) and slurm.report(f"job:{job}")["verdict"] == "risk")
    slurm.output("scontrol", "requeuehold", job)
    until("the first attempt's end", lambda: "PD" in slurm.output("squeue", "-h", "-j", job))
    row = the_job(slurm.report(f"job:{job}"))
    assert (row["outcome"], row["ending"]) == ("running", "requeued")
    slurm.output("scontrol", "release", job)

    report = slurm.report(f"job:{slurm.wait(job)}")
    row = the_job(report)
    assert (row["outcome"], row["attempts"], report["verdict"]) == ("completed", 2, "clear")
    assert report["exit_status"] == 0 and row["suggested_host_bytes"] > 1000 * MIB
    assert "in attempt 1, the job was requeued" in [it["message"] for it in report["findings"]]


def test_quitting_the_dashboard_under_srun_asks_first(slurm):
    command = ["srun", "--pty", "--mem=400M", slurm.binary, "run", "--", "python3", "hold.py"]
    with slurm.screen(*command, "20", "600") as shown:
        assert_shows(shown, "400 MiB")
        shown.send("q")
        assert_shows(shown, r"Quit, and end the job\?")
        shown.send("q?")
        assert_shows(shown, "Help")
        assert "stormlog" in slurm.output("squeue", "-h", "-o", "%j")
        shown.send("q")
        assert_shows(shown, r"Quit, and end the job\?")
        shown.send("y")
        assert_shows(shown, "Slurm now ends this step")


def test_a_time_limit_is_named_and_is_no_risk(slurm, slow):
    assert_stopped(slurm, slow["timeout"], "timeout", "reached its time limit", PATH="")
    assert the_job(slurm.report(f"job:{slow['timeout']}"))["suggested_host_bytes"] == 200 * MIB


def test_a_leak_toward_the_limit_is_told_in_time_and_its_kill_is_an_oom(slurm, slow):
    job = slurm.wait(slow["leak"])
    log = slurm.log(job)
    (warning,) = re.findall("stormlog-tui: warning: .*", log)
    assert "full in" in warning and log.index(warning) < log.index("exceeded memory limit")
    times = re.findall(r"\b(?:Start|End)Time=(\S+)", slurm.output("scontrol", "show", "job", job))
    began, ended = (datetime.fromisoformat(it).timestamp() for it in times)
    assert (slurm.folder / "warned").stat().st_mtime - began < (ended - began) * 2 / 3

    # From the recording alone, and then with Slurm's word.
    # Another test's `runs` may have stored that word with the run, where a copy would find it.
    (sink,) = slurm.folder.glob(f"state/*/runs/*-job{job}-*/sink")
    copy, name = shutil.copytree(sink, Path("copy").resolve()), f"job:{job}"
    no_slurm = {"PATH": ""}
    for word, env, is_certain in [
        (copy, {**no_slurm, "XDG_STATE_HOME": str(Path("no runs").resolve())}, False),
        (name, {}, True),
        (name, no_slurm, True),
    ]:
        report = slurm.report(word, **env)
        row, oom = the_job(report), report["findings"][0]
        assert (row["outcome"], row["host_limit_bytes"]) == ("oom", 600 * MIB)
        assert row["suggested_host_bytes"] is None
        assert (oom["kind"], oom["cause"], oom["limit"]) == ("oom", "host", "slurm")
        assert (oom["reason"], "probably" not in oom["message"]) == ("leak", is_certain)


def test_tasks_that_share_a_limit_are_counted_together(slurm, slow):
    job = slurm.wait(slow["shared"])
    report = slurm.report(f"job:{job}")
    row = the_job(report)
    assert (row["outcome"], row["host_limit_bytes"]) == ("oom", 800 * MIB)
    assert row["peak_host_bytes"] > 780 * MIB
    assert all(device["peak_allocated"] < 400 * MIB for device in report["devices"])
    assert slurm.log(job).count("stormlog-tui: warning:") == 2
    assert "outside the job" not in str(report) and "Other programs" not in str(report)
    leaks = [it for it in report["findings"] if it["kind"] == "leak" and it["device"] != "host"]
    assert len(leaks) == 2 and all(leak["seconds_to_limit"] < 15 for leak in leaks)


def test_a_setting_turns_the_warning_off_under_slurm_and_on_elsewhere(slurm, slow):
    logs = {name: slurm.log(slurm.wait(slow[name])) for name in ["off", "outside", "on"]}
    lines = {name: log.count("stormlog-tui: warning:") for name, log in logs.items()}
    assert lines == {"off": 0, "outside": 0, "on": 1}
    assert "leak" in kinds(slurm.report(f"job:{slow['off']}"), "warning")


@pytest.mark.parametrize("grace", [400, 0])
def test_a_preempted_job_is_no_risk(slurm, slow, grace):
    # The urgent job takes the whole node.
    for job in slow.values():
        slurm.wait(job)
    slurm.output("scontrol", "update", "partition=main", f"GraceTime={grace}")
    job = slurm.submit(f"srun {RUN} -- python3 hold.py 20 600", "--mem=400M")
    slurm.wait_until_ready(job)
    slurm.wait(slurm.submit("true", "--partition=urgent", "--ntasks=64", "--mem=100M"))
    assert_stopped(slurm, job, "cancelled", "was pre-empted")
    assert the_job(slurm.report(f"job:{job}"))["ending"] == "preempted"


def test_without_an_answer_from_slurm_only_the_outcome_is_unknown(slurm):
    python = python_with("newest")
    step = f"{slurm.binary} run --headless -- {python} hold.py 50 2"
    no_commands = slurm.wait(slurm.submit(f"srun env PATH= {step}", "--mem=400M"))
    silent = slurm.submit(f"touch ready-$SLURM_JOB_ID-0; sleep 1; {step}; touch done", "--mem=400M")
    slurm.wait_until_ready(silent)
    controller = int((slurm.folder / "slurm/slurmctld.pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        until("the job", (slurm.folder / "done").exists)
        began = time.monotonic()
        reports = [slurm.report(f"job:{no_commands}", PATH=""), slurm.report(f"job:{silent}")]
        # `scontrol` itself waits far longer.
        assert time.monotonic() - began < 15
    finally:
        os.kill(controller, signal.SIGCONT)
    for report in reports:
        row = the_job(report)
        assert (row["outcome"], row["host_limit_bytes"]) == ("unknown", 400 * MIB)
        assert (report["verdict"], report["exit_status"]) == ("clear", 0)
    assert the_job(slurm.report(f"job:{slurm.wait(silent)}"))["outcome"] == "completed"
