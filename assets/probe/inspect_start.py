"""Starts stormlog-tui's probe in a job that is already running. `inspect` adds the last line.

The job's main thread runs this between two of its own instructions, so all that takes time is left
to another thread.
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
    try:
        why_not = refusal()
        if why_not:
            return tell(folder, why_not)
        # It takes the thread that first imports it for the main one.
        __import__("threading")
        allowed = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            _thread.start_new_thread(start, (folder, interval, wants_census, allowed))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, allowed)
    except (RuntimeError, MemoryError, ImportError) as error:
        tell(folder, f"the probe cannot start: {error!r}")


def refusal() -> str:
    if type(_thread.start_new_thread) is not type(len):
        return "gevent or eventlet has replaced its threads; start it under `stormlog-tui run`"
    try:
        _signal.signal(0, _signal.SIG_DFL)
    except ValueError as error:
        if "main thread" in str(error):
            return "its main thread is in a subinterpreter; start it under `stormlog-tui run`"
    return ""


def tell(folder: str, why_not: str) -> None:
    try:
        with open(f"{folder}/{os.getpid()}.refused", "wb") as file:
            file.write(why_not.encode("utf-8", "replace"))
    except OSError:
        return


def start(folder: str, interval: float, wants_census: bool, mask: "set[int]") -> None:
    try:
        probe = vars(sys.modules.get(SHARED) or load(folder))["probe"]
        if not hasattr(probe, "inspect"):
            tell(folder, "it has the probe of an earlier stormlog-tui, which cannot be joined")
        elif not probe.inspect(f"{folder}/probe", interval, wants_census, mask):
            tell(folder, "its probe reports to another recorder; open that run with `attach`")
    except Exception as error:
        tell(folder, f"the probe cannot start: {error!r}")


def load(folder: str) -> "Any":
    """Compiling holds the GIL, so it is done in pieces."""
    module, file = type(sys)(MODULE), f"{folder}/stormlog_probe.py"
    module.__file__ = file
    with open(file, "rb") as source:
        if os.fstat(source.fileno()).st_uid not in (0, os.geteuid()):
            raise PermissionError(file)
        pieces = source.read().split(b"\n\n\n")
    began = monotonic()
    for piece in pieces:
        exec(compile(piece, file, "exec", LAZY_ANNOTATIONS), vars(module))
        # Not after each, since a busy job can be slow to give the GIL back.
        if monotonic() > began + 0.003:
            sleep(0.0002)
            began = monotonic()
    shared = type(sys)(SHARED)
    vars(shared)["probe"] = module._Probe(standard_module)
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
