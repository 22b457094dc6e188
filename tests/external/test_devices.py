"""Our figures against nvitop's, and our diagnose bundle in the package `stormlog`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SIM = Path(__file__).resolve().parents[1] / "tools/nvml-sim"

NVITOP = """
import json, nvitop
print(json.dumps([{
    "name": card.name(), "uuid": card.uuid(),
    "used_bytes": card.memory_used(), "total_bytes": card.memory_total(),
    "limit_bytes": card.memory_used() + card.memory_free(),
    "utilization_percent": card.gpu_utilization(), "temperature_celsius": card.temperature(),
    "power_watts": card.power_usage() // 1000, "power_limit_watts": card.power_limit() // 1000,
    "processes": {pid: process.gpu_memory() for pid, process in card.processes().items()},
} for card in nvitop.Device.all()]))
"""


@pytest.fixture
def h100x8(tmp_path):
    """The environment of a program that sees eight cards, with their clock stopped."""
    subprocess.run(["sh", SIM / "build.sh", tmp_path / "lib"], check=True)
    scenario = tmp_path / "gpus.txt"
    scenario.write_text((SIM / "scenarios/h100x8.txt").read_text() + "system time=3\n")
    ranks = [subprocess.Popen(["sleep", "600"]) for _ in range(8)]
    yield {
        **os.environ,
        "LD_LIBRARY_PATH": str(tmp_path / "lib"),
        "NVML_SIM_FILE": str(scenario),
        "NVML_SIM_PIDS": ",".join(str(rank.pid) for rank in ranks),
    }
    for rank in ranks:
        rank.kill()
        rank.wait()


def test_our_figures_equal_nvitops(binary, h100x8):
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", NVITOP], env=h100x8))
    status = subprocess.check_output([binary, "status", "--json", "--backend=nvidia"], env=h100x8)
    ours = json.loads(status)["devices"]
    for card in ours:
        card["processes"] = {str(row["pid"]): row["used_bytes"] for row in card["processes"]}
    assert len(theirs) == 8
    assert [{key: card[key] for key in theirs[0]} for card in ours] == theirs


@pytest.mark.parametrize("backend", ["nvidia", "cpu"])
def test_the_package_opens_our_diagnose_bundle(binary, h100x8, backend):
    from stormlog.tui.distributed_diagnostics import load_distributed_artifacts

    command = [binary, "diagnose", "--backend", backend, "--duration=0.5", "--interval=0.05"]
    done = subprocess.run(command, env=h100x8, capture_output=True, text=True)
    bundle = Path(done.stdout.strip())
    timeline = json.loads((bundle / "telemetry_timeline.json").read_text())
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert done.returncode == manifest["exit_code"]

    loaded = load_distributed_artifacts([bundle])
    assert len(loaded.events) > 1
    assert [event.allocator_allocated_bytes for event in loaded.events] == timeline["allocated"]
    assert {event.session_id for event in loaded.events} == {manifest["session_id"]}
    assert [session.summary.status for session in loaded.sessions] == ["completed"]
