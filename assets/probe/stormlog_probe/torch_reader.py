"""Reading PyTorch's caching allocator, on CUDA, ROCm and XPU."""

from __future__ import annotations

import sys
from time import monotonic

from .hints import Any, Iterable, Iterator, Json, Send
from .imports import _loaded
from .private_pools import _PrivatePools
from .process import _on_probe_thread
from .quietly import _quietly
from .torch_state import _torch_state


def _torch_is_at_least(major: int, minor: int) -> bool:
    numbers = str(_loaded("torch", "__version__")).split(".")[:2]
    return all(map(str.isdigit, numbers)) and tuple(map(int, numbers)) >= (major, minor)


def _figure(stats: Json, name: str, which: str = "current") -> Any:
    return stats.get(name, {}).get("all", {}).get(which)


class _TorchReader:
    # With no reading from the job's own thread for this long, the driver's figures are shown.
    LONGEST_GAP = 10.0

    def __init__(self, backend: str, announce: Send, send: Send) -> None:
        self.backend, self.announce, self.send = backend, announce, send
        self.module = f"torch.{backend}"
        # By the index of each device in use.
        self.totals: dict[int, int] = {}
        self.caps: dict[int, int] = {}
        self.allocator = ""
        self.releases_gil = self.cap_selects_device = False
        self.device_count = self.samples = 0
        # How many allocations there have been, on all devices.
        self.allocations = 0
        self.pinned: Json = {}
        self.private_pools = _PrivatePools()
        self.expandable = False
        self.read_by_job_at = -self.LONGEST_GAP
        self.driver_only: str | None = None

    def read(self, thorough: bool) -> Iterator[Json]:
        is_initialized = _loaded(self.module, "is_initialized")
        if not is_initialized or not is_initialized():
            return iter(())
        api = sys.modules[self.module]
        if not self.allocator:
            self.releases_gil = self.backend == "cuda" and _torch_is_at_least(2, 15)
            self.cap_selects_device = not _torch_is_at_least(2, 10)
            self.device_count = api.device_count()
            self.allocator = getattr(api, "get_allocator_backend", lambda: "native")()
        with _torch_state:
            return iter(list(self.read_safely(api, thorough)))

    def read_safely(self, api: Any, thorough: bool) -> Iterator[Json]:
        if self.allocator == "pluggable":
            yield from self.without_counters(api, "the job has replaced PyTorch's allocator")
        elif not self.releases_gil and not _torch_state.may_wait_for_allocator():
            yield from self.without_counters(
                api,
                "before PyTorch 2.15, reading a memory pool with its own allocator can deadlock",
            )
        # cudaMallocAsync's counters come from CUDA calls.
        elif self.allocator == "native" or not _torch_state.capturing:
            if not _on_probe_thread():
                self.read_by_job_at = monotonic()
            self.note_driver_only(None)
            yield from self.with_counters(api, thorough)

    def note_failure(self, index: int, allowed: int) -> None:
        """The allocator says how much it may use, which is the device's size if there is no cap."""
        self.caps[index] = allowed
        self.private_pools.urgent = True

    def without_counters(self, api: Any, why: str) -> Iterator[Json]:
        if _on_probe_thread() and monotonic() >= self.read_by_job_at + self.LONGEST_GAP:
            self.note_driver_only(why)
            for index in self.candidates() if self.backend == "cuda" else list(self.totals):
                yield {"key": self.key(api, index)}

    def note_driver_only(self, why: str | None) -> None:
        if why != self.driver_only:
            self.driver_only = why
            self.send("driver_only", reason=why)

    def with_counters(self, api: Any, thorough: bool) -> Iterator[Json]:
        native = self.allocator == "native"
        if thorough and native and _torch_state.pool_changes:
            _quietly(self.private_pools.measure, api)
        # What seldom changes is read with every fourth of the sampler's readings.
        self.samples += thorough
        is_full = thorough and (self.samples % 4 == 1 or not _on_probe_thread())
        if is_full:
            self.pinned = _quietly(_pinned_memory, api) or {}
        # Pinned memory is the process's, so it goes with one device.
        pinned = self.pinned if thorough else {}
        # The public call spends more time on its argument than on the counters.
        read = (
            _loaded("torch._C", f"_{self.backend}_memoryStats") or api.memory_stats_as_nested_dict
        )
        allocations = 0
        for index in self.candidates() if thorough or not self.totals else list(self.totals):
            stats = read(index)
            allocations += _figure(stats, "allocation", "allocated") or 0
            reserved = _figure(stats, "reserved_bytes")
            if not (index in self.totals or reserved or _figure(stats, "reserved_bytes", "peak")):
                continue
            # An expandable segment grows without being counted as a new one.
            segments = _figure(stats, "segment", "allocated")
            self.expandable |= native and (segments or 0) < stats.get("num_device_alloc", 0)
            key = self.key(api, index)
            if is_full or index not in self.caps:
                _quietly(self.read_cap, api, index)
            cap = self.caps.get(index)
            counters = {
                "key": key,
                "allocated": _figure(stats, "allocated_bytes"),
                "reserved": reserved,
                "ever_reserved": _figure(stats, "reserved_bytes", "allocated") if native else None,
                "limit": cap if cap and cap < self.totals[index] else None,
                "peak_allocated": _figure(stats, "allocated_bytes", "peak"),
                "peak_reserved": _figure(stats, "reserved_bytes", "peak") if thorough else None,
                "active": _figure(stats, "active_bytes"),
                "inactive_split": _figure(stats, "inactive_split_bytes") if native else None,
                "expandable": self.expandable,
                "set_aside": self.private_pools.free_on(index),
                "retries": stats.get("num_alloc_retries") if native else None,
                "ooms": stats.get("num_ooms"),
                **pinned,
            }
            yield {name: value for name, value in counters.items() if value is not None}
            pinned = {}
        self.allocations = allocations

    def read_cap(self, api: Any, index: int) -> None:
        # Before 2.10 this call selects the device for its thread, and then queries the driver.
        is_safe = not self.cap_selects_device or _on_probe_thread() and not _torch_state.capturing
        if is_safe and hasattr(api, "get_per_process_memory_fraction"):
            share = api.get_per_process_memory_fraction(index)
            self.caps[index] = int(self.totals[index] * share)

    def candidates(self) -> Iterable[int]:
        """The devices worth asking: a rank sees all eight, and has a context on one."""
        has_context = self.backend == "cuda" and _loaded("torch._C", "_cuda_hasPrimaryContext")
        every = range(self.device_count)
        return [at for at in every if at in self.totals or not has_context or has_context(at)]

    def key(self, api: Any, index: int) -> str:
        key = f"torch:{self.backend}:{index}"
        if index not in self.totals:
            properties = api.get_device_properties(index)
            uuid = getattr(properties, "uuid", None)
            is_rocm = self.backend == "cuda" and _loaded("torch.version", "hip")
            self.announce(
                key,
                backend="rocm" if is_rocm else self.backend,
                index=index,
                ordinal=index,
                name=getattr(properties, "name", None),
                uuid=None if uuid is None else str(uuid),
                total=properties.total_memory,
                allocator=self.allocator,
            )
            self.totals[index] = properties.total_memory
        return key


def _pinned_memory(api: Any) -> Json | None:
    read = getattr(api, "host_memory_stats_as_nested_dict", None)
    stats = read() if read else {}
    # PyTorch has renamed both counters.
    is_newer = "active_bytes" in stats
    names = (
        ("allocated_bytes", "active_bytes") if is_newer else ("reserved_bytes", "allocated_bytes")
    )
    held, in_use = (stats.get(name, {}).get("current") for name in names)
    return {"pinned": held, "pinned_cached": held - in_use} if held else None
