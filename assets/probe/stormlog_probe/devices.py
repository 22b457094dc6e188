"""The devices that the job already uses, in whichever framework."""

from __future__ import annotations

import os
import sys
from time import monotonic

from .hints import Any, Callable, Iterator, Json, Send
from .other_readers import (
    _jax_clients,
    _read_jax,
    _read_metal,
    _read_tensorflow,
    _tensorflow_is_running,
)
from .quietly import _pass_on_if_the_jobs, _quietly
from .torch_reader import _TorchReader
from .values import _describe, _plain


class _Devices:
    VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")

    def __init__(self, send: Send) -> None:
        self.send = send
        self.known: dict[str, Json] = {}
        # The bytes in live tensors at the last reading.
        self.allocated: dict[str, int] = {}
        # For each failing reader: when to try again, and how long it waited last.
        self.failing: dict[str, tuple[float, float]] = {}
        self.cuda, self.xpu = (_TorchReader(kind, self.announce, send) for kind in ("cuda", "xpu"))
        # By name: the module that shows that the framework is loaded, and the reader.
        self.readers: dict[str, tuple[str, Callable[[bool], Iterator[Json]]]] = {
            "torch.cuda": ("torch.cuda", self.cuda.read),
            "torch.xpu": ("torch.xpu", self.xpu.read),
            "torch.mps": ("torch.mps", lambda _: _read_metal(self.announce)),
            "jax": ("jax._src.xla_bridge", lambda _: _read_jax(self.announce)),
            "tensorflow": ("tensorflow", lambda _: _read_tensorflow(self.announce)),
        }
        # Its calls may start Metal, and nothing tells whether the job already has.
        if os.getenv("STORMLOG_PROBE_MPS") != "1":
            del self.readers["torch.mps"]

    def leave_inherited_runtimes(self) -> None:
        """A fork has its parent's runtimes without their threads. CUDA and XPU know that."""
        running = {
            "torch.mps": "torch.mps" in sys.modules,
            "jax": _quietly(_jax_clients),
            "tensorflow": _quietly(_tensorflow_is_running),
        }
        self.readers = {name: it for name, it in self.readers.items() if not running.get(name)}

    def has_own_jax(self) -> bool:
        return "jax" in self.readers and bool(_jax_clients())

    def read(self, thorough: bool = False) -> list[Json]:
        """A thorough reading also looks for new devices, and takes the figures that cost more."""
        found: list[Json] = []
        for name, (module, reader) in self.readers.items():
            if module not in sys.modules:
                continue
            retry_at, waited = self.failing.get(name, (0.0, 0.5))
            if retry_at and monotonic() < retry_at:
                continue
            try:
                found += reader(thorough)
            except Exception as error:
                _pass_on_if_the_jobs(error)
                wait = min(2 * waited, 30.0)
                self.failing[name] = (monotonic() + wait, wait)
                if not retry_at:
                    self.send("health", key=name, error=_describe(error))
            else:
                if self.failing.pop(name, None):
                    self.send("health", key=name, error=None)
        self.allocated = {it["key"]: it["allocated"] for it in found if it.get("allocated")}
        return found

    def announce(self, key: str, **facts: Any) -> None:
        if key not in self.known:
            visible = next(filter(None, map(os.getenv, self.VISIBLE)), "")
            self.send(
                "device", key=key, visible=_plain(visible.split(",")) if visible else [], **facts
            )
            self.known[key] = facts

    def used(self, backend: str) -> list[int]:
        """The indices of PyTorch's devices."""
        prefix = f"torch:{backend}:"
        return [facts["index"] for key, facts in list(self.known.items()) if key.startswith(prefix)]
