"""Jobs that are started without us, for `inspect`."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from simulated import ROOT

JOBS = ROOT / "tests/external/inspected_jobs"
DEBIAN = "/usr/bin/python3"


def conda(version):
    return str(ROOT / f"target/python-{version}/bin/python3")


def compiled(name, source, *flags):
    subprocess.run(["gcc", "-O2", "-o", name, str(source), *flags], check=True)
    return str(Path(name).resolve())


@contextlib.contextmanager
def started(*command, **options):
    """It yields once the job has printed its first line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as job:
        try:
            assert job.stdout.readline(), job.stderr.read()
            yield job
        finally:
            job.kill()


def script(text, python=sys.executable, before=(), **options):
    Path("job.py").write_text(text)
    return started(*before, python, "-u", "job.py", **options)


def inspect(binary, pid, duration, *flags, before=(), status=0):
    command = [*before, binary, "inspect", str(pid), "--yes", "--duration", str(duration), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


@contextlib.contextmanager
def inspecting(binary, pid, *flags):
    command = [binary, "inspect", str(pid), "--yes", "--interval", "0.1", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as recorder:
        try:
            yield recorder
        finally:
            recorder.terminate()
            recorder.said = recorder.communicate()


def has_probe(pid):
    """Whether it is connected to a recorder. These jobs have no socket of their own."""
    with contextlib.suppress(FileNotFoundError):
        return any("socket" in str(it.readlink()) for it in Path(f"/proc/{pid}/fd").iterdir())


def runs(binary):
    return json.loads(subprocess.check_output([binary, "runs", "--json"]))["runs"]


def report(binary, name):
    return json.loads(subprocess.check_output([binary, "report", "--json", name]))


class Steady:
    """A job of `steady.py`."""

    def __init__(self, python, kind, library):
        command = [*python, "-W", "error", str(JOBS / "steady.py"), kind, library]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.job = subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **pipes)
        self.pid = self.job.pid

    def __enter__(self):
        self.before = self.state()
        return self

    def __exit__(self, error, *_):
        Path(f"stop-{self.pid}").touch()
        if error:
            self.job.kill()
        _, said = self.job.communicate(timeout=60)
        assert error or (self.job.returncode, said) == (0, "")

    def state(self):
        Path(f"ask-{self.pid}").touch()
        line = self.job.stdout.readline()
        assert line, self.job.stderr.read()
        return json.loads(line)

    def is_as_before(self):
        """A thread takes a moment to end."""
        deadline = time.monotonic() + 20
        while (now := self.state()) != self.before:
            assert time.monotonic() < deadline, (now, self.before)
        return True
