"""Explaining the growth of each memory from one census to the next."""

from __future__ import annotations

import gc
from functools import partial

from .arrays import _HOST, _UNSIZED
from .descriptions import _what_it_is
from .diagnosis import _Diagnosis
from .growth import _Point, _Track, _Tracks
from .hints import Callable, Json
from .other_readers import _jax_clients
from .paths import _Holder
from .quietly import _quietly
from .values import _plain

_MIB = 1 << 20


def _compilations() -> int:
    return sum(len(client.live_executables()) for client in _jax_clients())


def _last_compiled() -> str:
    newest = (it for client in _jax_clients() for it in client.live_executables()[:5])
    names = [it.hlo_modules()[0].name for it in newest]
    name: str = max(names, key=names.count)
    return name[4:] if name.startswith("jit_") else name


class _Survey:
    """One census, and what can be asked of the job while it lasts."""

    def __init__(self, holders: dict[str, dict[str, _Holder]], diagnosis: _Diagnosis) -> None:
        self.holders, self.diagnosis = holders, diagnosis
        self.may_be_loading = self.has_jax = False
        self.heap_in_use: Callable[[], int] = int
        # The bytes in reference cycles in one memory, and the name of their class.
        self.find_garbage: Callable[[str], tuple[int, str]] = lambda _: (0, "")
        # Walks every module, so that later censuses include the largest holders there.
        self.search_libraries: Callable[[str], None] = lambda _: None

    def names(self, memory: str) -> dict[str, _Holder]:
        return self.holders.get(memory, {})


class _Explanation:
    # A holder that explains less than the first is not named, and less than the second is a guess.
    LEAST_SHARE, SURE_SHARE = 0.1, 0.5
    # Growth with no holder is searched for after the first, and reported after the second.
    SEARCH_SECONDS, UNEXPLAINED_SECONDS = 8.0, 20.0

    def __init__(self) -> None:
        self.holders: dict[str, _Tracks] = {}
        self.levels: dict[str, _Track] = {}
        self.compiled = _Track(_Point(0, 0, 0), 1)
        # What was found out about each holder, or under a memory's name about its other growth.
        self.diagnosed: dict[str, Json] = {}
        # By memory, the holder of the last census, until one census has failed to find it.
        self.named: dict[str, Json] = {}
        # By memory, what all holders had at the census before the last, and at the last.
        self.totals: dict[str, tuple[float, float]] = {}

    def add(self, survey: _Survey, floors: dict[str, tuple[int, float]], at: _Point) -> None:
        for memory in survey.holders.keys() | self.holders.keys():
            tracks = self.holders.setdefault(memory, _Tracks(memory))
            tracks.add(survey.names(memory), at.time, at.steps)
            total = survey.names(memory)[""].bytes if memory in survey.holders else 0
            self.totals[memory] = (self.totals.get(memory, (0, 0))[1], total)
        for name, (value, time) in floors.items():
            point = _Point(time, at.steps, value)
            self.levels.setdefault(name, _Track(point, _MIB / 2)).add(point)
        if survey.has_jax:
            self.compiled.add(_Point(at.time, at.steps, _quietly(_compilations) or 0))

    def used_levels(self) -> list[_Track]:
        return [track for name, track in self.levels.items() if name != "holes"]

    def is_anything_rising(self) -> bool:
        holders = (track for tracks in self.holders.values() for track in tracks.by_name.values())
        return any(track.has_just_risen() for track in (*self.used_levels(), *holders))

    def is_a_memory_growing(self) -> bool:
        return any(
            it.is_growing() and not it.has_paused and it.gained() > 8 * _MIB
            for it in self.used_levels()
        )

    def level_of(self, memory: str) -> _Track | None:
        """The heap is the more exact, but knows nothing of shared memory or another allocator."""
        found = [
            self.levels.get(it) for it in (("heap", "resident") if memory == _HOST else (memory,))
        ]
        rising = [track for track in found if track and track.is_rising()]
        fastest = max((track.per_second() for track in rising), default=0.0)
        return next((track for track in rising if track.per_second() >= fastest / 2), None)

    def growth_of(self, memory: str, survey: _Survey) -> Json | None:
        level, resident = self.level_of(memory), self.levels.get("resident")
        if not level or level.gained() < 2 * _MIB or level.per_second() <= 0:
            self.diagnosed.pop(memory, None)
            return None
        # What is allocated and never touched takes no memory.
        if memory == _HOST and resident and resident.gained() < level.gained() / 10:
            return None
        growing = self.growing(memory, survey)
        tracks = self.holders[memory].by_name if growing else {}
        explained = sum(tracks[it.name].per_second() for it in growing)
        if self.LEAST_SHARE <= explained / level.per_second() < 4:
            track = tracks[growing[0].name]
            self.named[memory] = self.of_holder(growing[0], track, explained, level, survey)
            return self.named[memory]
        # A variable may be missed once, while the job is between two of its values.
        is_missed = memory in self.named and self.named[memory]["name"] not in survey.names(memory)
        named = self.named.pop(memory, None)
        return named if is_missed else self.unexplained(memory, level, explained, survey)

    def growing(self, memory: str, survey: _Survey) -> list[_Holder]:
        """The fastest first."""
        if memory not in survey.holders:
            return []
        tracks = self.holders[memory]
        found = tracks.growing(survey.holders[memory][""])
        return sorted(found, key=lambda it: -tracks.by_name[it.name].per_second())

    def of_holder(
        self, holder: _Holder, track: _Track, explained: float, level: _Track, survey: _Survey
    ) -> Json:
        """`explained` is the rate of all the holders that grow."""
        share = min(1.0, explained / level.per_second())
        is_sure = share >= self.SURE_SHARE
        found = self.diagnosed.get(holder.name)
        if not found:
            found = survey.diagnosis.of_holder(holder, track.longest_gap)
            found["bytes_then"], self.diagnosed[holder.name] = track.points[-1].size, found
        items = track.per_step("items") if track.items_multiply() else None
        growth = {
            **_figures(track if is_sure else level, share),
            **{key: found.get(key) for key in ("kind", "kept", "made")},
            "name": _plain(holder.name),
            "what": _what_it_is(holder),
            "is_guess": not is_sure,
            "items_per_step": items,
            "seconds": track.seconds(),
            "cap": _cap_now(found, track.points[-1].size, share if not is_sure else 1.0),
        }
        if is_sure:
            others = explained / track.per_second()
            growth["bytes"], growth["bytes_per_s"] = holder.bytes, explained
            growth["bytes_per_step"] = (
                growth["bytes_per_step"] and growth["bytes_per_step"] * others
            )
        if survey.may_be_loading and not growth["cap"] and found["kind"] in ("container", "array"):
            is_loading = survey.diagnosis.is_loading()
            if is_loading or is_loading is None and not found["kept"]:
                growth["cap"] = {"why": "loading"}
        return growth

    def unexplained(
        self, memory: str, level: _Track, explained: float, survey: _Survey
    ) -> Json | None:
        if not level.is_growing() or level.seconds() < self.SEARCH_SECONDS or len(level.points) < 4:
            return None
        if (
            level.gained() < 12 * _MIB
            or survey.may_be_loading
            and survey.diagnosis.is_loading() is not False
        ):
            return None
        figures = _figures(level, min(1.0, explained / level.per_second()))
        is_due = level.seconds() >= self.UNEXPLAINED_SECONDS and len(level.points) >= 6
        if level is self.levels.get("resident"):
            found = self.without_allocations(level)
            return {**figures, **found} if found and is_due else None
        # A holder that has only begun to grow, as after a slow start, needs three censuses.
        before, now = self.totals.get(memory, (0, 0))
        is_held = now - before >= (level.points[-1].size - level.points[-2].size) / 2
        if is_held and "kept" not in self.diagnosed.get(memory, {}):
            return None
        unsized = self.growing(_UNSIZED, survey)
        if unsized and not self.compiled.is_rising():
            track = self.holders[_UNSIZED].by_name[unsized[0].name]
            growth = self.of_holder(unsized[0], track, explained, level, survey)
            return {**growth, **figures, "is_guess": True}
        # Compiling a few shapes takes memory too, and then ends.
        if self.compiled.is_rising() and not (self.compiled.is_growing() and is_due):
            return None
        if memory not in self.diagnosed and level.has_paused and not is_due:
            return None
        if memory not in self.diagnosed:
            self.diagnosed[memory] = self.cause_of(memory, level, survey)
        found = self.diagnosed[memory]
        if is_due and "kept" not in found and memory == _HOST:
            find = survey.diagnosis.line_of_native_growth
            found["kept"] = _quietly(find, survey.heap_in_use, level.per_second())
        return {**figures, **found} if is_due else None

    def cause_of(self, memory: str, level: _Track, survey: _Survey) -> Json:
        diagnosis = survey.diagnosis
        if memory == _HOST and self.compiled.is_growing():
            name = _plain(_quietly(_last_compiled) or "a function")
            line = diagnosis.most_rising(lambda *_: _compilations(), self.compiled.longest_gap)
            return {
                "kind": "compilations",
                "name": f"JAX's compiled versions of {name}",
                "what": f"{self.compiled.per_second():.1f} more each second",
                "kept": diagnosis.place(line, is_guess=False) if line else None,
                "explained": None,
            }
        size, name = survey.find_garbage(memory)
        if size >= level.gained() / 4:
            line = _quietly(partial(diagnosis.line_that_calls, name))
            return {
                "kind": "garbage" if gc.isenabled() else "uncollected",
                "name": f"{name} objects in reference cycles",
                "what": "garbage that only waits for the collector",
                "explained": None,
                **({"kept": line} if line else {}),
            }
        survey.search_libraries(memory)
        return {"kind": "native", "what": "no Python object explains it"}

    def without_allocations(self, resident: _Track) -> Json | None:
        """Why resident memory may grow while no more is allocated."""
        heap, holes = self.levels.get("heap"), self.levels.get("holes")
        if holes and holes.is_rising() and holes.per_second() >= resident.per_second() / 2:
            return {"kind": "holes", "name": "holes in malloc's heap", "what": "freed memory"}
        untouched = heap.points[-1].size - resident.points[-1].size if heap else 0
        if untouched <= 0:
            return None
        return {
            "kind": "preallocated",
            "name": "memory that was allocated earlier",
            "what": "it is being written for the first time",
            "cap": {"why": "preallocated", "bytes_left": int(untouched)},
        }


def _figures(track: _Track, explained: float) -> Json:
    return {
        # Its first rise may have had another cause, such as start-up.
        "bytes": int(min(track.gained(), track.per_second() * track.seconds())),
        "bytes_per_s": track.per_second(),
        "bytes_per_step": track.per_step(),
        "seconds": track.seconds(),
        "explained": explained,
    }


def _cap_now(found: Json, size: float, share: float) -> Json | None:
    """What is left until the cap, by the holder's size at that time. A passed cap is none."""
    cap = found["cap"]
    if not cap or "items" not in cap or not found["length"]:
        return cap or None
    full = found["bytes_then"] * cap["items"] / found["length"]
    return (
        {**cap, "bytes_left": int(max(0, full - size) / max(share, 0.05))}
        if size < 1.3 * full
        else None
    )
