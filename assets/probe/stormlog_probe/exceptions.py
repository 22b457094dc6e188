"""Describing an exception for the recorder, which decides whether it is an OOM."""

from __future__ import annotations

from .hints import Any, Json
from .phases import _codes_in, _Phases
from .quietly import _quietly
from .sites import _innermost_site
from .values import _shortened


def _exception_report(error: Any, phases: _Phases) -> Json:
    chain: list[Json] = []
    path, raised_at, first = None, None, error
    waiting = [error]
    while waiting and len(chain) < 8:
        error = waiting.pop(0)
        kind = type(error)
        # XLA gives the cause after a long head. The whole chain must fit in one message.
        message = _shortened(_quietly(str, error) or "", 16000 if len(chain) < 2 else 2000)
        chain.append({"type": kind.__name__, "module": kind.__module__, "message": message})
        path = phases.path_of(error) or path
        raised_at = _innermost_site(error.__traceback__) or raised_at
        cause = error.__context__ if error.__cause__ is None else error.__cause__
        is_group = any(base.__name__ == "BaseExceptionGroup" for base in kind.__mro__)
        waiting += [*(error.exceptions if is_group else ()), *(() if cause is None else (cause,))]
    place = phases.place(path, first)
    if not phases.has_begun and not place["path"] and _is_building_a_model(first.__traceback__):
        place["path"] = ["building the model"]
    return {"exceptions": chain, "raised_at": raised_at, **place}


def _is_building_a_model(traceback: Any) -> bool:
    return any(
        "torch/nn/modules/" in code.co_filename and code.co_name in ("__init__", "_apply")
        for code in _codes_in(traceback)
    )


def _mentions_memory(report: Json) -> bool:
    text = " ".join(link["type"] + link["message"] for link in report["exceptions"]).lower()
    return any(word in text for word in ("memory", "alloc", "exhaust", "oom", "no space"))
