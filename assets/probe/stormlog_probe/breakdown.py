"""What fills a PyTorch job's memory, measured in its first steps and now and then after them."""

from __future__ import annotations

import sys
from collections import Counter
from time import monotonic

from .allocator_trace import _AllocatorTrace, _cuda_stats, _why_not_traceable
from .arrays import _HOST
from .batches import _Batches
from .census import _CensusTools
from .devices import _Devices
from .frames import _stack_of
from .hints import Any, Json, Send
from .imports import _loaded
from .model_state import _ModelState, _modules_in
from .module_calls import _call_in
from .quietly import _quietly
from .torch_reader import _figure
from .torch_state import _torch_state


class _Breakdown:
    FIRST_STEPS, EARLY_SECONDS, LATER_SECONDS = 5, 20.0, 120.0
    # A search for the batch size fails many times, and each failure starts a new trace.
    MOST_TRACES = 12

    def __init__(
        self, tools: _CensusTools, send: Send, devices: _Devices, state: _ModelState
    ) -> None:
        self.tools, self.send, self.devices, self.state = tools, send, devices, state
        self.batches = _Batches()
        self.steps = self.reports = self.traces = self.traced_elements = self.reported_elements = 0
        self.measured_at = 0.0
        self.is_due = self.wants_trace = self.may_trace = True
        self.shares_history = self.has_autocast = self.has_gradients = False
        self.trace: _AllocatorTrace | None = None
        self.no_trace: str | None = None
        self.gradients: Counter[str] = Counter()
        self.before_forward: dict[str, int] = {}
        self.saved: dict[str, int] = {}
        # By device: the allocator's peak as last read, and the highest that training has set.
        self.counted_peaks: dict[str, int] = {}
        self.peaks: dict[str, int] = {}
        self.peak_elements = 0

    def do_without_trace(self, reason: str) -> None:
        self.may_trace, self.no_trace = False, reason

    def levels(self) -> dict[str, int]:
        self.devices.read()
        return dict(self.devices.allocated) or {_HOST: self.tools.heap.read().get("heap", 0)}

    def before_forward_pass(self, model: Any, arguments: Any) -> None:
        if self.is_due and not self.before_forward and not _torch_state.capturing:
            if model is not None:
                self.state.add_model(model)
            self.state.find_models(self.tools.variables)
            self.batches.may_be_time_first = self.state.may_be_time_first()
            self.has_autocast |= sys.modules["torch"].is_autocast_enabled()
            self.before_forward = self.levels()
            if self.wants_trace and self.stop_trace():
                self.start_trace()
        self.batches.note_input(arguments)

    def before_backward_pass(self, outputs: Any) -> None:
        if self.is_due and not self.has_gradients and not _torch_state.capturing:
            self.state.find_models(self.tools.variables)
            self.has_autocast = self.has_autocast or bool(_quietly(_casts_weights, outputs))
            now = self.levels()
            self.saved = {
                key: now[key] - it for key, it in self.before_forward.items() if key in now
            }
            # Where the forward pass cannot be seen, the trace begins here.
            if self.wants_trace and self.stop_trace():
                self.start_trace()

    def after_backward_pass(self) -> None:
        if self.is_due and not self.has_gradients and not _torch_state.capturing:
            self.has_gradients = True
            self.gradients |= self.state.gradients()
        if self.trace and self.trace.is_full:
            self.finish_trace()

    def note_phase(self, phase: str | None) -> None:
        if self.trace and not self.trace.is_sent and not _torch_state.capturing:
            self.trace.mark(phase or "step")

    def after_step(self, steps: int) -> None:
        """Of a job with fast steps, it is told of only some."""
        self.steps = steps
        if self.trace:
            self.note_phase("step_end")
            self.trace.steps += 1
            if self.trace.steps >= self.trace.STEPS or self.trace.is_sent:
                self.finish_trace()
        if not _torch_state.capturing and (
            self.is_due or self.batches.elements() > self.peak_elements
        ):
            self.peak_elements = self.batches.elements()
            self.read_peaks(True)
        if self.is_due and not _torch_state.capturing:
            self.report()
        waited = monotonic() - self.measured_at
        has_longer = self.batches.elements() > self.reported_elements and waited > 2
        is_early = self.steps < self.FIRST_STEPS or self.trace is not None
        wait = self.EARLY_SECONDS if self.reports <= self.FIRST_STEPS else self.LATER_SECONDS
        self.is_due = is_early or has_longer or waited > wait
        self.before_forward, self.has_gradients = {}, False

    def read_peaks(self, is_training: bool) -> None:
        """A peak that start-up or an evaluation set says nothing about the batch."""
        for index in self.devices.used("cuda") if self.traces and not _why_not_traceable() else ():
            key, peak = (
                f"torch:cuda:{index}",
                _figure(_cuda_stats(index), "allocated_bytes", "peak"),
            )
            if is_training and peak != self.counted_peaks.get(key):
                self.peaks[key] = max(peak, self.peaks.get(key, 0))
            self.counted_peaks[key] = peak

    def start_trace(self) -> None:
        self.wants_trace, indices = False, self.devices.used("cuda") if self.may_trace else []
        if indices:
            is_the_jobs = (
                _loaded("torch._C", "_cuda_isHistoryEnabled")() and not self.shares_history
            )
            self.no_trace = (
                "the job records the allocator's history itself" if is_the_jobs else None
            )
            self.no_trace = self.no_trace or _why_not_traceable()
        if indices and not self.no_trace:
            self.traces += 1
            self.trace = _AllocatorTrace(indices, self.finish_trace)
            self.read_peaks(False)

    def stop_trace(self) -> bool:
        if self.trace and self.trace.stop():
            self.trace = None
        return self.trace is None

    def finish_trace(self) -> None:
        try:
            self.send_trace()
        finally:
            self.stop_trace()

    def send_trace(self, progress: float | None = None) -> None:
        def describe(key: str) -> Json:
            tokens = batches.elements() * batches.is_tokens
            return {
                "weight_sizes": self.state.weight_sizes(key, self.has_autocast),
                "input_bytes": batches.input_bytes,
                "logits": tokens * self.state.widest_output(),
                "progress": progress,
            }

        trace, batches = self.trace, self.batches
        if trace and not trace.is_sent:
            self.traced_elements, self.no_trace = batches.elements(), _why_not_traceable()
            if not self.no_trace and not trace.send(self.send, describe):
                self.no_trace = "a step makes too many allocations to replay"
            trace.is_sent = True

    def at_oom(self, phase: str | None, device: int, requested: int) -> None:
        """On whichever thread failed. If the job goes on, it may well be with another batch."""
        if phase in ("forward", "backward", "optimizer") and self.traces <= self.MOST_TRACES:
            self.send_trace(_quietly(self.progress, device) if phase == "forward" else None)
            self.read_peaks(True)
            self.report({"key": f"torch:cuda:{device}", "phase": phase, "requested": requested})
            self.batches, self.peaks, self.before_forward = _Batches(), {}, {}
            self.peak_elements, self.is_due, self.wants_trace = 0, True, True

    def progress(self, device: int) -> float:
        """The share of the model's layers that this thread's forward pass has reached."""
        frames = (it for it in _stack_of(sys._getframe()) if it.f_code.co_name == "_call_impl")
        called = [_call_in(frame)[0] for frame in frames]
        modules = [id(it) for it in (_modules_in(called[0]) if called else self.state.modules())]
        places = [modules.index(id(it)) for it in called if id(it) in modules]
        allocations = self.trace.allocations(device) if self.trace else 0
        # The outer modules' own code runs before the layers, or after them.
        if max(places, default=0) <= 2:
            return 1.0 if allocations >= len(modules) / 2 else 1 / len(modules)
        return (max(places) + 1) / len(modules)

    def report(self, failure: Json | None = None) -> None:
        self.reports += 1
        self.measured_at, self.reported_elements = monotonic(), self.batches.elements()
        for key, sums in self.state.sums().items():
            self.send(
                "breakdown",
                key=key,
                step=self.steps,
                gradients=self.gradients[key] if self.gradients else None,
                saved=self.saved[key] if self.saved.get(key, 0) > 0 else None,
                training_peak=self.peaks.get(key),
                longest=self.reported_elements / self.traced_elements
                if self.traced_elements
                else 1,
                no_trace=self.no_trace,
                failure=failure if failure and failure["key"] == key else None,
                **self.batches.describe(),
                **sums,
            )

    def end(self) -> None:
        """A job that has just failed has been reported, with its failure."""
        is_unreported = self.trace is not None and not self.trace.is_sent
        self.finish_trace()
        if self.steps and (is_unreported or self.batches.elements() > self.reported_elements):
            self.report()


def _casts_weights(outputs: Any) -> bool:
    """Accelerate turns autocast on inside the model's call, so only the graph tells of it."""
    waiting = [it.grad_fn for it in outputs if type(it) is sys.modules["torch"].Tensor]
    seen: dict[int, Any] = {}
    while waiting and len(seen) < 300:
        node = waiting.pop(0)
        if node is not None and id(node) not in seen:
            seen[id(node)] = node
            earlier = [it for it, _ in node.next_functions]
            if type(node).__name__ == "ToCopyBackward0" and hasattr(earlier[0], "variable"):
                return True
            waiting += earlier
    return False
