"""`run` with real PyTorch and JAX on the CPU, and our bundles and sinks in the package."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from stormlog.telemetry import load_telemetry_sessions

CAP_ADDRESS_SPACE = """
def cap():
    import resource
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (2 << 30),) * 2)
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
TORCHRUN += ["--local-addr", "127.0.0.1", "--rdzv-endpoint", "127.0.0.1:0"]


@pytest.fixture
def run(binary, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(script, *flags, launcher=()):
        Path("job.py").write_text(textwrap.dedent(script).replace("#cap\n", CAP_ADDRESS_SPACE))
        command = [binary, "run", "--headless", "--sink", "sink", "--oom-dir", "oom"]
        command += ["--interval", "0.1", *flags, "--", sys.executable, *launcher, "job.py"]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def endings(binary):
    def endings(path="sink"):
        report = json.loads(subprocess.check_output([binary, "report", "--json", str(path)]))
        return [found for found in report["findings"] if found["kind"] in ("oom", "died")]

    return endings


def events(path):
    """As the package reads them: it refuses the whole input for one bad record."""
    return [event for loaded in load_telemetry_sessions(path) for event in loaded.events]


def phases(rank=0):
    entered = [e for e in events("sink") if e.event_type == "phase_enter" and e.rank == rank]
    return {" / ".join(event.metadata["phase_scope"]["path"]) for event in entered}


def test_an_unchanged_script_gets_step_phases_with_workers_of_every_kind(run):
    done = run("""
        import time, torch
        from torch.utils.data import DataLoader, TensorDataset
        if __name__ == "__main__":
            model = torch.nn.Linear(8, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            data = TensorDataset(torch.randn(64, 8))
            for method in ("fork", "spawn", "forkserver"):
                for (batch,) in DataLoader(data, 8, num_workers=1, multiprocessing_context=method):
                    optimizer.zero_grad()
                    model(batch).square().mean().backward()
                    optimizer.step()
                    time.sleep(0.02)
            torch.compile(optimizer.step, backend="eager")()
            print("trained")
    """)
    assert (done.returncode, done.stdout) == (0, "trained\n"), done.stderr
    assert "stormlog" not in done.stderr
    parts = {f"step / {part}" for part in ("data", "forward", "backward", "optimizer")}
    assert {name.replace(" group", "") for name in phases()} == {"step", *parts}
    (session,) = load_telemetry_sessions("sink")
    assert session.summary.status == "completed"


def test_phases_do_not_break_a_compiled_graph_and_a_killed_worker_is_no_oom(run, endings):
    done = run("""
        import os, torch, stormlog_probe
        @torch.compile(backend="eager", fullgraph=True)
        def forward(x):
            with stormlog_probe.phase("forward"):
                return x + 1
        print(forward(torch.ones(1)).item())
        def die(_):
            os.kill(os.getpid(), 9)
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=die))
    """)
    assert (done.returncode, done.stdout) == (1, "2.0\n"), done.stderr
    assert [found["message"] for found in endings()] == ["the job lost a worker to SIGKILL"]


@pytest.mark.parametrize(
    ("blow", "kind", "cause"),
    [("cap(); torch.empty(3 << 30)", "oom", "host"), ("os.kill(os.getpid(), 9)", "died", None)],
)
def test_under_torchrun_the_rank_that_failed_is_named(run, endings, blow, kind, cause):
    script = f"""
        #cap
        import os, time, torch, torch.distributed as dist
        from stormlog_probe import phase
        dist.init_process_group("gloo")
        for step in range(10):
            with phase("train"):
                with phase("forward"):
                    time.sleep(0.05)
                    if step == 8 and dist.get_rank() == 1:
                        {blow}
                with phase("all_reduce"):
                    dist.all_reduce(torch.ones(4))
    """
    done = run(script, launcher=TORCHRUN)
    assert done.returncode == 1
    (found,) = endings()
    assert (found["kind"], found["cause"], found["rank"]) == (kind, cause, 1), done.stderr
    assert found["phase"] == "train / forward"
    assert found["message"] in done.stderr
    for rank in (0, 1):
        assert phases(rank) == {"train", "train / forward", "train / all_reduce"}
        assert any(e.event_type == "sample" and e.rank == rank for e in events("sink"))
    if kind == "oom":
        assert found["requested_bytes"] == 12 << 30
        (bundle,) = Path("oom").iterdir()
        assert any(event.metadata.get("oom_reason") for event in events(bundle / "events.json"))


def test_a_jax_oom_names_the_line_that_holds_the_memory(run, endings):
    done = run("""
        import jax.numpy as jnp
        held = jnp.ones((4, 1024, 1024)).block_until_ready()
        #cap
        cap()
        jnp.ones((100_000, 100_000)).block_until_ready()
    """)
    assert done.returncode == 1
    assert "16.0 MiB held by" in done.stderr and "job.py:3 " in done.stderr
    (bundle,) = Path("oom").iterdir()
    (found,) = endings(bundle)
    assert (found["cause"], found["requested_bytes"]) == ("host", 40_000_000_000)
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert "job.py:3" in (bundle / manifest["jax_device_profile_html"]).read_text()
    assert len(events(bundle / "events.json")) == manifest["event_count"]


def test_jax_is_not_started_by_the_probe_and_is_profiled_at_a_clean_end(run, endings):
    script = """
        import time, jax
        time.sleep(0.4)
        print(jax._src.xla_bridge._backends)
        held = jax.numpy.ones((2, 1024, 1024)).block_until_ready()
    """
    done = run(script, "--profile-on-stop")
    assert (done.returncode, done.stdout) == (0, "{}\n")
    (bundle,) = Path("oom").iterdir()
    largest = json.loads((bundle / "metadata.json").read_text())["custom_metadata"]["call_sites"][0]
    assert (largest["line"], largest["bytes"]) == (5, 8 << 20)
    assert endings(bundle) == []


def test_aggressive_cleanup_leaves_live_jax_arrays_alone(binary, wait_for):
    from termlab import Terminal

    script = """
        import os, time, jax, stormlog_probe
        double = jax.jit(lambda x: x * 2)
        live = double(jax.numpy.ones(8))
        open("ready", "w").close()
        deadline = time.monotonic() + 60
        while double._cache_size() and time.monotonic() < deadline:
            time.sleep(0.05)
        with open("result", "w") as result:
            print(double._cache_size(), double(live).sum(), file=result)
    """
    Path("job.py").write_text(textwrap.dedent(script))
    with Terminal([binary, "run", "--", sys.executable, "job.py"]) as screen:
        wait_for("the job", Path("ready").exists)
        screen.wait_for("Probe connected")
        screen.send("Cy")
        result = wait_for(
            "the result", lambda: Path("result").exists() and Path("result").read_text()
        )
    assert result == "0 32.0\n"
