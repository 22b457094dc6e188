"""Starts stormlog-tui's probe in a job that is already running. `inspect` adds the last line.

It runs on a thread of its own, beside the job.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from _frozen_importlib import BuiltinImporter, module_from_spec
from _frozen_importlib_external import PathFinder
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE, SHARED = "_stormlog_probe_inspecting", "_stormlog_probe_shared"
# The compiler's flag for `from __future__ import annotations`.
LAZY_ANNOTATIONS = 0x1000000


def begin(folder: str, interval: float, wants_census: bool) -> None:
    if type(_thread.start_new_thread).__name__ != "builtin_function_or_method":
        why = "gevent or eventlet has replaced its threads; start it under `stormlog-tui run`"
        return tell(folder, why)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        probe = vars(sys.modules.get(SHARED) or load(folder))["probe"]
        if not hasattr(probe, "inspect"):
            tell(folder, "it has the probe of an earlier stormlog-tui, which cannot be joined")
        elif not probe.inspect(f"{folder}/probe", interval, wants_census, mask):
            tell(folder, "its probe reports to another recorder; open that run with `attach`")
    except Exception as error:
        tell(folder, f"the probe cannot start: {error!r}")


def tell(folder: str, why_not: str) -> None:
    try:
        with open(f"{folder}/{os.getpid()}.refused", "wb") as file:
            file.write(why_not.encode("utf-8", "replace"))
    except OSError:
        return


def lock_against_forks() -> "Any":
    """A fork would inherit our imports half done, with their locks held, and our open files."""
    lock = _thread.allocate_lock()

    def release() -> None:
        if lock.locked():
            lock.release()

    os.register_at_fork(
        before=lambda: lock.acquire(timeout=2), after_in_parent=release, after_in_child=release
    )
    return lock


def load(folder: str) -> "Any":
    """Compiling holds the GIL, so it is done in pieces."""
    module, file = type(sys)(MODULE), f"{folder}/stormlog_probe.py"
    module.__file__ = file
    lock = lock_against_forks()
    with lock, open(file, "rb") as source:
        if os.fstat(source.fileno()).st_uid != os.geteuid():
            raise PermissionError(file)
        pieces = source.read().split(b"\n\n\n")
    began = monotonic()
    for piece in pieces:
        with lock:
            exec(compile(piece, file, "exec", LAZY_ANNOTATIONS), vars(module))
        # Not after each, since a busy job can be slow to give the GIL back.
        if monotonic() > began + 0.003:
            sleep(0.0002)
            began = monotonic()
    shared = type(sys)(SHARED)
    with lock:
        probe = vars(shared)["probe"] = module._Probe(standard_module)
    probe.changing = lock
    sys.modules.setdefault(MODULE, module)
    return sys.modules.setdefault(SHARED, shared)


def standard_module(name: str) -> "Any":
    """An extension module of Python's own, even if the project has a file of that name."""
    folders = [entry for entry in sys.path if str(entry).endswith("lib-dynload")]
    spec = BuiltinImporter.find_spec(name) or PathFinder.find_spec(name, folders)
    loaded = sys.modules.get(name)
    if spec is None or getattr(getattr(loaded, "__spec__", None), "origin", "") == spec.origin:
        return __import__(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)  # type: ignore[union-attr]
    # Some extension modules enter themselves.
    if sys.modules.get(name) is module:
        del sys.modules[name]
        sys.modules.update({name: loaded} if loaded else {})
    return module
