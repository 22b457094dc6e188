"""For a holder that grows: what kind it is, the line that fills it, and where it will stop."""

from __future__ import annotations

import sys
from collections import deque

from .arrays import _HOST, _storage_of, _WithoutOverrides
from .caps import _bounds, _emptying_line, _evaluate, _length_of
from .frames import (
    _is_users,
    _is_users_code_on_other_threads,
    _job_stacks,
    _shares_its_variables,
    _stack_of,
    _user_lines,
)
from .hints import Any, Callable, Json
from .layouts import _Function, _Layouts, _module_dict
from .line_search import _keeping_lines, _making_line
from .line_trace import _LineTrace
from .loading import _is_loading
from .main_thread import _Pauses
from .paths import _Holder
from .quietly import _quietly
from .references import _ANY_ITEM
from .syntax import _called, _Source
from .walk import _Walk

# The calls that fill a holder of a library's.
_FILLING_CALLS = {
    "figures": ("figure", "subplots"),
    "hooks": ("register_hook", "register_forward_hook", "register_forward_pre_hook"),
}


def _kind_of(holder: _Holder) -> str:
    """What the fix follows from."""
    related = [*holder.lineage(), *holder.largest_descendants()]
    if holder.name.startswith("pyplot's"):
        return "figures"
    if "_hooks" in holder.label:
        return "hooks"
    if holder.graph_bytes > holder.bytes / 4:
        return "graph"
    role = next((it.role for it in related if it.role), None)
    if role:
        return role
    return "container" if holder.items or holder.children else "array"


class _Diagnosis:
    """Looks at the job once, right after a walk."""

    MOST_FILES = 40

    def __init__(
        self, walk: _Walk, pauses: _Pauses, modules: dict[str, str], started_ns: int
    ) -> None:
        self.walk, self.pauses, self.modules, self.started_ns = walk, pauses, modules, started_ns
        self.layouts: _Layouts = walk.references.layouts
        self.sources: dict[str, _Source] = {}

    def source(self, file: str, line: int = 0) -> _Source:
        known = self.sources.get(file)
        if not known or line and not known.nodes:
            known = self.sources[file] = _Source(file, self.started_ns, line)
        return known

    def all_sources(self) -> list[_Source]:
        files = [*(file for file, _ in _user_lines()), *self.modules.values()]
        return [self.source(file) for file in list(dict.fromkeys(files))[: self.MOST_FILES] if file]

    def is_loading(self) -> bool | None:
        return _is_loading([(self.source(file, line), line) for file, line in _user_lines()])

    def while_paused(self, work: Callable[[], Any]) -> Any:
        def run() -> Any:
            try:
                with _WithoutOverrides():
                    return work()
            finally:
                self.walk.let_go()

        return self.pauses.once(run)

    def of_holder(self, holder: _Holder, seconds_between: float) -> Json:
        """`seconds_between` is how long it may take for the holder to gain an item."""
        kind, parts = _kind_of(holder), [holder, *holder.largest_descendants()]
        container = next((it for it in parts if it.items), None)
        entry = self.walk.longest.get(container.path) if container else None
        labels = (it.label.replace(_ANY_ITEM, "").strip("[']") for it in holder.lineage())
        names = [name for name in (label.rpartition(".")[2] for label in labels) if name]
        facts: Json = (entry and self.while_paused(lambda: self.type_facts(entry))) or {}
        kept = facts.get("defined") and self.place(facts["defined"], is_guess=False)
        kept = kept or self.keeping_line(kind, names, entry, seconds_between)
        found = {"kind": kind, "kept": kept, "length": facts.get("length"), "cap": facts.get("cap")}
        if not kept:
            return found
        file, line = kept["site"]["file"], kept["site"]["line"]
        source = self.source(file, line)
        made = _making_line(source, line)
        found["made"] = made and source.place(made, None, True)
        if names and not found["cap"] and kind not in ("hooks", "array"):
            found["cap"] = _quietly(self.cap_in_source, source, names, line, facts)
        return found

    def place(self, site: tuple[str, int, str], is_guess: bool) -> Json:
        file, line, function = site
        return self.source(file, line).place(line, function, is_guess)

    def type_facts(self, entry: int) -> Json:
        """Its length, and the cap that its type or the queue or cache around it gives."""
        container = self.walk.find(entry)
        if container is None:
            return {}
        facts: Json = {"length": _length_of(container, self.layouts)}
        for owner in (container, self.walk.find(self.walk.parents[entry])):
            layout, most = self.layouts.of(owner), None
            if layout.container is deque:
                most = vars(deque)["maxlen"].__get__(owner)
            elif layout.role == "queue":
                most = self.layouts.attribute(owner, "maxsize")
            elif layout.role == "cache":
                most = type(owner).cache_info(owner).maxsize
                function = self.layouts.attribute(owner, "__wrapped__")
                if type(function) is _Function and _is_users(function.__code__.co_filename):
                    code = function.__code__
                    facts["defined"] = (code.co_filename, code.co_firstlineno, code.co_name)
            if type(most) is int and most > 0:
                why = "maxlen" if layout.container else "maxsize"
                facts["cap"] = {"why": why, "items": most}
        return facts

    def keeping_line(self, kind: str, names: list[str], entry: int | None, seconds: float) -> Any:
        searched = _keeping_lines(self.all_sources(), names, _FILLING_CALLS.get(kind, ()))
        # Before 3.11, Python copies the variables of every traced frame.
        is_enough = sys.version_info < (3, 11) and len(searched) == 1
        traced = None if is_enough or not entry else self.trace_length(entry, seconds)
        # If another thread adds the items, the main thread is at any line meanwhile.
        is_sure = bool(traced) and not _is_users_code_on_other_threads()
        is_found_twice = traced and any((it.file, line) == traced[:2] for it, line in searched)
        if traced and (is_sure or is_found_twice or not searched):
            return self.place(traced, is_guess=not (is_sure or is_found_twice))
        return searched and searched[0][0].place(searched[0][1], None, True) or None

    def trace_length(self, entry: int, seconds: float) -> tuple[str, int, str] | None:
        held = self.while_paused(lambda: [self.walk.find(entry)]) or [None]
        read = self.layouts.length_reader(held[0])

        def let_go_with_the_job() -> None:
            if held and sys.getrefcount(held[0]) <= 2:
                held.clear()

        def measure(*_: Any) -> int | None:
            let_go_with_the_job()
            return read(held[0]) if read and held else None

        try:
            return self.most_rising(measure, seconds, let_go_with_the_job) if read else None
        finally:
            held.clear()

    def most_rising(
        self, measure: Callable[..., Any], seconds: float, meanwhile: Callable[[], Any] = int
    ) -> Any:
        trace = _LineTrace(measure, min(max(2.0, 2 * seconds), 20.0), 3)
        trace.run(self.pauses, self.walk.references.variables, meanwhile)
        rises = {line: change for line, change in trace.changes.copy().items() if change > 0}
        return max(rises, key=rises.__getitem__, default=None)

    def line_of_native_growth(self, in_use: Callable[[], int], rate: float) -> Json | None:
        """The line whose allocations, less the arrays in variables, come nearest to the growth."""

        def measure(frame: Any, returned: Any) -> int:
            values = [returned]
            for outer in _stack_of(frame):
                code = outer.f_code
                if _is_users(code.co_filename) and not _shares_its_variables(code):
                    # The namespace of a class or of `exec` may be a mapping of the job's own.
                    values += (outer.f_locals if code.co_flags & 1 else outer.f_globals).values()
            with _WithoutOverrides():
                return in_use() - sum(dict(filter(None, map(self.array_size, values))).values())

        trace = _LineTrace(measure, max(2.0, min(3 * self.pauses.step_seconds, 20.0)), -1)
        trace.run(self.pauses, self.walk.references.variables, int)
        growth, changes = rate * trace.seconds, trace.changes.copy()
        near = [line for line, change in changes.items() if growth / 2 < change < 2 * growth]
        line = min(near, key=lambda line: abs(changes[line] - growth), default=None)
        return line and self.place(line, is_guess=True)

    def array_size(self, value: Any) -> tuple[int, int] | None:
        layout = self.layouts.of(value)
        if layout.array == "torch" and not layout.is_wrapper:
            storage = _storage_of(value)
            return storage and (storage[0], storage[2] * (storage[1] == _HOST))
        return (id(value), layout.size(value)) if layout.array or layout.is_leaf else None

    def line_that_calls(self, name: str) -> Json | None:
        found = _keeping_lines(self.all_sources(), [], (name,))
        return found[0][0].place(found[0][1], None, True) if found else None

    def cap_in_source(self, source: _Source, names: list[str], line: int, facts: Json) -> Any:
        name, lines = names[0], [line]
        if "defined" in facts:
            name = facts["defined"][2]
            lines = [node.lineno for node in source.nodes if _called(node) == name]
        bounds = [bound for at in lines for bound in _bounds(source, name, at)]
        cap = bounds and self.while_paused(lambda: self.first_known(source, bounds, facts))
        emptied = None if cap else _emptying_line(self.all_sources(), names, line)
        return cap or emptied and {"why": "emptied", "file": emptied[0], "line": emptied[1]}

    def first_known(self, source: _Source, bounds: list[tuple[Any, bool]], facts: Json) -> Any:
        names: dict[str, Any] = {}
        for module in (name for name, file in self.modules.items() if file in (source.file, "")):
            names.update(_module_dict(sys.modules.get(module)))
        for frame in (frame for stack in _job_stacks() for frame in stack):
            if frame.f_code.co_filename == source.file:
                names.update(self.walk.references.variables.of(frame))
        for node, is_length in bounds:
            for owner in source.around(node, "ClassDef")[:1]:
                entry = self.walk.instances.get(owner.name)
                names["self"] = names.get("self") if entry is None else self.walk.find(entry)
            value = _quietly(_evaluate, node, names, self.layouts)
            most = _length_of(value, self.layouts) if is_length else value
            if (type(most) is int or type(most) is float) and most >= (facts.get("length") or 1):
                return {
                    "why": "source",
                    "items": int(most),
                    "file": source.file,
                    "line": node.lineno,
                }
        return None
