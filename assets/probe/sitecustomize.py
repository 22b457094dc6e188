"""Starts stormlog-tui's probe, after running the sitecustomize that this file hides."""

import os
import sys


def _run_hidden() -> None:
    from importlib.machinery import PathFinder

    # Under nested runs, several of these folders can be on the path.
    others = [
        entry
        for entry in sys.path
        if not os.path.basename(entry.rstrip(os.sep)).startswith("stormlog-probe-")
    ]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _compile_probe() -> None:
    """Keeps the probe's bytecode in its own folder, or each start would pay for compiling it."""
    from importlib.machinery import SourceFileLoader

    source = os.path.join(os.path.dirname(__file__), "stormlog_probe.py")
    sys.dont_write_bytecode = False
    try:
        SourceFileLoader("stormlog_probe", source).get_code("stormlog_probe")
    finally:
        sys.dont_write_bytecode = True


def _start_probe() -> None:
    try:
        if sys.dont_write_bytecode:
            _compile_probe()
        import stormlog_probe  # noqa: F401
    except Exception:
        pass


try:
    _run_hidden()
finally:
    _start_probe()
