"""Starts stormlog-tui's probe, after running the sitecustomize that this file hides."""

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


def _compile_probe() -> None:
    """Keeps the probe's bytecode in its own folder, or each start would pay for compiling it."""
    source = os.path.join(os.path.dirname(__file__), "stormlog_probe.py")
    sys.dont_write_bytecode = False
    try:
        SourceFileLoader("stormlog_probe", source).get_code("stormlog_probe")
    finally:
        sys.dont_write_bytecode = True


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


def _start_probe() -> None:
    path, loaded = sys.path, set(sys.modules)
    try:
        sys.path = _standard_library_first()
        if sys.dont_write_bytecode:
            _compile_probe()
        import stormlog_probe  # noqa: F401
    except Exception:
        pass
    finally:
        sys.path = path
        _forget(set(sys.modules) - loaded)


try:
    _run_hidden()
finally:
    _start_probe()
