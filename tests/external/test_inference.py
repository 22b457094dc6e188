"""The memory in what `stormlog infer` writes, with the real package as the writer."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STORMLOG = Path(sys.executable).with_name("stormlog")
MIB, GIB = 1 << 20, 1 << 30
CARDS = """gpu 0 uuid=GPU-aaaaaaaa-0 total=80G reserved=500M used=40G
gpu 1 uuid=GPU-bbbbbbbb-1 total=80G reserved=500M used=70G
gpu 2 uuid=GPU-cccccccc-2 total=40G mig=on
mig 0 gpu=2 uuid=MIG-dddddddd-3 total=10G used=3G
"""


def run_json(binary, *words):
    return json.loads(subprocess.run([binary, *words], capture_output=True, check=True).stdout)


def written(path, event_type):
    records = map(json.loads, Path(path).read_text().splitlines())
    return [record for record in records if record["event_type"] == event_type]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def profile(sampler):
    """Runs `infer profile` against a server on loopback, with a stand-in `nvidia-smi`."""
    Path("nvidia-smi").write_text("#!/bin/sh\necho '0, NVIDIA H100, 81559, 80000, 1000, 97'\n")
    Path("nvidia-smi").chmod(0o755)
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [STORMLOG, "infer", "profile", "--model=m", "--no-stream", "--tokenizer=none"]
        command += [f"--base-url=http://127.0.0.1:{server.server_port}/v1", "--server-probe=none"]
        command += ["--duration=1", "--arrival=fixed-rate", "--rate=5", "--sample-interval=0.1"]
        command += [f"--system-sampler={sampler}", "--output=out/profile.jsonl"]
        variables = {**os.environ, "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
        subprocess.run(command, env=variables, check=True)
        server.shutdown()
    return written("out/profile.jsonl", "infer.system_sample")


def test_a_profiles_samples_of_a_card_are_used_memory_with_a_limit(binary):
    samples = profile("nvidia-smi")
    subprocess.run([binary, "export", "out", "-o", "export.csv"], check=True)
    for path in ("out", "export.csv"):
        (card,) = run_json(binary, "status", "--json", "--follow", path)["devices"]
        assert (card["label"], card["name"]) == ("cuda:0", "NVIDIA H100")
        assert (card["allocated_bytes"], card["used_bytes"]) == (None, 80000 * MIB)
        assert (card["limit_bytes"], card["utilization_percent"]) == (81000 * MIB, 97)
        report = run_json(binary, "report", "--json", path)
        assert (report["event_types"]["sample"], report["skipped_lines"]) == (len(samples), 0)
        assert [(f["kind"], f["severity"]) for f in report["findings"]] == [
            ("pressure", "critical")
        ]
        assert [session["status"] for session in report["sessions"]] == ["completed"]


def test_a_profiles_samples_of_itself_are_its_rss(binary):
    peak = max(sample["process_rss_bytes"] for sample in profile("psutil"))
    (process,) = run_json(binary, "report", "--json", "out")["devices"]
    assert (process["peak_allocated"], process["peak_device_used"]) == (None, peak)


@pytest.fixture
def collect(tmp_path):
    """Starts `infer collect-server` on a new process and simulated cards, and gives both."""
    subprocess.run(["sh", ROOT / "tests/tools/nvml-sim/build.sh", tmp_path / "nvml"], check=True)
    Path("cards.txt").write_text(CARDS)
    variables = {**os.environ, "LD_LIBRARY_PATH": "nvml", "NVML_SIM_FILE": "cards.txt"}
    started = []

    def start(name, *options):
        server = subprocess.Popen(["sleep", "600"])
        command = [STORMLOG, "infer", "collect-server", "--run-id=r1", f"--pid={server.pid}"]
        command += [f"--output=out/{name}.jsonl", *options]
        started.extend([server, subprocess.Popen(command, env=variables)])
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_each_collected_server_has_its_card_and_its_process(binary, collect):
    picks = ["--device-index=0", "--device-index=1", "--device-uuid=MIG-dddddddd-3"]
    pairs = [collect(name, pick, "--duration=0.3") for name, pick in zip("abc", picks)]
    assert [collector.wait() for _, collector in pairs] == [0, 0, 0]

    files = [written(f"out/{name}.jsonl", "infer.telemetry_sample") for name in "abc"]
    peak_rss = max(r["value_bytes"] for file in files for r in file if "rss" in r["metric"])

    subprocess.run([binary, "export", "out", "-o", "export.jsonl"], check=True)
    for path in ("out", "export.jsonl"):
        devices = run_json(binary, "status", "--json", "--follow", path)["devices"]
        used = {device["label"]: device["used_bytes"] for device in devices}
        expected = {"GPU-aaaaaaaa": 40 * GIB, "GPU-bbbbbbbb": 70 * GIB, "MIG-dddddddd": 3 * GIB}
        assert used == expected
        # The records have no size of the card, and their "reserved" is the driver's own share.
        unknown = ("allocated_bytes", "reserved_bytes", "limit_bytes")
        assert {device[field] for device in devices for field in unknown} == {None}
        report = run_json(binary, "report", "--json", path)
        assert report["skipped_lines"] == 0
        processes = [device for device in report["devices"] if device["device_id"] == -1]
        assert max(device["peak_device_used"] for device in processes) == peak_rss
    gate = subprocess.run([binary, "report", "out", "--check", "--warn=60GiB"], check=False)
    assert gate.returncode == 2


def test_a_server_that_ends_stops_its_session_with_no_figure_of_zero(binary, collect, wait_for):
    server, collector = collect("a", "--group-id=tp", "--rank=1", "--world-size=2")
    output = Path("out/a.jsonl")
    wait_for("a poll", lambda: output.exists() and output.read_text())
    server.kill()
    collector.wait()
    report = run_json(binary, "report", "--json", "out")
    assert [session["status"] for session in report["sessions"]] == ["completed"]
    assert report["findings"] == []
    assert [device["rank"] for device in report["devices"]] == [1, 1]
    (card,) = run_json(binary, "status", "--json", "--follow", "out")["devices"]
    assert card["used_bytes"] == 40 * GIB
