"""A large job followed from a folder of sinks, on a real pseudo-terminal: CPU, memory and keys."""

from __future__ import annotations

import json
import multiprocessing
import os
import re
import select
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT, Bench, Row
from termlab import Terminal

INTERVAL = 0.5
# Ranks do not write in step, so each interval's writes are spread over this many moments.
SLICES = 32
# Ranks, and the seconds of history that their sinks hold at the start.
SIZES = [(128, 600), (1024, 120), (8192, 10)]
MEASURED_SECONDS = 12
GIB = 1 << 30


class Job:
    """Writes records of the Python package's full size, at the cost of one format and one write."""

    def __init__(self, folder: Path, ranks: int) -> None:
        lines = (ROOT / "tests/corpus/jsonl/cuda-phases.jsonl").read_text().splitlines()
        real = next(each for each in map(json.loads, lines) if each["event_type"] == "sample")
        changing = ["allocator_active_bytes", "allocator_allocated_bytes", "timestamp_ns"]
        real |= {"job_id": "bench", "world_size": ranks, "sampling_interval_ms": 500}
        real |= {"allocator_reserved_bytes": 60 * GIB, "device_used_bytes": 60 * GIB}
        real |= {"device_free_bytes": 20 * GIB, "device_total_bytes": 80 * GIB}
        real |= dict.fromkeys(changing, "%d")
        self.files, self.templates = [], []
        for rank in range(ranks):
            own = {"rank": rank, "local_rank": rank % 8, "device_id": rank % 8, "pid": 4000 + rank}
            own_text = {"host": f"node-{rank // 8:04}", "session_id": f"{rank:036}"}
            line = json.dumps(real | own | own_text, sort_keys=True).replace('"%d"', "%d")
            self.templates.append(line.encode() + b"\n")
            (folder / str(rank)).mkdir(parents=True)
            self.files.append(str(folder / str(rank) / "segment-000001.jsonl"))

    def write(self, rank: int, moments: list[float]) -> None:
        sizes = [40 * GIB + (int(at * 2) * 7919 + rank) % 97 * (100 << 20) for at in moments]
        lines = [self.templates[rank] % (size, size, at * 1e9) for size, at in zip(sizes, moments)]
        file = os.open(self.files[rank], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        os.write(file, b"".join(lines))
        os.close(file)

    def write_history(self, seconds: int) -> None:
        now = time.time()
        for rank in range(len(self.files)):
            self.write(rank, [now - back * INTERVAL for back in range(seconds * 2, 0, -1)])

    def go_on(self, parent: int) -> None:
        began, turn = time.monotonic(), 0
        while os.getppid() == parent:
            for rank in range(turn % SLICES, len(self.files), SLICES):
                self.write(rank, [time.time()])
            turn += 1
            time.sleep(max(0, began + turn * INTERVAL / SLICES - time.monotonic()))


class Timed(Terminal):
    def answer_ms(self, key: str, pattern: str, shown: bool) -> float:
        """The time until `pattern` comes or goes. The screen is emulated afterwards, being slow."""
        self.pump(0.11)
        blocks, began = [], time.monotonic()
        self.send(key)
        while time.monotonic() - began < 10:
            pause = time.monotonic() + 0.1
            while select.select([self._fd], [], [], max(0, pause - time.monotonic()))[0]:
                blocks.append((os.read(self._fd, 1 << 16), time.monotonic()))
            arrived = None
            for block, at in blocks:
                self._stream.feed(block)
                if arrived is None and bool(re.search(pattern, self.text())) == shown:
                    arrived = at
            if arrived is not None:
                return (arrived - began) * 1000
            blocks.clear()
        raise SystemExit(f"{key!r} had no effect:\n{self.text()}")


def watch(bench: Bench, folder: Path, ranks: int) -> tuple[float, float, list[float]]:
    terminal = Timed([str(bench.binary), "--follow", str(folder)], (160, 48), bench.env)
    with terminal:
        terminal.wait_for("GiB", 60)
        terminal.send("2")
        if terminal.wait_for(f"of ({ranks}|{ranks:,}) ", 60) is None:
            raise SystemExit(f"not all {ranks} ranks were loaded:\n{terminal.text()}")
        terminal.pump(5)
        before = terminal.cpu_seconds()
        terminal.pump(MEASURED_SECONDS)
        cpu = (terminal.cpu_seconds() - before) / MEASURED_SECONDS * 100
        presses = [("?", True), ("?", False)] * 10
        keys = [terminal.answer_ms(key, "working set", shown) for key, shown in presses]
        return cpu, terminal.peak_mib(), keys


def measure(bench: Bench) -> Iterator[Row]:
    # What was just written is read from memory either way, and a disk is slow to delete it.
    memory_disk = Path("/dev/shm")
    roomy = memory_disk.is_dir() and shutil.disk_usage(memory_disk).free > 2 * GIB
    for ranks, history in SIZES:
        folder = Path(
            tempfile.mkdtemp(prefix="fleet-", dir=memory_disk if roomy else bench.scratch)
        )
        job = Job(folder, ranks)
        job.write_history(history)
        writer = multiprocessing.Process(target=job.go_on, args=(os.getpid(),))
        writer.start()
        try:
            cpu, memory, keys = watch(bench, folder, ranks)
        finally:
            writer.kill()
            writer.join()
            shutil.rmtree(folder)
        typical = statistics.median(keys)
        for what, ours, target, met in [
            ("CPU", f"{cpu:.1f} % of a core", "under 10 %", cpu < 10),
            (
                f"peak memory, opened on {history} s",
                f"{memory:.0f} MiB",
                "under 200 MiB",
                memory < 200,
            ),
            (
                "key to screen",
                f"{typical:.1f} ms (worst {max(keys):.0f})",
                "within 16 ms",
                typical <= 16,
            ),
        ]:
            name = f"{ranks:,} ranks at 2 samples/s: {what}"
            yield Row(name, ours, "", target, met) if ranks == 1024 else Row(name, ours)
