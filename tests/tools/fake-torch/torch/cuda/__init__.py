"""`FAKE_UUIDS` names the devices, separated by commas."""

from __future__ import annotations

import os
import sys
from types import SimpleNamespace
from typing import Any, Callable

from .. import _C
from . import memory

GIB = 1 << 30
TOTAL = 80 * GIB
_initialized = False
_queued: list[Callable[[], None]] = []
_devices = [SimpleNamespace(allocated=0, reserved=0, peak=0, ooms=0) for _ in range(2)]


class OutOfMemoryError(RuntimeError):
    __module__ = "torch"


def initialise() -> None:
    global _initialized
    _initialized = True
    while _queued:
        _queued.pop()()


def _lazy_call(call: Callable[[], None]) -> None:
    _queued.append(call)
    if _initialized:
        initialise()


def hold(index: int, gib: int, cached: int = 0) -> None:
    """Makes the device's live tensors this large, or fails as the allocator does."""
    initialise()
    _C.with_context.add(index)
    device = _devices[index]
    more = gib * GIB - device.allocated
    if gib * GIB > TOTAL:
        device.ooms += 1
        free = TOTAL - device.reserved
        for observer in _C.observers:
            observer(index, more, TOTAL, free)
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {more / GIB:.2f} GiB. GPU {index} has a total "
            f"capacity of 80.00 GiB of which {free / GIB:.2f} GiB is free."
        )
    caller = sys._getframe(1)
    frame = {"filename": caller.f_code.co_filename, "line": caller.f_lineno, "name": "main"}
    frames = [frame] if memory.recording else []
    memory.blocks.append({"size": max(more, 0), "state": "active_allocated", "frames": frames})
    now = {"allocated": gib * GIB, "reserved": (gib + cached) * GIB}
    vars(device).update(now, peak=max(device.peak, gib * GIB))


def spike(index: int, gib: int) -> None:
    """A peak that no sample sees. One below the record stands for the job's own reset."""
    _devices[index].peak = gib * GIB


def is_initialized() -> bool:
    return _initialized


def device_count() -> int:
    return len(_devices)


def get_device_properties(index: int) -> Any:
    uuid = os.environ.get("FAKE_UUIDS", "a,b").split(",")[index]
    return SimpleNamespace(name="Stand-in", total_memory=TOTAL, uuid=uuid)


def memory_stats_as_nested_dict(index: int) -> dict[str, Any]:
    device = dict(vars(_devices[index]))
    return {
        "allocated_bytes": {"all": {"current": device["allocated"], "peak": device["peak"]}},
        "reserved_bytes": {"all": {"current": device["reserved"], "peak": device["peak"]}},
        "num_ooms": device["ooms"],
    }


def set_device(index: int) -> None:
    pass


def empty_cache() -> None:
    for device in _devices:
        device.reserved = device.allocated


def ipc_collect() -> None:
    pass
