"""`--trace-allocations` on the host: tracemalloc, kept off while a large library is imported."""

from __future__ import annotations

import sys
from _weakref import ref

from .hints import Any, Json
from .imports import _loaded
from .process import _probe_threads
from .sites import _is_library, _largest_sites


class _HostTracing:
    FRAMES = 4
    # An import that brings in this many modules is large.
    MANY_MODULES = 20
    # Stopping forgets every trace, so with more than this traced, tracing goes on.
    WORTH_KEEPING = 16 << 20

    def __init__(self) -> None:
        # The public module would load pickle, which binds itself to other modules for good.
        import _tracemalloc

        self.tracer = _tracemalloc
        # A weak reference to the lock of the outermost import, which lives as long as that runs.
        self.importing: Any = None
        self.modules = 0
        self.paused = False
        self.is_ours = not self.tracer.is_tracing()
        self.tracer.start(self.FRAMES)

    def stop(self) -> None:
        self.paused = False
        if self.is_ours:
            self.tracer.stop()

    def note_import(self, name: str) -> None:
        if name == "tracemalloc" and _is_imported_by_own_code():
            # From now on the traces are the job's too.
            self.end_import()
            self.is_ours = False
        if self.importing is None or _is_imported_by_own_code():
            lock = _loaded("_frozen_importlib", "_module_locks").get(name)
            if lock is not None:
                self.end_import()
                self.importing = ref(lock(), self.end_import)
            return
        self.modules += 1
        if self.modules == self.MANY_MODULES and self.may_pause():
            self.paused = True
            self.tracer.stop()

    def may_pause(self) -> bool:
        # Before Python 3.13, stopping can crash another thread that is allocating.
        is_alone = len(sys._current_frames().keys() - _probe_threads) == 1
        return self.is_ours and is_alone and self.tracer.get_traced_memory()[0] < self.WORTH_KEEPING

    def end_import(self, _: object = None) -> None:
        self.importing, self.modules = None, 0
        if self.paused:
            self.paused = False
            self.tracer.start(self.FRAMES)

    def sites(self) -> list[Json]:
        totals: dict[Any, int] = {}
        # The public snapshot builds several objects for each of a million traces.
        for trace in self.tracer._get_traces():
            totals[trace[2]] = totals.get(trace[2], 0) + trace[1]
        return _largest_sites(
            (size, ((file, line, "host memory") for file, line in frames))
            for frames, size in totals.items()
            if not _was_made_by_import_or_probe(frames)
        )


def _is_imported_by_own_code() -> bool:
    frame: Any = sys._getframe()
    while frame and (
        frame.f_code.co_filename == __file__ or _is_importlib(frame.f_code.co_filename)
    ):
        frame = frame.f_back
    return frame is not None and not _is_library(frame.f_code.co_filename)


def _is_importlib(file: str) -> bool:
    return file.startswith("<frozen importlib")


def _was_made_by_import_or_probe(frames: Any) -> bool:
    for file, _ in frames:
        if _is_importlib(file) or file == __file__:
            return True
        if not _is_library(file):
            break
    return False
