"""Our figures beside those of PyTorch's real CUDA allocator, and of the simulated driver."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from simulated import GIB, MIB, SIM, on_cards
from termlab import Terminal

TRAIN = str(SIM / "examples/train.py")
CONTEXT = 400 * MIB


def test_the_peak_is_pytorch_s_own_to_the_byte(cuda):
    done = cuda.run("", job=[TRAIN, "--steps", "4"])
    figures = {name: int(size) for name, size in map(str.split, done.stdout.splitlines())}
    (card,) = cuda.cards()
    assert (card["peak_allocated"], card["peak_reserved"]) == (figures["peak"], figures["reserved"])


def test_a_peak_between_samples_counts_after_the_job_s_own_reset_too(cuda):
    script = """
        kept = hold(GIB); hold(32 * GIB); samples(3)
        torch.cuda.reset_peak_memory_stats(); samples(3)
        hold(20 * GIB); samples(3)
        print(torch.cuda.max_memory_allocated() // GIB)
    """
    assert cuda.run(script).stdout == "21\n"
    peaks = {
        sample["metadata"]["stormlog_tui"].get("interval_peak") for sample in cuda.records("sample")
    }
    assert {33 * GIB, 21 * GIB} <= peaks
    assert cuda.cards()[0]["peak_allocated"] == 33 * GIB


def test_the_limit_beside_a_neighbour_is_what_the_job_can_reach(cuda):
    cuda.run("", status=1, job=[TRAIN], cards=["--memory", "24G", "--neighbour", "18G"])
    reach = 6 * GIB - CONTEXT
    assert cuda.status()[0]["limit_bytes"] == reach
    for sample in cuda.records("sample"):
        if sample["device_id"] == 0 and sample["allocator_reserved_bytes"]:
            limit = sample["allocator_reserved_bytes"] + sample["device_free_bytes"]
            assert reach <= limit <= reach + CONTEXT
    assert re.search(r"cuda:0 .* 5\.6 GiB +(9\d|100) %", cuda.text())


def test_the_last_sample_of_an_oom_is_of_the_moment_before_it(cuda):
    cuda.run("", status=1, job=[TRAIN, "--batch", "48"], cards=["--memory", "24G"])
    (oom,) = cuda.findings("oom")
    evidence = "\n".join(oom["evidence"])
    live = re.search(r"([\d.]+ GiB) in live tensors", evidence)[1]
    assert f"Last sample of cuda:0: {live} in use of 23.6 GiB" in evidence


def test_a_graph_s_private_pool_counts_as_taken_until_the_graph_is_gone(cuda):
    script = """
        weights, graph = hold(8 * GIB), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = hold(GIB); hold(69 * GIB)
        recorded(str(69 * GIB))
        import stormlog_probe
        try:
            with stormlog_probe.capture_oom(): hold(4 * GIB)
        except torch.OutOfMemoryError: del graph
        samples(3)
    """
    cuda.run(script)
    (oom,) = cuda.findings("oom")
    evidence, advice = "\n".join(oom["evidence"]), "\n".join(oom["advice"])
    assert "78.0 GiB in use of 79.6 GiB (98 %)" in evidence
    assert "9.0 GiB in live tensors, 69.0 GiB in private pools" in evidence
    assert not re.search(r"GiB cached", evidence)
    assert "CUDA graphs or a MemPool hold 69.0 GiB" in advice and "expandable" not in advice
    assert cuda.status()[0]["percent"] == pytest.approx(11.3, abs=0.1)
    assert cuda.cards()[0]["peak_allocated"] // GIB == 78


@pytest.mark.parametrize(
    ("owner", "use"), [("CUDAGraph", "graph"), ("MemPool", "use_mem_pool")], ids=["graph", "pool"]
)
def test_a_private_pool_stops_counting_at_once_where_snapshots_are_slow(cuda, owner, use):
    script = f"""
        weights, owner = hold(8 * GIB), torch.cuda.{owner}()
        with torch.cuda.{use}(owner):
            hold(70 * GIB)
        take = torch.cuda.memory_snapshot
        def slowly():
            began, segments = time.thread_time(), take()
            while time.thread_time() < began + 0.2: pass
            return segments
        torch.cuda.memory_snapshot = slowly
        try: hold(4 * GIB)
        except torch.OutOfMemoryError: del owner
        hold(30 * GIB); samples(3)
    """
    cuda.run(script)
    extras = [sample["metadata"]["stormlog_tui"] for sample in cuda.records("sample")]
    assert 70 * GIB in {extra.get("set_aside") for extra in extras}
    assert cuda.status()[0]["percent"] == pytest.approx(100 * 8 / 79.6, abs=0.1)


@pytest.mark.parametrize(
    "failure",
    [
        "with torch.cuda.graph(torch.cuda.CUDAGraph()): hold(70 * GIB); hold(75 * GIB)",
        "with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()): hold(70 * GIB)\nhold(4 * GIB)",
    ],
    ids=["capture", "MemPool"],
)
def test_any_private_pool_is_taken_and_not_cached_at_an_oom(cuda, failure):
    cuda.run("weights = hold(8 * GIB)\n" + failure, status=1)
    evidence = "\n".join(cuda.findings("oom")[0]["evidence"])
    assert "78.0 GiB in use of 79.6 GiB" in evidence and "GiB cached" not in evidence


@pytest.mark.parametrize("expandable", [False, True])
def test_fragmentation_is_unknown_with_expandable_segments(cuda, monkeypatch, expandable):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    script = """
        blocks = [hold(4 * MIB) for _ in range(8000)]
        del blocks[::2]
        samples(3); torch.cuda.reset_accumulated_memory_stats(); samples(3)
        hold(60 * GIB)
    """
    cuda.run(script, status=1)
    assert cuda.status()[0]["fragmentation"] == (None if expandable else 0.5)
    advice = [line for found in cuda.report()["findings"] for line in found["advice"]]
    assert not (expandable and "expandable_segments:True" in "".join(advice))


def test_memory_that_is_unmapped_behind_pytorch_s_back_is_not_counted(cuda):
    script = """
        import ctypes as c
        driver, handle, address = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
        def wake():
            driver.cuMemCreate(c.byref(handle), c.c_size_t(48 * GIB), (c.c_int * 8)(1, 0, 1, 0), 0)
        @c.CFUNCTYPE(c.c_void_p, c.c_size_t, c.c_int, c.c_void_p)
        def take(size, device, stream):
            driver.cuMemAddressReserve(c.byref(address), c.c_size_t(size), 0, None, 0)
            return wake() or address.value
        hold(1)
        allocator = torch._C._cuda_customAllocator(*[c.cast(take, c.c_void_p).value] * 2)
        pool = torch.cuda.MemPool(allocator)
        with torch.cuda.use_mem_pool(pool):
            cache = hold(48 * GIB)
        for _ in range(2):
            samples(4); driver.cuMemRelease(handle); samples(4)
            activations = hold(40 * GIB); samples(4)
            del activations
            torch.cuda.empty_cache(); wake()
        samples(4)
        os._exit(0)
    """
    assert "Driver figures only" in cuda.run(script).stderr
    assert cuda.status()[0]["peak_bytes"] == pytest.approx(48 * GIB + CONTEXT, abs=2 * MIB)
    assert cuda.records("warning") + cuda.records("critical") == []


def test_pinned_memory_and_its_cache_are_told(cuda):
    script = """
        hold(1)
        shards = [torch.empty(130 * MIB, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
        del shards[2:]
        samples(3)
    """
    cuda.run(script)
    (card,) = cuda.cards()
    assert (card["peak_pinned"], card["pinned_cached"]) == (1024 * MIB, 512 * MIB)
    assert "1.0 GiB of host memory, 512 MiB of it cached" in cuda.text()


def test_workers_that_both_call_their_card_0_get_a_row_for_each_card(cuda):
    script = """
        import subprocess
        if sys.argv[1:]:
            kept = hold(int(sys.argv[1]) * GIB); recorded(str(4 * GIB)); recorded(str(20 * GIB))
        else:
            command = f"CUDA_VISIBLE_DEVICES=%d {sys.executable} job.py %d"
            workers = [subprocess.Popen(command % each, shell=True) for each in ((2, 4), (3, 20))]
            sys.exit(max(worker.wait() for worker in workers))
    """
    cuda.run(script, "--warn", "10GiB", cards=["--cards", "4"])
    rows = [
        (card["device_id"], card["local_index"], card["peak_allocated"]) for card in cuda.cards()
    ]
    assert rows == [(2, 0, 4 * GIB), (3, 0, 20 * GIB)]
    assert [alert["context"].split()[0] for alert in cuda.records("warning")] == ["cuda:3"]


def test_the_plain_dashboard_has_one_row_for_a_card_that_a_run_uses(cuda, wait_for):
    cuda.write("""
        kept = hold(13 * GIB)
        for _ in range(2):
            with torch.cuda.stream(torch.cuda.Stream()): hold(32 * GIB)
        touch(sys.argv[1]); wait("seen")
    """)
    cards = on_cards("--cards", "8", "--scenario", "cards")
    subprocess.run([*cards, "true"], check=True)
    config = Path("config/stormlog-tui/config.toml")
    config.parent.mkdir(parents=True)
    config.write_text('[devices."cuda:6"]\nwarn = "10%"\n')

    def start(card):
        command = [*cards, cuda.binary, "run", "--headless", "--", cuda.python, "job.py", card]
        return subprocess.Popen(command, env={**os.environ, "CUDA_VISIBLE_DEVICES": card})

    def rows(card):
        return re.findall(rf"cuda:{card}  .*?[■▪·]{{5}} +(\d+) %", screen.text())

    jobs = [start("5"), start("6")]
    try:
        wait_for("the jobs", lambda: Path("5").exists() and Path("6").exists(), 120)
        with Terminal([*cards, cuda.binary], (160, 60)) as screen:
            wait_for("one row each", lambda: screen.pump(0.2) or rows(5) == rows(6) == ["16"])
            screen.pump(5)
            assert "the job's cuda:0" in screen.text() and "◆" not in screen.text()
    finally:
        Path("seen").touch()
        assert [job.wait(60) for job in jobs] == [0, 0]
    runs = json.loads(subprocess.check_output([cuda.binary, "runs", "--json"]))["runs"]
    report = [cuda.binary, "report", "--json", *(run["id"] for run in runs)]
    findings = json.loads(subprocess.check_output(report))["findings"]
    assert [found["device"] for found in findings if found["kind"] == "pressure"] == ["cuda:6"]


def test_torchrun_in_a_batch_script_is_one_job_of_two_ranks(cuda, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "4242", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}.items():
        monkeypatch.setenv(name, value)
    script = """
        rank = int(os.environ["RANK"])
        kept = hold((3 + rank) * GIB, f"cuda:{rank}")
        recorded(str(3 * GIB)); recorded(str(4 * GIB))
    """
    port = ["--master-port", str(20000 + os.getpid() % 10000)]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", *port, "job.py"]
    cuda.write(script)
    command = cuda.command("--headless", cards=["--cards", "2"], job=launch)
    subprocess.run(command, check=True, timeout=240)
    report = cuda.report()
    rows = [(row["job_id"], row["rank"], row["peak_allocated"]) for row in report["devices"]]
    assert rows == [("4242", 0, 3 * GIB), ("4242", 1, 4 * GIB)]
    assert [limit["pool"] for limit in report["limits"]] == ["host", "shm"]
    text = cuda.text()
    assert "2 ranks" in text and text.count(" shm ") == 1
    # The launcher's figures end when the ranks' begin, and would pass for the job's.
    status = [cuda.binary, "status", "--follow", "sink"]
    assert json.loads(subprocess.check_output([*status, "--json"]))["tree"] is None
    assert "4242" not in subprocess.check_output(status, text=True)
    with Terminal([cuda.binary, "--follow", "sink"], (160, 48)) as screen:
        assert screen.wait_for(r"cuda:1[\s\S]*/dev/shm", 30) and "job RAM" not in screen.text()
