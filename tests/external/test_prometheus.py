"""Our metrics, rules and `--prometheus`, against a real Prometheus on loopback."""

import json
import re
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from termlab import Terminal

ROOT = Path(__file__).resolve().parents[2]
RULES = ROOT / "assets/prometheus/alerts.yml"
MIB, GIB = 1 << 20, 1 << 30
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    with DIRECT.open(url, timeout=30) as answer:
        return answer.read()


def query(url, expression):
    answer = get(f"{url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
    return json.loads(answer)["data"]["result"]


class Lab(ExitStack):
    """Starts programs and servers, and ends them with the test."""

    def __init__(self, wait_for):
        super().__init__()
        self.wait_for = wait_for

    def start(self, *command, log):
        process = subprocess.Popen(command, stderr=self.enter_context(open(log, "w")))  # noqa: SIM115
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def serve(self, answer, tls=None):
        """A server whose `answer(request)` gives a status and a body. Returns its address."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = answer(self)
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    def prometheus(self, *targets, labels=None, honor_labels=False):
        group = {"targets": targets, "labels": labels or {}}
        jobs = [{"job_name": "gpus", "honor_labels": honor_labels, "static_configs": [group]}]
        timing = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": timing, "rule_files": [str(RULES)], "scrape_configs": jobs}
        Path("prometheus.yml").write_text(json.dumps(config))
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        self.start("prometheus", *flags, f"--web.listen-address={address}", log="prometheus.log")

        def is_ready():
            with suppress(OSError):
                return get(f"http://{address}/-/ready")

        self.wait_for("Prometheus", is_ready)
        return f"http://{address}"


@pytest.fixture
def lab(wait_for):
    with Lab(wait_for) as made:
        yield made


def status(binary, url, *options):
    command = [binary, "status", "--json", "--prometheus", url, *options]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def recorded():
    lines = "".join(path.read_text() for path in Path("sink").glob("*.jsonl")).split("\n")[:-1]
    return [json.loads(line) for line in lines]


def write_leak(stop):
    """Two ranks, of which the second has leaked 40 MiB/s for five minutes and goes on."""
    began = time.time() - 300
    with open("job.jsonl", "w", buffering=1) as file:
        for tick in range(2000):
            if stop.wait(began + tick / 2 - time.time()):
                return
            for rank in (0, 1):
                size = 50 * GIB + rank * tick * 20 * MIB
                record = {
                    "schema_version": 4, "session_id": f"s{rank}", "event_type": "sample",
                    "timestamp_ns": int((began + tick / 2) * 1e9), "sampling_interval_ms": 500,
                    "collector": "stormlog.cuda_tracker", "host": 'no"de\\', "job_id": "7",
                    "rank": rank, "world_size": 2, "device_id": rank, "pid": 1,
                    "allocator_allocated_bytes": size, "allocator_reserved_bytes": size + GIB,
                    "allocator_inactive_bytes": MIB, "device_used_bytes": size + 2 * GIB,
                    "device_free_bytes": 78 * GIB - size, "device_total_bytes": 80 * GIB,
                    "metadata": {"backend": "cuda"},
                }  # fmt: skip
                file.write(json.dumps(record) + "\n")


def test_a_leak_fires_the_rule_and_reads_back_through_prometheus(binary, lab, wait_for):
    stop = threading.Event()
    threading.Thread(target=write_leak, args=(stop,), daemon=True).start()
    lab.callback(stop.set)
    lab.start(binary, "record", "--follow", "job.jsonl", "--metrics", "0", log="told")
    serving = wait_for("its port", lambda: re.search(r"//(\S+)/metrics", Path("told").read_text()))
    url = lab.prometheus(serving[1])

    soon = 'ALERTS{alertname="StormlogOutOfMemorySoon",alertstate="firing"}'
    firing = wait_for("the rule to fire", lambda: query(url, soon))
    assert [(each["metric"]["host"], each["metric"]["rank"]) for each in firing] == [
        ('no"de\\', "1")
    ]
    page = get(f"http://{serving[1]}/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
    subprocess.run(["promtool", "check", "rules", RULES], check=True)

    dashboard = json.loads((ROOT / "assets/grafana/dashboard.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        assert query(url, re.sub(r"\$\w+", ".*", target["expr"])), target
    assert all(name.encode() in page for name in re.findall(r"stormlog_\w+", RULES.read_text()))

    (steady,) = status(binary, url, "--selector", "rank=0")["devices"]
    assert (steady["index"], steady["total_bytes"]) == (0, 80 * GIB)
    assert steady["percent"] == pytest.approx(100 * 50 / 79, abs=0.1)


def dcgm(cards):
    """What the exporter serves for cards of 81,559 MiB, given the MiB that each uses."""
    lines = []
    for name, figure in [("USED", "{0}"), ("FREE", "{1}"), ("RESERVED", "559")]:
        for gpu, used in cards.items():
            labels = f'gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA H100",Hostname="node-a"'
            lines.append(f"DCGM_FI_DEV_FB_{name}{{{labels}}} {figure.format(used, 81000 - used)}")
    return lines


def test_dcgm_cards_are_followed_until_they_go_stale(binary, lab, wait_for):
    cards = {0: 40500, 1: 1000}
    url = lab.prometheus(lab.serve(lambda _: (200, "\n".join([*dcgm(cards), ""]).encode())))
    wait_for("two scrapes", lambda: query(url, "count_over_time(DCGM_FI_DEV_FB_USED[1m]) > 1"))
    first = status(binary, url)["devices"][0]
    assert (first["name"], first["used_bytes"]) == ("NVIDIA H100", 40500 * MIB)
    assert (first["total_bytes"], first["percent"]) == (81559 * MIB, 50)

    with Terminal([binary, "--prometheus", url], (160, 48)) as terminal:
        assert terminal.wait_for(r"cuda:0.*50 %.*39\.6 GiB", 60), terminal.text()

    hook = ["--on-alert", "cat >>alerts"]
    lab.start(binary, "record", "--prometheus", url, "--sink", "sink", *hook, log="told")
    began = time.time_ns()
    wait_for("live figures", lambda: any(e["timestamp_ns"] > began + 2e9 for e in recorded()))
    cards[0] = 80000
    del cards[1]
    alert = wait_for("the hook", lambda: Path("alerts").exists() and Path("alerts").read_text())
    assert json.loads(alert.splitlines()[0])["severity"] == "critical"
    gone = wait_for("staleness", lambda: [e for e in recorded() if "degraded" in e["event_type"]])
    assert [event["device_id"] for event in gone] == [1]
    stale = next(device for device in status(binary, url)["devices"] if device["index"] == 1)
    assert (stale["health"], stale["used_bytes"]) == ("unhealthy", None)


# What Kubernetes' service discovery puts on every series of the exporter.
EXPORTERS_POD = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x", "container": "exporter"}


def shared_cards():
    return (ROOT / "tests/fixtures/dcgm-shared-cards.txt").read_text().splitlines()


def used_and_limit(binary, url, *options):
    devices = status(binary, url, *options)["devices"]
    return {d["host"]: (d["used_bytes"] // MIB, d["limit_bytes"] // MIB) for d in devices}


@pytest.mark.parametrize(
    "scrape",
    [{}, {"labels": EXPORTERS_POD}, {"labels": EXPORTERS_POD, "honor_labels": True}],
    ids=["plain", "exported labels", "honored labels"],
)
def test_a_shared_card_has_its_own_figure_whichever_pod_selects_it(binary, lab, wait_for, scrape):
    page = "\n".join([*shared_cards(), ""]).encode()
    url = lab.prometheus(lab.serve(lambda _: (200, page)), **scrape)
    wait_for("some history", lambda: query(url, "count_over_time(DCGM_FI_DEV_FB_USED[1m]) > 2"))
    n1, n2 = {"n1": (14400, 15000)}, {"n2": (6000, 15000)}
    assert used_and_limit(binary, url) == n1 | n2
    for selector, cards in [
        ('namespace="ml"', n1 | n2),
        ("namespace=ml,pod=a,job=gpus", n1),
        ('pod=~"d|e",container="c"', n2),
        ('namespace="ml",pod!~"a|b|c"', n2),
        ("vgpu=2", n1),
        ("Hostname=n2", n2),
    ]:
        assert used_and_limit(binary, url, "--selector", selector) == cards, selector
    if scrape == {"labels": EXPORTERS_POD}:
        assert used_and_limit(binary, url, "--selector", "namespace=gpu-operator") == n1 | n2

    lab.start(binary, "record", "--prometheus", url, "--selector=pod=a", "--sink=sink", log="told")
    wait_for("history", lambda: sum(e["event_type"] == "sample" for e in recorded()) > 3)
    samples = [event for event in recorded() if event["event_type"] == "sample"]
    figures = {(e["device_used_bytes"] // MIB, e["device_total_bytes"] // MIB) for e in samples}
    assert figures == {n1["n1"]}
    assert {event["sampling_interval_ms"] < 5000 for event in samples} == {True}


def test_a_pods_newer_figure_does_not_stand_for_its_card(binary, lab, wait_for):
    """A pod's figure is read at the scrape, and the card's up to 30 s before."""
    page = "\n".join([*shared_cards(), ""]).replace(" 9000\n", " 14900\n", 1).encode()
    url = lab.prometheus(lab.serve(lambda _: (200, page)))
    wait_for("a scrape", lambda: query(url, "DCGM_FI_DEV_FB_USED == 14900"))
    assert used_and_limit(binary, url)["n1"] == (14400, 15000)


def test_each_mig_slice_is_a_device_of_its_own(binary, lab, wait_for):
    slices = {(0, 1): 1000, (0, 2): 9000, (0, 13): 3000, (1, 1): 4000, (1, 3): 5000}
    lines = []
    for (gpu, instance), used in slices.items():
        labels = f'gpu="{gpu}",UUID="GPU-{gpu}",Hostname="a",GPU_I_ID="{instance}"'
        lines += [f"DCGM_FI_DEV_FB_USED{{{labels}}} {used}", f"DCGM_FI_DEV_FB_FREE{{{labels}}} 500"]
    url = lab.prometheus(lab.serve(lambda _: (200, "\n".join([*lines, ""]).encode())))
    wait_for("a scrape", lambda: query(url, "DCGM_FI_DEV_FB_USED"))
    devices = status(binary, url)["devices"]
    expected = {f"mig:{gpu}.{instance}": used * MIB for (gpu, instance), used in slices.items()}
    assert {device["label"]: device["used_bytes"] for device in devices} == expected

    lab.start(binary, "record", "--prometheus", url, "--sink=sink", log="told")
    wait_for("every slice", lambda: len({e["session_id"] for e in recorded()}) == len(slices))
    report = subprocess.run([binary, "report", "--json", "sink"], capture_output=True, check=True)
    peaks = [device["peak_device_used"] for device in json.loads(report.stdout)["devices"]]
    assert sorted(peaks) == sorted(expected.values())


def test_a_card_ends_when_its_pod_does_and_fails_when_it_goes(binary, lab, wait_for):
    lines = shared_cards()
    exporter = lab.serve(lambda _: (200, "\n".join([*lines, ""]).encode()))
    url = lab.prometheus(exporter, labels=EXPORTERS_POD)
    wait_for("a scrape", lambda: query(url, "DCGM_FI_DEV_FB_USED"))
    selector = "--selector=namespace=ml"
    lab.start(binary, "record", "--prometheus", url, selector, "--sink=sink", log="told")
    began = time.time_ns()
    wait_for("live figures", lambda: any(e["timestamp_ns"] > began + 2e9 for e in recorded()))
    lines[:] = [line.replace('"ml"', '"web"') for line in lines if '"n1"' in line]

    def endings():
        kinds = ("stop", "collector_degraded")
        return {(e["host"], e["event_type"]) for e in recorded() if e["event_type"] in kinds}

    wait_for("both cards to go", lambda: len(endings()) > 1)
    assert endings() == {("n1", "stop"), ("n2", "collector_degraded")}


def test_a_week_of_history_fits_the_api_and_keeps_its_spike_and_its_gap(binary, lab, wait_for):
    """Six hours at 15 s are stored. A week at that step is past the limit of 11,000 points."""
    now = int(time.time())
    moments = [now - 15 * back for back in range(1440, 0, -1) if not 400 < back < 500]
    rows = [(dcgm({0: 79000 if at == now - 15 * 777 else 1000}), at) for at in moments]
    lines = [f"{row[field]} {at}" for field in range(3) for row, at in rows]
    Path("past.txt").write_text("\n".join([*lines, "# EOF", ""]))
    blocks = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
    subprocess.run(blocks, check=True, capture_output=True)
    url = lab.prometheus()

    lab.start(binary, "record", "--prometheus", url, "--backfill=7d", "--sink=sink", log="told")
    wait_for(
        "the last sample", lambda: moments[-1] * 10**9 in (e["timestamp_ns"] for e in recorded())
    )
    samples = [event for event in recorded() if event["event_type"] == "sample"]
    assert [event["device_used_bytes"] for event in samples].count(79000 * MIB) == 1
    assert {event["device_total_bytes"] for event in samples} == {81559 * MIB}
    times = [event["timestamp_ns"] / 1e9 for event in samples]
    assert times == sorted(times) and times[0] < moments[0] + 200
    assert not [at for at in times if now - 15 * 480 < at < now - 15 * 401]
    assert Path("told").read_text() == ""


def test_https_and_a_bearer_token(binary, lab, wait_for):
    key = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, more in [("ca", []), ("server", [*leaf, "-addext", "subjectAltName=IP:127.0.0.1"])]:
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*key, *files, *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    plain = lab.prometheus(lab.serve(lambda _: (200, "\n".join([*dcgm({0: 5}), ""]).encode())))
    wait_for("a scrape", lambda: query(plain, "DCGM_FI_DEV_FB_USED"))

    def guard(request):
        allowed = request.headers["Authorization"] == "Bearer SECRET"
        return (200, get(plain + request.path)) if allowed else (401, b"")

    url = f"https://{lab.serve(guard, tls)}"
    Path("token").write_text("SECRET\n")
    trust, token = ["--ca-file", "ca.pem"], ["--token-file", "token"]
    assert status(binary, url, *trust, *token)["devices"][0]["used_bytes"] == 5 * MIB
    for options, way_out in [
        (token, "--ca-file"),
        (trust, "--token-file"),
        ([*trust, *token, "--selector", "job=other"], "check --selector"),
    ]:
        command = [binary, "status", "--prometheus", url, *options]
        refused = subprocess.run(command, capture_output=True, text=True, check=False)
        assert refused.returncode == 1 and way_out in refused.stderr
        assert "SECRET" not in refused.stdout + refused.stderr
