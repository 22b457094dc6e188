"""Keeping the probe's errors from the job, and the job's errors from being lost in the probe."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from functools import partial

from .hints import Any, Callable

_DEBUG = os.environ.get("STORMLOG_PROBE_DEBUG") == "1"


def _debug(text: str) -> None:
    """Straight to the descriptor, past the job's `sys.stderr` and our hook on that."""
    if _DEBUG:
        try:
            os.write(2, f"stormlog_probe[{os.getpid()}]: {text}\n".encode("utf-8", "replace"))
        except OSError:
            return


def _quietly(call: Callable[..., Any], *args: Any) -> Any:
    """No error of the probe's own may reach the job."""
    try:
        return call(*args)
    except Exception as error:
        _pass_on_if_the_jobs(error)
        if _DEBUG:
            _debug(f"{type(error).__name__}{error.args!r:.500} in {_frames_of(error)}")
        return None


def _frames_of(error: Exception) -> str:
    frames, traceback = [], error.__traceback__
    while traceback is not None:
        frames.append(f"{traceback.tb_frame.f_code.co_name}:{traceback.tb_lineno}")
        traceback = traceback.tb_next
    return " > ".join(frames)


def _pass_on_if_the_jobs(error: Exception) -> None:
    """A signal handler of the job's, such as a timeout, can raise in the middle of the probe."""
    traceback = error.__traceback__
    if traceback is None or traceback.tb_next is None:
        return
    codes = {_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()}
    while traceback.tb_next is not None:
        caller, traceback = traceback.tb_frame, traceback.tb_next
        if traceback.tb_frame.f_code in codes or _was_handed(traceback.tb_frame, caller):
            raise error


def _code_of(handler: Any) -> Any:
    """What a function, a method, a `functools.partial` or a callable object runs first."""
    while isinstance(handler, partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_handed(frame: Any, caller: Any) -> bool:
    """A handler that has uninstalled itself is known by its argument, the interrupted frame."""
    groups = (value if type(value) is tuple else (value,) for value in frame.f_locals.values())
    return any(value is caller for group in groups for value in group)
