"""The cheap figures whose growth asks for a census."""

from __future__ import annotations

import sys
from collections import deque
from time import monotonic, perf_counter

from .hints import Any
from .process import _status_bytes


def _host_in_use() -> int | None:
    """What this process has touched and cannot give back: anonymous, shared and swapped memory."""
    return _status_bytes(b"RssAnon", b"RssShmem", b"VmSwap") or None


class _Heap:
    """glibc's own figures. Other C libraries, and glibc before 2.33, have none."""

    # Python's small objects lie outside `malloc`, and only their number is known.
    USUAL_BLOCK = 56

    def __init__(self, ctypes: Any) -> None:
        names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
        fields = [(name, ctypes.c_size_t) for name in names.split()]
        self.info = getattr(ctypes.PyDLL(None), "mallinfo2", None)
        if self.info:
            self.info.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})

    def read(self) -> dict[str, int]:
        if not self.info:
            return {}
        info = self.info()
        small = self.USUAL_BLOCK * sys.getallocatedblocks()
        return {"heap": info.uordblks + info.hblkhd + small, "holes": info.fordblks}


class _Levels:
    """The lowest of the last few readings of `resident`, `heap`, `holes` and each device."""

    # Reading the heap walks its free lists, so it may take only this share of the time.
    HEAP_SHARE = 0.0002

    def __init__(self, heap: _Heap) -> None:
        self.heap = heap
        self.recent: dict[str, deque[tuple[int, float]]] = {}
        self.heap_due = 0.0

    def read(self, devices: dict[str, int], is_suspicious: bool) -> None:
        now, figures = monotonic(), dict(devices)
        resident = _host_in_use() if sys.platform == "linux" else None
        if resident:
            figures["resident"] = resident
        if is_suspicious or now >= self.heap_due:
            began = perf_counter()
            figures.update(self.heap.read())
            self.heap_due = now + (perf_counter() - began) / self.HEAP_SHARE
        for name, value in figures.items():
            self.recent.setdefault(name, deque(maxlen=3)).append((value, now))

    def floors(self) -> dict[str, tuple[int, float]]:
        """Each with the time at which it was read."""
        return {name: min(readings) for name, readings in list(self.recent.items())}

    def latest(self, name: str) -> int | None:
        readings = self.recent.get(name)
        return readings[-1][0] if readings else None
