"""Hearing of the next call of a PyTorch module.

A forward hook would slow the call, add a frame to its tracebacks and make torch.compile warn. But
each call asks whether a table of global hooks is empty, so an empty stand-in is put in its place.
"""

from __future__ import annotations

import sys
from collections import OrderedDict

from .compiler import _hide_from_compiler
from .frames import _stack_of
from .hints import Any, Callable
from .imports import _loaded
from .quietly import _quietly


class _EmptyTable(OrderedDict):  # type: ignore[type-arg]
    """What the job adds goes to the real table, where its handle must also find it again."""

    calls: _ModuleCalls

    def __bool__(self) -> bool:
        _quietly(self.calls.listener, sys._getframe(1))
        return False

    def __setitem__(self, key: Any, hook: Any) -> None:
        self.calls.stop()
        self.calls.table[key] = hook

    def __contains__(self, key: object) -> bool:
        return key in self.calls.table

    def __delitem__(self, key: Any) -> None:
        del self.calls.table[key]


class _ModuleCalls:
    TABLE = "_global_backward_pre_hooks"

    def __init__(self, listener: Callable[[Any], None], on_inputs: Callable[[Any], None]) -> None:
        """`listener` gets the frame that asked, at each call between `listen` and `stop`.

        Where a step is a compiled function, `on_inputs` gets its arguments as it is compiled.
        """
        self.on_inputs = on_inputs
        self.listener, self.names = listener, vars(sys.modules["torch.nn.modules.module"])
        self.table: Any = self.names.get(self.TABLE)
        self.stand_in = _EmptyTable()
        self.stand_in.calls = self
        _hide_from_compiler(_EmptyTable.__bool__)
        # Compiled code must never meet the stand-in, or it would be compiled again.
        handler = _loaded("torch._dynamo.callback", "callback_handler")
        self.compile_callbacks = getattr(handler, "start_callbacks", None)
        self.has_compiled = bool(_loaded("torch._dynamo.convert_frame", "FRAME_COUNTER"))
        self.is_safe = not self.has_compiled and None not in (self.table, self.compile_callbacks)
        self.is_inside_a_model = False
        if self.compile_callbacks is not None:
            self.compile_callbacks.append(self.before_compiling)

    def listen(self) -> None:
        if self.is_safe and not self.table:
            self.names[self.TABLE] = self.stand_in

    def stop(self) -> None:
        self.is_inside_a_model = False
        if self.names.get(self.TABLE) is self.stand_in:
            self.names[self.TABLE] = self.table

    def before_compiling(self, *_: object) -> None:
        self.has_compiled = True
        # The compiled code comes before any module's call, and so it will in every step.
        if self.names.get(self.TABLE) is self.stand_in and not self.is_inside_a_model:
            self.is_safe = False
        self.stop()
        if not self.is_safe:
            _quietly(lambda: self.on_inputs(_compiled_call_arguments()))

    def remove(self) -> None:
        self.is_safe = False
        self.stop()
        if self.compile_callbacks and self.before_compiling in self.compile_callbacks:
            self.compile_callbacks.remove(self.before_compiling)


def _call_in(frame: Any) -> tuple[Any, Any]:
    """The module that a frame calls, and the arguments. A compiled module asks through a helper."""
    if frame.f_code.co_name == "_has_any_global_hook":
        frame = frame.f_back
    if frame.f_code.co_name not in ("_call_impl", "inner", "__call__"):
        return None, ()
    variables = frame.f_locals
    return variables.get("self"), (variables.get("args"), variables.get("kwargs"))


def _compiled_call_arguments() -> Any:
    for frame in _stack_of(sys._getframe()):
        code = frame.f_code
        if code.co_name == "compile_wrapper" and code.co_filename.endswith("eval_frame.py"):
            return frame.f_locals.get("args"), frame.f_locals.get("kwargs")
    return ()
