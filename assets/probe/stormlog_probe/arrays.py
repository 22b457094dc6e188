"""The memory behind tensors, arrays and autograd graphs."""

from __future__ import annotations

import sys
from math import prod

from .hints import Any, Iterator
from .imports import _loaded

_HOST = "host"
# Not a memory: how many objects of unknown size a holder has.
_UNSIZED = "unsized"


def _tensor_property(tensor: Any, name: str) -> Any:
    """From PyTorch's base class, past a subclass's overrides."""
    base = _loaded("torch._C", "TensorBase") or _loaded("torch._C", "_TensorBase")
    return vars(base)[name].__get__(tensor)


def _storage_of(tensor: Any, block: int = 512) -> tuple[int, str, int] | None:
    """The identity, the memory and the size of all that a tensor or a view keeps alive."""
    try:
        storage = _tensor_property(tensor, "untyped_storage")()
    except (RuntimeError, NotImplementedError):
        # A sparse tensor, for one, has none.
        return None
    device, size = storage.device, storage.nbytes()
    if device.type == "cpu":
        return storage._cdata, _HOST, size
    # The allocator hands out whole blocks.
    key, size = f"torch:{device.type}:{device.index or 0}", -(-size // block) * block
    return None if device.type == "meta" else (storage._cdata, key, size)


def _graph_of(tensor: Any) -> Any:
    # Asking a view could make it a new node.
    base = _tensor_property(tensor, "_base")
    return _tensor_property(tensor if base is None else base, "grad_fn")


def _jax_bytes(array: Any) -> int:
    """On each of its devices."""
    if array.is_deleted():
        return 0
    return int(prod(array.sharding.shard_shape(array.aval.shape)) * array.aval.dtype.itemsize)


class _Graphs:
    """Follows autograd's nodes. Unpacking a saved tensor would run the job's hooks, so none is."""

    MOST_NODES, LONGEST_CHAIN = 1200, 2000
    # What a node takes on the host, roughly.
    NODE_BYTES = 500
    # The number of a node that accumulates a leaf's gradient.
    LEAF = (1 << 64) - 1

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.saved_names: dict[type, list[str]] = {}
        self.unreadable = 0

    def visit(self, first: Any) -> tuple[list[Any], int, float]:
        """The newest nodes' tensors, the number of those nodes, and how much more there is."""
        newest = first._sequence_nr()
        waiting, count = {} if newest in self.seen else {newest: first}, 0
        tensors: list[Any] = []
        self.seen.add(newest)
        while waiting and count < self.MOST_NODES:
            node = waiting.pop(max(waiting))
            count += 1
            tensors += self.saved_by(node)
            for earlier, _ in node.next_functions:
                number = None if earlier is None else earlier._sequence_nr()
                if number == self.LEAF:
                    tensors.append(earlier.variable)
                elif number is not None and number not in self.seen:
                    self.seen.add(number)
                    waiting[number] = earlier
        if not waiting:
            return tensors, count, 1.0
        # Nodes are numbered as they are made, so the numbers tell what share was visited.
        oldest = self.oldest_before(dict(waiting))
        return tensors, count, max(1.0, (newest - oldest) / max(1, newest - max(waiting)))

    def oldest_before(self, waiting: dict[int, Any]) -> int:
        """Goes back by the longest strides. A chain too long for that began with the job."""
        oldest, dead_ends = min(waiting), 0
        for _ in range(self.LONGEST_CHAIN):
            if not waiting or dead_ends > 20:
                return oldest
            number = min(waiting)
            oldest, dead_ends = min(oldest, number), 0 if number < oldest else dead_ends + 1
            for earlier, _ in waiting.pop(number).next_functions:
                number = self.LEAF if earlier is None else earlier._sequence_nr()
                if number != self.LEAF and number not in self.seen:
                    waiting[number] = earlier
            while len(waiting) > 16:
                del waiting[max(waiting)]
        return 0

    def saved_by(self, node: Any) -> Iterator[Any]:
        kind = type(node)
        if kind not in self.saved_names:
            names = (name for base in kind.__mro__ for name in vars(base))
            self.saved_names[kind] = [name for name in names if name.startswith("_raw_saved_")]
        for name in self.saved_names[kind]:
            try:
                found = getattr(node, name)
            except RuntimeError:
                # A backward pass has freed them.
                continue
            for saved in found if type(found) is tuple else (found,):
                # Older releases of PyTorch can only unpack.
                self.unreadable += saved is not None and not hasattr(type(saved), "data")
                data = getattr(saved, "data", None)
                if type(data) is sys.modules["torch"].Tensor:
                    yield data


class _WithoutOverrides:
    """Keeps a tensor subclass's `__torch_function__` from running."""

    def __enter__(self) -> None:
        guard = _loaded("torch._C", "DisableTorchFunction")
        self.guard = guard and guard()
        if self.guard:
            self.guard.__enter__()

    def __exit__(self, *_: object) -> None:
        if self.guard:
            self.guard.__exit__(None, None, None)
