"""What a job can call."""

from __future__ import annotations

import os
import sys
import threading
from functools import wraps

from .hints import Any, Function, Json
from .imports import _is_compiling
from .probe import _Probe
from .process import _may_handle_signals
from .quietly import _quietly

_probe: _Probe | None = None


class _Block:
    """A context manager that is also a decorator."""

    def __init__(self, name: object, values: Json) -> None:
        self._name, self._values = str(name)[:200], values

    def __enter__(self) -> Any:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        given: Any = function
        if isinstance(given, (staticmethod, classmethod)):
            return type(given)(self(given.__func__))  # type: ignore[return-value]
        if isinstance(given, property) and given.fget:
            return given.getter(self(given.fget))  # type: ignore[return-value]
        flags = getattr(getattr(given, "__code__", None), "co_flags", 0)
        # A wrapper would change what these are. 0x200 is CO_ASYNC_GENERATOR.
        if isinstance(given, type) or not callable(given) or flags & 0x200:
            return function
        if not isinstance(given, type(start)) and not flags & 0xA0:
            return _DecoratedObject(self, given)  # type: ignore[return-value]

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @wraps(function)
        async def await_call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        @wraps(function)
        def yield_call(*args: Any, **kwargs: Any) -> Any:
            # Values pass through a list, since a name would keep a batch alive.
            generator, passing = function(*args, **kwargs), [None]
            resume = generator.send
            del args, kwargs
            while True:
                with self:
                    try:
                        passing.append(resume(passing.pop()))
                    except StopIteration as end:
                        return end.value
                try:
                    resume, passing = generator.send, [(yield passing.pop())]
                except BaseException as error:
                    resume, passing = generator.throw, [error]  # type: ignore[list-item]

        # CO_GENERATOR and CO_COROUTINE. An awaitable generator has a third flag, and is left out.
        return {0x20: yield_call, 0x80: await_call}.get(flags & 0x1A0, call)  # type: ignore[return-value]


class _DecoratedObject:
    """A callable that is no function, such as a cache, keeps its attributes and its binding."""

    def __init__(self, block: _Block, wrapped: Any) -> None:
        self._block, self.__wrapped__ = block, wrapped

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._block:
            return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bind = getattr(type(self.__wrapped__), "__get__", None)
        return self._block(bind(self.__wrapped__, instance, owner)) if bind else self


class phase(_Block):
    """Names a stretch of the job, as a `with` block or a decorator. Phases nest in a thread."""

    def __init__(self, name: str, /, **attributes: Any) -> None:
        super().__init__(name, attributes)

    def __enter__(self) -> phase:
        if _probe and not _is_compiling():
            _quietly(_probe.phases.enter, self, self._name, self._values)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _probe and not _is_compiling():
            _quietly(_probe.phases.leave, self, error)


class capture_oom(_Block):
    """Reports an exception that passes through, even one caught later, and raises it again."""

    def __init__(self, context: str = "runtime", **metadata: Any) -> None:
        super().__init__(context, metadata)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _probe and isinstance(error, Exception):
            _quietly(_probe.report, "capture", error, self._name, self._values)


def on_alert(callback: Function) -> Function:
    """Calls `callback(alert)` on each change of alert state, on a thread of the probe's.

    Set a flag there, and save the checkpoint in the training loop.
    """
    if _probe:
        _probe.alert_callbacks.append(callback)
    return callback


def on_cleanup(callback: Function) -> Function:
    """Calls `callback()` before each cleanup, on a thread of the probe's."""
    if _probe:
        _probe.cleanup_callbacks.append(callback)
    return callback


def start() -> None:
    """Starts the probe again after `stop()`. Outside `stormlog-tui run` it does nothing."""
    global _probe
    path = os.environ.get("STORMLOG_PROBE_SOCKET")
    if path and os.name == "posix":
        _probe = _quietly(_start_shared_probe, path)


def stop() -> None:
    """Ends the probe's threads and takes its hooks out of this process. The job goes on."""
    if _probe and hasattr(_probe, "stop"):
        _quietly(_probe.stop)


def _start_shared_probe(path: str) -> _Probe | None:
    # A subinterpreter aborts the process if it ends while a thread of its own is running.
    if threading.current_thread() is threading.main_thread() and not _may_handle_signals():
        return None
    shared = sys.modules.get("_stormlog_probe_shared")
    if shared is None:
        shared = sys.modules["_stormlog_probe_shared"] = type(sys)("_stormlog_probe_shared")
        vars(shared)["probe"] = _Probe()
    probe: _Probe | None = vars(shared).get("probe")
    # The first release's probe has no `stop`, and is running already.
    if probe and hasattr(probe, "stop"):
        probe.start(path)
    return probe
