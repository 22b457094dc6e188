"""The private calls."""

from __future__ import annotations

from typing import Callable

observers: list[Callable[[int, int, int, int], None]] = []
with_context: set[int] = set()


def _cuda_attach_out_of_memory_observer(observer: Callable[[int, int, int, int], None]) -> None:
    observers.append(observer)


def _cuda_hasPrimaryContext(index: int) -> bool:
    return index in with_context
