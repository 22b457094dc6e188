"""Objects in reference cycles, which nothing uses and only the garbage collector frees."""

from __future__ import annotations

import gc
import sys
from itertools import chain, compress
from operator import itemgetter

from .hints import Any
from .layouts import _Function, _Module

# The youngest objects of a generation are looked at, and what they refer to.
_YOUNGEST, _MOST_EXAMINED = 1200, 3000
# Listing more objects than a heap of this many blocks has would pause the job for too long.
_MOST_BLOCKS = 600_000


def _listable_generations() -> list[int]:
    if gc.get_count()[0] > _MOST_BLOCKS // 3:
        return []
    return [0, 1, 2] if sys.getallocatedblocks() < _MOST_BLOCKS else [0, 1]


def _youngest_objects(generation: int) -> list[Any]:
    tail: list[Any] = []
    listed = map(gc.get_objects, (generation,))
    fill = map(tail.extend, map(itemgetter(slice(-_YOUNGEST, None)), listed))
    no_tuples = compress(tail, map(id(tuple).__ne__, map(id, map(type, tail))))
    # One call does it all, since another thread may be in the middle of building a tuple.
    found = list(chain(filter(None, fill), no_tuples, filter(None, map(list.clear, (tail,)))))
    others = [it for it in found if it is not found]
    found.clear()
    return others


def _find_garbage(generation: int) -> list[Any]:
    """As the collector does: what is referred to only by others that nothing outside keeps."""
    objects = [object(), *_youngest_objects(generation)]
    references = _references_among(objects)
    outside = list(map(sys.getrefcount, objects))
    # The first object shows how many references are this function's own.
    outside = [count - outside[0] for count in outside]
    for place in chain.from_iterable(references):
        outside[place] -= 1
    waiting = [place for place, count in enumerate(outside) if count > 0]
    alive = {0, *waiting}
    while waiting:
        reached = [place for place in references[waiting.pop()] if place not in alive]
        alive.update(reached)
        waiting += reached
    return [thing for place, thing in enumerate(objects) if place not in alive]


def _references_among(objects: list[Any]) -> list[list[int]]:
    """Adds what the objects refer to. Gives for each the places of those that it refers to."""
    places = {id(thing): place for place, thing in enumerate(objects)}
    references = []
    for thing in objects:
        kind = type(thing)
        is_large = (kind is dict or kind is list or kind is set) and len(thing) > 200
        is_closed = is_large or issubclass(kind, (type, _Module))
        referents = [] if is_closed else gc.get_referents(thing)[:400]
        # A function leads to its module's globals, and a closure to the rest.
        for referent in thing.__closure__ or () if kind is _Function else referents:
            kind = type(referent)
            is_small = kind is int or kind is float or kind is str
            if not is_small and id(referent) not in places and len(objects) < _MOST_EXAMINED:
                places[id(referent)] = len(objects)
                objects.append(referent)
        references.append([places[id(it)] for it in referents if id(it) in places])
    return references
