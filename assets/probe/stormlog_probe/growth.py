"""Which holders have grown from one census to the next."""

from __future__ import annotations

from .arrays import _UNSIZED
from .paths import _Holder


class _Point:
    def __init__(self, time: float, steps: int, size: float, items: int = 0) -> None:
        self.time, self.steps, self.size, self.items = time, steps, size, items


class _Track:
    """The sizes of one holder or memory, since it last began to grow."""

    MOST_POINTS = 9

    def __init__(self, first: _Point, least_rise: float) -> None:
        self.least_rise = least_rise
        # The most that it held before it was last emptied.
        self.emptied_at = 0.0
        self.restart(first)

    def restart(self, first: _Point) -> None:
        self.first, self.points = first, [first]
        self.longest_gap, self.seen_at = 0.0, first.time
        self.has_paused = False

    def add(self, point: _Point, is_sampled: bool = False) -> None:
        last = self.points[-1]
        if is_sampled and last.items and point.items >= last.items:
            # The error of a sample can exceed the growth, but the number of items is exact.
            point.size = last.size + (point.items - last.items) * point.size / point.items
        if point.size >= last.size + self.least_rise:
            self.has_paused |= self.seen_at > last.time
            if len(self.points) > 1:
                self.longest_gap = max(self.longest_gap, point.time - last.time)
            elif point.time - last.time > 10:
                # It began at some moment in between.
                self.first = point
            self.points = [*self.points[1 - self.MOST_POINTS :], point]
        elif point.size < last.size - max(self.gained() / 2, 4 * self.least_rise):
            self.emptied_at = max(self.emptied_at, self.gained())
            self.restart(point)
        elif len(self.points) == 1:
            self.restart(point)
        self.seen_at = point.time

    def gained(self) -> float:
        return self.points[-1].size - self.first.size

    def seconds(self) -> float:
        return self.points[-1].time - self.first.time

    def is_rising(self) -> bool:
        """Growth that has always been even has stopped as soon as one census shows none."""
        is_even = len(self.points) >= 5 and not self.has_paused
        patience = 0.0 if is_even else max(7.0, 2.5 * self.longest_gap)
        return len(self.points) > 1 and self.seen_at - self.points[-1].time <= patience

    def has_just_risen(self) -> bool:
        """At the last census or the one before, and by enough to matter."""
        is_recent = len(self.points) > 1 and self.seen_at - self.points[-1].time < 4
        return is_recent and self.gained() >= 8 * self.least_rise

    def is_growing(self) -> bool:
        """It rose at least twice, does not slow down, and is past where it was emptied before."""
        points = self.measured()
        if len(self.points) < 3 or not self.is_rising() or self.gained() < 1.5 * self.emptied_at:
            return False
        middle = points[len(points) // 2]
        return len(points) < 3 or _slope(middle, points[-1]) >= _slope(points[0], middle) / 2

    def measured(self) -> list[_Point]:
        """The first point may be from long before the growth."""
        return self.points[1:] or self.points

    def per_second(self) -> float:
        return _slope(self.measured()[0], self.points[-1])

    def per_step(self, figure: str = "size") -> float | None:
        first, last = self.measured()[0], self.points[-1]
        steps = last.steps - first.steps
        return (getattr(last, figure) - getattr(first, figure)) / steps if steps else None

    def items_multiply(self) -> bool:
        return len(self.points) > 2 and self.points[-1].items > self.points[-2].items > 0


def _slope(first: _Point, last: _Point) -> float:
    return (last.size - first.size) / max(last.time - first.time, 1e-3)


class _Tracks:
    """Those of the holders in one memory."""

    def __init__(self, memory: str) -> None:
        self.least_rise = 2 if memory == _UNSIZED else 64 << 10
        self.by_name: dict[str, _Track] = {}
        self.missed: dict[str, int] = {}

    def add(self, holders: dict[str, _Holder], time: float, steps: int) -> None:
        for name, holder in holders.items():
            point = _Point(time, steps, holder.bytes, holder.items)
            if name in self.by_name:
                self.by_name[name].add(point, holder.is_sampled)
            elif name:
                self.by_name[name] = _Track(point, self.least_rise)
        # A variable of a function that comes and goes is remembered for a while.
        self.missed = {it: self.missed.get(it, 0) + 1 for it in self.by_name if it not in holders}
        for name, times in self.missed.items():
            track = self.by_name[name]
            if times > 8 or len(track.points) == 1 and not track.emptied_at:
                del self.by_name[name]
            elif times > 1:
                track.add(_Point(time, steps, 0))

    def growing(self, holder: _Holder) -> list[_Holder]:
        """Under `holder`, the outermost containers that gain items, or else what itself grows."""
        track = self.by_name.get(holder.name)
        grows = bool(track and track.is_growing())
        if track and track.is_rising() and track.items_multiply():
            return [holder] * grows
        found = [it for child in holder.children for it in self.growing(child)]
        if not (track and grows):
            return found
        # One object whose attributes grow together, such as a metric, is one holder.
        is_one = len(found) > 1 and all(it.parent is holder for it in found)
        explained = sum(self.by_name[it.name].per_second() for it in found)
        return [holder] if is_one or explained < track.per_second() / 2 else found
