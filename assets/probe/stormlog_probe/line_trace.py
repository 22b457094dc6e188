"""Tracing the user's lines for a moment, to see at which of them a figure rises."""

from __future__ import annotations

import sys
from functools import partial
from time import monotonic, perf_counter, sleep

from .compiler import _hide_from_compiler
from .frames import (
    _is_users,
    _is_users_code_on_other_threads,
    _job_stacks,
    _shares_its_variables,
    _stack_of,
    _Variables,
)
from .hints import Any, Callable
from .imports import _loaded
from .main_thread import _MainThread, _Pauses
from .quietly import _quietly


def _may_trace() -> bool:
    # Inside a compiled function the traced line is wrong.
    if _loaded("torch._dynamo.convert_frame", "FRAME_COUNTER"):
        return False
    # Before 3.11 a tracer can undo another thread's write to a closure's variable.
    return sys.version_info >= (3, 11) or not _is_users_code_on_other_threads()


class _LineTrace:
    # The time that the job may spend inside the tracer.
    BUDGET = 0.2

    def __init__(
        self, measure: Callable[[Any, Any], int | None], seconds: float, rises: int
    ) -> None:
        """It ends after `seconds`, after so many `rises`, or when `measure` gives `None`."""
        self.measure, self.deadline, self.rises = measure, monotonic() + seconds, rises
        # By file, line and function.
        self.changes: dict[tuple[str, int, str], int] = {}
        self.line: tuple[str, int, str] | None = None
        self.last: int | None = None
        self.files: dict[str, bool] = {}
        self.spent = self.seconds = self.began = 0.0
        self.is_over = False

    def run(self, pauses: _Pauses, variables: _Variables, meanwhile: Callable[[], Any]) -> None:
        """On the census' thread."""
        if not _may_trace():
            return
        self.variables = variables
        _hide_from_compiler(_LineTrace.on_call, _LineTrace.on_line)
        # The job may be in a long call, and `meanwhile` must not wait for that.
        while not (self.began or self.is_over) and monotonic() < self.deadline and pauses.goes_on():
            pauses.once_stopped(partial(self.start, pauses.main))
            meanwhile()
        while not self.is_over and monotonic() < self.deadline + 0.5 and pauses.goes_on():
            meanwhile()
            sleep(0.01)
        self.is_over = True
        pauses.spent += self.spent
        pauses.once(self.forget_copies)

    def forget_copies(self) -> None:
        """Those of the job's variables, which Python makes for a tracer."""
        for frame in _job_stacks()[0] if self.began else ():
            if frame.f_trace == self.on_line:
                frame.f_trace = None
            self.variables.of(frame)

    def start(self, main: _MainThread) -> None:
        self.is_over = main.has_entered and not main.may_be_traced
        if main.may_be_traced:
            self.began = monotonic()
            for frame in filter(self.is_traced, _job_stacks()[0]):
                frame.f_trace = self.on_line
            main.then_trace(self.on_call)

    def stop(self, frame: Any) -> None:
        if sys.gettrace() == self.on_call:
            sys.settrace(None)
        for outer in _stack_of(frame):
            if outer.f_trace == self.on_line:
                outer.f_trace = None
        self.is_over = True

    def is_traced(self, frame: Any) -> bool:
        file = frame.f_code.co_filename
        if file not in self.files:
            self.files[file] = _is_users(file)
        return self.files[file] and not _shares_its_variables(frame.f_code)

    def on_call(self, frame: Any, event: str, argument: Any) -> Any:
        try:
            is_wanted = self.is_over or self.is_traced(frame)
            return self.on_line(frame, event, argument) if is_wanted else None
        except RecursionError:
            self.is_over = True
            return None

    def on_line(self, frame: Any, event: str, argument: Any) -> Any:
        began = perf_counter()
        try:
            if not self.is_over and _quietly(self.note, frame, event, argument):
                self.spent += perf_counter() - began
                return self.on_line
            self.stop(frame)
        except RecursionError:
            # The job is near its limit. The next call that has room removes the tracer.
            self.is_over = True
        return None

    def note(self, frame: Any, event: str, argument: Any) -> bool:
        value = self.measure(frame, argument if event == "return" else None)
        if value is None:
            return False
        if self.line and self.last is not None and value != self.last:
            self.changes[self.line] = self.changes.get(self.line, 0) + value - self.last
            self.rises -= value > self.last
        while event == "return" and frame is not None:
            frame = frame.f_back
            event = "line" if frame is None or self.is_traced(frame) else event
        self.line = frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        self.last, self.seconds = value, monotonic() - self.began
        return self.rises != 0 and self.spent < self.BUDGET and monotonic() < self.deadline
