"""A job that has stopped stepping: for how long, where it waits, and whether that has a reason."""

from __future__ import annotations

import sys
from time import monotonic

from .frames import _is_users, _stack_of
from .hints import Any, Json, Send
from .phases import _Phases
from .sites import _largest_sites

# For each reason: parts of libraries' paths, and of the names of the user's functions and phases.
_REASONS = {
    "compilation": (
        (
            "_dynamo/convert_frame",
            "_inductor/compile",
            "triton/compiler",
            "autotune",
            "cpp_extension",
            "jax/_src/compiler",
            "jax/_src/interpreters",
        ),
        ("compil",),
    ),
    "checkpoint": (
        (
            "torch/serialization",
            "distributed/checkpoint",
            "safetensors",
            "orbax",
            "huggingface_hub",
        ),
        ("checkpoint", "ckpt", "save"),
    ),
    "evaluation": (("evaluation_loop",), ("eval", "valid", "predict", "generate")),
}
_LIBRARY_FUNCTIONS = {
    "_save_checkpoint": "checkpoint",
    "save_checkpoint": "checkpoint",
    "save_pretrained": "checkpoint",
    "evaluation_loop": "evaluation",
}


def _reason_for_waiting(frames: list[tuple[str, int, str]], phase: list[str]) -> str | None:
    # A loop that is named `train_and_evaluate` is on the stack throughout.
    own = [name for file, _, name in frames if _is_users(file)]
    names = [name.lower() for name in (*own, *phase) if "train" not in name.lower()]
    libraries = [(file, name) for file, _, name in frames if not _is_users(file)]
    for reason, (paths, words) in _REASONS.items():
        is_in_library = any(part in file for file, _ in libraries for part in paths)
        if is_in_library or any(word in name for name in names for word in words):
            return reason
    return next(
        (_LIBRARY_FUNCTIONS[name] for _, name in libraries if name in _LIBRARY_FUNCTIONS), None
    )


class _Stalls:
    """Ranks wait for each other, so each only says how it stands, and the recorder decides."""

    LEAST_SECONDS, STEP_TIMES = 60.0, 10
    # With no sign of work, a reason holds for this many times the wait that makes a stall.
    PATIENCE, PATIENCE_AFTER_EVALUATION = 30, 5

    def __init__(self, send: Send, phases: _Phases) -> None:
        self.send, self.phases = send, phases
        self.steps, self.activity = 0, 0
        self.stepped_at = self.active_at = self.busy_at = self.sent_at = monotonic()
        self.step_seconds = 0.0
        self.sent: tuple[str | None, bool] | None = None

    def tick(self, activity: int) -> None:
        now, steps = monotonic(), self.phases.steps
        if activity != self.activity or steps != self.steps:
            self.activity, self.active_at, self.busy_at = activity, now, now
        if steps != self.steps:
            self.end()
            each = (now - self.stepped_at) / (steps - self.steps) * bool(self.steps)
            # One long gap between short steps is an evaluation, and says nothing of the next.
            self.step_seconds = each if self.steps < 3 else min(each, 2 * self.step_seconds + 1)
            self.steps, self.stepped_at = steps, now
        wait = max(self.LEAST_SECONDS, self.STEP_TIMES * self.step_seconds)
        # One step gives no pace, and a notebook waits for its user.
        if steps > 1 and now - self.stepped_at >= 0.6 * wait and not hasattr(sys, "ps1"):
            self.look(now, wait)

    def look(self, now: float, wait: float) -> None:
        frames = _frames_of_thread(self.phases.step_thread)
        quiet = (now - self.active_at) / wait
        phase = self.phases.path_on(self.phases.step_thread) if self.phases.named_by_job else []
        reason = _reason_for_waiting(frames, phase) if quiet < self.PATIENCE else None
        if self.phases.part == "evaluation" and quiet < self.PATIENCE_AFTER_EVALUATION:
            reason = reason or "evaluation"
        self.busy_at = now if reason else self.busy_at
        reason = reason or ("other work" if now - self.busy_at < wait / 2 else None)
        state = (reason, now - self.busy_at >= wait)
        if frames and (
            state != self.sent or now - self.sent_at >= max(10, (now - self.stepped_at) / 10)
        ):
            self.sent, self.sent_at = state, now
            inner = frames[0]
            self.tell(
                reason=reason,
                is_long=state[1],
                site=next(iter(_largest_sites([(0, frames)])), None),
                call=None if _is_users(inner[0]) else _library_call(frames),
            )

    def tell(self, **fields: Any) -> None:
        stall: Json = {"seconds": monotonic() - self.stepped_at, "step_seconds": self.step_seconds}
        self.send("stall", step=self.steps, **stall, **fields)

    def end(self) -> None:
        if self.sent:
            self.sent = None
            self.tell(is_over=True)


def _frames_of_thread(thread: int | None) -> list[tuple[str, int, str]]:
    """Innermost first."""
    stack = _stack_of(sys._current_frames().get(thread or 0))
    return [(it.f_code.co_filename, it.f_lineno, it.f_code.co_name) for it in reversed(stack)]


def _library_call(frames: list[tuple[str, int, str]]) -> str:
    if any("utils/data/dataloader" in file for file, _, _ in frames):
        return "the DataLoader"
    collective = (name for file, _, name in frames if file.endswith("distributed_c10d.py"))
    is_backward = frames[0][2] == "_engine_run_backward"
    return next(collective, "backward" if is_backward else frames[0][2])
