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


def _start_probe() -> None:
    try:  # noqa: SIM105 (contextlib would be one more import in every Python of the job)
        import stormlog_probe  # noqa: F401
    except Exception:
        pass


try:
    _run_hidden()
finally:
    _start_probe()
