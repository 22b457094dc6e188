"""Which part of a step a PyTorch job is in, from the calls that begin and end each."""

from __future__ import annotations

import sys
from _thread import get_ident
from time import monotonic

from .batches import _set_batch_size
from .breakdown import _Breakdown
from .frames import _stack_of
from .hints import Any, Callable, Json
from .model_state import _ModelState
from .module_calls import _call_in, _ModuleCalls
from .phases import _part_shown_by, _Phases


class _Training:
    # Following a step's parts costs too much for every fast step, so one is followed this often.
    FOLLOWING_SECONDS = 4.0

    def reset(
        self,
        phases: _Phases,
        state: _ModelState,
        breakdown: _Breakdown | None,
        after_step: Callable[[int], None],
    ) -> None:
        self.phases, self.state, self.breakdown = phases, state, breakdown
        self.count_step = after_step
        self.is_following, self.follows_at = True, 0.0
        self.calls: _ModuleCalls | None = None
        # The thread that trains. A forked worker has none, until it makes an optimiser.
        self.thread: int | None = None
        # It rises with any sign of work.
        self.activity = 0
        # The first module of this pass and of the last one, each by its id and its mode.
        self.called: tuple[int, bool] | None = None
        self.root: tuple[int, bool] | None = None
        self.is_trained: dict[int, bool] = {}
        self.in_closure = False
        self.backward_depth = 0
        self.resumes: list[str | None] = []

    def begin(self, part: str | None) -> None:
        before = self.phases.part
        self.activity += 1
        if part != before:
            if part == "optimizer":
                self.phases.before_step()
            else:
                self.phases.set_part(part)
            if self.breakdown:
                self.breakdown.note_phase(part)
                if before == "evaluation":
                    self.breakdown.read_peaks(is_training=False)

    def listen(self) -> None:
        if self.calls:
            self.calls.listen()

    def add_optimizer(self, optimizer: Any, calls: _ModuleCalls) -> None:
        self.state.add_optimizer(optimizer)
        self.calls, self.is_grad_enabled = calls, sys.modules["torch"].is_grad_enabled
        self.is_trained.clear()
        if not self.phases.has_begun:
            self.thread = get_ident()
            self.listen()

    def on_module_call(self, frame: Any) -> None:
        part, calls = self.phases.part, self.calls
        self.activity += 1
        if calls is None or part == "data" or get_ident() != self.thread:
            return
        has_grad = self.is_grad_enabled()
        if has_grad and not self.is_following:
            calls.stop()
            return
        if part == "evaluation" and not has_grad and not calls.has_compiled:
            return
        module, arguments = _call_in(frame)
        attributes = getattr(module, "__dict__", {})
        # A loss or a transform is no model.
        if not (attributes.get("_parameters") or attributes.get("_modules")):
            return
        is_training = bool(attributes.get("training"))
        if self.is_evaluation(module, has_grad, is_training):
            self.is_following = True
            self.begin("evaluation")
            # The end of an evaluation shows only in a later call.
            calls.is_inside_a_model = True
            if calls.has_compiled or "_orig_mod" in attributes["_modules"]:
                calls.stop()
            return
        calls.stop()
        if not self.is_following:
            return
        self.called = (id(module), is_training) if has_grad else None
        self.phases.has_begun = True
        if self.breakdown:
            if part == "evaluation":
                self.begin(None)
            self.breakdown.before_forward_pass(module, arguments)
            if part == "forward":
                self.breakdown.note_phase(part)
        self.begin("forward")

    def on_compiled_call(self, arguments: Any) -> None:
        if self.breakdown and self.phases.part is None and self.is_grad_enabled():
            self.breakdown.batches.note_input(arguments)

    def is_evaluation(self, module: Any, has_grad: bool, is_training: bool) -> bool:
        """A frozen teacher or encoder also runs with no gradients, but as a part of each step."""
        if self.root and self.root[0] == id(module):
            return not has_grad or self.root[1] and not is_training
        if is_training:
            return False
        if has_grad or self.phases.part == "evaluation":
            return self.phases.part == "evaluation" and bool(self.root and self.root[1])
        if id(module) not in self.is_trained:
            self.is_trained[id(module)] = self.state.is_trained(module)
        return self.is_trained[id(module)]

    def before_data(self, arguments: tuple[Any, ...], _: Json) -> None:
        if self.breakdown and get_ident() == self.thread and not self.resumes:
            self.breakdown.batches.set_size = _set_batch_size(arguments[0])
        # An evaluation has a loader too.
        self.interrupt("evaluation" if self.phases.part == "evaluation" else "data")

    def before_checkpoint(self, *_: object) -> None:
        self.interrupt("checkpoint")

    def interrupt(self, part: str) -> None:
        if get_ident() == self.thread:
            self.resumes.append(self.phases.part)
            if len(self.resumes) == 1:
                self.begin(part)

    def resume(self, error: BaseException | None) -> None:
        if get_ident() == self.thread and self.resumes:
            part, ended = self.resumes.pop(), self.phases.part
            self.phases.note_failed_part(error)
            if not self.resumes:
                self.begin(None if (part, ended) == ("evaluation", "checkpoint") else part)
                if part != "forward":
                    self.listen()

    def before_backward(self, arguments: tuple[Any, ...], options: Json) -> None:
        # A checkpointed block runs a backward pass inside the outer one.
        self.backward_depth += 1
        if self.backward_depth == 1 and options.get("accumulate_grad") and self.calls:
            self.calls.stop()
            self.thread, self.root = (
                self.phases.step_thread or get_ident(),
                self.called or self.root,
            )
            if get_ident() == self.thread:
                self.phases.has_begun = True
                if self.breakdown:
                    self.breakdown.before_backward_pass(arguments[0])
                self.begin("backward")

    def after_backward(self, error: BaseException | None) -> None:
        self.backward_depth = max(0, self.backward_depth - 1)
        if (
            not self.backward_depth
            and self.phases.part == "backward"
            and get_ident() == self.thread
        ):
            self.phases.note_failed_part(error)
            self.begin("optimizer" if self.in_closure and not error else None)
            if self.breakdown and not error:
                self.breakdown.after_backward_pass()
            self.listen()

    def before_step(self, optimizer: Any, has_closure: bool) -> None:
        if id(optimizer) not in self.state.optimizer_references:
            self.state.add_optimizer(optimizer)
        if get_ident() == (self.phases.step_thread or get_ident()):
            # Lightning runs both passes inside the optimiser's step.
            self.in_closure = has_closure
            if not has_closure:
                self.begin("optimizer")

    def after_step(self, optimizer: Any) -> None:
        phases, breakdown = self.phases, self.breakdown
        steps, is_ours = phases.steps, get_ident() == (phases.step_thread or get_ident())
        if is_ours and self.is_following:
            self.begin("optimizer")
            self.in_closure = False
        self.count_step(id(optimizer))
        if not is_ours:
            return
        if breakdown and self.is_following:
            breakdown.note_phase(None)
            if phases.steps > steps:
                breakdown.after_step(phases.steps)
        if phases.steps > steps:
            now = monotonic()
            if self.is_following:
                self.follows_at = now + self.FOLLOWING_SECONDS
            is_due = breakdown is not None and breakdown.is_due
            self.is_following = is_due or now >= self.follows_at or phases.is_detailed()
        self.listen()

    def at_oom(self, device: int, requested: int) -> None:
        if not self.is_following:
            stack = _stack_of(sys._current_frames().get(self.thread or 0))
            self.is_following = True
            self.phases.part = _part_shown_by([frame.f_code for frame in stack])
            calls = [frame for frame in stack if frame.f_code.co_name == "_call_impl"]
            if self.breakdown and calls and self.phases.part == "forward":
                self.breakdown.batches.note_input(_call_in(calls[0])[1])
        if self.breakdown:
            self.breakdown.steps = self.phases.steps
            self.breakdown.at_oom(self.phases.part, device, requested)
        if self.calls and self.phases.part == "forward" and not self.calls.has_compiled:
            self.listen()
