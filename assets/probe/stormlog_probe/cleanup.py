"""Giving memory back, at a moment when that is safe."""

from __future__ import annotations

import gc
import sys
from functools import partial

from .devices import _Devices
from .hints import Any, Callable, Iterable, Iterator, Json
from .imports import _loaded
from .process import _on_probe_thread, _resident
from .quietly import _pass_on_if_the_jobs, _quietly
from .torch_state import _torch_state
from .values import _describe


def _cleanup_must_wait_for() -> str | None:
    if _torch_state.capturing:
        return "the end of a CUDA graph capture"
    if not _torch_state.may_wait_for_allocator():
        return "a step or phase of the thread that uses a memory pool with its own allocator"
    return None


def _clean_up(devices: _Devices, callbacks: Iterable[Callable[[], Any]], aggressive: bool) -> Json:
    """Gives what it freed, or under `waits_for` why it did nothing."""
    with _torch_state:
        obstacle = _cleanup_must_wait_for()
        if obstacle:
            return {"waits_for": obstacle}
        before, host_before = devices.read(thorough=True), _resident()
        errors = []
        for name, step in _cleanup_steps(devices, callbacks, aggressive):
            # The job waits to begin a capture, so it is kept waiting for one step at most.
            obstacle = _cleanup_must_wait_for()
            if obstacle:
                return {"waits_for": obstacle}
            try:
                step()
            except (Exception, SystemExit) as error:
                if isinstance(error, Exception):
                    _pass_on_if_the_jobs(error)
                errors.append(f"{name}: {_describe(error)}")
        host_after = _resident()
        return {
            "errors": errors[:16],
            "host": host_before and host_after and host_before[0] - host_after[0],
            "before": before,
            "after": devices.read(),
        }


def _cleanup_steps(
    devices: _Devices, callbacks: Iterable[Callable[[], Any]], aggressive: bool
) -> Iterator[tuple[str, Callable[[], Any]]]:
    for callback in callbacks:
        yield "on_cleanup", callback
    yield "gc.collect", gc.collect
    if aggressive and _quietly(devices.has_own_jax):
        yield "jax.clear_caches", sys.modules["jax"].clear_caches
        yield "gc.collect", gc.collect
    for backend in ("cuda", "xpu", "mps"):
        for index in devices.used(backend):
            yield f"torch.{backend}.empty_cache", partial(_empty_cache, backend, index, aggressive)
    yield "malloc_trim", _trim_heap


def _empty_cache(backend: str, index: int, aggressive: bool) -> None:
    api = sys.modules[f"torch.{backend}"]
    if backend != "mps" and _on_probe_thread():
        # A new thread's current device is 0, where these calls would open a context.
        api.set_device(index)
    if aggressive and backend == "cuda":
        api.ipc_collect()
        (_loaded("torch.accelerator", "empty_host_cache") or (lambda: None))()
    api.empty_cache()


def _trim_heap() -> None:
    """glibc keeps freed small blocks until it is asked."""
    if sys.platform == "linux":
        import ctypes

        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(ctypes.c_size_t(0))
