"""Why a job ended, where a real framework swallows, catches or prints its error."""

import json
import subprocess
from pathlib import Path

import pytest
from simulated import python_with


def endings(binary):
    """The exit status of `report --check`, and the findings about how the job ended."""
    command = [binary, "report", "--check", "--json", "sink"]
    done = subprocess.run(command, capture_output=True, text=True)
    findings = json.loads(done.stdout)["findings"]
    return done.returncode, {it["kind"]: it for it in findings if it["kind"] in ("oom", "failed")}


@pytest.mark.parametrize("cuda", ["newest"], indirect=True)
def test_a_workspace_that_did_not_fit_is_not_why_the_job_fails_later(cuda):
    script = """
        weights = hold(GIB); samples(2)
        try: hold(79.5 * GIB)
        except torch.OutOfMemoryError: pass
        def check(): raise ValueError("labels have the wrong shape")
        check()
    """
    cuda.run(script, status=1)
    status, found = endings(cuda.binary)
    assert (status, found["oom"]["severity"], found["failed"]["severity"]) == (0, "info", "info")
    assert found["failed"]["site"]["function"] == "check"


def test_an_oom_that_a_command_line_framework_prints_is_why_the_job_ended(binary):
    Path("job.py").write_text("""
import click, numpy
@click.command()
def train():
    try: numpy.ones(1 << 47)
    except MemoryError as error: raise click.ClickException(f"training failed: {error}") from error
train()
""")
    command = [binary, "run", "--headless", "--sink", "sink", "--", python_with("newest"), "job.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: training failed: ")
    status, found = endings(binary)
    assert (status, found["oom"]["cause"], found["oom"]["requested_bytes"]) == (2, "host", 1 << 50)
