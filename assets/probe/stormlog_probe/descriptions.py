"""Holders in words, and the tree of the largest. Only names, types, counts and sizes go into it."""

from __future__ import annotations

from .growth import _Tracks
from .hints import Iterator, Json
from .paths import _Holder
from .references import _ANY_ITEM
from .values import _plain

_NOUNS = {
    "Tensor": "tensor",
    "Parameter": "parameter",
    "ndarray": "NumPy array",
    "ArrayImpl": "JAX array",
    "_lru_cache_wrapper": "cache",
    "str": "string",
    "bytes": "byte string",
}
_MOST_ROWS, _MOST_CHILDREN, _DEEPEST_ROW = 24, 8, 2


def _noun(type_name: str) -> str:
    return _NOUNS.get(type_name, type_name)


def _what_it_is(holder: _Holder) -> str:
    """`a list of 36 tensors, with their autograd graphs`."""
    noun = _noun(holder.type_name)
    is_many = _ANY_ITEM in holder.name
    text = f"{noun}s" if is_many else f"{'an' if noun[:1].lower() in 'aeio' else 'a'} {noun}"
    if holder.items:
        item = next(
            (_noun(it.type_name) for it in holder.children if it.label == _ANY_ITEM), "item"
        )
        text += f" of {holder.items:,} {item}{'s' * (holder.items > 1)}{' in all' * is_many}"
    if holder.graph_bytes > holder.bytes / 4:
        is_one = holder.type_name == "Tensor" and not is_many
        text += ", with its autograd graph" if is_one else ", with their autograd graphs"
    return str(_plain(text))


def _rows(total: _Holder, tracks: _Tracks | None) -> list[Json]:
    """Each holder is followed by its largest parts, one level deeper."""
    least = total.bytes / 100
    found = list(_parts(total, 0, least))
    while len(found) > _MOST_ROWS:
        least *= 1.5
        found = list(_parts(total, 0, least))
    rows = []
    for holder, depth in found:
        track = tracks.by_name.get(holder.name) if tracks else None
        rows.append(
            {
                "name": _plain(holder.name),
                "depth": depth,
                "what": _what_it_is(holder),
                "bytes": holder.bytes,
                "is_estimate": holder.is_estimate,
                "bytes_per_s": track.per_second() if track and track.is_growing() else None,
                "is_traceback": any(it.role == "traceback" for it in holder.lineage()),
            }
        )
    return rows


def _parts(holder: _Holder, depth: int, least: float) -> Iterator[tuple[_Holder, int]]:
    children = sorted(holder.children, key=lambda child: -child.bytes)[:_MOST_CHILDREN]
    for child in (it for it in children if it.bytes >= least):
        # A name that is nearly all one of its members gives way to that member.
        for inner in child.largest_descendants():
            if inner.bytes < 0.9 * child.bytes or inner.label in (_ANY_ITEM, ".keys()"):
                break
            child = inner
        if child.label in (_ANY_ITEM, ".keys()"):
            yield from _parts(child, depth, least)
        else:
            yield child, depth
            if depth < _DEEPEST_ROW and child.items < 100:
                yield from _parts(child, depth + 1, least)
