"""The files that PyTorch, torchrun, W&B and TensorBoard really write."""

import json
import pickle
import subprocess
from pathlib import Path

import pytest
from simulated import GIB, MIB, SIM, Cuda, on_cards

EXAMPLE = str(SIM / "examples/train.py")


@pytest.fixture
def newest(binary, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return Cuda(binary, "newest")


def bare(cuda, *job, cards=("--memory", "24G")):
    """Runs a job with no recorder, and gives all that it printed."""
    command = [*on_cards(*cards), cuda.python, *job]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def read(cuda, *arguments, command="report"):
    return json.loads(subprocess.check_output([cuda.binary, command, "--json", *arguments]))


def of_kind(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def test_a_snapshot_has_the_allocator_s_own_figures_its_phases_and_its_lines(cuda):
    printed = bare(cuda, EXAMPLE, "--batch", "4", "--snapshot", "a.pickle")
    true = {name: int(size) for name, size in map(str.split, printed.splitlines()[-6:])}
    report = read(cuda, "a.pickle")
    (found,) = report["snapshots"]
    assert found["reserved_bytes"] == true["reserved"] and not report["findings"]
    assert 0.99 * true["peak"] <= found["peak_allocated"] <= true["peak"]
    assert report["devices"][0]["peak_allocated"] == found["peak_allocated"]
    assert {site["file"] for site in found["sites_at_peak"]} == {EXAMPLE}
    assert {row["phase"]: row["count"] for row in report["phases"]}["optimizer"] == 3
    for protocol in (2, 5):
        Path("again").write_bytes(
            pickle.dumps(pickle.loads(Path("a.pickle").read_bytes()), protocol)
        )
        assert read(cuda, "again")["snapshots"] == [found]


def test_a_snapshot_s_oom_has_its_line_and_two_snapshots_name_the_line_that_grew(cuda):
    cuda.write("""
        torch.cuda.memory._record_memory_history()
        kept = [torch.empty(GIB, dtype=torch.uint8, device="cuda")]
        def grow(): kept.append(torch.empty(2 * GIB, dtype=torch.uint8, device="cuda"))
        torch.cuda.memory._dump_snapshot("a.pickle")
        try:
            while True: grow()
        except torch.OutOfMemoryError:
            del kept[4:]
        torch.cuda.memory._dump_snapshot("b.pickle")
    """)
    bare(cuda, "job.py")
    (oom,) = of_kind(read(cuda, "b.pickle"), "oom")
    assert (oom["site"]["function"], oom["requested_bytes"], oom["reason"]) == (
        "grow",
        2 * GIB,
        "full",
    )
    assert any(line.startswith("22.0 GiB held by") for line in oom["evidence"])
    changed = read(cuda, "a.pickle", "b.pickle", command="compare")
    assert changed["regressed"] and changed["sites"] == [{**oom["site"], "bytes": 6 * GIB}]


def test_torchrun_s_log_names_the_rank_that_ran_out_and_not_the_one_that_noticed(newest):
    newest.write("""
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        torch.cuda.set_device(rank)
        def forward(): return torch.empty(20 * GIB, dtype=torch.uint8, device="cuda")
        kept = [forward() for _ in range(rank + 1)]
        torch.distributed.barrier()
    """)
    launch = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    Path("slurm-1.out").write_text(
        bare(newest, *launch, "job.py", cards=("--memory", "24G", "--cards", "2"))
    )
    (oom,) = read(newest, "slurm-1.out")["findings"]
    assert (oom["kind"], oom["rank"], oom["device_id"], oom["reason"]) == ("oom", 1, 1, "full")
    assert (oom["site"]["function"], oom["requested_bytes"]) == ("forward", 20 * GIB)


def test_a_wandb_folder_gives_the_curve_and_the_traceback(newest, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": "cache",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    newest.write("""
        import glob, wandb
        wandb.init(settings=wandb.Settings(x_stats_sampling_interval=0.2, x_disable_meta=True))
        kept = b"x" * (300 * MIB)
        def has_metrics():
            files = glob.glob("wandb/*/*.wandb")
            return any(b"proc.memory.rssMB" in open(it, "rb").read() for it in files)
        until(has_metrics)
        def forward(): return torch.empty(30 * GIB, dtype=torch.uint8, device="cuda")
        forward()
    """)
    printed = bare(newest, "job.py")
    report = read(newest, "wandb")
    (oom,) = of_kind(report, "oom")
    assert (oom["site"]["function"], oom["reason"]) == ("forward", "too_large_request"), printed
    assert (
        max(it["peak_device_used"] for it in report["devices"] if it["device_id"] < 0) > 300 * MIB
    )
    assert report["exit_status"] == 1 and report["warnings"] == []


def test_tensorboard_tags_make_a_series_and_a_peak_counter_is_no_leak(newest):
    newest.write("""
        from torch.utils.tensorboard import SummaryWriter
        tags = {"leak": "memory/current_allocated_mem", "counter": "perf/max_memory_allocated_gb"}
        for name, tag in {**tags, "none": "loss"}.items():
            with SummaryWriter(name) as writer:
                writer.add_image("picture", torch.rand(3, 800, 800))
                for step in range(300):
                    seconds = 1.7e9 + 10 * step
                    writer.add_scalar(tag, 10 + step / 10, step, seconds, new_style=step % 2)
    """)
    bare(newest, "job.py")
    leak, counter = read(newest, "leak", "--limit", "80GiB"), read(newest, "counter")
    assert of_kind(leak, "leak")[0]["bytes_per_s"] == pytest.approx(1e7, rel=0.05)
    assert (
        counter["devices"][0]["peak_allocated"] == pytest.approx(39.9 * GIB)
        and not counter["findings"]
    )
    (file,) = Path("none").iterdir()
    refused = subprocess.run([newest.binary, "report", file], capture_output=True, text=True)
    assert refused.returncode == 1 and "such as loss, and no memory figure" in refused.stderr
    (file,) = Path("counter").iterdir()
    Path("cut").write_bytes(file.read_bytes()[:-30])
    cut = read(newest, "cut")
    assert cut["devices"][0]["samples"] == 299 and "cut off" in cut["warnings"][0]
