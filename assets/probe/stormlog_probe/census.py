"""The census: when to take one, and what to tell the recorder."""

from __future__ import annotations

import gc
import sys
from _thread import allocate_lock
from collections import Counter
from functools import partial
from time import monotonic, perf_counter, thread_time, time_ns

from .arrays import _HOST, _UNSIZED
from .descriptions import _rows
from .devices import _Devices
from .diagnosis import _Diagnosis
from .explanation import _MIB, _Explanation, _Survey
from .frames import _is_importing, _Variables
from .garbage import _YOUNGEST, _find_garbage, _listable_generations
from .growth import _Point
from .hints import Callable, Iterable, Iterator, Json, Send
from .imports import _loaded
from .layouts import _Layout
from .levels import _Heap, _Levels
from .main_thread import _MainThread, _Pauses
from .paths import _Holder
from .process import _spawn, _status_bytes
from .quietly import _debug, _quietly
from .references import _References
from .roots import _every_module, _Root, _stages, _stored_errors, _user_modules
from .schedule import _Schedule
from .walk import _Walk


class _CensusTools:
    """What outlasts a fork. The interpreter may still have a call to `main` pending."""

    def __init__(self) -> None:
        import ctypes
        from _queue import SimpleQueue

        self.main = _MainThread(ctypes, SimpleQueue())
        self.heap, self.variables = _Heap(ctypes), _Variables(ctypes)
        self.started_ns = time_ns()


class _Census:
    # The most objects and seconds for a walk from the user's code, and for one from every module.
    NARROW, WIDE = (60_000, 1.0), (350_000, 6.0)
    # The walk's own memory must not push a process over its `ulimit -v`.
    LEAST_ADDRESS_SPACE = 256 * _MIB

    def __init__(self, tools: _CensusTools, send: Send, devices: _Devices, is_fork: bool) -> None:
        self.tools, self.send, self.devices, self.is_fork = tools, send, devices, is_fork
        self.levels, self.schedule = _Levels(tools.heap), _Schedule()
        self.explanation = _Explanation()
        self.working = allocate_lock()
        self.is_stopped = self.is_host_nearly_full = self.has_reported_growth = False
        self.address_limit: Callable[[], tuple[int, int]] = lambda: (-1, -1)
        # Globals of libraries that hold much, by module and name.
        self.suspects: list[tuple[str, str]] = []
        self.next_wide = 0.0
        self.item_costs: dict[str, tuple[int, float]] = {}

    def note_age(self, seconds: float) -> None:
        """For a job that had run this long before the probe came."""
        self.tools.started_ns = time_ns() - int(seconds * 1e9)
        self.schedule.job_began -= seconds

    def after_step(self, steps: int) -> None:
        """On the job's thread."""
        if self.schedule.note_step(steps):
            self.explanation = _Explanation()
            self.levels.recent.clear()
        self.tools.main.at_step()
        if self.schedule.wants_reading(at_step=True):
            self.devices.read()
            self.consider()

    def tick(self) -> None:
        if self.schedule.wants_reading(at_step=False):
            self.consider()

    def consider(self) -> None:
        self.levels.read(self.devices.allocated, self.schedule.is_suspicious)
        trigger = None if self.working.locked() else self.schedule.due(self.levels.floors())
        if trigger and not _is_importing() and self.has_room() and self.working.acquire(False):
            _spawn(partial(self.take, trigger))

    def has_room(self) -> bool:
        limit = self.address_limit()[0]
        if not 0 <= limit < 1 << 62:
            return True
        return limit - _status_bytes(b"VmSize") > self.LEAST_ADDRESS_SPACE

    def note_alert(self, alert: Json) -> None:
        if alert["kind"] == "pressure" and alert["device_id"] < 0:
            self.is_host_nearly_full = alert["severity"] != "info"

    def on_request(self) -> None:
        if self.working.acquire(timeout=10):
            self.take("request")

    def stop(self) -> None:
        """A thread must not be inside a framework when the interpreter is torn down."""
        self.is_stopped = True
        self.tools.main.arrivals.put(None)
        if self.working.acquire(timeout=0.2):
            self.working.release()

    def new_walk(self, stages: Iterator[list[_Root]], modules: Iterable[str], wide: bool) -> _Walk:
        references = _References(self.tools.variables, set(modules), wide)
        jax_key = next((key for key in self.devices.allocated if key.startswith("jax:")), _HOST)
        walk = _Walk(references, stages, (self.WIDE if wide else self.NARROW)[0], jax_key)
        walk.item_costs = {} if wide else self.item_costs
        return walk

    def take(self, trigger: str) -> None:
        """With `working` held."""
        step_seconds = self.schedule.step_seconds() if trigger == "growth" else 0.0
        pauses = _Pauses(self.tools.main, lambda: not self.is_stopped, step_seconds)
        try:
            self.count(trigger, pauses)
        finally:
            if trigger != "request":
                is_rising = trigger == "growth" and self.explanation.is_anything_rising()
                is_steady = is_rising and self.explanation.is_a_memory_growing()
                self.schedule.note_census(self.levels.floors(), pauses.spent, is_rising, is_steady)
            _debug(f"a census for {trigger} took {pauses.spent:.3f} s")
            self.working.release()

    def count(self, trigger: str, pauses: _Pauses) -> None:
        modules, explanation = _user_modules(), self.explanation
        walk = self.new_walk(_stages(self.tools.variables, modules, self.suspects), modules, False)
        floors, moments = self.levels.floors(), []

        def run(deadline: float) -> bool:
            moments.append(_Point(monotonic(), self.schedule.steps, 0))
            return self.slice_of(walk, deadline, pauses.spent > self.NARROW[1])

        if not pauses.until(run):
            return
        holders = {memory: walk.paths.holders(memory) for memory in walk.paths.own}
        self.item_costs = walk.paths.item_costs()
        growth: dict[str, Json | None] = {}
        if trigger == "growth":
            survey = self.survey(holders, _Diagnosis(walk, pauses, modules, self.tools.started_ns))
            explanation.add(survey, floors, moments[0])
            for memory in (_HOST, *self.devices.allocated):
                growth[memory] = _quietly(explanation.growth_of, memory, survey)
            self.schedule.note_growth([it["seconds"] for it in growth.values() if it])
        is_news = any(growth.values()) or self.has_reported_growth
        self.has_reported_growth = any(growth.values()) if growth else self.has_reported_growth
        # A small helper process that is not growing has nothing to tell.
        is_large = any(it[""].bytes >= 16 * _MIB for it in holders.values())
        if not self.is_stopped and (is_news or is_large or trigger == "request"):
            self.report(trigger, walk, holders, growth)
        # Or they would wait for the garbage collector, which the job may have turned off.
        for holder in (it for named in holders.values() for it in named.values()):
            holder.parent = None

    def slice_of(self, walk: _Walk, deadline: float, is_over_budget: bool) -> bool:
        walk.was_cut |= is_over_budget
        return is_over_budget or walk.run(deadline)

    def survey(self, holders: dict[str, dict[str, _Holder]], diagnosis: _Diagnosis) -> _Survey:
        survey = _Survey(holders, diagnosis)
        is_loader_worker = _loaded("torch.utils.data._utils.worker", "_worker_info")
        survey.may_be_loading = self.schedule.may_be_loading() and not is_loader_worker
        survey.has_jax = self.devices.has_own_jax()
        survey.heap_in_use = lambda: self.tools.heap.read()["heap"]
        survey.find_garbage = partial(self.find_garbage, diagnosis)
        survey.search_libraries = partial(self.search_libraries, diagnosis)
        return survey

    def find_garbage(self, diagnosis: _Diagnosis, memory: str) -> tuple[int, str]:
        def is_data(layout: _Layout, thing: object) -> bool:
            return bool(layout.array or layout.is_leaf and layout.size(thing) >= 4096)

        def measure(generation: int) -> tuple[int, str]:
            layouts = diagnosis.layouts
            garbage = [(layouts.of(it), it) for it in _find_garbage(generation)]
            arrays = [("array", it) for layout, it in garbage if is_data(layout, it)]
            walk = self.new_walk(iter([[_Root(arrays.copy)]]), (), False)
            walk.run(perf_counter() + self.tools.main.SLICE / 2)
            count = len(arrays)
            arrays.clear()
            names = Counter(it.name for it, _ in garbage if it.module in diagnosis.modules)
            size = int(sum(walk.paths.own.get(memory, {}).values()))
            # Only the youngest objects were looked at, so if those are garbage, there is more.
            size *= max(1, gc.get_count()[0] // _YOUNGEST, 8 * (count > 200))
            return size, names.most_common(1)[0][0] if names else "unreachable"

        found = (diagnosis.while_paused(partial(measure, it)) for it in _listable_generations())
        return max(filter(None, found), default=(0, ""))

    def search_libraries(self, diagnosis: _Diagnosis, memory: str) -> None:
        # In a fork, touching every object would copy the pages that it shares with its parent.
        if self.is_fork or self.is_host_nearly_full or monotonic() < self.next_wide:
            return
        pauses, modules = diagnosis.pauses, diagnosis.modules
        stages = iter([_every_module()])
        walk, before = self.new_walk(stages, modules, True), pauses.spent
        # What the user's own code holds is known already.
        walk.seen, walk.storages = dict(diagnosis.walk.seen), dict(diagnosis.walk.storages)
        pauses.wait = 0.0
        pauses.until(lambda at: self.slice_of(walk, at, pauses.spent - before > self.WIDE[1]))
        pauses.wait = self.tools.main.LONGEST_WAIT
        self.next_wide = monotonic() + 500 * (pauses.spent - before)
        largest = sorted(walk.paths.holders(memory)[""].children, key=lambda it: -it.bytes)[:4]
        names = (it.label.rpartition(".") for it in largest if it.bytes >= 2 * _MIB)
        self.suspects = [(module, name) for module, _, name in names]

    def at_oom(self, error: BaseException, is_fatal: bool) -> None:
        """On the thread that has failed, while its frames still hold their variables."""
        frames, traceback = [], error.__traceback__
        while traceback is not None:
            frames.append(traceback.tb_frame)
            traceback = traceback.tb_next
        modules = _user_modules()
        stages = list(_stages(self.tools.variables, modules, self.suspects, frames))
        # A notebook goes on, and its stored error is then what holds these frames.
        is_stored = not is_fatal and getattr(sys, "last_value", None) is error
        walk = self.new_walk(iter([_stored_errors() * is_stored, *stages]), modules, False)
        if not is_stored:
            walk.is_new(id(error))
        walk.most = walk.most if is_fatal else 0
        # Processor time, since a wait for a core would leave the holder unnamed.
        end = thread_time() + (self.NARROW[1] if is_fatal else 2 * self.tools.main.SLICE)
        is_done = False
        while not is_done and thread_time() < end:
            is_done = walk.run(perf_counter() + end - thread_time())
        walk.was_cut |= not is_done
        walk.roots.clear()
        self.levels.read(self.devices.allocated, False)
        self.report("oom", walk, {it: walk.paths.holders(it) for it in walk.paths.own}, {})

    def report(
        self,
        trigger: str,
        walk: _Walk,
        holders: dict[str, dict[str, _Holder]],
        growth: dict[str, Json | None],
    ) -> None:
        for memory in {*holders, *(it for it in growth if growth[it])} - {_UNSIZED}:
            total = holders[memory][""] if memory in holders else _Holder(0, "", None)
            self.send(
                "census",
                key=memory,
                trigger=trigger,
                step=self.schedule.steps or None,
                in_use=self.levels.latest("resident" if memory == _HOST else memory),
                found=total.bytes,
                is_partial=walk.is_partial,
                holders=_rows(total, self.explanation.holders.get(memory)),
                growth=growth.get(memory),
            )
