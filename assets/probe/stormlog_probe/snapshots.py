"""What holds the memory: the frameworks' own profiles, and the largest call sites in them."""

from __future__ import annotations

import os
import sys

from .devices import _Devices
from .hints import Iterator, Json
from .host_tracing import _HostTracing
from .imports import _loaded
from .link import _Link
from .quietly import _pass_on_if_the_jobs
from .sites import _largest_sites
from .torch_state import _torch_state
from .values import _describe

_file_numbers: Iterator[int] = iter(range(1, 1 << 62))


def _take_snapshot(link: _Link, devices: _Devices, tracing: _HostTracing | None) -> Json:
    """Writes what profiles there are beside the socket."""
    found: Json = {"files": [], "sites": [], "errors": []}

    def save(ending: str, content: bytes) -> None:
        name = f"{os.getpid()}-{next(_file_numbers)}.{ending}"
        link.save(name, content)
        found["files"].append(name)

    def of_host() -> None:
        if tracing:
            found["sites"] += tracing.sites()

    def of_jax() -> None:
        if devices.has_own_jax():
            save("prof", sys.modules["jax"].profiler.device_memory_profile())

    def of_cuda() -> None:
        take = _loaded("torch.cuda.memory", "_snapshot")
        if not take or not devices.used("cuda") or devices.cuda.allocator != "native":
            return
        with _torch_state:
            if not _torch_state.may_wait_for_allocator():
                found["errors"].append(
                    "no CUDA snapshot: a memory pool with its own allocator can deadlock it"
                )
                return
            snapshot = take()
        import pickle

        save("pickle", pickle.dumps(snapshot))
        found["sites"] += _largest_sites(
            (block["size"], ((f["filename"], f["line"], f["name"]) for f in block["frames"]))
            for segment in snapshot["segments"]
            for block in segment["blocks"]
            if block["state"] == "active_allocated" and block.get("frames")
        )

    # The host first, before the other two add their own objects to its traces.
    for take in (of_host, of_jax, of_cuda):
        try:
            take()
        except Exception as error:
            _pass_on_if_the_jobs(error)
            found["errors"].append(_describe(error))
    return found
