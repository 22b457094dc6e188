"""stormlog-tui's probe: reports a Python job's memory to the recorder of `stormlog-tui run`.

    import stormlog_probe

    with stormlog_probe.phase("train", epoch=1):
        ...

Under `run` this module needs no install, and starts without being imported by the job. Anywhere
else every call does nothing, so a project can keep a copy (`stormlog-tui probe` prints it).

It uses the standard library alone, on Python 3.8 and later. It never imports a framework,
initialises or synchronises a device, resets a counter or keeps a tensor. It waits for the recorder
only as the process ends, and only if that has fallen behind: 0.2 s at most.
"""

from __future__ import annotations

from .api import capture_oom, on_alert, on_cleanup, phase, start, stop

__all__ = ["capture_oom", "on_alert", "on_cleanup", "phase", "start", "stop"]

start()
