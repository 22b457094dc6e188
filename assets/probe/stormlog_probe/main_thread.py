"""Pausing the job's main thread for a moment."""

from __future__ import annotations

import gc
import sys
from _thread import allocate_lock
from functools import partial
from time import monotonic, perf_counter, sleep

from .hints import Any, Callable, Iterator
from .quietly import _quietly


class _MainThread:
    """The job waits on a lock while a probe thread looks at its objects, so it frees none of them.

    It waits in a pending call that is made of built-in functions alone. No tracer or compiler sees
    that, and Python 3.11 can loop for ever if a pending call enters a function under a tracer.
    """

    # The job goes on after this, whatever has become of the probe's thread.
    LONGEST_PAUSE = 0.04
    # A main thread that takes longer to stop is inside a long call.
    LONGEST_WAIT = 0.25
    SLICE = REST = 0.015

    def __init__(self, ctypes: Any, arrivals: Any) -> None:
        pointer = ctypes.c_void_p
        prototype = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer)
        self.add_pending_call = prototype(("Py_AddPendingCall", ctypes.pythonapi))
        self.is_true = ctypes.cast(ctypes.pythonapi["PyObject_IsTrue"], pointer)
        self.gate, self.arrivals = allocate_lock(), arrivals
        # It has an entry from when a stop is requested until the main thread has left it.
        self.requested: list[bool] = []
        self.wants_step = self.has_entered = self.may_be_traced = self.was_untraced = False
        self.threshold: int | None = None
        # What the main thread calls as it goes on. `then_trace` changes it in place.
        self.then: Any = partial(int)
        hooks = zip(iter(sys.gettrace, ...), iter(sys.getprofile, ...))
        arrive = map(arrivals.put, hooks).__next__
        self.wait: Any = partial(self.gate.acquire, True, self.LONGEST_PAUSE)
        calls: Any = (arrive, self.wait, self.then, self.requested.clear)
        always_false = map(callable, zip(*(iter(call, ...) for call in calls)))
        # Unlike a ctypes callback, `PyObject_IsTrue` lets Ctrl-C pass.
        self.stop = type("Stop", (), {"__bool__": always_false.__next__})()

    def then_trace(self, tracer: Any) -> None:
        """During a pause, if `may_be_traced`."""
        self.was_untraced = False
        self.then.__setstate__((sys.settrace, (tracer,), {}, None))

    def at_step(self) -> None:
        """On the job's thread. Every step ends in the same state, so sizes compare best there."""
        if self.wants_step:
            self.wants_step = False
            self.arrivals.put(None)
            if self.wait():
                self.gate.release()

    def pause(self, step_within: float, wait: float) -> None:
        """Stops the job at its next step if that comes in time, and else wherever it is."""
        sleep(self.REST)
        # The main thread must have left the last stop, if it has come to it.
        deadline = monotonic() + wait
        while self.requested and self.has_entered and monotonic() < deadline:
            sleep(0.002)
        # A signal handler has raised in it, or still runs. With no tracer another stop is safe.
        if wait and self.has_entered and self.was_untraced:
            self.requested.clear()
        self.then.__setstate__((int, (), {}, None))
        while not self.arrivals.empty():
            self.arrivals.get()
        self.gate.acquire(False)
        self.wants_step, self.may_be_traced = step_within > 0, False
        if not (self.wants_step and self.has_arrived(step_within)):
            self.wants_step = False
            if not self.requested:
                self.requested.append(True)
                if self.add_pending_call(self.is_true, id(self.stop)):
                    self.requested.clear()
            self.has_entered = self.has_arrived(wait)
            self.was_untraced = self.may_be_traced
        # A collection on this thread would run the job's finalizers here, and take long.
        self.threshold = gc.get_threshold()[0]
        gc.set_threshold(0)

    def has_arrived(self, seconds: float) -> bool:
        try:
            hooks = self.arrivals.get(timeout=seconds)
        except Exception:
            return False
        # A debugger or a coverage tool keeps its place.
        self.may_be_traced = hooks is not None and all(hook is None for hook in hooks)
        return True

    def resume(self) -> None:
        threshold, self.threshold, self.wants_step = self.threshold, None, False
        if threshold and not gc.get_threshold()[0]:
            gc.set_threshold(threshold)
        if self.gate.locked():
            self.gate.release()


class _Pauses:
    """The pauses of one census, and the time that they have taken."""

    def __init__(self, main: _MainThread, goes_on: Callable[[], bool], step_seconds: float) -> None:
        self.main, self.goes_on, self.step_seconds = main, goes_on, step_seconds
        self.wait = main.LONGEST_WAIT
        self.spent = 0.0

    def each(self) -> Iterator[float]:
        """Gives the deadline of each slice. The job stands still until the next is asked for."""
        step_within = 3 * self.step_seconds + 1 if self.step_seconds else 0.0
        while self.goes_on():
            began = 0.0
            try:
                self.main.pause(step_within if self.wait else 0.0, self.wait)
                began = perf_counter()
                if self.goes_on():
                    yield began + self.main.SLICE
            finally:
                self.main.resume()
                self.spent += perf_counter() - began if began else 0.0
            step_within = 0.3 if 0 < self.step_seconds < 0.25 else 0.0

    def until(self, work: Callable[[float], bool]) -> bool:
        """Gives `work` slices until it says that it is done. False if the census was called off."""
        slices: Any = self.each()
        try:
            return any(map(work, slices))
        finally:
            slices.close()

    def once_stopped(self, work: Callable[[], Any]) -> None:
        """As `once`, but not at a step: only in its own stop can the main thread start a tracer."""
        step_seconds, self.step_seconds = self.step_seconds, 0.0
        self.once(work)
        self.step_seconds = step_seconds

    def once(self, work: Callable[[], Any]) -> Any:
        results: list[Any] = []

        def run(_: float) -> bool:
            results.append(_quietly(work))
            return True

        self.until(run)
        return results.pop() if results else None
