"""Searching the user's source for the lines that keep an object, and that make it."""

from __future__ import annotations

from functools import partial

from .hints import Any, Callable, Iterable
from .syntax import _LOOPS, _called, _chain, _is, _Source, _targets, _within

_ADDING = frozenset(
    [
        "append",
        "appendleft",
        "extend",
        "add",
        "insert",
        "update",
        "setdefault",
        "put",
        "put_nowait",
        "push",
        "submit",
        "write",
    ]
)


def _adds_to(node: Any, name: str) -> bool:
    """`name.append(x)`, `name[key] = x`, `name += x`, `name = f(name)` or `heappush(name, x)`."""
    if _called(node) in _ADDING and _is(node.func, "Attribute"):
        return name in _chain(node.func.value)[:3]
    if _called(node) in ("heappush", "insort"):
        return bool(node.args) and name in _chain(node.args[0])[:1]
    for target in [] if _is(node, "Delete") else _targets(node):
        if _is(target, "Subscript") and name in _chain(target.value)[:1]:
            return True
        if name in _chain(target)[:1] and not _is_cut(node, name):
            is_used = any(name in _chain(it)[:1] for it in _within(node.value))
            return _is(node, "AugAssign") or is_used
    return False


def _is_cut(assignment: Any, name: str) -> bool:
    value = assignment.value
    return _is(value, "Subscript") and name in _chain(value)[:1]


def _keeping_lines(
    sources: Iterable[_Source], names: list[str], calls: tuple[str, ...]
) -> list[tuple[_Source, int]]:
    """The lines that add to the last of `names` that any adds to, or else that make `calls`."""
    repeated = [
        (source, node)
        for source in sources
        for node in source.nodes
        if _is(node, "Call", "Assign", "AugAssign") and _may_repeat(source, node)
    ]
    tests: list[Callable[[Any], bool]] = [partial(_adds_to, name=name) for name in names[:4]]
    for test in [lambda node: _called(node) in calls, *tests]:
        found = [(source, node.lineno) for source, node in repeated if test(node)]
        if found:
            return list(dict.fromkeys(found))
    return []


def _may_repeat(source: _Source, node: Any) -> bool:
    function = source.function_of(node)
    return function.name != "__init__" if function else bool(source.around(node, *_LOOPS))


def _making_line(source: _Source, line: int) -> int | None:
    """Where a variable that this line keeps was last assigned from a call."""
    statements = source.at(line, "Expr", "Assign", "AugAssign")
    if not statements:
        return None
    statement = statements[-1]
    value = statement.value
    kept = value.args if _called(value) in _ADDING else [value]
    names = {node.id for node in _within(kept) if _is(node, "Name")}
    function = source.function_of(statement)
    lines = [
        node.lineno
        for node in source.nodes
        if _is(node, "Assign")
        and node.end_lineno < line
        and source.function_of(node) is function
        and (function or source.around(node, *_LOOPS))
        and any(_is(it, "Call") for it in _within(node.value))
        and any(_is(it, "Name") and it.id in names for it in _targets(node))
    ]
    return max(lines, default=None)
