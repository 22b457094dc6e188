"""What is free in the private pools of graphs and `MemPool`s, where no other tensor can use it."""

from __future__ import annotations

from time import monotonic, thread_time

from .hints import Any
from .torch_state import _torch_state


class _PrivatePools:
    """The counters do not tell, so this takes snapshots, and seldom."""

    def __init__(self) -> None:
        # By device and pool.
        self.free: dict[tuple[int, Any], int] = {}
        self.changes_seen = 0
        self.measured_at = self.cost = 0.0
        self.urgent = False

    def free_on(self, device: int) -> int | None:
        """A pool that has been released counts no more, though the next snapshot is far off."""
        released = _torch_state.released_pools() if self.free else set()
        sizes = [
            it for (at, pool), it in self.free.items() if at == device and pool not in released
        ]
        return sum(sizes) if sizes else None

    def measure(self, api: Any) -> None:
        changes, now = _torch_state.pool_changes, monotonic()
        if not changes or not _torch_state.may_wait_for_allocator():
            return
        pause = self.cost * (50 if changes != self.changes_seen else 5000)
        if not self.urgent and (now < self.measured_at + pause or _torch_state.capturing):
            return
        # Processor time, since a wait for the GIL or a core would delay the next snapshot.
        take, began = api.memory_snapshot, thread_time()
        can_omit_traces = "include_traces" in take.__code__.co_varnames
        free: dict[tuple[int, Any], int] = {}
        for segment in take(include_traces=False) if can_omit_traces else take():
            key = (segment["device"], tuple(segment["segment_pool_id"]))
            if key[1] != (0, 0):
                free[key] = free.get(key, 0) + segment["total_size"] - segment["allocated_size"]
        self.free, self.changes_seen, self.measured_at = free, changes, monotonic()
        self.cost, self.urgent = thread_time() - began, False
