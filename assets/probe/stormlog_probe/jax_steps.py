"""Steps in JAX: calls of a compiled function that gives back a new version of its state."""

from __future__ import annotations

import sys
from collections import Counter

from .arrays import _HOST, _jax_bytes
from .devices import _Devices
from .hints import Any, Callable, Send

_STEP_WORDS = ("step", "update", "train", "grad", "loss")
_OPTIMIZER_WORDS = ("opt", "moment", "velocit", "adam", ".mu", ".nu")


def _signature(array: Any) -> object:
    return array.aval.shape, array.aval.dtype


class _JaxSteps:
    def __init__(self, send: Send, devices: _Devices, count_step: Callable[[int], None]) -> None:
        self.send, self.devices, self.count_step = send, devices, count_step
        # By the id of each compiled function.
        self.is_step: dict[int, bool] = {}
        self.activity = self.largest_state = 0
        self.wants_breakdown = True

    def after_call(self, function: Any, args: Any, kwargs: Any, output: Any) -> None:
        self.activity += 1
        is_step = self.is_step.get(id(function))
        if is_step is None:
            if len(self.is_step) > 4096:
                self.is_step.clear()
            self.is_step[id(function)] = False
            is_step = self.is_step[id(function)] = self.examine(function, args, kwargs, output)
            # JAX did not tell of the call that compiled it.
            if is_step:
                self.count_step(id(function))
        if is_step:
            self.count_step(id(function))

    def examine(self, function: Any, args: Any, kwargs: Any, output: Any) -> bool:
        if str(getattr(function, "__module__", "")).startswith("jax."):
            return False
        code = getattr(getattr(function, "__wrapped__", None), "__code__", None)
        names = [*(code.co_varnames[: code.co_argcount] if code else ()), *[""] * len(args)]
        returned = Counter(_signature(it) for _, it in _arrays_in("", output))
        state, others = [], []
        for name, value in (*zip(names, args), *(kwargs or {}).items()):
            arrays = _arrays_in(name, value)
            wanted = Counter(_signature(it) for _, it in arrays)
            if wanted - returned:
                others += arrays
            else:
                state += arrays
                returned -= wanted
        state = [(path, it) for path, it in state if it.aval.shape]
        is_named = any(word in getattr(function, "__name__", "").lower() for word in _STEP_WORDS)
        is_step = len(state) > 1 or bool(state) and is_named
        if is_step and self.wants_breakdown:
            self.report(state, others, output)
        return is_step

    def report(
        self, state: list[tuple[str, Any]], others: list[tuple[str, Any]], output: Any
    ) -> None:
        # A donated argument has been deleted, so its size is that of its new version.
        sizes = {_signature(it): _jax_bytes(it) for _, it in _arrays_in("", output)}
        total = sum(sizes[_signature(it)] for _, it in state)
        of_optimizer = (it for path, it in state if any(word in path for word in _OPTIMIZER_WORDS))
        optimizer = sum(sizes[_signature(it)] for it in of_optimizer)
        if total > self.largest_state:
            self.largest_state = total
            leading = {it.aval.shape[0] for _, it in others if len(it.aval.shape) > 1}
            self.devices.read()
            for key in [it for it in self.devices.known if it.startswith("jax:")] or [_HOST]:
                self.send(
                    "breakdown",
                    key=key,
                    step=1,
                    parameters=total - optimizer,
                    optimizer=optimizer or None,
                    batch_size=min(leading) if len(leading) == 1 else None,
                    no_trace="JAX does not tell what a step takes",
                )


def _arrays_in(name: str, tree: Any) -> list[tuple[str, Any]]:
    """Each with its path in lower case. Optax's states are known by their type."""
    jax = sys.modules["jax"]

    def is_optax(node: Any) -> bool:
        return node is not tree and type(node).__module__.startswith("optax")

    name += "optax" * type(tree).__module__.startswith("optax")
    found = []
    for path, leaf in jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_optax)[0]:
        text = (name + jax.tree_util.keystr(path)).lower()
        if is_optax(leaf):
            found += _arrays_in(text, leaf)
        elif isinstance(leaf, jax.Array):
            found.append((text, leaf))
    return found
