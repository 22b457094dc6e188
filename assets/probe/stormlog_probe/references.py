"""What an object refers to, each under the name by which the user would reach it."""

from __future__ import annotations

import sys

from .arrays import _tensor_property
from .frames import _is_users, _Variables
from .hints import Any, Iterable
from .layouts import (
    _class_dict,
    _Frame,
    _Function,
    _hidden_references,
    _Layout,
    _Layouts,
    _name_of_class,
    _read_slot,
    _sample,
)

_ANY_ITEM = "[*]"


def _named(members: Iterable[tuple[Any, Any]], prefix: str = ".") -> list[tuple[str, Any]]:
    return [
        (prefix + name, value)
        for name, value in members
        if type(name) is str and name.isidentifier() and not name.endswith("__")
    ]


class _References:
    # A container with more items than the first is sampled, unless it is one of few.
    FEW_ITEMS, MOST_ITEMS = 64, 512
    # A dict's keys are the job's data, unless they are few and look like names.
    FEW_KEYS = 16
    MOST_ATTRIBUTES = 4000

    def __init__(self, variables: _Variables, user_modules: set[str], is_wide: bool) -> None:
        """A wide walk covers the libraries too. It only looks for suspects, so it is coarse."""
        self.layouts, self.variables = _Layouts(), variables
        self.user_modules, self.is_wide = user_modules, is_wide
        self.user_files: dict[str, bool] = {}

    def is_followed(self, thing: Any, layout: _Layout) -> bool:
        if type(thing) is _Function:
            file = thing.__code__.co_filename
            if file not in self.user_files:
                self.user_files[file] = _is_users(file)
            return (
                self.user_files[file]
                or bool(thing.__closure__)
                and not (self.is_wide or file == __file__)
            )
        if layout.is_class:
            return self.is_wide or _name_of_class(thing)[0] in self.user_modules
        return not (layout.is_skipped or self.is_wide and layout.is_definition)

    def most_items(self, copies: int) -> int:
        """For one of so many like containers."""
        return self.FEW_KEYS if self.is_wide else max(self.FEW_ITEMS, self.MOST_ITEMS // copies)

    def items(self, thing: Any, base: Any, length: int, most: int) -> tuple[list[Any], int]:
        """A container's items, and how many of them were looked at."""
        found = _sample(thing, base, length, most)
        if base is not dict:
            return [(_ANY_ITEM, item) for item in found], len(found)
        if length <= self.FEW_KEYS and all(_looks_like_a_name(key) for key, _ in found):
            return [(f"['{key}']", value) for key, value in found], len(found)
        keys = [(".keys()", key) for key, _ in found]
        return [(_ANY_ITEM, value) for _, value in found] + keys, len(found)

    def members(self, thing: Any, layout: _Layout) -> list[tuple[str, Any]]:
        """All that is not an item of a container."""
        if layout.is_class:
            return _named(list(_class_dict(thing).items()))
        if type(thing) is _Function:
            return _of_function(thing)
        if type(thing) is _Frame:
            return _named(self.variables.of(thing).items())
        if layout.array and not layout.is_wrapper:
            return _of_array(thing, layout.array)
        attributes = layout.attributes_of(thing)
        pairs = _sample(attributes, dict, min(len(attributes), self.MOST_ATTRIBUTES), 1 << 30)
        found = _named(pairs) + [(label, _read_slot(slot, thing)) for label, slot in layout.slots]
        if layout.is_torch_module:
            found = [it for label, value in found for it in _as_written(label, value)]
        return found

    def hidden(self, thing: Any, layout: _Layout) -> list[Any]:
        if layout.is_class or type(thing) is _Function or type(thing) is _Frame:
            return []
        attributes = layout.attributes_of(thing)
        return [it for it in _hidden_references(thing) if it is not attributes]


def _looks_like_a_name(key: Any) -> bool:
    is_word = type(key) is str and len(key) <= 32 and key.isidentifier()
    return is_word and sum(map(str.isdigit, key)) <= 2


def _as_written(label: str, value: Any) -> list[tuple[str, Any]]:
    """A module's `_modules["head"]` is written `.head`."""
    if label not in ("._modules", "._parameters", "._buffers") or not issubclass(type(value), dict):
        return [(label, value)]
    members = _sample(value, dict, min(dict.__len__(value), _References.MOST_ATTRIBUTES), 1 << 30)
    return [
        (f".{name}" if type(name) is str and name.isidentifier() else _ANY_ITEM, member)
        for name, member in members
    ]


def _of_function(function: Any) -> list[tuple[str, Any]]:
    code, found = function.__code__, []
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            found.append((f".<closure>.{name}", cell.cell_contents))
        except ValueError:
            continue
    if _is_users(code.co_filename):
        last_arguments = reversed(code.co_varnames[: code.co_argcount])
        defaults = zip(last_arguments, reversed(function.__defaults__ or ()))
        found += _named([*defaults, *(function.__kwdefaults__ or {}).items()], ".<default>.")
        found += _named(list(vars(function).items()))
    return found


def _of_array(array: Any, library: str) -> list[tuple[str, Any]]:
    if library == "torch":
        # Asking any other tensor for its gradient gives a warning.
        names = ("grad", "_backward_hooks") if _tensor_property(array, "is_leaf") else ()
        return [(f".{name}", _tensor_property(array, name)) for name in names]
    if library == "jax":
        # The copy that reading it on the host has left.
        return [("", array._npy_value)] if array.platform() != "cpu" else []
    return [("", vars(sys.modules["numpy"].ndarray)["base"].__get__(array))]
