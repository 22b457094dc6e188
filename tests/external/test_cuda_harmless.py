"""The probe on PyTorch's real CUDA allocator: calls that could change, block or break a job."""

import pickle
import subprocess
from pathlib import Path

import pytest
from simulated import GIB, MIB
from termlab import Terminal

# As that of vLLM's sleep mode, it takes the GIL while PyTorch holds the allocator's mutex.
POOL_ALLOCATOR = """
extern int cudaMalloc(void **, unsigned long), cudaFree(void *), usleep(unsigned);
extern int PyGILState_Ensure(void);
extern void PyGILState_Release(int);
void *pool_malloc(long size, int device, void *stream) {
    void *block;
    usleep(20000);
    PyGILState_Release(PyGILState_Ensure());
    cudaMalloc(&block, size);
    return block;
}
void pool_free(void *block, long size, int device, void *stream) {
    usleep(20000);
    PyGILState_Release(PyGILState_Ensure());
    cudaFree(block);
}
"""
WITH_POOL = """
import faulthandler, threading, stormlog_probe
faulthandler.dump_traceback_later(90, exit=True)
first, weights = hold(MIB), []
allocator = torch.cuda.memory.CUDAPluggableAllocator("./pool.so", "pool_malloc", "pool_free")
pool = torch.cuda.MemPool(allocator._allocator)
def load(blocks):
    with torch.cuda.use_mem_pool(pool):
        weights.extend(hold(20 * MIB) for _ in range(blocks))
"""


def calls():
    return Path("calls").read_text().splitlines()


@pytest.fixture
def pool_library():
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", "pool.so"]
    subprocess.run(build, input=POOL_ALLOCATOR, text=True, check=True)


def test_the_current_device_stays_and_a_memory_fraction_is_still_the_limit(cuda):
    script = """
        held = [hold(MIB, f"cuda:{card}") for card in (0, 1)]
        torch.cuda.set_per_process_memory_fraction(0.5, 1)
        torch.cuda.set_device(0)
        weight = torch.nn.Parameter(torch.zeros(1))
        optimizer, seen = torch.optim.SGD([weight], lr=0.1), set()
        for _ in range(4):
            seen.add(hold(1).device.index)
            weight.sum().backward()
            optimizer.step()
            samples(6)
        print(seen)
    """
    assert cuda.run(script, cards=["--cards", "2"]).stdout == "{0}\n"
    assert cuda.status()[1]["limit_bytes"] == 40 * GIB


def test_no_card_is_touched_before_the_job_does_and_a_cleanup_stays_on_its_card(cuda, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    script = """
        time.sleep(0.5)
        print(torch.cuda.is_initialized(), os.path.exists("calls"))
        torch.cuda.set_device(1)
        kept = hold(70 * GIB)
        hold(8 * GIB)
        recorded("Performed standard")
    """
    done = cuda.run(script, "--auto-cleanup", cards=["--cards", "3", "--log", "calls"])
    assert done.stdout == "False False\n"
    assert Path("calls").read_text().count("context") == 1
    outcome = cuda.records("cleanup")[0]["metadata"]["stormlog_tui_cleanup"]
    assert (outcome["freed"][0], outcome["errors"]) == (["cuda:2", 8 * GIB], [])


def test_a_pool_that_takes_the_gil_does_not_deadlock_and_the_screen_says_what_is_shown(
    cuda, pool_library, wait_for
):
    cuda.write(WITH_POOL + "load(100); touch('loaded'); wait('seen'); os._exit(0)")
    with Terminal(cuda.command(), (160, 48)) as screen:
        wait_for("the pool", lambda: screen.pump(0.1) or Path("loaded").exists(), 100)
        assert screen.wait_for("Driver figures only" if cuda.is_oldest else "2.0 GiB", 30)
        assert screen.wait_for(r"cuda:0 .* 2\.3 GiB", 30)
        Path("seen").touch()
    assert ("Driver figures only" in cuda.text()) == cuda.is_oldest


def test_a_job_with_such_a_pool_is_read_and_cleaned_from_its_own_thread(cuda, pool_library):
    script = """
def step():
    with stormlog_probe.phase("step"): time.sleep(0.05)
    return count("Performed standard")
load(50); kept = hold(70 * GIB); hold(4 * GIB)
until(step)
print(torch.cuda.memory_reserved() // GIB, torch.cuda.max_memory_allocated(), flush=True)
loader = threading.Thread(target=load, args=[50]); loader.start()
while loader.is_alive(): step()
os._exit(0)
"""
    reserved, peak = cuda.run(WITH_POOL + script, "--auto-cleanup").stdout.split()
    assert (int(reserved), int(peak)) == (70, cuda.cards()[0]["peak_allocated"])


def test_a_cleanup_waits_for_the_end_of_a_graph_capture_and_says_so(cuda):
    cuda.write("""
        import gc
        gc.disable()
        old = [torch.cuda.CUDAGraph()]
        with torch.cuda.graph(old[0]):
            hold(GIB)
        old.append(old)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            del old
            hold(1); samples(2); touch("capturing"); wait("asked")
        recorded("Performed standard")
    """)
    with Terminal(cuda.command(cards=["--log", "calls"]), (160, 48)) as screen:
        assert screen.wait_for("cuda:0", 100)
        while not Path("capturing").exists():
            screen.pump(0.1)
        screen.send("c")
        assert screen.wait_for("waiting for the end of a CUDA graph capture", 30)
        Path("asked").touch()
        assert screen.wait_for("1 cleanup", 30)
    ours = [line for line in calls() if "thread=other" in line]
    assert any("cudaGraphExecDestroy" in line or "cudaFree" in line for line in ours)
    assert not [line for line in ours if "capturing" in line]


def test_a_capture_does_not_begin_in_the_middle_of_a_cleanup(cuda):
    script = """
        import stormlog_probe
        order = []
        @stormlog_probe.on_cleanup
        def slow():
            order.append("cleaning"); time.sleep(1); order.append("cleaned")
        kept, graph = hold(70 * GIB), torch.cuda.CUDAGraph()
        until(lambda: order)
        with torch.cuda.graph(graph):
            order.append("capturing"); hold(1)
        print(*order[:3])
    """
    assert cuda.run(script, "--auto-cleanup").stdout == "cleaning cleaned capturing\n"


def test_tracing_leaves_imports_out_and_an_oom_keeps_its_snapshot(cuda):
    script = """
        import _tracemalloc as tracemalloc
        torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))])
        print(tracemalloc.is_tracing(), tracemalloc.get_traced_memory()[0] < 8 * MIB, flush=True)
        on_host = bytes(40 * MIB)
        on_card = hold(100 * MIB)
        hold(80 * GIB)
    """
    assert cuda.run(script, "--trace-allocations", status=1).stdout == "True True\n"
    (oom,) = cuda.findings("oom")
    held = [line for line in oom["evidence"] if " held by " in line]
    assert held[0].startswith("100 MiB") and held[1].startswith("40.0 MiB"), held
    assert "importlib" not in "".join(held)
    (snapshot,) = Path("oom").glob("*/*.pickle")
    (segment,) = pickle.loads(snapshot.read_bytes())["segments"]
    assert segment["total_size"] == 100 * MIB and segment["blocks"][0]["frames"]
    assert len(cuda.records("error")) == 1


def test_a_stopped_probe_leaves_pytorch_as_it_was_and_can_start_during_a_capture(cuda):
    script = """
        import stormlog_probe
        from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
        def wrapped(): return hasattr(torch.cuda.CUDAGraph.capture_begin, "__wrapped__"), len(hooks)
        print(wrapped()); stormlog_probe.stop(); print(wrapped())
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            kept = hold(70 * GIB)
            stormlog_probe.start(); print(wrapped())
            recorded("critical"); time.sleep(6)
        recorded("Performed standard")
    """
    done = cuda.run(script, "--auto-cleanup", "--critical", "85", cards=["--log", "calls"])
    assert done.stdout == "(True, 1)\n(False, 0)\n(True, 1)\n"
    assert "waiting for the end of a CUDA graph capture" in done.stderr
    assert not [line for line in calls() if "thread=other" in line and "capt" in line]
    assert cuda.cards()[0]["peak_allocated"] // MIB == 70 << 10
