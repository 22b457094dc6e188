"""Starts stormlog-tui's probe, after running the sitecustomize that this file hides."""

import _signal  # type: ignore[import-not-found]
import os
import sys

# These are loaded already. Their public home, importlib, would bring more modules with it.
from _frozen_importlib import module_from_spec
from _frozen_importlib_external import PathFinder, SourceFileLoader


def _run_hidden() -> None:
    # Under nested runs, several of these folders can be on the path.
    others = [
        entry
        for entry in sys.path
        if not os.path.basename(entry.rstrip(os.sep)).startswith("stormlog-probe-")
    ]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _load_probe() -> None:
    """Keeps the probe's bytecode in its own folder, or each start would pay for compiling it."""
    spec = PathFinder.find_spec("stormlog_probe", [os.path.dirname(__file__)])
    assert spec and isinstance(spec.loader, SourceFileLoader)
    is_compiled = os.path.exists(spec.cached or "")
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        code = spec.loader.get_code(spec.name)
    finally:
        sys.dont_write_bytecode = setting
    assert code
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(code, vars(module))
    # Or what compiling took would count as the job's, and in each of its forks.
    if not is_compiled:
        module._quietly(module._trim_heap)


def _standard_library_first() -> "list[str]":
    """Or the probe would import a project's own `json` or `select` from PYTHONPATH."""
    given = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    given.discard(os.path.dirname(os.__file__))
    return [os.path.dirname(__file__), *sorted(sys.path, key=given.__contains__)]


def _forget(names: "set[str]") -> None:
    """Frees the names for a project's own modules. The probe shares `threading` with the job."""
    for name in names - {"stormlog_probe", "threading", *sys.builtin_module_names}:
        if not name.startswith("_"):
            del sys.modules[name]


def _is_subinterpreter() -> bool:
    """There even importing `threading` can hang the job. No signal has the number 0."""
    try:
        _signal.signal(0, _signal.SIG_DFL)
    except ValueError as error:
        return "main thread" in str(error)
    return False


def _start_probe() -> None:
    path, loaded = sys.path, set(sys.modules)
    try:
        sys.path = _standard_library_first()
        if "stormlog_probe" not in loaded:
            _load_probe()
    except Exception as error:
        sys.modules.pop("stormlog_probe", None)
        if os.environ.get("STORMLOG_PROBE_DEBUG") == "1":
            print(f"stormlog_probe[{os.getpid()}]: cannot start: {error!r}", file=sys.stderr)
    finally:
        sys.path = path
        _forget(set(sys.modules) - loaded)


try:
    _run_hidden()
finally:
    if not _is_subinterpreter():
        _start_probe()
