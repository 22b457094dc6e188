"""A walk over the job's objects, breadth first and in slices.

Between slices it keeps only addresses, and finds each object again from its root.
"""

from __future__ import annotations

import sys
from collections import deque
from time import perf_counter

from .arrays import (
    _HOST,
    _UNSIZED,
    _graph_of,
    _Graphs,
    _jax_bytes,
    _storage_of,
    _tensor_property,
    _WithoutOverrides,
)
from .hints import Any, Iterator
from .layouts import _Layout
from .paths import _Paths
from .quietly import _quietly
from .references import _ANY_ITEM, _References
from .roots import _Root


class _Walk:
    # Each stage may have the first number of objects, however many the earlier ones had.
    LEAST_FOR_STAGE, DEEPEST = 3000, 3000
    DEEPEST_IN_LIBRARY = 5
    # A sampled array or string with this many references is shared, and stands only for itself.
    WIDELY_SHARED = 48
    # Of a container that grows, only as many items are looked at as have this many objects.
    OBJECTS_FOR_CONTAINER = 3000
    # After this many graphs or nodes under one path, the rest are taken to be alike.
    ENOUGH_GRAPHS, ENOUGH_NODES = 24, 6000
    MANY_SKIPPED = 1_000_000

    def __init__(
        self, references: _References, stages: Iterator[list[_Root]], most: int, jax_key: str
    ) -> None:
        self.references, self.stages, self.most, self.jax_key = references, stages, most, jax_key
        self.paths, self.graphs = _Paths(), _Graphs()
        # An entry is an object that is yet to be opened, or has been. These are its columns.
        self.addresses: list[int] = []
        self.parents: list[int] = []
        self.entry_paths: list[int] = []
        self.weights: list[float] = []
        self.copies: list[int] = []
        self.depths: list[int] = []
        # The item of a sampled container that it lies in, or -1.
        self.owners: list[int] = []
        self.roots: dict[int, _Root] = {}
        self.lengths: dict[int, int] = {}
        # From the last walk: `_Paths.item_costs`.
        self.item_costs: dict[str, tuple[int, float]] = {}
        # The entries within samples, by address. For each, how many items led to it, and the last.
        self.weighted: dict[int, int] = {}
        self.hits: dict[int, int] = {}
        self.last_hits: dict[int, int] = {}
        self.next = self.objects = self.limit = self.skipped = 0
        self.was_cut = False
        # By page of memory, a bit for every 16 bytes. A set would pause the job as it grew.
        self.seen: dict[int, int] = {}
        self.storages: dict[int, int] = {}
        self.storage_paths: dict[int, int] = {}
        self.storage_weights: dict[int, float] = {}
        self.with_graphs: deque[int] = deque()
        self.measured: dict[int, list[dict[str, float]]] = {}
        # By path, the entry of its longest container. By the name of a user's class, one instance.
        self.longest: dict[int, int] = {}
        self.instances: dict[str, int] = {}
        # Only during a slice.
        self.live: dict[int, Any] = {}
        self.reopened: set[int] = set()

    @property
    def is_partial(self) -> bool:
        return self.was_cut or self.skipped > self.MANY_SKIPPED

    def run(self, deadline: float) -> bool:
        """One slice. Says whether the walk has ended."""
        try:
            with _WithoutOverrides():
                while self.advance():
                    if perf_counter() >= deadline:
                        return False
                return True
        finally:
            self.let_go()

    def let_go(self) -> None:
        self.live.clear()
        self.reopened.clear()

    def advance(self) -> bool:
        if self.next < len(self.addresses) and self.objects > self.limit:
            self.next, self.was_cut = len(self.addresses), True
        if self.next < len(self.addresses):
            self.next += 1
            _quietly(self.open, self.next - 1)
            return True
        stage = next(self.stages, None)
        if stage is not None:
            self.limit = max(self.most, self.objects + self.LEAST_FOR_STAGE)
            for root in stage:
                self.roots[self.enqueue(0, -1, 0, 1.0, 1)] = root
        elif self.with_graphs:
            # Last, so that a graph is not charged with the parameters that it refers to.
            _quietly(self.add_graph, self.with_graphs.popleft())
        return stage is not None or bool(self.with_graphs)

    def enqueue(self, address: int, parent: int, path: int, weight: float, copies: int) -> int:
        self.addresses.append(address)
        self.parents.append(parent)
        self.entry_paths.append(path)
        self.weights.append(weight)
        self.copies.append(copies)
        self.depths.append(self.depths[parent] + 1 if parent >= 0 else 0)
        self.owners.append(self.owners[parent] if parent >= 0 else -1)
        return len(self.addresses) - 1

    def find(self, entry: int) -> Any:
        """An entry's object, or `None` if it is no longer where it was."""
        missing = []
        while entry not in self.roots and self.addresses[entry] not in self.live:
            missing.append(entry)
            entry = self.parents[entry]
        for child in reversed(missing):
            if entry not in self.reopened:
                self.reopened.add(entry)
                self.live.update((id(it), it) for group in self.groups(entry) for _, it in group[0])
            entry = child
        return self.live.get(self.addresses[entry])

    def groups(self, entry: int) -> list[tuple[list[tuple[str, Any]], float, int]]:
        """What it refers to. Each group has what one member stands for, and its number."""
        if entry in self.roots:
            return [(self.roots[entry].read(), 1.0, 1)]
        thing, references = self.live.get(self.addresses[entry]), self.references
        if thing is None:
            return []
        layout = references.layouts.of(thing)
        groups = [(references.members(thing, layout), 1.0, 1)]
        base = layout.container
        if layout.hides_references:
            thing, base = references.hidden(thing, layout), list
            if len(thing) <= references.FEW_ITEMS:
                return [*groups, ([("", it) for it in thing], 1.0, 1)]
        if base:
            length = self.lengths.setdefault(entry, base.__len__(thing))
            items, count = references.items(thing, base, length, self.sample_size(entry, length))
            groups.append((items, length / max(1, count), max(1, count)))
        return groups

    def sample_size(self, entry: int, length: int) -> int:
        most = self.references.most_items(self.copies[entry])
        if length > 4 and self.item_costs and self.copies[entry] <= self.references.FEW_KEYS:
            before, cost = self.item_costs.get(self.paths.key(self.entry_paths[entry]), (length, 0))
            # Items that pile up are alike. Those of any other container may not be.
            if length > before or before > most:
                return min(most, max(3, int(self.OBJECTS_FOR_CONTAINER / max(cost, 1))))
        return most

    def open(self, entry: int) -> None:
        if entry not in self.roots and self.find(entry) is None:
            return
        path, paths = self.entry_paths[entry], self.paths
        scope = self.roots[entry].scope if entry in self.roots else ""
        references, before, count = self.references, self.objects, 0
        for children, scale, count in self.groups(entry):
            if scale > 1:
                paths.sampled.add(path)
                self.skipped += int(count * (scale - 1) * self.weights[entry])
            weight, copies = self.weights[entry] * scale, min(self.copies[entry] * count, 1 << 20)
            for label, child in children:
                layout = references.layouts.of(child)
                if not references.is_followed(child, layout):
                    continue
                if self.is_new(id(child)):
                    is_plain = layout.is_leaf or layout.array
                    is_shared = (
                        weight > 1 and is_plain and sys.getrefcount(child) > self.WIDELY_SHARED
                    )
                    first = len(self.addresses)
                    self.add(
                        child, layout, entry, (label, scope), 1.0 if is_shared else weight, copies
                    )
                    if weight > 1 and len(self.addresses) > first:
                        self.weighted[id(child)] = first
                        self.owners[first] = first if scale > 1 else self.owners[first]
                elif id(child) in self.weighted:
                    self.note_hit(self.weighted[id(child)], self.owners[entry])
        paths.visits[path] = paths.visits.get(path, 0) + self.objects - before
        length = self.lengths.get(entry)
        if length is not None:
            paths.items[path] = paths.items.get(path, 0) + length * self.weights[entry]
            paths.visited_items[path] = paths.visited_items.get(path, 0) + min(count, length)
            if length > self.lengths.get(self.longest.get(path, -1), -1):
                self.longest[path] = entry

    def note_hit(self, entry: int, owner: int) -> None:
        """What many items of a sample lead to is shared by them all, and stands only for itself."""
        if owner not in (self.owners[entry], self.last_hits.get(entry)):
            self.last_hits[entry], self.hits[entry] = owner, self.hits.get(entry, 1) + 1
            if self.hits[entry] >= min(max(2, self.copies[entry] // 2), self.WIDELY_SHARED):
                self.weights[entry] = 1.0

    def is_new(self, address: int) -> bool:
        page, bit = address >> 12, 1 << (address >> 4 & 255)
        marks = self.seen.get(page, 0)
        self.seen[page] = marks | bit
        return not marks & bit

    def add(
        self,
        thing: Any,
        layout: _Layout,
        parent: int,
        name: tuple[str, str],
        weight: float,
        copies: int,
    ) -> None:
        self.objects += 1
        paths, path, size = self.paths, self.entry_paths[parent], layout.size(thing)
        if size >= 1024 or not layout.is_leaf or layout.is_opaque:
            path = paths.child(path, name[0], layout.name, name[1])
        paths.add(_HOST, path, size * weight)
        if layout.is_opaque:
            paths.add(_UNSIZED, path, weight)
        if layout.is_leaf:
            return
        if layout.role:
            paths.roles[path] = layout.role
        has_graph = False
        if layout.array == "jax":
            paths.add(self.jax_key, path, (_quietly(_jax_bytes, thing) or 0) * weight)
        elif layout.array == "torch" and not layout.is_wrapper:
            self.add_storage(thing, path, weight)
            if not _tensor_property(thing, "requires_grad"):
                return
            has_graph = not _tensor_property(thing, "is_leaf")
        if self.references.is_wide and self.depths[parent] >= self.DEEPEST_IN_LIBRARY:
            # Only what lies in a long container is followed further.
            if weight == 1 or self.depths[parent] > 3 * self.DEEPEST_IN_LIBRARY:
                return
        elif self.depths[parent] >= self.DEEPEST:
            self.was_cut = True
            return
        entry = self.enqueue(id(thing), parent, path, weight, copies)
        self.live[id(thing)] = thing
        if has_graph:
            self.with_graphs.append(entry)
        if layout.module in self.references.user_modules:
            self.instances.setdefault(layout.name, entry)
            paths.user_classes.add(layout.name)

    def add_storage(self, tensor: Any, path: int, weight: float) -> None:
        found = _storage_of(tensor)
        if not found:
            return
        identity, memory, size = found
        views = self.storages[identity] = self.storages.get(identity, 0) + 1
        if views == 1:
            self.paths.add(memory, path, size * weight)
            if weight > 1:
                self.storage_paths[identity], self.storage_weights[identity] = path, weight
        elif views == self.WIDELY_SHARED and identity in self.storage_paths:
            excess = size * (self.storage_weights[identity] - 1)
            self.paths.add(memory, self.storage_paths[identity], -excess)

    def add_graph(self, entry: int) -> None:
        path = self.entry_paths[entry]
        earlier = self.measured.setdefault(path, [])
        nodes = sum(sizes[_HOST + " nodes"] for sizes in earlier)
        if len(earlier) >= self.ENOUGH_GRAPHS or len(earlier) > 1 and nodes > self.ENOUGH_NODES:
            # The first may have been charged with what they all share.
            rest, memories = earlier[1:], {memory for sizes in earlier for memory in sizes}
            sizes = {it: sum(one.get(it, 0) for one in rest) / len(rest) for it in memories}
            self.paths.sampled.add(path)
        else:
            tensor = self.find_tensor(entry)
            node = None if tensor is None else _graph_of(tensor)
            if node is None:
                return
            sizes = self.measure_graph(node, path)
            earlier.append(sizes)
        for memory, size in sizes.items():
            if not memory.endswith(" nodes"):
                self.paths.add(memory, path, size * self.weights[entry], is_in_graph=True)

    def find_tensor(self, entry: int) -> Any:
        """Or the one that has taken its name since an earlier slice, as a running total's does."""
        found, label = self.find(entry), self.paths.labels[self.entry_paths[entry]]
        if found is None and label != _ANY_ITEM:
            named = (it for group in self.groups(self.parents[entry]) for it in group[0])
            found = next((thing for name, thing in named if name == label), None)
        return found if self.references.layouts.of(found).array == "torch" else None

    def measure_graph(self, node: Any, path: int) -> dict[str, float]:
        unreadable = self.graphs.unreadable
        tensors, nodes, scale = self.graphs.visit(node)
        sizes = {
            _HOST: nodes * self.graphs.NODE_BYTES,
            _UNSIZED: self.graphs.unreadable - unreadable,
        }
        for identity, memory, size in filter(None, map(_storage_of, tensors)):
            if identity not in self.storages:
                self.storages[identity] = 1
                sizes[memory] = sizes.get(memory, 0) + size
        if scale > 1:
            self.paths.sampled.add(path)
        return {_HOST + " nodes": nodes, **{memory: size * scale for memory, size in sizes.items()}}
