"""Everything that the probe installs in the job, and taking it out again."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from functools import partial, wraps

from .compiler import _forbids_recompiling, _hide_from_compiler
from .hints import Any, Callable
from .imports import _ImportWatcher, _is_compiling, _loaded
from .module_calls import _ModuleCalls
from .printed import _WatchedStream
from .process import _probe_threads
from .quietly import _quietly
from .torch_state import _torch_state
from .training import _Training


class _Hooks:
    def __init__(self) -> None:
        self.imports = _ImportWatcher()
        self.undo: list[Callable[[], Any]] = [self.imports.stop, _torch_state.unwatch]
        self.streams: list[_WatchedStream] = []
        self.is_removed = False

    def remove(self) -> None:
        self.is_removed = True
        self.imports.awaited.clear()
        self.release_streams()
        filters = _loaded("warnings", "filters") or []
        if _IGNORE_FORK_WARNING in filters:
            filters.remove(_IGNORE_FORK_WARNING)
        while self.undo:
            _quietly(self.undo.pop())

    def replace(self, module: Any, name: str, first: Callable[..., None]) -> None:
        """Has `first` run before one of the interpreter's own hooks."""
        original = getattr(module, name)

        def hook(*args: Any) -> None:
            _quietly(first, *args)
            original(*args)

        def restore() -> None:
            if getattr(module, name) is hook:
                setattr(module, name, original)

        setattr(module, name, hook)
        self.undo.append(restore)

    def on_error(self, report: Callable[[str, Any], None]) -> None:
        self.replace(sys, "excepthook", lambda _, error, __: report("excepthook", error))
        self.replace(threading, "excepthook", lambda failure: report("thread", failure.exc_value))

    def on_write(self, note: Callable[[str], None]) -> None:
        """After each write to the standard output or error."""
        watched = (_quietly(_WatchedStream, stream, note) for stream in (sys.stdout, sys.stderr))
        self.streams = [stream for stream in watched if stream]

    def release_streams(self) -> None:
        while self.streams:
            _quietly(self.streams.pop().restore)

    def on_main_end(self, call: Callable[[], None]) -> None:
        """Before threads are joined and atexit handlers run. Python 3.8 has no such list."""
        calls, hook = getattr(threading, "_threading_atexits", []), lambda: _quietly(call)
        calls.append(hook)
        self.undo.append(lambda: calls.remove(hook))

    def on_exit(self, call: Callable[[], None]) -> None:
        def hook() -> None:
            _quietly(call)

        atexit.register(hook)
        self.undo.append(lambda: atexit.unregister(hook))

    def before_exit(self, call: Callable[[], None]) -> None:
        """Before every atexit handler, among which JAX drops its back ends."""
        self.replace(threading, "_shutdown", call)

    def around(
        self,
        owner: Any,
        name: str,
        before: Callable[..., None],
        after: Callable[..., None],
        only_for: _Training | None = None,
    ) -> None:
        """`before` gets a call's arguments, and `after` its error or `None`.

        With `only_for`, they are called only in the steps that it follows.
        """
        original = getattr(owner, "__dict__", {}).get(name)
        if original is None:
            return

        @wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Compiled code must not depend on a flag that changes, so that is read second.
            is_wanted = not _is_compiling() and (only_for is None or only_for.is_following)
            if is_wanted:
                _quietly(before, args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                if is_wanted:
                    _quietly(after, error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if is_wanted:
                _quietly(after, None)
            return result

        def restore() -> None:
            if vars(owner).get(name) is call:
                setattr(owner, name, original)

        _hide_from_compiler(call, with_callees=False)
        setattr(owner, name, call)
        self.undo.append(restore)

    def on_training(self, training: _Training) -> None:
        """A job that makes no optimiser gets only the hooks on optimisers."""
        calls: list[_ModuleCalls] = []
        made: list[Any] = []

        def watch_steps() -> None:
            calls.append(_ModuleCalls(training.on_module_call, training.on_compiled_call))
            self.undo.append(calls[0].remove)
            autograd, saving = sys.modules["torch.autograd"], sys.modules["torch.serialization"]
            loaders = _loaded("torch.utils.data.dataloader", "_BaseDataLoaderIter")
            backward = (training.before_backward, training.after_backward)
            self.around(autograd, "_engine_run_backward", *backward, training)
            self.around(loaders, "__next__", training.before_data, training.resume, training)
            self.around(saving, "_save", training.before_checkpoint, training.resume)
            # Another thread may have stopped the probe meanwhile.
            if self.is_removed:
                self.remove()

        def after_making(error: BaseException | None) -> None:
            optimizer = made.pop()
            if not calls:
                watch_steps()
            if error is None:
                training.add_optimizer(optimizer, calls[0])

        def before_step(optimizer: object, args: Any = (), kwargs: Any = None) -> None:
            if not _is_compiling() and training.is_following:
                closure = args[1] if len(args) > 1 else (kwargs or {}).get("closure")
                _quietly(training.before_step, optimizer, closure is not None)

        def after_step(optimizer: object, *_: object) -> None:
            if not _is_compiling():
                if not calls:
                    # It was made before the probe came.
                    made.append(optimizer)
                    _quietly(after_making, None)
                _quietly(training.after_step, optimizer)

        def install() -> None:
            # A compiled step checks that the tables are as they were.
            if _forbids_recompiling():
                return
            names = (f"_global_optimizer_{when}_hooks" for when in ("pre", "post"))
            pre, post = (_loaded("torch.optim.optimizer", name) for name in names)
            # A table that has entries may be in the middle of being walked by the job.
            if all(it is not None and (not it or "stormlog" in it) for it in (pre, post)):
                _hide_from_compiler(_quietly, _is_compiling, before_step, after_step)
                pre["stormlog"], post["stormlog"] = before_step, after_step
                self.undo += [partial(_remove_step_hook, table) for table in (pre, post)]
                optimizers = _loaded("torch.optim.optimizer", "Optimizer")
                self.around(
                    optimizers, "__init__", lambda args, _: made.append(args[0]), after_making
                )

        self.imports.awaited["torch.optim.optimizer"] = install

    def on_jax_call(self, after: Callable[..., None]) -> None:
        """JAX has one place for such a hook, which its check for NaNs takes when that is on."""

        def hook(*args: Any) -> None:
            _quietly(after, *args)

        def install() -> None:
            place = _loaded("jax._src.api", "_post_hook_state")
            if place is not None and place.get_global() is None:
                place.set_global(hook)
                self.undo.append(lambda: place.get_global() is hook and place.set_global(None))
                for name in ("debug_nans", "debug_infs"):
                    outlast(_loaded("jax._src.config", name), place)

        def outlast(option: Any, place: Any) -> None:
            """A block that sets the option, as JAX's own code does, hides the hook from then on."""
            update = option._update_thread_local_hook
            unset = _loaded("jax._src.config", "config_ext").unset

            def after_update(value: Any) -> None:
                update(value)
                if place.get_local() is None and place.get_global() is hook:
                    place.set_local(unset)

            option._update_thread_local_hook = after_update
            self.undo.append(lambda: setattr(option, "_update_thread_local_hook", update))

        self.imports.awaited["jax._src.api"] = install

    def on_cuda_start(self, call: Callable[[], None]) -> None:
        """Runs on the thread that initialises CUDA, before its first allocation."""

        def install() -> None:
            _torch_state.watch("torch.cuda", "CUDAGraph")
            sys.modules["torch.cuda"]._lazy_call(lambda: _quietly(call))

        self.imports.awaited["torch.cuda"] = install
        self.imports.awaited["torch.xpu"] = lambda: _torch_state.watch("torch.xpu", "XPUGraph")

    def record_cuda_history(self) -> None:
        record = _loaded("torch.cuda.memory", "_record_memory_history")
        if not (_loaded("torch._C", "_cuda_isHistoryEnabled") or bool)():
            record(stacks="python", max_entries=100_000)
            self.undo.append(lambda: record(None))


def _remove_step_hook(table: dict[str, Any]) -> None:
    """The job may be walking the table, which must then keep its size if more entries follow."""
    if len(table) > 1:
        table["stormlog"] = lambda *_: None
    else:
        del table["stormlog"]


class _ForkWarning:
    """Stands for a pattern in a filter of `warnings`, which only calls `match`."""

    def match(self, text: str) -> bool:
        return text.startswith(f"This process (pid={os.getpid()}) is multi-threaded")


_IGNORE_FORK_WARNING: Any = ("ignore", _ForkWarning(), DeprecationWarning, None, 0)


def _hide_fork_warning() -> None:
    """Python 3.12 warns of a fork in a process with threads. Ours alone must not cause that."""
    if sys.version_info >= (3, 12):
        import warnings

        # `filterwarnings` would show every warning again that was to be shown once.
        filters: Any = warnings.filters
        if _IGNORE_FORK_WARNING in filters:
            filters.remove(_IGNORE_FORK_WARNING)
        if len(os.listdir("/proc/self/task")) == 1 + max(1, len(_probe_threads)):
            filters.insert(0, _IGNORE_FORK_WARNING)
