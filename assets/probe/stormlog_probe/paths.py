"""The names under which a walk has found memory, and the sums for each."""

from __future__ import annotations

from .arrays import _UNSIZED
from .hints import Iterator


class _Holder:
    """A name, with all that was first reached through it in one memory."""

    def __init__(self, path: int, name: str, parent: _Holder | None) -> None:
        self.path, self.name, self.parent = path, name, parent
        self.children: list[_Holder] = []
        self.bytes = self.graph_bytes = self.items = 0
        self.label = self.type_name = ""
        self.role: str | None = None
        self.is_estimate = self.is_sampled = False

    def lineage(self) -> Iterator[_Holder]:
        """Itself, and then what it is reached through."""
        holder: _Holder | None = self
        while holder and holder.parent:
            yield holder
            holder = holder.parent

    def largest_descendants(self) -> Iterator[_Holder]:
        holder = self
        while holder.children:
            holder = max(holder.children, key=lambda child: child.bytes)
            yield holder


class _Paths:
    """A tree in flat lists, which cost the garbage collector nothing. Path 0 is its root."""

    DEEPEST, MOST = 16, 100_000
    LEAST_BYTES, LEAST_UNSIZED = 64 << 10, 4

    def __init__(self) -> None:
        self.parents, self.depths = [0], [0]
        self.labels, self.type_names = [""], [""]
        self.index: dict[str, int] = {}
        self.scopes: dict[int, str] = {}
        self.roles: dict[int, str] = {}
        self.items: dict[int, float] = {}
        self.sampled: set[int] = set()
        # How many objects were looked at under each path, and how many items of its containers.
        self.visits: dict[int, float] = {}
        self.visited_items: dict[int, int] = {}
        self.user_classes: set[str] = set()
        # By memory, and then by path.
        self.own: dict[str, dict[int, float]] = {}
        self.in_graphs: dict[str, dict[int, float]] = {}

    def child(self, parent: int, label: str, type_name: str, scope: str = "") -> int:
        # A linked list is one path.
        is_repeat = label == self.labels[parent] and label.startswith(".")
        if not label or is_repeat or self.depths[parent] >= self.DEEPEST:
            return parent
        key = f"{parent} {scope} {label}"
        if key not in self.index and len(self.parents) < self.MOST:
            self.index[key] = len(self.parents)
            if scope:
                self.scopes[len(self.parents)] = scope
            self.parents.append(parent)
            self.depths.append(self.depths[parent] + 1)
            self.labels.append(label)
            self.type_names.append(type_name)
        return self.index.get(key, parent)

    def key(self, path: int) -> str:
        """The same in every walk."""
        labels = []
        while path:
            labels.append(self.labels[path])
            path = self.parents[path]
        return "".join(reversed(labels))

    def item_costs(self) -> dict[str, tuple[int, float]]:
        """For each container that took long: its length, and the objects that one item has."""
        visits = self.totals(self.visits)
        return {
            self.key(path): (round(self.items[path]), visits[path] / count)
            for path, count in self.visited_items.items()
            if count and visits[path] > 1000
        }

    def add(self, memory: str, path: int, size: float, is_in_graph: bool = False) -> None:
        for table in (self.own, self.in_graphs) if is_in_graph else (self.own,):
            sums = table.setdefault(memory, {})
            sums[path] = sums.get(path, 0) + size

    def totals(self, own: dict[int, float]) -> list[float]:
        totals = [own.get(path, 0.0) for path in range(len(self.parents))]
        for path in range(len(totals) - 1, 0, -1):
            totals[self.parents[path]] += totals[path]
        return totals

    def holders(self, memory: str) -> dict[str, _Holder]:
        """Those worth a name, each after its parent. The one called "" has the sum."""
        totals, graphs = (self.totals(it.get(memory, {})) for it in (self.own, self.in_graphs))
        sampled = self.totals(dict.fromkeys(self.sampled, 1.0))
        least = self.LEAST_UNSIZED if memory == _UNSIZED else self.LEAST_BYTES
        found, written, scopes = {0: _Holder(0, "", None)}, {0: ""}, {0: ""}
        names = {""}
        found[0].bytes = max(0, int(totals[0]))
        for path in range(1, len(totals)):
            above = self.parents[path]
            if totals[path] < least or above not in found:
                continue
            written[path] = written[above] + self.labels[path]
            scopes[path] = self.scopes.get(path, scopes[above])
            name = written[path] + (f" in {scopes[path]}()" if scopes[path] else "")
            # The way through a library's private attributes means nothing to the user.
            type_name = self.type_names[path]
            if "._" in name and type_name in self.user_classes and type_name not in names:
                name = written[path] = type_name
                scopes[path] = ""
            names.add(name)
            holder = found[path] = _Holder(path, name, found[above])
            found[above].children.append(holder)
            holder.bytes, holder.graph_bytes = int(totals[path]), int(graphs[path])
            holder.label, holder.type_name = self.labels[path], type_name
            holder.items, holder.role = round(self.items.get(path, 0)), self.roles.get(path)
            holder.is_estimate = sampled[path] > 0
            holder.is_sampled = self.visited_items.get(path, 0) < holder.items
        return {holder.name: holder for holder in found.values()}
