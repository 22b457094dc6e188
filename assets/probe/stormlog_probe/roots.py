"""Where a walk starts. The first root to reach an object names it, so their order is fixed."""

from __future__ import annotations

import os
import sys
from functools import partial

from .frames import _is_users, _job_stacks, _Variables
from .hints import Any, Callable, Iterable, Iterator
from .layouts import _class_dict, _module_dict, _name_of_class
from .references import _named


class _Root:
    def __init__(self, read: Callable[[], list[tuple[str, Any]]], scope: str = "") -> None:
        """`read` finds the variables anew for each slice. `scope` is the function that has them."""
        self.read, self.scope = read, scope


def _user_modules() -> dict[str, str]:
    """The file of each, by name."""
    found = {"__main__": ""}
    for name, module in sys.modules.copy().items():
        file = _module_dict(module).get("__file__")
        if type(file) is str and _is_users(file) and (os.path.isabs(file) or name == "__main__"):
            found[name] = file
    # A spawned worker has the script under two names.
    found.pop("__mp_main__", None)
    return found


def _globals_of(name: str, only: Iterable[str] | None = None) -> list[tuple[str, Any]]:
    # A copy, since another thread may add a global meanwhile.
    variables = dict(_module_dict(sys.modules.get(name)))
    pairs = variables.items() if only is None else [(it, variables.get(it)) for it in only]
    return _named(pairs, "" if name == "__main__" else f"{name}.")


def _suspect(module: str, name: str) -> list[tuple[str, Any]]:
    """A library's global. If that is a class, which a walk would pass over, its attributes."""
    value = _module_dict(sys.modules.get(module)).get(name)
    if issubclass(type(value), type):
        return _named(list(_class_dict(value).items()), f"{module}.{name}.")
    return [(f"{module}.{name}", value)]


def _locals_of(variables: _Variables, frame: Any) -> list[tuple[str, Any]]:
    return [
        (_name_of_class(type(value))[1] if name == "self" else name, value)
        for name, value in _named(variables.of(frame).items(), "")
    ]


def _running_locals(variables: _Variables, address: int) -> list[tuple[str, Any]]:
    frames = (frame for stack in _job_stacks() for frame in stack if id(frame) == address)
    return [variable for frame in frames for variable in _locals_of(variables, frame)]


def _stored_errors() -> list[_Root]:
    return [_Root(partial(_globals_of, "sys", ("last_traceback", "last_value", "last_exc")))]


def _pyplot_figures() -> list[tuple[str, Any]]:
    registry = _module_dict(sys.modules.get("matplotlib._pylab_helpers")).get("Gcf")
    return [("pyplot's open figures", vars(registry).get("figs"))] if registry else []


def _stages(
    variables: _Variables,
    user_modules: Iterable[str],
    suspects: Iterable[tuple[str, str]],
    failing: Iterable[Any] = (),
) -> Iterator[list[_Root]]:
    """Each list is walked to its end before the next. `suspects` are libraries' globals."""
    yield [_Root(partial(_globals_of, name)) for name in user_modules]
    frames: list[tuple[bool, _Root]] = []
    for frame in [*failing, *(frame for stack in _job_stacks() for frame in stack)][:300]:
        is_failing = any(frame is other for other in failing)
        read = partial(_locals_of, variables, frame) if is_failing else None
        root = _Root(read or partial(_running_locals, variables, id(frame)), frame.f_code.co_name)
        frames.append((not _is_users(frame.f_code.co_filename), root))
    frame = read = None
    yield from ([root] for is_library, root in frames if not is_library)
    yield [_Root(_pyplot_figures)]
    yield from ([root] for is_library, root in frames if is_library)
    yield _stored_errors()
    yield [_Root(partial(_suspect, module, name)) for module, name in suspects]


def _every_module() -> list[_Root]:
    names = (name for name in sys.modules.copy() if "stormlog_probe" not in name)
    return [_Root(partial(_globals_of, name)) for name in names]
