"""Our exports in the Python package, and the package's live sink in our dashboard."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from stormlog.telemetry import load_telemetry_sessions, validate_telemetry_record
from termlab import Terminal

CORPUS = Path(__file__).resolve().parents[1] / "corpus"
EXPECTED = json.loads((CORPUS / "expected.json").read_text())

# Takes as many MiB as each line of its input says, and answers with its resident size.
JOB = """
import sys
from pathlib import Path
import psutil
from stormlog.cpu_profiler import CPUMemoryTracker
from stormlog.telemetry_sink import TelemetrySinkConfig

sink = TelemetrySinkConfig(
    root_dir=Path("sink"), flush_every_events=2, rollover_max_events=10, retention_max_files=20
)
tracker = CPUMemoryTracker(sampling_interval=0.1, telemetry_sink_config=sink)
tracker.start_tracking()
held = []
for line in sys.stdin:
    with tracker.phase("grow"):
        held.append(b"x" * (int(line) << 20))
    print(psutil.Process().memory_info().rss >> 20, flush=True)
tracker.stop_tracking()
"""


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize("item", EXPECTED)
def test_the_package_loads_our_export_of_every_corpus_item(binary, item, suffix):
    subprocess.run([binary, "export", CORPUS / item, "-o", f"out.{suffix}"], check=True)
    sessions = load_telemetry_sessions(f"out.{suffix}")
    events = [event for session in sessions for event in session.events]
    expected = EXPECTED[item]
    assert (len(events), len(sessions)) == (expected["events"], len(expected["sessions"]))
    assert max(event.timestamp_ns for event in events) == expected["last_timestamp_ns"]
    peak = max(event.allocator_allocated_bytes or 0 for event in events)
    assert peak == max(device["peak_allocated"] or 0 for device in expected["devices"])


def test_records_that_break_the_packages_rules_are_exported_within_them(binary):
    base = {"schema_version": 5, "timestamp_ns": 1, "event_type": "sample", "novel": 1}
    records = [
        {**base, "device_used_bytes": 9, "device_free_bytes": 0, "device_total_bytes": 8},
        {**base, "device_used_bytes": 1, "allocator_change_bytes": 0},
        {**base, "rank": 7, "world_size": 2, "host": " ", "job_id": "", "pid": -9},
        {**base, "context": "a\u2028b\x85c", "metadata": {"memory_capabilities": {"x": 1}}},
    ]
    Path("odd.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    subprocess.run([binary, "export", "odd.jsonl", "-o", "out.jsonl"], check=True)
    lines = Path("out.jsonl").read_text().splitlines()
    assert len(lines) == len(records)
    for line in lines:
        validate_telemetry_record(json.loads(line))


def test_follow_draws_a_sink_while_the_package_writes_it(binary, wait_for):
    def shows(mib):
        terminal.pump(0.05)
        found = re.search(r"allocated\s+([\d.]+) (MiB|GiB)", terminal.text())
        shown = float(found[1]) * {"MiB": 1, "GiB": 1024}[found[2]] if found else 0
        return abs(shown - mib) < 60

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Terminal([binary, "--follow", "sink"], (160, 48)) as terminal:
        assert terminal.wait_for("sink to appear", 60) is not None, terminal.text()
        with subprocess.Popen([sys.executable, "-c", JOB], **pipes) as job:
            for more in (1, 200, 200):
                print(more, file=job.stdin, flush=True)
                resident = int(job.stdout.readline())
                wait_for(f"{resident} MiB on screen", lambda mib=resident: shows(mib))
            wait_for("a rollover", Path("sink/segment-000003.jsonl").exists)
            assert terminal.wait_for("█{3}", 30), "the chart has an area"

    report = json.loads(subprocess.check_output([binary, "report", "--json", "sink"]))
    (session,) = load_telemetry_sessions("sink")
    assert report["sessions"] == [
        {"id": session.summary.session_id, "status": "completed", "events": len(session.events)}
    ]
