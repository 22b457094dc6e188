"""Where a container will stop growing, as far as the user's source tells."""

from __future__ import annotations

import operator

from .arrays import _tensor_property
from .hints import Any, Iterable, Iterator
from .layouts import _Layouts
from .line_search import _adds_to
from .syntax import (
    _FUNCTIONS,
    _LOOPS,
    _called,
    _chain,
    _index_of,
    _is,
    _Source,
    _targets,
    _within,
)

_REMOVING = ("pop", "popleft", "popitem", "clear", "remove", "discard", "heappop", "heapreplace")
_OPERATORS = {"Add": "add", "Sub": "sub", "Mult": "mul", "FloorDiv": "floordiv", "Pow": "pow"}


def _evaluate(node: Any, names: dict[str, Any], layouts: _Layouts) -> Any:
    """Constants, plain attributes, `len` and arithmetic. Anything else is `None`."""

    def value(inner: Any) -> Any:
        return _evaluate(inner, names, layouts)

    if _is(node, "Constant"):
        return node.value
    if _is(node, "Name"):
        return names.get(node.id)
    if _is(node, "Attribute"):
        return layouts.attribute(value(node.value), node.attr)
    if _is(node, "Subscript"):
        if _chain(node.value)[:1] == ["shape"] and value(_index_of(node)) == 0:
            return _length_of(value(node.value.value), layouts)
        table, key = value(node.value), value(_index_of(node))
        is_plain = layouts.of(table).container is dict and type(key) is str
        return dict.get(table, key) if is_plain else None
    if _called(node) == "len" and node.args:
        return _length_of(value(node.args[0]), layouts)
    operands = node.args if _called(node) in ("int", "round") else []
    operands = [node.left, node.right] if _is(node, "BinOp") else operands
    numbers = [value(it) for it in ([node.operand] if _is(node, "UnaryOp") else operands)]
    if not numbers or not all(type(it) is int or type(it) is float for it in numbers):
        return None
    name = _OPERATORS.get(type(node.op).__name__) if _is(node, "BinOp") else None
    if name == "pow" and numbers[1] > 64:
        return None
    return getattr(operator, name)(*numbers) if name else len(numbers) == 1 and abs(numbers[0])


def _length_of(thing: Any, layouts: _Layouts) -> int | None:
    layout, read = layouts.of(thing), layouts.length_reader(thing)
    if layout.array == "torch":
        return int(_tensor_property(thing, "shape")[0])
    if type(thing) is range or layout.array and layout.module == "numpy":
        return len(thing)
    return read(thing) if read else None


def _bounds(source: _Source, name: str, line: int) -> Iterator[tuple[Any, bool]]:
    """Expressions for the most items, each with whether it is their length that counts."""
    for node in source.nodes:
        if _is(node, "If", "While"):
            yield from ((bound, False) for bound in _tested_bounds(node, name))
        elif _is(node, "Assign", "Delete"):
            yield from ((bound, False) for bound in _sliced_bounds(node, name))
    for store in source.at(line, "Assign", "Call"):
        keys = [_index_of(it) for it in _targets(store) if _is(it, "Subscript")]
        keys += store.args[:1] if _called(store) in ("setdefault", name) else []
        if _called(store) == name or _adds_to(store, name):
            for key in keys:
                yield from _key_bounds(source, key, 3)


def _tested_bounds(test: Any, name: str) -> Iterator[Any]:
    """`if len(name) > bound:` is a cap only if it removes an item or decides on adding one."""
    branches = list(_within([*test.body, *test.orelse]))
    leaves = any(_is(it, "Return", "Continue", "Break") for it in test.body)
    for compare in (it for it in _within(test.test) if _is(it, "Compare")):
        sides = [compare.left, compare.comparators[0]]
        is_less = _is(compare.ops[0], "Lt", "LtE")
        for (length, bound), is_below in ((sides, is_less), (sides[::-1], not is_less)):
            if _called(length) == "len" and length.args and name in _chain(length.args[0])[:1]:
                acts = any(_adds_to(it, name) or _removes_from(it, name) for it in branches)
                if acts or leaves and not is_below:
                    yield bound


def _sliced_bounds(statement: Any, name: str) -> Iterator[Any]:
    """`name = name[-bound:]`, `name = sorted(name)[:bound]` or `del name[:-bound]`."""
    for target in (it for it in _targets(statement) if name in _chain(it)[:1]):
        is_deleted = _is(statement, "Delete")
        cut = target if is_deleted else statement.value
        if _is(cut, "Subscript") and _is(cut.slice, "Slice"):
            from_end, from_start = cut.slice.lower, cut.slice.upper
            from_end, from_start = (from_start, from_end) if is_deleted else (from_end, from_start)
            if _is(from_end, "UnaryOp"):
                yield from_end
            elif from_start and not from_end and not _is(from_start, "UnaryOp"):
                yield from_start


def _key_bounds(source: _Source, key: Any, depth: int) -> Iterator[tuple[Any, bool]]:
    """How many different keys there can be."""
    if _is(key, "BinOp") and _is(key.op, "Mod"):
        yield key.right, False
    elif _called(key) in ("randrange", "randint", "integers") and key.args:
        yield key.args[min(1, len(key.args) - 1)], False
    elif _called(key) == "choice" and key.args:
        yield key.args[0], True
    elif _called(key) in ("int", "str") and key.args:
        yield from _key_bounds(source, key.args[0], depth)
    elif _is(key, "Subscript"):
        yield key.value, True
        yield from _key_bounds(source, _index_of(key), depth)
    elif _is(key, "Name") and depth:
        for origin in _origins(source, key):
            yield from _key_bounds(source, origin, depth - 1)
        function = source.function_of(key)
        if function and function.name == "__getitem__" and _place_among(function, key.id) == 0:
            yield from ((it, False) for it in _dataset_lengths(source, function))
        for loop in source.around(key, "For"):
            if _is(loop.target, "Name") and loop.target.id == key.id:
                is_range = _called(loop.iter) == "range"
                # A range that is not gone through again has a new key each time.
                if not is_range or source.around(loop, *_LOOPS):
                    yield (loop.iter.args[-1], False) if is_range else (loop.iter, True)


def _origins(source: _Source, variable: Any) -> Iterator[Any]:
    """What is assigned to a variable, or passed for it."""
    function = source.function_of(variable)
    place = _place_among(function, variable.id) if function else None
    for node in source.nodes:
        if _is(node, "Assign") and source.function_of(node) is function:
            if any(_is(it, "Name") and it.id == variable.id for it in _targets(node)):
                yield node.value
        elif place is not None and _called(node) == function.name:
            yield from node.args[place : place + 1]


def _place_among(function: Any, name: str) -> int | None:
    names = [argument.arg for argument in function.args.args if argument.arg != "self"]
    return names.index(name) if name in names else None


def _dataset_lengths(source: _Source, method: Any) -> Iterator[Any]:
    for owner in source.around(method, "ClassDef")[:1]:
        for other in (it for it in owner.body if _is(it, *_FUNCTIONS) and it.name == "__len__"):
            yield from (it.value for it in other.body if _is(it, "Return"))


def _removes_from(node: Any, name: str) -> bool:
    if _called(node) in _REMOVING:
        return name in _chain(node.args[0] if "heap" in _called(node) else node.func)[:2]
    if not any(name in _chain(it)[:1] for it in _targets(node)) or _is(node, "AugAssign"):
        return False
    return _is(node, "Delete") or not _adds_to(node, name)


def _emptying_line(
    sources: Iterable[_Source], names: list[str], kept: int
) -> tuple[str, int] | None:
    """A line that empties the container, if there is a sign that it runs again and again."""
    sources = list(sources)
    calls = {_called(node) for source in sources for node in source.nodes}
    for source in sources:
        for node in source.nodes:
            is_reset = (
                _called(node) in ("reset", "cache_clear") and _chain(node.func)[1:2] == names[:1]
            )
            is_removal = _is(node, "Call", "Assign", "Delete") and _removes_from(node, names[0])
            if not (is_reset or is_removal) or node.lineno == kept:
                continue
            function = source.function_of(node)
            is_member = is_reset or len(_chain((_targets(node) or [node])[0])) > 1
            is_hook = function and function.name.startswith("on_") and "epoch" in function.name
            is_called = function and function.name in calls and function.name != "__init__"
            if source.around(node, *_LOOPS) or is_member and (is_hook or is_called):
                return source.file, node.lineno
    return None
