"""The allocations of a job's first steps, which the recorder replays at other batch sizes."""

from __future__ import annotations

import sys
from _thread import get_ident

from .hints import Any, Callable, Json, Send
from .imports import _loaded
from .quietly import _quietly
from .torch_reader import _figure
from .torch_state import _torch_state


def _cuda_stats(index: int) -> Json:
    return _loaded("torch._C", "_cuda_memoryStats")(index)  # type: ignore[no-any-return]


def _why_not_traceable() -> str | None:
    if _torch_state.pool_changes or _torch_state.pool_threads:
        return "the job uses CUDA graphs or memory pools"
    if _loaded("torch.cuda", "get_allocator_backend")() != "native":
        return "the job does not use PyTorch's caching allocator"
    return None


class _AllocatorTrace:
    """PyTorch's own history, with no stacks. It is off again after a few steps."""

    STEPS, MOST_ALLOCATIONS, MOST_ENTRIES, MESSAGE = 3, 15_000, 100_000, 10_000
    SWITCHES = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")

    def __init__(self, indices: list[int], interrupt: Callable[[], None]) -> None:
        """`interrupt` is called before the job sets up a history of its own."""
        self.starts = {index: _cuda_stats(index) for index in indices}
        # By device: after how many allocations each phase began.
        self.marks: dict[int, list[tuple[int, str]]] = {index: [] for index in indices}
        self.steps, self.is_full, self.is_sent = 0, False, False
        self.thread = get_ident()
        self.switches: dict[str, Any] = {}
        core = sys.modules["torch._C"]
        if not core._cuda_isHistoryEnabled():
            record = _loaded("torch.cuda.memory", "_record_memory_history")
            record("all", context=None, stacks="python", max_entries=self.MOST_ENTRIES)
            self.switches = {name: getattr(core, name) for name in self.SWITCHES}
        for name, original in self.switches.items():

            def switch(*args: Any, original: Any = original, **kwargs: Any) -> Any:
                _quietly(interrupt)
                self.release()
                return original(*args, **kwargs)

            setattr(core, name, switch)

    def allocations(self, index: int) -> int:
        now, then = (
            _figure(it, "allocation", "allocated")
            for it in (_cuda_stats(index), self.starts[index])
        )
        return int(now - then)

    def mark(self, phase: str) -> None:
        for index, marks in self.marks.items():
            marks.append((self.allocations(index), phase))
            self.is_full |= marks[-1][0] > self.MOST_ALLOCATIONS or len(marks) > 2000

    def release(self) -> None:
        while self.switches:
            setattr(sys.modules["torch._C"], *self.switches.popitem())

    def stop(self) -> bool:
        """Only the thread that turned the history on can turn all of it off."""
        if self.switches and get_ident() == self.thread:
            self.release()
            _loaded("torch.cuda.memory", "_record_memory_history")(None)
        return not self.switches

    def send(self, send: Send, describe: Callable[[str], Json]) -> bool:
        """False if the history has lost its beginning."""
        self.is_sent = True
        counts = {index: self.allocations(index) for index in self.starts}
        snapshot = _loaded("torch.cuda.memory", "_snapshot")()
        settings = snapshot.get("allocator_settings", {})
        for index, start in self.starts.items():
            found = _compact(snapshot["device_traces"][index], counts[index])
            if found is None:
                return False
            key, (events, freed_earlier) = f"torch:cuda:{index}", found
            for at in range(0, len(events), self.MESSAGE):
                send("trace_events", key=key, offset=at, events=events[at : at + self.MESSAGE])
            send(
                "trace",
                key=key,
                length=len(events),
                marks=self.marks[index],
                allocated=_figure(start, "allocated_bytes"),
                trapped=_figure(start, "inactive_split_bytes"),
                freed_earlier=freed_earlier,
                is_expandable=bool(settings.get("expandable_segments")),
                is_tuned=settings.get("max_split_size", -1) > 0
                or any(settings.get("roundup_power2_divisions", {}).values()),
                **describe(key),
            )
        return True


def _compact(entries: list[Json], count: int) -> tuple[list[Any], int] | None:
    """The last `count` allocations as `[size, stream]`, and each free as its allocation's number.

    Also the bytes freed that were allocated before those.
    """
    places = [at for at, entry in enumerate(entries) if entry["action"] == "alloc"]
    if len(places) < count:
        return None
    events: list[Any] = []
    live: dict[int, int] = {}
    streams: dict[int, int] = {}
    number = freed_earlier = 0
    for entry in entries[places[-count] :] if count else ():
        if entry["action"] == "alloc":
            events.append((entry["size"], streams.setdefault(entry["stream"], len(streams))))
            live[entry["addr"]], number = number, number + 1
        elif entry["action"] == "free_completed" and entry["addr"] in live:
            events.append(live.pop(entry["addr"]))
        elif entry["action"] == "free_completed":
            freed_earlier += entry["size"]
    return events, freed_earlier
