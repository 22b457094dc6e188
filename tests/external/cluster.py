"""The real one-node Slurm of `tests/tools/slurm`, and jobs on it."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from simulated import ROOT
from termlab import Terminal

TOOL = ROOT / "tests/tools/slurm/slurm.sh"


def until(what, look, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


class Cluster:
    """Jobs start in `folder`, which also holds the runs, as a shared home would."""

    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder
        programs = folder / "bin"
        shutil.copytree(Path(__file__).with_name("slurm_jobs"), folder, dirs_exist_ok=True)
        programs.mkdir()
        (programs / "stormlog-tui").symlink_to(binary)
        self.env = {
            **os.environ,
            "PATH": f"{programs}:{os.environ['PATH']}",
            "SLURM_CONF": str(folder / "slurm/slurm.conf"),
            "XDG_STATE_HOME": str(folder / "state"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "LANG": "C.UTF-8",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }

    def daemons(self, action):
        subprocess.run([TOOL, action, self.folder / "slurm"], env=self.env, check=True, timeout=60)

    def call(self, *command, **env):
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, env={**self.env, **env}, **options)

    def output(self, *command, **env):
        done = self.call(*command, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def screen(self, *command):
        return Terminal(command, (100, 30), self.env, self.folder)

    def submit(self, script, *options):
        command = ["sbatch", "--parsable", *options]
        text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        return subprocess.check_output(
            command, input=text, cwd=self.folder, env=self.env, text=True
        ).strip()

    def wait_until_ready(self, job, step=0):
        until(f"job {job} to start", (self.folder / f"ready-{job}-{step}").exists)

    def wait(self, job):
        until(f"job {job} to end", lambda: not self.output("squeue", "-h", "-j", job))
        return job

    def log(self, job):
        path = self.folder / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def report(self, word, **env):
        """With `--check`, whose exit status must follow the verdict."""
        done = self.call(self.binary, "report", "--json", "--check", word, **env)
        assert done.returncode in (0, 2), done.stderr
        report = json.loads(done.stdout)
        assert (done.returncode == 2) == (report["verdict"] == "risk")
        return report

    def runs(self, job):
        runs = json.loads(self.output(self.binary, "runs", "--json"))["runs"]
        return [run for run in runs if (run["job"] or "").split("_")[0] == job]
