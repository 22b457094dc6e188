"""What is free in the private pools of graphs and `MemPool`s, where no other tensor can use it."""

from __future__ import annotations

from time import monotonic

from .hints import Any
from .torch_state import _torch_state


class _PrivatePools:
    """The counters do not tell, so this takes snapshots, and seldom."""

    def __init__(self) -> None:
        self.free: dict[int, int] = {}
        self.changes_seen = 0
        self.measured_at = self.cost = 0.0
        self.urgent = False

    def measure(self, api: Any) -> None:
        changes, began = _torch_state.pool_changes, monotonic()
        if not changes or not _torch_state.may_wait_for_allocator():
            return
        pause = self.cost * (50 if changes != self.changes_seen else 5000)
        if not self.urgent and (began < self.measured_at + pause or _torch_state.capturing):
            return
        take, shared = api.memory_snapshot, {(0, 0), *_torch_state.released_pools()}
        can_omit_traces = "include_traces" in take.__code__.co_varnames
        free: dict[int, int] = {}
        for segment in take(include_traces=False) if can_omit_traces else take():
            if tuple(segment["segment_pool_id"]) not in shared:
                unused = segment["total_size"] - segment["allocated_size"]
                free[segment["device"]] = free.get(segment["device"], 0) + unused
        self.free, self.changes_seen, self.measured_at = free, changes, monotonic()
        self.cost, self.urgent = self.measured_at - began, False
