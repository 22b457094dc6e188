"""The size of a job's batch, from the model's input and the DataLoader's setting."""

from __future__ import annotations

import sys
from collections import UserDict
from math import prod

from .arrays import _tensor_property, _WithoutOverrides
from .hints import Any, Json


def _tensors_in(value: Any, depth: int = 4) -> list[Any]:
    kind = type(value)
    if issubclass(kind, sys.modules["torch"].Tensor):
        return [value]
    if issubclass(kind, UserDict):
        return _tensors_in(vars(value).get("data"), depth)
    parts: Any = ()
    if depth and issubclass(kind, dict):
        parts = dict.values(value)
    elif depth and issubclass(kind, (list, tuple)):
        parts = (list if issubclass(kind, list) else tuple).__iter__(value)
    return [it for _, part in zip(range(32), parts) for it in _tensors_in(part, depth - 1)]


def _set_batch_size(iterator: Any) -> int | None:
    """That of a DataLoader's iterator. Accelerate's samplers wrap PyTorch's."""
    sampler = vars(iterator).get("_index_sampler")
    size = getattr(sampler, "__dict__", {}).get("batch_size")
    return size if type(size) is int else None


class _Batches:
    def __init__(self) -> None:
        self.set_size: int | None = None
        # The shape of the latest input, and of the largest, with that one's bytes and kind.
        self.shape: tuple[int, ...] = ()
        self.largest: tuple[int, ...] = ()
        self.size: int | None = None
        self.input_bytes = 0
        self.is_tokens = self.shapes_vary = self.may_be_time_first = False

    def note_input(self, arguments: Any) -> None:
        with _WithoutOverrides():
            tensors = _tensors_in(arguments)
            shapes = [tuple(_tensor_property(it, "shape")) for it in tensors[:4]]
            shape = next((it for it in shapes if len(it) > 1), max(shapes, default=()))
            if shape == self.shape or not shape:
                return
            self.shape, size = shape, self.size_in(shape)
            if self.largest:
                each = prod(shape) * (self.size or self.largest[0])
                self.shapes_vary |= each != prod(self.largest) * (size or shape[0])
            if not self.largest or prod(shape) > prod(self.largest):
                self.largest, self.size = shape, size
                self.input_bytes = sum(_tensor_property(it, "nbytes") for it in tensors)
                kind = _tensor_property(tensors[shapes.index(shape)], "dtype")
                self.is_tokens = len(shape) == 2 and not kind.is_floating_point

    def size_in(self, shape: tuple[int, ...]) -> int | None:
        size = self.set_size
        if not size or size == 1 and shape[0] > 1:
            return None if self.may_be_time_first else shape[0]
        if size in shape[:2] or shape[0] in (2 * size, 3 * size, 4 * size):
            return size
        # An epoch's last batch, or a part of a batch. Anything else counts nodes, tokens or such.
        return shape[0] if shape[0] < size and not self.may_be_time_first else None

    def elements(self) -> int:
        return prod(self.largest) if self.largest else 0

    def describe(self) -> Json:
        size = self.size if self.largest else self.set_size
        return {"batch_size": size, "shapes_vary": self.shapes_vary}
