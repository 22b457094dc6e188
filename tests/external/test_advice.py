"""The reason and the advice for failures of the real PyTorch and JAX."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from simulated import SIM, Cuda

TRAIN = str(SIM / "examples/train.py")


@pytest.fixture
def newest(binary):
    return Cuda(binary, "newest")


def test_the_setting_that_is_advised_makes_the_batch_fit(newest, monkeypatch):
    job = {"job": [TRAIN, "--batch", "31", "--steps", "3"], "cards": ["--memory", "24G"]}
    newest.run("", status=1, **job)
    (oom,) = newest.findings("oom")
    advice, batch, *_ = oom["advice"]
    assert oom["reason"] == "fragmentation" and oom["site"]["file"] == TRAIN
    assert 24 <= int(batch.removeprefix("A batch of ").split()[0]) <= 30
    monkeypatch.setenv(*advice.split("Set ")[1].split(",")[0].split("="))
    newest.run("", **job)


def test_an_engine_that_wakes_into_the_cache_needs_that_emptied(newest):
    script = """
        import ctypes as c
        driver, handle, address = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
        def wake():
            place = (c.c_int * 8)(1, 0, 1, 0)
            if driver.cuMemCreate(c.byref(handle), c.c_size_t(48 * GIB), place, 0):
                raise RuntimeError("CUDA Error: out of memory at engine_pool.cpp:60")
        @c.CFUNCTYPE(c.c_void_p, c.c_size_t, c.c_int, c.c_void_p)
        def take(size, device, stream):
            driver.cuMemAddressReserve(c.byref(address), c.c_size_t(size), 0, None, 0)
            return wake() or address.value
        hold(1)
        allocator = torch._C._cuda_customAllocator(*[c.cast(take, c.c_void_p).value] * 2)
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator)):
            cache = hold(48 * GIB)
        samples(4); driver.cuMemRelease(handle); samples(4)
        hold(40 * GIB); samples(6)
        try: wake()
        except RuntimeError: sys.excepthook(*sys.exc_info()); os._exit(1)
    """
    newest.run(script, status=1)
    (advice,) = newest.findings("oom")[0]["advice"]
    assert "PyTorch cached 40.0 GiB" in advice and "empty_cache() first" in advice


def test_jax_on_the_cpu_meets_the_address_space_limit(binary):
    Path("job.py").write_text(
        "import resource, jax.numpy as jnp\n"
        "held = [(jnp.ones(1 << 26) + 1).block_until_ready()]\n"
        "mapped = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (mapped + (600 << 20),) * 2)\n"
        "while True: held.append((held[-1] + 1).block_until_ready())\n"
    )
    command = [binary, "run", "--headless", "--sink", "sink", "--", sys.executable, "job.py"]
    assert subprocess.run(command, capture_output=True, timeout=240).returncode != 0
    report = json.loads(subprocess.check_output([binary, "report", "--json", "sink"]))
    (oom,) = [found for found in report["findings"] if found["kind"] == "oom"]
    assert (oom["cause"], oom["limit"]) == ("host", "address_space")
    assert "under a ulimit -v of" in oom["message"]
