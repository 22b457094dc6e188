"""What an object refers to and how large it is, found without running any of its code."""

from __future__ import annotations

import gc
import sys
from collections import deque
from itertools import islice

from .frames import _is_users
from .hints import Any, Callable, Iterable
from .imports import _loaded

_TYPE: Any = vars(type)
_Function, _Module, _Frame = type(_is_users), type(sys), type(sys._getframe())
_Builtin, _Member, _GetSet = type(len), type(_TYPE["__flags__"]), type(_TYPE["__name__"])
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque)
_ATOMS = (int, float, complex, str, bytes, bytearray)
_PLAIN_MODULES = ("builtins", "functools", "collections", "types", "_io")
_DEFINING_PACKAGES = ("typing", "_abc", "dataclasses", "sympy", "re", "inspect")
_DEFINITIONS = ("property", "classmethod", "staticmethod", "OpOverload", "OpOverloadPacket")
# What a holder is for, by the package and the name of one of its classes.
_ROLES = {
    ("queue", "Queue"): "queue",
    ("_queue", "SimpleQueue"): "queue",
    ("multiprocessing", "Queue"): "queue",
    ("asyncio", "Queue"): "queue",
    ("concurrent", "Future"): "queue",
    ("functools", "_lru_cache_wrapper"): "cache",
    ("torchmetrics", "Metric"): "metric",
    ("builtins", "BaseException"): "traceback",
    ("builtins", "traceback"): "traceback",
}


def _class_dict(kind: Any) -> Any:
    return _TYPE["__dict__"].__get__(kind)


def _module_dict(module: Any) -> dict[str, Any]:
    """The dict itself, or an empty one for what is no module. A lazy module is not loaded."""
    return vars(_Module)["__dict__"].__get__(module) if issubclass(type(module), _Module) else {}


def _is_static(kind: Any) -> bool:
    """Bit 9 marks a class that was made at run time."""
    return not _TYPE["__flags__"].__get__(kind) & 1 << 9


def _name_of_class(kind: Any) -> tuple[str, str]:
    has_module = _is_static(kind) or "__module__" in _class_dict(kind)
    module = _TYPE["__module__"].__get__(kind) if has_module else None
    return module if type(module) is str else "", _TYPE["__name__"].__get__(kind)


def _is_written_in_c(kind: Any) -> bool:
    return _is_static(kind) or type(_class_dict(kind).get("__new__")) is _Builtin


class _Layout:
    """What all objects of one type have in common."""

    def __init__(self, kind: Any) -> None:
        bases = _TYPE["__mro__"].__get__(kind)
        self.module, self.name = _name_of_class(kind)
        names = [(module.partition(".")[0], name) for module, name in map(_name_of_class, bases)]
        dicts = [dict(_class_dict(base)) for base in bases]
        self.role = next((_ROLES[name] for name in names if name in _ROLES), None)
        self.container = next((it for it in _CONTAINERS if any(it is base for base in bases)), None)
        self.is_class = any(base is type for base in bases)
        self.is_skipped = self.module == __name__ or any(base is _Module for base in bases)
        self.is_skipped |= self.name in ("code", "NoneType", "bool") or "descriptor" in self.name
        # Libraries have these by the ten thousand, and they hold no data.
        self.is_definition = names[0][0] in _DEFINING_PACKAGES or self.name in _DEFINITIONS
        self.is_definition |= kind is _Builtin or ("enum", "Enum") in names
        self.is_torch_module = ("torch", "Module") in names
        self.array = next((_ARRAYS[name] for name in names if name in _ARRAYS), None)
        # Such a tensor has no memory of its own, and keeps real tensors in its attributes.
        self.is_wrapper = sum("__torch_dispatch__" in found for found in dicts[:-3]) > 0
        # Only descriptors written in C are used, since a class can replace any of these.
        self.attributes = _first(dicts, "__dict__", (_GetSet, _Member))
        owner = object if self.attributes is None else self.attributes.__objclass__
        # A proxy's getter asks its target.
        if _is_written_in_c(owner) and _name_of_class(owner)[0] not in _PLAIN_MODULES:
            self.attributes = None
        self.size = _first(dicts, "__sizeof__", (type(vars(object)["__sizeof__"]),))
        self.slots = [
            (f".{name}", slot)
            for found in dicts
            for name, slot in found.items()
            if type(slot) is _Member and not name.endswith("__")
        ]
        is_in_c = any(map(_is_written_in_c, bases[:-1])) and not (self.container or self.array)
        is_tracked = _TYPE["__flags__"].__get__(kind) & 1 << 14
        self.hides_references = is_in_c and is_tracked
        self.is_leaf = any(kind is atom for atom in _ATOMS) or not (is_tracked or self.array)
        # An extension's object, such as an image, may own any amount of memory.
        is_known = names[0][0] in ("numpy", "torch", "datetime", "decimal", "_thread", "re")
        has_size = self.size is not vars(object)["__sizeof__"]
        self.is_opaque = is_in_c and not (is_tracked or is_known or has_size)

    def attributes_of(self, thing: Any) -> dict[Any, Any]:
        found = self.attributes.__get__(thing) if self.attributes else None
        return found if type(found) is dict else {}


_ARRAYS = {
    ("torch", "Tensor"): "torch",
    ("numpy", "ndarray"): "numpy",
    ("jaxlib", "ArrayImpl"): "jax",
}


def _first(dicts: Iterable[dict[str, Any]], name: str, kinds: tuple[type, ...]) -> Any:
    found = (it[name] for it in dicts if name in it)
    return next((it for it in found if any(type(it) is kind for kind in kinds)), None)


class _Layouts:
    """Kept for one census only: a class may be gone by the next."""

    def __init__(self) -> None:
        self.known: dict[int, _Layout] = {}

    def of(self, thing: Any) -> _Layout:
        layout = self.known.get(id(type(thing)))
        if layout is None:
            layout = self.known[id(type(thing))] = _Layout(type(thing))
        return layout

    def length_reader(self, thing: Any) -> Callable[[Any], int] | None:
        layout = self.of(thing)
        if layout.container:
            return layout.container.__len__  # type: ignore[no-any-return]
        if layout.role == "cache":
            return lambda cache: int(type(cache).cache_info(cache).currsize)
        simple_queue = _loaded("_queue", "SimpleQueue")
        return simple_queue.qsize if type(thing) is simple_queue else None

    def attribute(self, thing: Any, name: str) -> Any:
        """A plain attribute, or `None`. A property is not run."""
        layout = self.of(thing)
        if layout.is_skipped:
            return _module_dict(thing).get(name)
        own = {} if layout.is_class else layout.attributes_of(thing)
        if name in own:
            return own[name]
        bases = _TYPE["__mro__"].__get__(thing if layout.is_class else type(thing))
        found = next((it[name] for it in map(_class_dict, bases) if name in it), None)
        return _read_slot(found, thing) if type(found) is _Member else found


# Each with its class, so that the id stays that class's.
_recent_layouts: dict[int, tuple[type, _Layout]] = {}


def _attributes_of(thing: Any) -> dict[Any, Any]:
    """For use outside a census."""
    kind = type(thing)
    if id(kind) not in _recent_layouts:
        if len(_recent_layouts) > 512:
            _recent_layouts.clear()
        _recent_layouts[id(kind)] = (kind, _Layout(kind))
    return _recent_layouts[id(kind)][1].attributes_of(thing)


def _read_slot(slot: Any, thing: Any) -> Any:
    try:
        return slot.__get__(thing)
    except (AttributeError, TypeError):
        return None


def _sample(container: Any, base: Any, length: int, most: int) -> list[Any]:
    """About `most` of the first `length` items, the same each time. A dict gives pairs."""
    items = dict.items(container) if base is dict else None
    if length <= most:
        return list(islice(items or base.__iter__(container), length))
    # In runs, since neighbours often share what they hold.
    runs = min(most, 16)
    run, is_indexed = most // runs, base is list or base is tuple
    stride = (length if is_indexed else min(length, 200_000)) // runs
    offset = (id(container) >> 6) % max(1, stride - run)
    found: list[Any] = []
    rest = iter(items or base.__iter__(container))
    for number in range(runs):
        if is_indexed:
            start = offset + number * stride
            found += base.__getitem__(container, slice(start, start + run))
        else:
            start = stride - run if number else offset
            found += islice(rest, start, start + run)
    return found


def _hidden_references(thing: Any) -> list[Any]:
    """Those of a type written in C, but not the globals that its code runs in."""
    referents = gc.get_referents(thing)
    return [it for it in referents[:100_000] if not (type(it) is dict and "__spec__" in it)]
