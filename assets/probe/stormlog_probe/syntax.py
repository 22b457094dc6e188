"""The user's source files, as text and as syntax trees."""

from __future__ import annotations

import os

from .hints import Any, Iterator, Json
from .imports import _loaded
from .values import _plain, _shortened

_LOOPS = ("For", "AsyncFor", "While", "ListComp", "DictComp", "SetComp", "GeneratorExp")
_FUNCTIONS = ("FunctionDef", "AsyncFunctionDef")


def _is(node: Any, *kinds: str) -> bool:
    return type(node).__name__ in kinds


def _within(node: Any) -> Iterator[Any]:
    """A node or a list of them, and all inside, in the order of the text."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if type(node) is list:
            waiting += reversed(node)
        elif hasattr(node, "_fields"):
            yield node
            waiting += [getattr(node, field, None) for field in reversed(node._fields)]


def _chain(node: Any) -> list[str]:
    """The names in `self.logs["loss"][step]`, the last first."""
    names = []
    while _is(node, "Attribute", "Subscript", "Call"):
        if _is(node, "Attribute"):
            names.append(node.attr)
        elif _is(node, "Subscript") and type(getattr(_index_of(node), "value", None)) is str:
            names.append(_index_of(node).value)
        node = node.func if _is(node, "Call") else node.value
    return [*names, node.id] if _is(node, "Name") else names


def _index_of(subscript: Any) -> Any:
    # Python 3.8 wraps it.
    return subscript.slice.value if _is(subscript.slice, "Index") else subscript.slice


def _called(node: Any) -> str:
    return next(iter(_chain(node.func)), "") if _is(node, "Call") else ""


def _targets(node: Any) -> list[Any]:
    found = node.targets if _is(node, "Assign", "Delete") else []
    found = [node.target] if _is(node, "AugAssign", "AnnAssign") and node.value else found
    return [it for target in found for it in (target.elts if _is(target, "Tuple") else [target])]


class _Source:
    # Parsing holds the GIL, so of a longer file only the class or function in question is parsed.
    LONGEST = 60_000
    AROUND = 4

    def __init__(self, file: str, started_ns: int, line: int = 0) -> None:
        self.file, self.lines = file, _read_lines(file, started_ns)
        self.nodes: list[Any] = []
        self.parents: dict[int, Any] = {}
        # Python would warn the job of each unknown escape again.
        text = self.excerpt(line).replace("\\\\", "__")
        first, *rest = text.split("\\")
        text = first + "".join(("\\" if it[:1] in "\n'\"" else "_") + it for it in rest)
        try:
            # 0x400 is PyCF_ONLY_AST.
            self.nodes = list(_within(compile(text, file, "exec", 0x400, dont_inherit=True)))
        except (SyntaxError, ValueError, RecursionError):
            return
        for node in self.nodes:
            for field in node._fields:
                value = getattr(node, field, None)
                self.parents.update(
                    (id(it), node) for it in (value if type(value) is list else [value])
                )

    def excerpt(self, line: int) -> str:
        lines = self.lines
        if sum(map(len, lines)) > self.LONGEST:
            starts = [at for at, text in enumerate(lines) if text.startswith(("def ", "class "))]
            start = max((at for at in starts if at < line), default=len(lines))
            end = min((at for at in starts if at >= line), default=len(lines))
            while end > start and lines[end - 1].startswith("@"):
                end -= 1
            lines = [""] * start + lines[start:end]
        text = "\n".join(lines) + "\n"
        return text if len(text) <= self.LONGEST + line else ""

    def around(self, node: Any, *kinds: str) -> list[Any]:
        """The nodes of these kinds that it lies in, the innermost first."""
        found = []
        while id(node) in self.parents:
            node = self.parents[id(node)]
            if _is(node, *kinds):
                found.append(node)
        return found

    def function_of(self, node: Any) -> Any:
        return next(iter(self.around(node, *_FUNCTIONS)), None)

    def at(self, line: int, *kinds: str) -> list[Any]:
        """The nodes of these kinds that span a line, the outermost first."""
        found = (node for node in self.nodes if _is(node, *kinds))
        return [node for node in found if node.lineno <= line <= node.end_lineno]

    def place(self, line: int, function: str | None, is_guess: bool) -> Json:
        """A line with the text around it. The recorder masks secrets in that."""
        functions = self.at(line, *_FUNCTIONS)
        function = function or (functions[-1].name if functions else "<module>")
        first = max(1, line - self.AROUND)
        text = [it.expandtabs(4) for it in self.lines[first - 1 : line + self.AROUND]]
        return {
            "site": {
                "file": _shortened(self.file, 500),
                "line": line,
                "function": _plain(function),
            },
            "is_guess": is_guess,
            "first_line": first,
            "text": [it[:1000].encode("utf-8", "replace").decode() for it in text],
        }


def _read_lines(file: str, started_ns: int) -> list[str]:
    """Empty if the file has been edited since the job began, and is no longer what runs."""
    # A notebook's cells are only there.
    cached = (_loaded("linecache", "cache") or {}).get(file, ())
    if len(cached) == 4 and not os.path.exists(file):
        return [line.rstrip("\r\n") for line in cached[2]]
    if not os.path.isfile(file) or os.stat(file).st_mtime_ns > started_ns:
        return []
    with open(file, "rb") as source:
        lines = source.read(2 << 20).splitlines()
    return [line.decode("utf-8", "replace").lstrip("\ufeff") for line in lines]
