"""Graph captures and memory pools in a PyTorch job, which make some calls unsafe.

A capture forbids freeing device memory on any thread. A pool with its own allocator may wait for
the GIL while it holds the allocator's mutex, so a call that waits for that mutex with the GIL held
deadlocks. PyTorch tells of neither, so the methods that begin and end them are wrapped.
"""

from __future__ import annotations

import gc
from _thread import get_ident
from _weakref import ref
from functools import wraps
from time import monotonic, sleep

from .hints import Any, Callable
from .imports import _loaded
from .quietly import _quietly


class _TorchState:
    """Inside `with state:`, no other thread begins a capture or starts to use such a pool."""

    # A callback or a finalizer in a cleanup may itself be waiting for the job.
    LONGEST_WAIT = 30.0

    def __init__(self) -> None:
        # The threads that are inside `with`.
        self.users: list[int] = []
        self.capturing: set[int] = set()
        # By the id of each captured graph and `MemPool`: a weak reference to it, and its pool.
        self.owners: dict[int, tuple[Any, Any]] = {}
        self.pools_of_deleted_owners: set[Any] = set()
        # How often a private pool has come or gone.
        self.pool_changes = 0
        self.after_each_capture: Callable[[], None] = lambda: None
        # The pools with their own allocator, and the threads that have used them.
        self.pools: dict[int, Any] = {}
        self.pool_threads: set[int | None] = set()
        self.replaced: list[tuple[type, str, Any, Any]] = []

    def __enter__(self) -> None:
        self.users.append(get_ident())

    def __exit__(self, *_: object) -> None:
        self.users.remove(get_ident())

    def may_wait_for_allocator(self) -> bool:
        """Whether this thread can wait for the allocator's mutex with the GIL held."""
        return not self.pool_threads or self.pool_threads == {get_ident()}

    def released_pools(self) -> set[Any]:
        """The pools that the allocator takes back when it needs room."""
        return self.pools_of_deleted_owners - {pool for _, pool in list(self.owners.values())}

    def watch(self, module: str, graph_class: str) -> None:
        graph, pool = _loaded(module, graph_class), _loaded(module, "MemPool")
        if graph:
            self.wrap(graph, "capture_begin", self.before_capture, failed=self.end_capture)
            for name in ("capture_end", "capture_end_post"):
                self.wrap(graph, name, after=self.after_capture, failed=self.end_capture)
            self.wrap(graph, "reset", after=lambda graph: self.forget_owner(id(graph)))
        if pool:
            self.wrap(pool, "__init__", self.before_pool, lambda new: self.note_owner(new, new.id))
            # Whoever allocates into a pool first asks for its id.
            self.wrap(pool, "id", self.use_pool)
        if graph and _loaded(module, "is_initialized")():
            self.find_existing(graph, pool or graph)

    def unwatch(self) -> None:
        while self.replaced:
            owner, name, original, wrapper = self.replaced.pop()
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)
        self.capturing.clear()

    def wrap(
        self,
        owner: type,
        name: str,
        before: Callable[..., None] | None = None,
        after: Callable[[Any], None] | None = None,
        failed: Callable[[Any], None] | None = None,
    ) -> None:
        original: Any = vars(owner).get(name)
        if original is None:
            return
        method: Any = original.fget if isinstance(original, property) else original

        @wraps(method)
        def call(this: Any, /, *args: Any, **kwargs: Any) -> Any:
            then = failed
            try:
                if before:
                    _quietly(lambda: before(this, *args, **kwargs))
                result = method(this, *args, **kwargs)
                then = after
                return result
            finally:
                if then:
                    _quietly(then, this)

        wrapper = property(call) if isinstance(original, property) else call
        self.replaced.append((owner, name, original, wrapper))
        setattr(owner, name, wrapper)

    def find_existing(self, graph_class: type, pool_class: type) -> None:
        """For a probe that starts after the job has begun to use the device."""
        # Not `get_objects`: a reference to a tuple that another thread is building makes that fail.
        classes = [graph_class, pool_class]
        for known in classes:
            classes += known.__subclasses__()
        for found in gc.get_referrers(*set(classes)):
            if issubclass(type(found), graph_class):
                # A graph has no pool until its capture has ended.
                self.capturing.add(id(found))
                if _quietly(found.pool):
                    self.after_capture(found)
            elif issubclass(type(found), pool_class):
                self.pool_threads.add(None)

    def wait_for_probe(self) -> None:
        deadline = monotonic() + self.LONGEST_WAIT
        while set(self.users) - {get_ident()} and monotonic() < deadline:
            sleep(0.001)

    def before_capture(self, graph: Any, *_: Any, **__: Any) -> None:
        self.capturing.add(id(graph))
        self.pool_changes += 1
        self.wait_for_probe()

    def end_capture(self, graph: Any) -> None:
        self.capturing.discard(id(graph))

    def after_capture(self, graph: Any) -> None:
        self.end_capture(graph)
        self.note_owner(graph, graph.pool())
        self.after_each_capture()

    def note_owner(self, owner: Any, pool: Any) -> None:
        key = id(owner)
        self.owners[key] = (ref(owner, lambda _: self.forget_owner(key)), tuple(pool))
        self.pool_changes += 1

    def forget_owner(self, key: int) -> None:
        if key in self.owners:
            self.pools_of_deleted_owners.add(self.owners.pop(key)[1])
            self.pool_changes += 1

    def before_pool(self, pool: Any, allocator: Any = None, *_: Any, **__: Any) -> None:
        if allocator is not None:
            # Once the pool is gone, its blocks are freed by whichever thread next needs room.
            self.pools[id(pool)] = ref(pool, lambda _: self.pool_threads.add(None))
            self.use_pool(pool)

    def use_pool(self, pool: Any) -> None:
        if id(pool) in self.pools and get_ident() not in self.pool_threads:
            self.pool_threads.add(get_ident())
            self.wait_for_probe()


_torch_state = _TorchState()
