"""The jobs of cases.sh: guest_jobs.py FUNCTION [NUMBER...]. Sizes are in MiB, times in seconds."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import itertools
import json
import mmap
import os
import signal
import sys
import time
from typing import Callable, ContextManager

MIB = 1 << 20
CLONE_NEWNS, CLONE_NEWCGROUP = 0x20000, 0x2000000
held: list[object] = []


def phase(name: str) -> ContextManager[object]:
    """The probe's phase. A job that is watched with --pid has no probe."""
    try:
        marked: ContextManager[object] = importlib.import_module("stormlog_probe").phase(name)
    except ImportError:
        return contextlib.nullcontext()
    return marked


def note(name: str, value: object) -> None:
    with open(name, "w") as file:
        print(value, file=file)


def take(size: int) -> None:
    held.append(b"x" * (size * MIB))


def fork(work: Callable[[], object]) -> int:
    pid = os.fork()
    if pid == 0:
        work()
        os._exit(0)
    return pid


def wait_to_be_measured() -> None:
    note("waiting", True)
    while not os.path.exists("measured"):
        time.sleep(0.2)


def grow(step: int, pause: float) -> None:
    while True:
        take(step)
        time.sleep(pause)


def leak(step: int, pause: float) -> None:
    with phase("train"):
        grow(step, pause)


def hold(size: int) -> None:
    with phase("train"):
        for _ in range(size // 16):
            take(16)
            time.sleep(0.1)
        time.sleep(15)
        wait_to_be_measured()


def burst(size: int) -> None:
    with phase("train"):
        take(20)
        time.sleep(3)
    with phase("checkpoint"):
        take(size)


def spike_together(processes: int, size: int) -> None:
    """Several processes each take memory at the same moment, and free it at once."""
    (full, tell_full), (release, tell_release) = os.pipe(), os.pipe()

    def spike() -> None:
        time.sleep(2.1)
        take(size)
        os.write(tell_full, b".")
        os.read(release, 1)
        held.clear()
        time.sleep(2)

    pids = [fork(spike) for _ in range(processes)]
    for _ in pids:
        os.read(full, 1)
    os.write(tell_release, b"." * processes)
    for pid in pids:
        os.waitpid(pid, 0)


def run_worker(work: Callable[[], object]) -> str:
    """Gives what PyTorch's DataLoader says of the worker's death."""
    take(30)
    time.sleep(1)
    pid = fork(work)
    note("worker", pid)
    number = os.WTERMSIG(os.waitpid(pid, 0)[1])
    message = f"DataLoader worker (pid {pid}) is killed by signal: {signal.strsignal(number)}."
    if number == signal.SIGBUS:
        message += (
            " It is possible that dataloader's workers are out of shared memory."
            " Please try to raise your shared memory limit."
        )
    return message


def lose_worker(delay: float) -> None:
    with phase("train"):
        message = run_worker(lambda: grow(16, 0.3))
        # The main process is busy with a step before it notices.
        time.sleep(delay)
        raise RuntimeError(message)


def outlive_worker() -> None:
    with phase("train"):
        run_worker(lambda: grow(16, 0.3))
        time.sleep(12)


def map_shm(step: int, unlink: int) -> None:
    for index in itertools.count():
        path = f"/dev/shm/torch_{index}"
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR)
        os.ftruncate(descriptor, step * MIB)
        if unlink:  # As PyTorch's file_descriptor strategy does.
            os.unlink(path)
        shared = mmap.mmap(descriptor, step * MIB)
        held.append(shared)
        shared.write(b"x" * (step * MIB))
        time.sleep(0.4)


def worker_fills_shm() -> None:
    with phase("train"):
        raise RuntimeError(run_worker(lambda: map_shm(8, unlink=True)))


def fill_shm(step: int, unlink: int) -> None:
    with phase("train"):
        time.sleep(1)
        map_shm(step, unlink)


def read_a_data_set() -> None:
    """Fills the cgroup with page cache, and reads it twice so that some becomes active."""
    take(40)
    with open("/disk/data", "wb") as file:
        for _ in range(300):
            file.write(b"y" * MIB)
        os.fsync(file.fileno())
    for _ in range(2):
        with open("/disk/data", "rb") as data:
            while data.read(MIB):
                pass
    time.sleep(2)
    wait_to_be_measured()
    os.unlink("/disk/data")


def map_a_file(size: int) -> None:
    """Maps and reads a file for a moment, which raises the high-water marks and takes no memory."""
    with open("/disk/data", "w+b") as file:
        file.truncate(size * MIB)
        for delay in (2.1, 2):
            time.sleep(delay)
            with mmap.mmap(file.fileno(), size * MIB, prot=mmap.PROT_READ) as pages:
                assert not any(pages[:: mmap.PAGESIZE])
            size += 20
            file.truncate(size * MIB)
    os.unlink("/disk/data")


def fill_a_tmpfs() -> None:
    take(40)  # Enough for the kernel to kill the job, and not the recorder.
    with open("/tmp/scratch/data", "wb", buffering=0) as file:
        while True:
            file.write(b"y" * (8 * MIB))
            time.sleep(0.3)


def kill_itself(delay: float) -> None:
    take(30)
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGKILL)


def start_helpers(count: int) -> None:
    """A healthy job, whose children come and go by themselves."""

    def helper() -> None:
        take(10)
        time.sleep(2)

    take(20)
    for _ in range(count):
        assert os.waitpid(fork(helper), 0)[1] == 0


def in_a_cgroup_namespace(command: list[str]) -> None:
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWCGROUP) == 0
    remount = "umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup"
    assert os.system(f"mount --make-rprivate / && {remount}") == 0
    os.execvp(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == "in_a_cgroup_namespace":
        in_a_cgroup_namespace(sys.argv[2:])
    note("pid", os.getpid())
    globals()[sys.argv[1]](*map(json.loads, sys.argv[2:]))
