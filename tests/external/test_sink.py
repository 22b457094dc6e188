"""Our sink, read by the Python package, also after its writer was killed."""

import contextlib
import json
import random
import subprocess
import time
from pathlib import Path

from stormlog.telemetry import load_telemetry_sessions
from stormlog.telemetry_sink import AppendOnlyTelemetrySink, TelemetrySinkConfig

CORPUS = Path(__file__).resolve().parents[1] / "corpus"
LINES = (CORPUS / "jsonl/cuda-phases.jsonl").read_text().splitlines()
SAMPLE = next(record for record in map(json.loads, LINES) if record["event_type"] == "sample")


def record(binary, *options):
    command = [binary, "record", "--backend", "cpu", "--interval", "20ms", "--sink", "sink"]
    return subprocess.run([*command, "--duration", "0.4", *options], capture_output=True, text=True)


def whole_records(sink):
    found = []
    for segment in sorted(sink.glob("segment-*.jsonl")):
        *lines, torn = segment.read_bytes().split(b"\n")
        found += map(json.loads, lines)
        with contextlib.suppress(ValueError):
            found.append(json.loads(torn))
    return found


def test_the_package_loads_every_record_of_our_sink(binary):
    assert record(binary, "--job-id", "é\u2028", "--rank", "1", "--world-size", "2").returncode == 0
    (session,) = load_telemetry_sessions("sink")
    assert (session.summary.status, session.summary.rank) == ("completed", 1)
    assert len(session.events) == len(whole_records(Path("sink")))
    kinds = [event.event_type for event in session.events]
    assert (kinds[0], kinds[-1]) == ("start", "stop") and "sample" in kinds


def test_the_package_and_we_take_turns_at_one_sink(binary):
    assert record(binary).returncode == 0
    theirs = AppendOnlyTelemetrySink(TelemetrySinkConfig(root_dir=Path("sink")))
    theirs.append(SAMPLE)
    theirs.flush(force=True)
    refused = record(binary)
    assert refused.returncode == 1 and "already writing" in refused.stderr
    theirs.close()
    assert record(binary).returncode == 0
    sessions = load_telemetry_sessions("sink")
    assert [session.summary.status for session in sessions] == ["completed"] * 3
    assert all(session.events for session in sessions)


def test_a_writer_killed_at_200_random_moments_loses_no_whole_record(binary):
    """Numbered records are copied at full speed, so kills land in writes, rollovers and pruning."""
    numbered = ({**SAMPLE, "timestamp_ns": 10**18 + n, "context": "é" * 40} for n in range(1500))
    text = "".join(json.dumps(each) + "\n" for each in numbered)
    dice, cut_short = random.Random(2026), 0
    for turn in range(200):
        sink = Path(f"sink-{turn // 10}")
        Path("input.jsonl").write_text(text.replace(SAMPLE["session_id"], f"turn-{turn}"))
        command = [binary, "record", "-f", "input.jsonl", "--sink", sink, "--sink-max", "128KiB"]
        before = set(sink.glob("segment-*"))
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as writer:
            # Every tenth kill aims at the opening, and the others at the writing that follows.
            while len(set(sink.glob("segment-*")) - before) < (2 if turn % 10 != 5 else 1):
                assert writer.poll() is None
                time.sleep(0.001)
            time.sleep(dice.uniform(0, 0.03 if turn % 10 != 5 else 0.001))
            writer.kill()

        records = whole_records(sink)
        theirs = sum(len(session.events) for session in load_telemetry_sessions(sink))
        ours = json.loads(subprocess.check_output([binary, "report", "--json", sink]))
        assert theirs == ours["events"] == len(records) > 0, turn
        for earlier, later in zip(records, records[1:]):
            goes_on = earlier["session_id"] == later["session_id"]
            assert later["timestamp_ns"] == (earlier["timestamp_ns"] + 1 if goes_on else 10**18)
        cut_short += records[-1]["timestamp_ns"] < 10**18 + 1499
    assert cut_short > 20, "the kills came too late to test anything"
