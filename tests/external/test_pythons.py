"""The probe's tests of the first suite, on the oldest Python that it supports and on later ones."""

import os
import re
import subprocess

import pytest
from simulated import ROOT


@pytest.mark.parametrize("version", (ROOT / "tests/external/pythons.txt").read_text().split())
def test_the_probe_works_on(version):
    programs = ROOT / f"target/python-{version}/bin"
    env = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    found = subprocess.check_output(["python3", "--version"], env=env, text=True)
    assert found.startswith(f"Python {version}.")
    tests = ["jobs::harmless", "jobs::inside", "jobs::endings", "jobs::probe", "promises::probe"]
    # Those of the census mostly wait.
    tests += ["jobs::census", "--test-threads", "5"]
    command = ["cargo", "test", "--locked", "--test", "product", "--", *tests]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 40
