"""Keeping the probe's functions out of torch.compile."""

from __future__ import annotations

from .hints import Any
from .imports import _loaded


def _hide_from_compiler(*functions: Any, with_callees: bool = True) -> None:
    """torch.compile would compile these and what they call, if they ran inside a compiled call."""
    api: Any = getattr(_loaded("torch._C", "_dynamo"), "eval_frame", None)
    for function in functions:
        if hasattr(api, "set_code_exec_strategy"):
            skip = api._FrameAction.SKIP
            strategy = api._FrameExecStrategy(
                skip, skip if with_callees else api._FrameAction.DEFAULT
            )
            api.set_code_exec_strategy(function.__code__, strategy)
        elif hasattr(api, "skip_code"):
            api.skip_code(function.__code__)


def _forbids_recompiling() -> bool:
    stance = getattr(_loaded("torch._dynamo.eval_frame", "_stance"), "stance", "default")
    return stance != "default" or bool(_loaded("torch._dynamo.config", "error_on_recompile"))
