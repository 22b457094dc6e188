"""What watching costs, beside nvitop on the same eight simulated H100s, and how fast it answers."""

from __future__ import annotations

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import ROOT, TOOLS, Bench, Row
from termlab import Terminal, cost

SIZE = (160, 48)
SECONDS = 20
STARTS = 9
# A card's memory as each program writes it: the first one, and all eight.
OURS_READY, NVITOP_READY = r"\d\.\d GiB", r"iB / 79\.65GiB"
OURS_WHOLE, NVITOP_WHOLE = r"cuda:7 .*GiB", rf"(?s)({NVITOP_READY}.*?){{8}}"
CROWD = """
import os, sys, threading
for _ in range(1000):
    if os.fork() == 0:
        os.execvp("cat", ["cat"])
threading.stack_size(1 << 17)
for _ in range(1000):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def child(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    """A process that ends when its standard input is closed."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


@contextmanager
def cards(bench: Bench) -> Iterator[dict[str, str]]:
    simulator, library = TOOLS / "nvml-sim", bench.scratch / "nvml-sim"
    subprocess.run(["sh", str(simulator / "build.sh"), str(library)], check=True)
    with ExitStack() as stack:
        ranks = [stack.enter_context(child("cat")) for _ in range(8)]
        yield {
            **bench.env,
            "LD_LIBRARY_PATH": str(library),
            "NVML_SIM_FILE": str(simulator / "scenarios" / "h100x8.txt"),
            "NVML_SIM_PIDS": ",".join(str(rank.pid) for rank in ranks),
        }


def start_ms(command: Sequence[str], pattern: str, env: dict[str, str]) -> float:
    starts = []
    for _ in range(STARTS):
        with Terminal(command, SIZE, env) as terminal:
            shown = terminal.wait_for(pattern, 60)
            assert shown is not None, terminal.text()
            starts.append((shown - terminal.started) * 1000)
    return statistics.median(starts)


def sent_ms(command: Sequence[str], env: dict[str, str]) -> float:
    """The same without the emulator's own time: until the bytes of a size have arrived."""
    starts = []
    for _ in range(STARTS):
        with Terminal(command, SIZE, env) as terminal:
            received = b""
            while b"GiB" not in received:
                assert select.select([terminal._fd], [], [], 60)[0], received
                received += os.read(terminal._fd, 1 << 16)
            starts.append((time.monotonic() - terminal.started) * 1000)
    return statistics.median(starts)


def watch(command: Sequence[str], ready: str, whole: str, env: dict[str, str]) -> dict[str, float]:
    """One steady run, with the median of several starts."""
    starts = {"first": start_ms(command, ready, env), "whole": start_ms(command, whole, env)}
    starts["sent"] = sent_ms(command, env)
    with Terminal(command, SIZE, env) as terminal:
        return {**cost(terminal, ready, SECONDS), **starts}


def beside_nvitop(bench: Bench, env: dict[str, str], where: str) -> Iterator[Row]:
    ours = watch([str(bench.binary)], OURS_READY, OURS_WHOLE, env)
    nvitop = str(Path(sys.executable).with_name("nvitop"))
    peer = watch([nvitop, "--interval", "0.5"], NVITOP_READY, NVITOP_WHOLE, env)
    for what, key, unit, part in [
        ("CPU, share of a core", "cpu_percent", "{:.2f} %", 12),
        ("First figures", "first", "{:.0f} ms", 10),
        ("The same, until their bytes arrive", "sent", "{:.0f} ms", 10),
        ("All eight cards' figures", "whole", "{:.0f} ms", 5),
    ]:
        times = peer[key] / ours[key]
        figures = f"{unit.format(ours[key])} (1/{times:.1f})", f"nvitop {unit.format(peer[key])}"
        yield Row(f"{what}, {where}", *figures, f"1/{part} of nvitop", times >= part)
    figures = f"{ours['peak_mib']:.1f} MiB", f"nvitop {peer['peak_mib']:.1f} MiB"
    yield Row(f"Peak memory with the program's own pages, {where}", *figures)
    sent, peer_sent = ours["bytes_per_s"] / 1000, peer["bytes_per_s"] / 1000
    figures = f"{sent:.1f} kB/s", f"nvitop {peer_sent:.1f} kB/s"
    yield Row(f"Sent to the terminal, {where}", *figures, "under 2.5 kB/s", sent < 2.5)


def frames_per_tick(bench: Bench, env: dict[str, str]) -> Row:
    with Terminal([str(bench.binary)], SIZE, env) as terminal:
        terminal.wait_for(OURS_READY)
        terminal.pump(3)
        frames, ticks, end = 0, 20, time.monotonic() + 10
        while (left := end - time.monotonic()) > 0:
            if select.select([terminal._fd], [], [], left)[0]:
                # One frame can arrive in several pieces.
                frames += 1
                terminal.pump(0.03)
    return Row("Frames for each tick", f"{frames / ticks:.2f}", "", "1", abs(frames - ticks) <= 1)


def with_full_ring(bench: Bench, env: dict[str, str]) -> Row:
    """Sampling 50 times as fast gives the events and the history of ten minutes in 12 s."""
    with Terminal([str(bench.binary), "--interval", "0.01"], SIZE, env) as terminal:
        terminal.pump(12)
        status = Path(f"/proc/{terminal.pid}/status").read_text()
    mib = int(status.split("RssAnon:")[1].split()[0]) / 1024
    what = "Anonymous memory with ten minutes' samples, and the event ring full"
    return Row(what, f"{mib:.1f} MiB", "", "under 5 MiB", mib < 5)


def answer_ms(terminal: Terminal, began: float, pattern: str) -> float:
    """The time until the last byte of a frame that shows `pattern`, without emulating it."""
    received, arrived = b"", began
    while select.select([terminal._fd], [], [], 0.06 if received else 5)[0]:
        received += os.read(terminal._fd, 1 << 16)
        arrived = time.monotonic()
    terminal._stream.feed(received)
    assert pattern in terminal.text(), terminal.text()
    return (arrived - began) * 1000


def following(bench: Bench) -> Iterator[Row]:
    lines = (ROOT / "tests/corpus/jsonl/cuda-phases.jsonl").read_text().splitlines()
    record = next(r for r in map(json.loads, lines) if r["event_type"] == "sample")
    path = bench.scratch / "followed" / "run.jsonl"
    path.parent.mkdir(exist_ok=True)

    def append(mib: int) -> float:
        record.update(allocator_allocated_bytes=mib << 20, timestamp_ns=time.time_ns())
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        return time.monotonic()

    path.write_text("")
    append(100)
    with Terminal([str(bench.binary), "--follow", str(path)], SIZE, bench.env) as terminal:
        terminal.wait_for("100 MiB")
        terminal.pump(1)
        appended = []
        for mib in range(101, 131):
            appended.append(answer_ms(terminal, append(mib), f"{mib} MiB"))
            terminal.pump(0.1)
        quiet = cost(terminal, "130 MiB", SECONDS)["cpu_percent"]
        keys = []
        for key, shown in [("4", "newest first"), ("1", "Whole run")] * 15:
            terminal.pump(0.05)
            terminal.send(key)
            keys.append(answer_ms(terminal, time.monotonic(), shown))
    for what, times, most in [
        ("Appended line on screen", appended, 50),
        ("Key answered", keys, 16),
    ]:
        figures = f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"
        yield Row(what, figures, "", f"{most} ms", max(times) <= most)
    yield Row("CPU on a quiet file", f"{quiet:.3f} %", "", "under 0.1 %", quiet < 0.1)


def history(bench: Bench) -> Iterator[Row]:
    for run in map(json.loads, bench.internal("frames").splitlines()):
        figures = f"{run['frame_ms']:.2f} ms; history {run['history_mib']} MiB"
        met = run["frame_ms"] < 5 and run["history_mib"] <= 128
        what = f"Frame at the costliest zoom, {run['hours']} h of 8 ranks"
        yield Row(what, figures, "", "under 5 ms; 128 MiB", met)


def write_hour(sink: Path, hour: int) -> None:
    """One more segment of eight ranks at two samples a second; the oldest is pruned."""
    line = (
        '{{"schema_version":4,"session_id":"s{0}","timestamp_ns":{1},"event_type":"sample",'
        '"host":"node","rank":{0},"world_size":8,"device_id":{0},"sampling_interval_ms":500,'
        '"allocator_allocated_bytes":{2},"device_total_bytes":85899345920,"metadata":{{}}}}\n'
    )
    with (sink / f"segment-{hour + 1:06}.jsonl").open("w") as segment:
        for tick in range(hour * 7200, (hour + 1) * 7200):
            # The last sample of each hour is a size of its own, to look for on the screen.
            mib = 30_000 + tick % 24 * 800 if (tick + 1) % 7200 else 200 + hour
            stamp = 1_790_000_000 * 10**9 + tick * 500_000_000
            segment.writelines(line.format(rank, stamp, mib << 20) for rank in range(8))
    (sink / f"segment-{hour - 1:06}.jsonl").unlink(missing_ok=True)


def a_week(bench: Bench) -> Row:
    """The real dashboard on a sink that rolls over and is pruned, through 168 simulated hours."""
    days = []
    with tempfile.TemporaryDirectory(dir=bench.scratch) as sink:
        command = [str(bench.binary), "--follow", sink]
        with Terminal(command, (80, 24), bench.env) as terminal:
            for hour in range(168):
                write_hour(Path(sink), hour)
                assert terminal.wait_for(f" {200 + hour} MiB", 60), terminal.text()
                if hour + 1 in (72, 120, 168):
                    held = (os.listdir(f"/proc/{terminal.pid}/{kind}") for kind in ("task", "fd"))
                    days.append((round(terminal.peak_mib()), *map(len, held)))
    mib, threads, files = zip(*days)
    figures = "{}, {}, {} MiB; {}, {}, {} threads; {}, {}, {} descriptors"
    level = mib[2] <= mib[1] * 1.1 and threads[2] <= threads[0] + 2 and files[2] <= files[0] + 2
    what = "Following 8 ranks, after 3, 5 and 7 simulated days"
    return Row(what, figures.format(*mib, *threads, *files), "", "level off", level)


def measure(bench: Bench) -> Iterator[Row]:
    with cards(bench) as env:
        yield from beside_nvitop(bench, env, "8 GPUs")
        yield frames_per_tick(bench, env)
        yield with_full_ring(bench, env)
        with child(sys.executable, "-c", CROWD) as crowd:
            assert crowd.stdout is not None
            crowd.stdout.readline()
            yield from beside_nvitop(bench, env, "with 2,000 more processes and threads")
    yield from following(bench)
    yield from history(bench)
    yield a_week(bench)
