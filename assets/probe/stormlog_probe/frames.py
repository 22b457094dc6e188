"""The job's threads, their frames, and the variables in those."""

from __future__ import annotations

import sys
import threading

from .hints import Any, Callable
from .process import _probe_threads
from .sites import _is_library


def _is_users(file: str) -> bool:
    is_generated = file.startswith("<") and not file.startswith(("<ipython", "<stdin", "<python-"))
    return not _is_library(file) and (not is_generated or file == "<string>")


def _stack_of(frame: Any) -> list[Any]:
    """Outermost first. A forked worker's stack begins with its parent's, which is left out."""
    stack = []
    while frame is not None and not frame.f_code.co_filename.endswith("multiprocessing/process.py"):
        # The probe's own would be in a cycle with this list, and keep their callers alive.
        if frame.f_code.co_filename != __file__:
            stack.append(frame)
        frame = frame.f_back
    return stack[::-1]


def _job_stacks() -> list[list[Any]]:
    """The main thread's comes first."""
    frames, main = sys._current_frames(), threading.main_thread().ident
    threads = sorted(frames.keys() - _probe_threads, key=lambda thread: thread != main)
    stacks = [_stack_of(frames[thread]) for thread in threads]
    # It holds this very frame, and that cycle would keep the job's frames alive.
    frames.clear()
    return stacks


def _is_users_code_on_other_threads() -> bool:
    files = (frame.f_code.co_filename for stack in _job_stacks()[1:] for frame in stack)
    return any(map(_is_users, files))


def _user_lines() -> list[tuple[str, int]]:
    """Where the main thread is in the user's code, outermost first."""
    lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in _job_stacks()[0])
    return [(file, line) for file, line in lines if _is_users(file)]


def _is_importing() -> bool:
    """A job may itself run inside an import, so only one that its own code has begun counts."""
    for frame in reversed(_job_stacks()[0]):
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib") or _is_users(file):
            return not _is_users(file)
    return False


def _is_in_tracer() -> bool:
    """Whether the main thread is inside a call of the probe's tracer."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and not (
        frame.f_code.co_filename == __file__ and frame.f_code.co_name in ("on_call", "on_line")
    ):
        frame = frame.f_back
    return frame is not None


def _shares_its_variables(code: Any) -> bool:
    """Before 3.13, `locals()` and `vars()` give the job the very dict that reading would refill."""
    names = code.co_names
    if sys.version_info >= (3, 13) or "vars" not in names:
        return sys.version_info < (3, 13) and ("locals" in names or "f_locals" in names)
    # `vars(args)` is common and harmless. 116 loads a global, and the other three call it.
    steps = [step for step in zip(code.co_code[::2], code.co_code[1::2]) if step[0]]
    calls = (this for this, then in zip(steps, steps[1:]) if then in ((131, 0), (166, 0), (171, 0)))
    loaded = {number >> (sys.version_info >= (3, 11)) for kind, number in calls if kind == 116}
    return names.index("vars") in loaded or "locals" in names or "f_locals" in names


class _Variables:
    """Reads a frame's variables, and leaves no copy that would keep their values alive."""

    def __init__(self, ctypes: Any) -> None:
        self.forget_copy: Callable[[Any, int], None] | None = None
        if (3, 11) <= sys.version_info < (3, 13):
            # Or a tracer would make the copy again.
            prototype = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)
            self.forget_copy = prototype(("PyFrame_LocalsToFast", ctypes.pythonapi))

    def of(self, frame: Any) -> dict[str, Any]:
        code = frame.f_code
        # The variables of a module or a class are not in its frame. 1 is CO_OPTIMIZED.
        if not code.co_flags & 1 or code.co_filename == __file__:
            return {}
        if sys.version_info >= (3, 13):
            return dict(frame.f_locals)
        # Emptying the copy under a tracer would unbind the job's variables.
        if frame.f_trace or _is_in_tracer() or _shares_its_variables(code):
            return {}
        copy = frame.f_locals
        variables = dict(copy)
        if sys.getrefcount(copy) <= 3:
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copy.pop(name, None)
            if self.forget_copy:
                self.forget_copy(frame, 0)
        return variables
