"""Telling from the user's source whether a process with no steps is only loading its data."""

from __future__ import annotations

from .hints import Any
from .syntax import _FUNCTIONS, _LOOPS, _called, _chain, _is, _Source, _targets, _within

_TRAINING_WORDS = ("step", "epoch", "episode", "iteration")


def _is_loading(stack: list[tuple[_Source, int]]) -> bool | None:
    """Whether the outermost loop is finite, with work to follow. `None` if there is no loop."""
    for depth, (source, line) in enumerate(stack):
        functions = source.at(line, *_FUNCTIONS)
        loops = source.at(line, *_LOOPS)
        loops = [it for it in loops if source.function_of(it) is (functions or [None])[-1]]
        if loops:
            callers = [(it, it.at(at, "Expr", "Assign", "Return")) for it, at in stack[:depth]]
            places = [(source, loops[0]), *((it, nodes[-1]) for it, nodes in callers if nodes)]
            is_expression = not _is(loops[0], "For", "AsyncFor", "While")
            return is_expression or _ends(loops[0]) and any(_is_followed(*it) for it in places)
    return None


def _ends(loop: Any) -> bool:
    if _is(loop, "While"):
        return _is(loop.test, "NamedExpr")
    names = [name.lower() for it in _within([loop.target, loop.iter]) for name in _chain(it)]
    is_endless = _called(loop.iter) in ("count", "cycle", "repeat")
    counts_steps = any(word in name for name in names for word in _TRAINING_WORDS)
    is_open = any(_is(it, "Break") or _updates_state(it) for it in _within(loop.body))
    return not (is_endless or counts_steps or is_open)


def _updates_state(node: Any) -> bool:
    """`state, loss = train(state, batch)`."""
    if not (_is(node, "Assign") and _is(node.value, "Call") and _is(node.targets[0], "Tuple")):
        return False
    given = {it.id for it in node.value.args if _is(it, "Name")}
    return any(_is(it, "Name") and it.id in given for it in _targets(node))


def _is_followed(source: _Source, node: Any) -> bool:
    """Whether its function goes on to do more than print."""
    function = source.function_of(node)
    return any(
        _is(it, "Expr", "Assign", *_LOOPS[:3])
        and it.lineno > node.end_lineno
        and source.function_of(it) is function
        and _called(getattr(it, "value", None)) not in ("print", "info")
        for it in source.nodes
    )
