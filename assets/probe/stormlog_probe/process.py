"""The process around the probe: its memory, its signals, and the probe's own threads."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from _thread import get_ident, start_new_thread

from .hints import Any, Callable, Json
from .quietly import _pass_on_if_the_jobs, _quietly

# Bound now, like the names above, since gevent and its like replace them later.
_set_signal_mask: Any = getattr(_signal, "pthread_sigmask", None)
_probe_threads: set[int] = set()


def _spawn(work: Callable[[], None]) -> None:
    """Starts a thread that `threading` neither counts nor joins, and that gets no signal."""

    def run() -> None:
        _probe_threads.add(get_ident())
        try:
            _quietly(work)
        finally:
            _probe_threads.discard(get_ident())

    allowed = _set_signal_mask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        start_new_thread(run, ())
    finally:
        _set_signal_mask(_signal.SIG_SETMASK, allowed)


def _on_probe_thread() -> bool:
    return get_ident() in _probe_threads


def _signal_mask() -> Any:
    return _set_signal_mask(_signal.SIG_BLOCK, ())


def _call_with_job_mask(fallback: Any, callback: Callable[..., Any], *args: Any) -> None:
    """Any process or thread that the job's callback starts inherits the mask."""
    mask = _main_thread_mask()
    blocked = _set_signal_mask(_signal.SIG_SETMASK, fallback if mask is None else mask)
    try:
        callback(*args)
    finally:
        _set_signal_mask(_signal.SIG_SETMASK, blocked)


def _main_thread_mask() -> set[int] | None:
    """The signals that the job's main thread blocks now."""
    try:
        with open("/proc/self/status", "rb") as file:
            bits = int(file.read().split(b"\nSigBlk:")[1].split()[0], 16)
    except (OSError, IndexError):
        return None
    return {number for number in _signal.valid_signals() if bits >> (number - 1) & 1}


def _may_handle_signals() -> bool:
    """True on the main thread of the main interpreter. No signal has the number 0."""
    try:
        _signal.signal(0, _signal.SIG_DFL)
    except ValueError as error:
        return "main thread" not in str(error)
    return True


def _count_mappings() -> Json:
    """Linux refuses a mapping past its limit with the same error as for a lack of memory."""
    with open("/proc/self/maps", "rb", buffering=0) as maps:
        count = sum(chunk.count(b"\n") for chunk in iter(lambda: maps.read(1 << 16), b""))
    with open("/proc/sys/vm/max_map_count", "rb", buffering=0) as limit:
        return {"mappings": count, "mapping_limit": int(limit.read(32))}


def _status_bytes(*fields: bytes) -> int:
    """The sum of these sizes in /proc/self/status. A kernel may lack some of them."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        text = file.read()
    parts = (text.partition(b"\n" + field + b":")[2] for field in fields)
    return sum(int(part.split(None, 1)[0]) for part in parts if part) << 10


def _resident() -> tuple[int, int] | None:
    """This process's resident bytes, and the anonymous part of them."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            resident, shared = map(int, file.read(128).split()[1:3])
    except OSError as error:
        _pass_on_if_the_jobs(error)
        return None
    page = os.sysconf("SC_PAGE_SIZE")
    return resident * page, (resident - shared) * page


def _origin() -> tuple[float, bool]:
    """The seconds since this program was started, be it in a parent, and whether this is a fork."""
    # Not every platform has it.
    from time import clock_gettime

    pid, forks = b"self", 0
    while True:
        with open(b"/proc/%s/stat" % pid, "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        # 0x40 is PF_FORKNOEXEC. A daemon's parent has gone.
        forks += bool(int(fields[6]) & 0x40)
        if not int(fields[6]) & 0x40 or int(fields[1]) <= 1:
            # 7 is CLOCK_BOOTTIME.
            return clock_gettime(7) - int(fields[19]) / os.sysconf("SC_CLK_TCK"), forks > 0
        pid = fields[1]
