"""Real PyTorch jobs on the cards of `tests/tools/cuda-sim`."""

import json
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SIM = ROOT / "tests/tools/cuda-sim"
MIB, GIB = 1 << 20, 1 << 30
PYTHONS = {"oldest": "venv-torch-2.8", "newest": "venv"}

# A job that waits ends by itself if its test has gone.
PRELUDE = """import os, re, sys, time, torch
MIB, GIB = 1 << 20, 1 << 30
def hold(size, device="cuda"): return torch.empty(int(size), dtype=torch.uint8, device=device)
def until(done):
    deadline = time.monotonic() + 120
    while not done():
        if time.monotonic() > deadline: os._exit(99)
        time.sleep(0.02)
def wait(name): until(lambda: os.path.exists(name))
def touch(name): open(name, "w").close()
def recording():
    names = [name for name in os.listdir("sink") if name.endswith(".jsonl")]
    return "".join(open("sink/" + name).read() for name in names)
def count(text): return recording().count(text)
def recorded(text): until(lambda: count(text))
def samples(more):
    # By their times, since earlier ones may still be on their way to the file.
    now, pattern = time.time_ns(), r'(\\d+),"event_type":"sample","collector":"stormlog_tui.probe'
    until(lambda: sum(int(at) > now for at in re.findall(pattern, recording())) >= more)
"""


def python_with(torch):
    return str(ROOT / "target" / PYTHONS[torch] / "bin/python")


def on_cards(*options):
    """What goes before a command to run it on cards of 80 GiB."""
    build = str(ROOT / "target/cuda-sim")
    return [str(SIM / "cuda-sim"), build, "--memory", "80G", *options, "--"]


class Cuda:
    """Runs jobs in the working folder, and reads what was recorded."""

    def __init__(self, binary, torch):
        self.binary, self.python, self.is_oldest = binary, python_with(torch), torch == "oldest"

    def write(self, script):
        Path("job.py").write_text(PRELUDE + textwrap.dedent(script))

    def command(self, *flags, cards=(), job=("job.py",)):
        recording = ["--sink", "sink", "--oom-dir", "oom", "--interval", "0.1"]
        return [*on_cards(*cards), self.binary, "run", *recording, *flags, "--", self.python, *job]

    def run(self, script, *flags, status=0, **options):
        self.write(script)
        command = self.command("--headless", *flags, **options)
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == status, done.stderr
        return done

    def run_ranks(self, count, script, *arguments, **options):
        """A shell is the launcher, since torchrun takes seconds to start."""
        each = f'RANK=$rank LOCAL_RANK=$rank WORLD_SIZE={count} "$@"'
        ranks = f"for rank in $(seq 0 {count - 1}); do {each} & done; wait"
        shell = ["sh", "-c", ranks, "sh", self.python, "job.py", *arguments]
        return self.run(script, job=("-c", f"import os; os.execvp('sh', {shell!r})"), **options)

    def text(self):
        shown = subprocess.check_output([self.binary, "report", "sink"], text=True)
        return " ".join(shown.split())

    def report(self):
        return json.loads(subprocess.check_output([self.binary, "report", "--json", "sink"]))

    def cards(self):
        return [device for device in self.report()["devices"] if device["device_id"] >= 0]

    def findings(self, *kinds):
        return [found for found in self.report()["findings"] if found["kind"] in kinds]

    def status(self):
        shown = subprocess.check_output([self.binary, "status", "--json", "--follow", "sink"])
        return [device for device in json.loads(shown)["devices"] if device["index"] >= 0]

    def records(self, kind):
        lines = [line for path in Path("sink").glob("*.jsonl") for line in path.open()]
        return [record for record in map(json.loads, lines) if record["event_type"] == kind]
