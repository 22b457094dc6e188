"""stormlog-tui's probe: reports a Python job's memory to the recorder of `stormlog-tui run`.

    import stormlog_probe

    with stormlog_probe.phase("train", epoch=1):
        ...

Under `run` this module needs no install, and starts without being imported by the job. Anywhere
else every call does nothing, so a project can keep a copy (`stormlog-tui probe` prints it).

It uses the standard library alone, on Python 3.8 and later. It never imports a framework,
initialises or synchronises a device, resets a counter or keeps a tensor. It waits for the recorder
only as the process ends, and only if that has fallen behind: 0.2 s at most, or 1 s after an error.
"""

# Every Python of the job pays for each import here, hence the bare C modules and no contextlib.
# ruff: noqa: SIM105
from __future__ import annotations

import _socket
import _thread
import atexit
import gc
import os
import sys
import threading
from collections import deque
from functools import partial, wraps
from json import JSONEncoder, loads
from time import monotonic, sleep, time_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterable, Iterator, TypeVar

    Json = Dict[str, Any]
    Function = TypeVar("Function", bound=Callable[..., Any])

__all__ = ["capture_oom", "on_alert", "on_cleanup", "phase"]


class _Block:
    """A context manager that is also a decorator."""

    def __init__(self, name: object, values: Json) -> None:
        self._name, self._values = str(name)[:200], values

    def __enter__(self) -> Any:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    def __call__(self, function: Function) -> Function:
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
        kind = getattr(getattr(function, "__code__", None), "co_flags", 0) & 0x1A0
        return {0x20: yield_call, 0x80: await_call}.get(kind, call)  # type: ignore[return-value]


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


def _quietly(call: Callable[..., Any], *args: Any) -> Any:
    """No error of the probe's own may reach the job."""
    try:
        return call(*args)
    except Exception as error:
        _pass_on_if_the_jobs(error)
        return None


def _pass_on_if_the_jobs(error: Exception) -> None:
    """A signal handler of the job's, such as a timeout, can raise in the middle of the probe."""
    traceback = error.__traceback__
    if traceback is None or traceback.tb_next is None:
        return
    codes = {_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()}
    while traceback.tb_next is not None:
        caller, traceback = traceback.tb_frame, traceback.tb_next
        if traceback.tb_frame.f_code in codes or _was_handed(traceback.tb_frame, caller):
            raise error


def _code_of(handler: Any) -> Any:
    """What a function, a method, a `functools.partial` or a callable object runs first."""
    while isinstance(handler, partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_handed(frame: Any, caller: Any) -> bool:
    """A handler that has uninstalled itself is known by its argument, the interrupted frame."""
    groups = (value if type(value) is tuple else (value,) for value in frame.f_locals.values())
    return any(value is caller for group in groups for value in group)


def _loaded(module: str, name: str) -> Any:
    """An attribute of a module that the job has imported, at least that far."""
    return getattr(sys.modules.get(module), name, None)


def _is_compiling() -> bool:
    """torch.compile folds this to True, and so traces none of the probe."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {_shortened(_quietly(str, error) or '', 500)}"


def _shortened(text: str, length: int) -> str:
    half = length // 2
    text = text if len(text) <= length else f"{text[:half]}\n...\n{text[-half:]}"
    return text.encode("utf-8", "replace").decode()


def _plain(value: Any, depth: int = 3) -> Any:
    """What JSON can hold of a value. The rest goes by its type, as a tensor's repr synchronises."""
    if value is None or isinstance(value, int) and abs(value) < 1 << 63:
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, str):
        return _shortened(value, 200)
    if depth and isinstance(value, dict):
        return {str(_plain(k, 0)): _plain(v, depth - 1) for k, v in list(value.items())[:32]}
    if depth and isinstance(value, (list, tuple)):
        return [_plain(item, depth - 1) for item in value[:16]]
    return type(value).__name__


def _resident() -> tuple[int, int] | None:
    """This process's resident bytes, and the anonymous part of them."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            resident, shared = map(int, file.read(128).split()[1:3])
    except OSError as error:
        _pass_on_if_the_jobs(error)
        return None
    page = os.sysconf("SC_PAGE_SIZE")
    return resident * page, (resident - shared) * page


def _main_thread_mask() -> set[int] | None:
    """The signals that the job's main thread blocks now."""
    try:
        with open("/proc/self/status", "rb") as file:
            bits = int(file.read().split(b"\nSigBlk:")[1].split()[0], 16)
    except (OSError, IndexError):
        return None
    return {number for number in _signal.valid_signals() if bits >> (number - 1) & 1}


class _Socket(_socket.socket):
    def __del__(self) -> None:
        """Stays open, with no ResourceWarning, so that its closing marks the process's end."""


class _Link:
    """The socket to the recorder. Sending never waits: what does not fit is queued or dropped."""

    QUEUE = 4096
    LONGEST = 256 << 10

    def __init__(self, path: str) -> None:
        self.path = path
        self.socket: Any = None
        self.gone = False
        self.dropped = 0
        self.queue: deque[bytes] = deque()
        self.writing = _thread.allocate_lock()
        self.flags = getattr(_socket, "MSG_NOSIGNAL", 0)
        self.encode = JSONEncoder(separators=(",", ":"), default=_plain).encode

    def connect(self) -> None:
        self.socket = _Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self.identity = os.fstat(self.socket.fileno())[1:3]
        self.socket.setblocking(False)
        if sys.platform == "darwin":
            self.socket.setsockopt(_socket.SOL_SOCKET, 0x1022, 1)  # SO_NOSIGPIPE
        try:
            self.socket.connect(self.path)
        except OSError as error:
            self.close()
            _pass_on_if_the_jobs(error)

    def is_open(self) -> bool:
        """A job that closes every descriptor may have opened a file of its own under our number."""
        if not self.gone and self.socket is not None:
            status = _quietly(os.fstat, self.socket.fileno())
            if status is None or status[1:3] != self.identity:
                self.gone = True
        return not self.gone and self.socket is not None

    def close(self) -> None:
        if self.is_open():
            self.socket.close()
        self.gone = True

    def send(self, kind: str, **fields: Any) -> None:
        line = self.encode({"type": kind, "ts_ns": time_ns(), **fields}).encode() + b"\n"
        room = self.QUEUE if kind in ("sample", "phase") else self.QUEUE + 64
        if self.gone or len(self.queue) >= room or len(line) > self.LONGEST:
            self.dropped += 1
        else:
            self.queue.append(line)
        self.flush()

    def flush(self) -> None:
        # Whoever holds the lock, be it the code under a signal handler, writes for all.
        while self.queue and not self.writing.locked() and self.is_open():
            with self.writing:
                if self.queue:
                    line = self.queue.popleft()
                    sent = self._write(line)
                    if sent < len(line):
                        self.queue.appendleft(line[sent:])
                        return

    def _write(self, line: bytes) -> int:
        try:
            return int(self.socket.send(line, self.flags))
        except OSError as error:
            _pass_on_if_the_jobs(error)
            self.gone |= not isinstance(error, (BlockingIOError, InterruptedError))
            return 0

    def drain(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while self.queue and not self.gone and monotonic() < deadline:
            sleep(0.002)
            self.flush()


class _Devices:
    """Reads the allocators of the devices that the job already uses."""

    def __init__(self, probe: _Probe) -> None:
        self.probe = probe
        self.known: dict[str, Json] = {}
        # For each failing reader: when to try again, and how long it waited last.
        self.failing: dict[str, tuple[float, float]] = {}
        self.prepared = False
        self.mps = os.environ.get("STORMLOG_PROBE_MPS") == "1"
        self.readers: tuple[tuple[str, str, Callable[[str, bool], Iterator[Json]]], ...] = (
            ("torch.cuda", "torch.cuda", self.torch),
            ("torch.xpu", "torch.xpu", self.torch),
            ("torch.mps", "torch.mps", self.metal),
            ("jax", "jax._src.xla_bridge", self.jax),
            ("tensorflow", "tensorflow.python.eager.context", self.tensorflow),
        )

    def leave_inherited_runtimes(self) -> None:
        """A fork has its parent's runtimes without their threads. CUDA and XPU know that."""
        running = {
            "torch.mps": "torch.mps" in sys.modules,
            "jax": _quietly(_jax_clients),
            "tensorflow": _quietly(_tensorflow_is_running),
        }
        self.readers = tuple(reader for reader in self.readers if not running.get(reader[0]))

    def has_own_jax(self) -> bool:
        return any(reader[0] == "jax" for reader in self.readers) and bool(_jax_clients())

    def read(self, discover: bool = False) -> list[Json]:
        found: list[Json] = []
        for name, module, reader in self.readers:
            retry_at, waited = self.failing.get(name, (0.0, 0.5))
            if module not in sys.modules or retry_at and monotonic() < retry_at:
                continue
            try:
                found += reader(module, discover or not self.known)
            except Exception as error:
                _pass_on_if_the_jobs(error)
                wait = min(2 * waited, 30.0)
                self.failing[name] = (monotonic() + wait, wait)
                if not retry_at:
                    self.probe.send("health", key=name, error=_describe(error))
            else:
                if self.failing.pop(name, None):
                    self.probe.send("health", key=name, error=None)
        return found

    def announce(self, key: str, **facts: Any) -> None:
        self.probe.introduce()
        self.known[key] = facts
        self.probe.send("device", key=key, **facts)

    def used(self, backend: str) -> list[int]:
        prefix = f"torch:{backend}:"
        return [facts["index"] for key, facts in list(self.known.items()) if key.startswith(prefix)]

    def torch(self, module: str, discover: bool) -> Iterator[Json]:
        is_initialized = _loaded(module, "is_initialized")
        if not is_initialized or not is_initialized():
            return
        api, backend = sys.modules[module], module[len("torch.") :]
        for index in self.indices(api, backend, discover):
            key = f"torch:{backend}:{index}"
            stats = api.memory_stats_as_nested_dict(index)

            def figure(name: str, which: str = "current", stats: Json = stats) -> Any:
                return stats.get(name, {}).get("all", {}).get(which)

            if key not in self.known:
                if not figure("reserved_bytes", "peak") and not figure("reserved_bytes"):
                    continue
                self.meet_torch_device(api, backend, index)
            facts = self.known[key]
            native = facts["allocator"] == "native"
            fraction = getattr(api, "get_per_process_memory_fraction", None)
            share = fraction and _quietly(fraction, index)
            yield {
                "key": key,
                "allocated": figure("allocated_bytes"),
                "reserved": figure("reserved_bytes"),
                "limit": int(facts["total"] * share) if share and share < 1 else None,
                "peak_allocated": figure("allocated_bytes", "peak"),
                "active": figure("active_bytes"),
                "inactive_split": figure("inactive_split_bytes") if native else None,
                "retries": stats.get("num_alloc_retries") if native else None,
                "ooms": stats.get("num_ooms"),
            }

    def indices(self, api: Any, backend: str, discover: bool) -> Iterable[int]:
        """The devices worth asking: a rank sees all eight, and has a context on one."""
        used = self.used(backend)
        if not discover:
            return used
        has_context = backend == "cuda" and _loaded("torch._C", "_cuda_hasPrimaryContext")
        every = range(api.device_count())
        return [index for index in every if index in used or not has_context or has_context(index)]

    def meet_torch_device(self, api: Any, backend: str, index: int) -> None:
        properties = api.get_device_properties(index)
        uuid = getattr(properties, "uuid", None)
        allocator = getattr(api, "get_allocator_backend", None)
        self.announce(
            f"torch:{backend}:{index}",
            backend="rocm" if backend == "cuda" and _loaded("torch.version", "hip") else backend,
            index=index,
            name=getattr(properties, "name", None),
            uuid=None if uuid is None else str(uuid),
            total=properties.total_memory,
            allocator=allocator() if allocator else "native",
        )
        if backend == "cuda" and not self.prepared:
            self.prepared = True
            attach = _loaded("torch._C", "_cuda_attach_out_of_memory_observer")
            if attach:
                _quietly(attach, lambda *args: _quietly(self.probe.observe, *args[:2]))
            if self.probe.tracing:
                record = _loaded("torch.cuda.memory", "_record_memory_history")
                _quietly(lambda: record(stacks="python", max_entries=100_000))

    def metal(self, module: str, discover: bool) -> Iterator[Json]:
        # These calls may start Metal, and nothing tells whether the job already has.
        if not self.mps or not _loaded(module, "driver_allocated_memory"):
            return
        api = sys.modules[module]
        figures = {
            "key": "torch:mps:0",
            "allocated": api.current_allocated_memory(),
            "reserved": api.driver_allocated_memory(),
            "limit": getattr(api, "recommended_max_memory", lambda: None)(),
        }
        if "torch:mps:0" not in self.known:
            self.announce("torch:mps:0", backend="mps", index=0)
        yield figures

    def jax(self, module: str, discover: bool) -> Iterator[Json]:
        for client in _jax_clients():
            for index, device in enumerate(client.local_devices()):
                stats = device.platform != "cpu" and device.memory_stats()
                if not stats:
                    continue
                key = f"jax:{device.platform}:{index}"
                if key not in self.known:
                    self.announce(
                        key, backend=device.platform, index=index, name=device.device_kind
                    )
                # A GPU gives 0 for a largest free block that it does not know.
                yield {
                    "key": key,
                    "allocated": stats.get("bytes_in_use"),
                    "reserved": stats.get("pool_bytes"),
                    "limit": stats.get("bytes_limit") or None,
                    "peak_allocated": stats.get("peak_bytes_in_use"),
                    "largest_free": stats.get("largest_free_block_bytes") or None,
                    "largest_alloc": stats.get("largest_alloc_size"),
                    "num_allocs": stats.get("num_allocs"),
                }

    def tensorflow(self, module: str, discover: bool) -> Iterator[Json]:
        if not _tensorflow_is_running():
            return
        config = sys.modules["tensorflow"].config
        for backend in ("gpu", "tpu"):
            for index, _ in enumerate(config.list_logical_devices(backend.upper())):
                stats = config.experimental.get_memory_info(f"{backend.upper()}:{index}")
                key = f"tensorflow:{backend}:{index}"
                if key not in self.known:
                    if not stats["peak"]:
                        continue
                    self.announce(key, backend=backend, index=index)
                yield {"key": key, "allocated": stats["current"], "peak_allocated": stats["peak"]}


def _tensorflow_is_running() -> bool:
    context_safe = _loaded("tensorflow.python.eager.context", "context_safe")
    return bool(context_safe and getattr(context_safe(), "_initialized", False))


def _jax_clients() -> list[Any]:
    """JAX's running back ends. Its public calls would start them."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    # Only a module that is wholly imported can be said to lack these names.
    if bridge is None or getattr(bridge.__spec__, "_initializing", False):
        return []
    return [] if bridge._default_backend is None else list(bridge._backends.copy().values())


class _Phases:
    """Each thread's open phases, and the steps of a PyTorch job that names none itself."""

    # After the first few thousand, a hot loop is sampled: this many a second for a path and in all.
    FREE, EACH_PATH, IN_ALL = 2000, 20, 200
    # A `step` is one step. Faster ones share a `step group`, which lasts this long.
    GROUP_SECONDS = 0.25

    def __init__(self, probe: _Probe) -> None:
        self.probe = probe
        # By thread: the owner, the path, and the id if the recorder was told.
        self.stacks: dict[int, list[tuple[object, list[str], int | None]]] = {}
        self.ids = iter(range(1, 1 << 62))
        self.second = self.entries = self.readings = 0
        self.by_path: dict[tuple[str, ...], int] = {}
        self.named_by_job = False
        self.steps = self.first_step = 0
        self.step_name = "step"
        self.step_began = 0.0
        self.step_thread: int | None = None

    def path(self) -> list[str]:
        stack = self.stacks.get(threading.get_ident())
        return stack[-1][1] if stack else []

    def enter(self, owner: object, name: str, attributes: Json) -> None:
        if not self.named_by_job and not isinstance(owner, str):
            self.named_by_job = True
            self.leave("step", None)
        path = [*self.path()[:31], _shortened(name, 200)]
        number = next(self.ids)
        told = self.allows(tuple(path)) or number <= self.FREE
        stack = self.stacks.setdefault(threading.get_ident(), [])
        stack.append((owner, path, number if told else None))
        if told:
            self.probe.introduce()
            self.tell(
                "enter",
                id=number,
                parent_id=stack[-2][2] if len(stack) > 1 else None,
                path=path,
                thread=threading.get_ident(),
                thread_name=_plain(threading.current_thread().name),
                attributes=_plain(attributes) or None,
            )

    def leave(self, owner: object, error: BaseException | None) -> None:
        stack = self.stacks.get(threading.get_ident(), [])
        for at in reversed(range(len(stack))):
            if stack[at][0] == owner:
                _, path, number = stack.pop(at)
                if not stack:
                    self.stacks.pop(threading.get_ident(), None)
                if number is not None:
                    self.tell("exit", id=number)
                if isinstance(error, Exception):
                    error.__dict__.setdefault("_stormlog_phase", path)
                return

    def allows(self, path: tuple[str, ...]) -> bool:
        second = int(monotonic())
        if second != self.second:
            self.second, self.entries, self.readings, self.by_path = second, 0, 0, {}
        if self.entries >= self.IN_ALL or self.by_path.get(path, 0) >= self.EACH_PATH:
            return False
        self.entries += 1
        self.by_path[path] = self.by_path.get(path, 0) + 1
        return True

    def tell(self, action: str, **fields: Any) -> None:
        self.readings += 1
        if self.readings <= 100 or int(monotonic()) != self.second:
            fields["devices"] = self.probe.devices.read()
            resident = None if fields["devices"] else _resident()
            fields["anonymous"] = resident and resident[1]
        self.probe.send("phase", action=action, **fields)

    def hook_optimizers(self) -> None:
        tables = [
            _loaded("torch.optim.optimizer", f"_global_optimizer_{when}_hooks")
            for when in ("pre", "post")
        ]
        # A table that has entries may be in the middle of being walked by the job.
        if all(table is not None and not table for table in tables):
            tables[0]["stormlog"], tables[1]["stormlog"] = _before_step, _after_step

    def before_step(self) -> None:
        due = self.step_name == "step" or monotonic() - self.step_began >= self.GROUP_SECONDS
        if due and self.path() == [self.step_name] and not self.named_by_job:
            self.enter("optimizer", "optimizer", {})

    def after_step(self) -> None:
        self.steps += 1
        self.step_thread = self.step_thread or threading.get_ident()
        if self.step_thread == threading.get_ident() and self.path() != [self.step_name]:
            self.leave("optimizer", None)
            self.leave("step", None)
            if not self.named_by_job:
                now = monotonic()
                each = (now - self.step_began) / max(1, self.steps - self.first_step)
                # Two thresholds, so that steps near either keep one name.
                fast = each < self.GROUP_SECONDS / (2 if self.step_name == "step" else 1)
                self.step_name = "step group" if fast and self.first_step else "step"
                self.step_began, self.first_step = now, self.steps
                self.enter("step", self.step_name, {"step": self.steps})


def _before_step(*_: object) -> None:
    if not _is_compiling() and _probe:
        _quietly(_probe.phases.before_step)


def _after_step(*_: object) -> None:
    if not _is_compiling() and _probe:
        _quietly(_probe.phases.after_step)


def _largest_sites(blocks: Iterable[tuple[int, Iterable[tuple[str, int, str]]]]) -> list[Json]:
    """Sums sizes by the innermost frame in the user's own code, or else the innermost of all."""
    held: dict[tuple[str, int, str], int] = {}
    libraries = ("-packages/", "/lib/python3", "<frozen ")
    for size, frames in blocks:
        stack = list(frames)
        own = (frame for frame in stack if not any(part in frame[0] for part in libraries))
        site = next(own, stack[0] if stack else None)
        if site and site[0] not in (__file__, "<unknown>"):
            held[site] = held.get(site, 0) + size
    largest = sorted(held.items(), key=lambda item: -item[1])[:200]
    return [
        {"file": _shortened(file, 500), "line": line or 0, "function": _plain(name), "bytes": size}
        for (file, line, name), size in largest
    ]


class _Probe:
    """One process's sampler, and its answers to the recorder."""

    LAUNCHERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "OMPI_COMM_", "SLURM_")
    SUSPECT = ("memory", "alloc", "exhaust", "oom")

    def __init__(self, path: str) -> None:
        # Only here, where a project's own copy of this module does not come: by then these names
        # may be the project's, or gevent's.
        from resource import RLIMIT_AS, getrlimit
        from select import poll

        self.poll, self.address_limits = poll, partial(getrlimit, RLIMIT_AS)
        self.first_mask = _block_signals(_signal.SIG_BLOCK, ())
        self.path = path
        self.interval = float(os.environ.get("STORMLOG_PROBE_INTERVAL", "0.5"))
        self.tracing = os.environ.get("STORMLOG_PROBE_TRACE") == "1"
        self.alert_callbacks: list[Callable[..., Any]] = []
        self.cleanup_callbacks: list[Callable[..., Any]] = []
        self.reset()

    def reset(self) -> None:
        self.link, self.devices, self.phases = _Link(self.path), _Devices(self), _Phases(self)
        self.connecting, self.working = _thread.allocate_lock(), _thread.allocate_lock()
        self.sampling = _thread.allocate_lock()
        self.requests: deque[Json] = deque(maxlen=256)
        self.greeted: Json | None = None
        self.introduced = self.reported_fatal = False
        self.profiles: list[float] = []
        self.files = 0
        # Let go of before a report is built, when there may be no other memory.
        self.spare: bytes | None = bytes(1 << 20)

    def start(self) -> None:
        self.greet()
        if self.link.gone:
            return
        self.hook_errors()
        atexit.register(_quietly, self.end)
        os.register_at_fork(
            before=lambda: _quietly(self.before_fork),
            after_in_child=lambda: _quietly(self.after_fork),
        )
        if os.environ.get("STORMLOG_PROBE_PROFILE") == "1":
            self.profile_on_stop()
        self.spawn(self.sample_until_the_end)
        if self.tracing:
            # The public module would load pickle, which binds itself to other modules for good.
            import _tracemalloc

            _tracemalloc.start(4)

    def spawn(self, work: Callable[[], None]) -> None:
        """Starts a thread that `threading` neither counts nor joins, and that gets no signal."""
        allowed = _block_signals(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            _start_thread(_quietly, (work,))
        finally:
            _block_signals(_signal.SIG_SETMASK, allowed)

    def call_back(self, callback: Callable[..., Any], *args: Any) -> None:
        """With the job's signal mask, which any process or thread that it starts inherits."""
        mask = _main_thread_mask()
        blocked = _block_signals(_signal.SIG_SETMASK, self.first_mask if mask is None else mask)
        try:
            callback(*args)
        finally:
            _block_signals(_signal.SIG_SETMASK, blocked)

    def before_fork(self) -> None:
        # Python 3.12 warns of a fork in a process with threads. Ours alone must not cause that.
        if sys.version_info >= (3, 12) and len(os.listdir("/proc/self/task")) == 2:
            import warnings

            text = rf"This process \(pid={os.getpid()}\) is multi-threaded"
            warnings.filterwarnings("ignore", text, DeprecationWarning)

    def after_fork(self) -> None:
        was_gone, named_by_job = self.link.gone, self.phases.named_by_job
        self.link.close()
        self.reset()
        self.link.gone, self.phases.named_by_job = was_gone, named_by_job
        self.devices.leave_inherited_runtimes()
        if not was_gone:
            self.spawn(self.sample_until_the_end)

    def greet(self) -> None:
        """Connects, and says who this is. A rank may learn its number only after it has started."""
        launcher = {
            name: _plain(value)
            for name, value in os.environ.copy().items()
            if name.startswith(self.LAUNCHERS)
        }
        distributed = sys.modules.get("torch.distributed")
        if (
            distributed
            and "RANK" not in launcher
            and _quietly(lambda: distributed.is_initialized())
        ):
            launcher["RANK"] = str(distributed.get_rank())
            launcher["WORLD_SIZE"] = str(distributed.get_world_size())
        if self.link.socket is None and not self.link.gone and self.connecting.acquire(False):
            self.link.connect()
        if launcher != self.greeted:
            self.greeted = launcher
            python = "{}.{}.{}".format(*sys.version_info)
            self.link.send(
                "hello", v=1, pid=os.getpid(), ppid=os.getppid(), python=python, launcher=launcher
            )

    def introduce(self) -> None:
        if not self.introduced:
            self.introduced = True
            self.greet()

    def send(self, kind: str, **fields: Any) -> None:
        # A forked worker connects only once it has something to tell.
        if self.link.socket is None:
            self.greet()
        self.link.send(kind, **fields)

    def sample(self) -> None:
        devices = self.devices.read(discover=True)
        if devices or self.link.socket is not None:
            self.send("sample", dropped=self.link.dropped, devices=devices)
        if not self.phases.named_by_job:
            self.phases.hook_optimizers()

    def sample_until_the_end(self) -> None:
        with self.sampling:
            self.sample_and_listen()

    def sample_and_listen(self) -> None:
        link, due, received = self.link, monotonic(), b""
        while not link.gone:
            if monotonic() >= due:
                _quietly(self.sample)
                due = max(due + self.interval, monotonic() + self.interval / 2)
            wait = max(0.0, min(due - monotonic(), 0.02 if link.queue else 60.0))
            if not link.is_open():
                sleep(wait)
                continue
            poller = self.poll()
            poller.register(link.socket.fileno(), 1)  # POLLIN
            if poller.poll(wait * 1000) and link.is_open():
                chunk = _quietly(link.socket.recv, 1 << 16)
                link.gone |= not chunk
                *lines, received = (received + (chunk or b"")).split(b"\n")
                for line in filter(None, lines):
                    _quietly(self.take, line)
            if link.queue:
                link.flush()

    def take(self, line: bytes) -> None:
        request = loads(line)
        if request["type"] != "alert" or self.alert_callbacks:
            self.requests.append(request)
            if not self.working.locked():
                self.spawn(self.work)

    def work(self) -> None:
        """Answers requests one at a time, away from the sampler, since the job's callbacks run."""
        while self.requests and self.working.acquire(False):
            try:
                while self.requests:
                    _quietly(self.answer, self.requests.popleft())
            finally:
                self.working.release()

    def answer(self, request: Json) -> None:
        kind = request.pop("type")
        if kind == "cleanup":
            outcome = self.clean_up(request["level"] == "aggressive")
            self.sample()
            self.send("cleanup_result", id=request["id"], **outcome)
        elif kind == "snapshot":
            self.send("snapshot_result", id=request["id"], **self.snapshot())
        elif kind == "alert":
            for callback in self.alert_callbacks:
                try:
                    self.call_back(callback, dict(request))
                except (Exception, SystemExit) as error:
                    self.send("health", key="on_alert", error=_describe(error))

    def clean_up(self, aggressive: bool) -> Json:
        before, host_before = self.devices.read(discover=True), _resident()
        errors = []
        for name, step in self.cleanup_steps(aggressive):
            try:
                step()
            except (Exception, SystemExit) as error:
                errors.append(f"{name}: {_describe(error)}")
        host_after = _resident()
        return {
            "errors": errors[:16],
            "host": host_before and host_after and host_before[0] - host_after[0],
            "before": before,
            "after": self.devices.read(),
        }

    def cleanup_steps(self, aggressive: bool) -> Iterator[tuple[str, Callable[[], Any]]]:
        for callback in self.cleanup_callbacks:
            yield "on_cleanup", partial(self.call_back, callback)
        yield "gc.collect", gc.collect
        if aggressive and _quietly(self.devices.has_own_jax):
            yield "jax.clear_caches", lambda: sys.modules["jax"].clear_caches()
            yield "gc.collect", gc.collect
        for backend in ("cuda", "xpu", "mps"):
            for index in self.devices.used(backend):
                yield (
                    f"torch.{backend}.empty_cache",
                    lambda backend=backend, index=index: _empty_cache(backend, index, aggressive),  # type: ignore[misc]
                )
        yield "malloc_trim", _trim_heap

    def snapshot(self) -> Json:
        """Writes what profiles there are beside the socket, and finds the largest call sites."""
        found: Json = {"files": [], "sites": [], "errors": []}
        for take in (self.snapshot_jax, self.snapshot_cuda, self.snapshot_host):
            try:
                take(found)
            except Exception as error:
                _pass_on_if_the_jobs(error)
                found["errors"].append(_describe(error))
        return found

    def save(self, found: Json, ending: str, content: bytes) -> None:
        self.files += 1
        name = f"{os.getpid()}-{self.files}.{ending}"
        with open(os.path.join(os.path.dirname(self.path), name), "wb") as file:
            file.write(content)
        found["files"].append(name)

    def snapshot_jax(self, found: Json) -> None:
        if self.devices.has_own_jax():
            self.save(found, "prof", sys.modules["jax"].profiler.device_memory_profile())

    def snapshot_cuda(self, found: Json) -> None:
        take = _loaded("torch.cuda.memory", "_snapshot")
        if take and self.devices.used("cuda"):
            import pickle

            snapshot = take()
            self.save(found, "pickle", pickle.dumps(snapshot))
            found["sites"] += _largest_sites(
                (block["size"], ((f["filename"], f["line"], f["name"]) for f in block["frames"]))
                for segment in snapshot["segments"]
                for block in segment["blocks"]
                if block["state"] == "active_allocated" and block.get("frames")
            )

    def snapshot_host(self, found: Json) -> None:
        if self.tracing:
            import _tracemalloc

            totals: dict[Any, int] = {}
            # The public snapshot builds several objects for each of a million traces.
            for trace in _tracemalloc._get_traces():
                totals[trace[2]] = totals.get(trace[2], 0) + trace[1]
            found["sites"] += _largest_sites(
                (size, ((file, line, "host memory") for file, line in frames))
                for frames, size in totals.items()
            )

    def profile_on_stop(self) -> None:
        # This runs before every atexit handler, among which JAX drops its back ends.
        shut_down = threading._shutdown  # type: ignore[attr-defined]

        def profile_first() -> None:
            _quietly(self.send_last_profile)
            shut_down()

        threading._shutdown = profile_first  # type: ignore[attr-defined]

    def send_last_profile(self) -> None:
        if self.link.is_open() and not self.reported_fatal:
            self.send("snapshot_result", id=None, **self.snapshot())

    def hook_errors(self) -> None:
        main_hook, thread_hook = sys.excepthook, threading.excepthook

        def on_error(kind: Any, error: BaseException, traceback: Any) -> None:
            _quietly(self.report, "excepthook", error)
            main_hook(kind, error, traceback)

        def on_thread_error(failure: Any) -> None:
            _quietly(self.report, "thread", failure.exc_value)
            thread_hook(failure)

        sys.excepthook, threading.excepthook = on_error, on_thread_error

    def observe(self, device: int, requested: int) -> None:
        """CUDA's allocator is about to raise, whether or not the job will catch it."""
        self.send_report(
            "observer", True, path=self.phases.path(), device=device, requested=requested
        )

    def report(self, via: str, error: Any, context: Any = None, metadata: Any = None) -> None:
        """Sends an exception for the recorder to classify."""
        if not isinstance(error, Exception):
            return
        self.spare = None
        self.reported_fatal |= via in ("excepthook", "atexit")
        chain: list[Json] = []
        path, raised_at = None, None
        while error is not None and len(chain) < 8:
            kind = type(error)
            message = _shortened(_quietly(str, error) or "", 4000)
            chain.append({"type": kind.__name__, "module": kind.__module__, "message": message})
            path = error.__dict__.get("_stormlog_phase", path)
            raised_at = _innermost_site(error.__traceback__) or raised_at
            error = error.__cause__ or error.__context__
        text = " ".join(link["type"] + link["message"] for link in chain).lower()
        self.send_report(
            via,
            any(word in text for word in self.SUSPECT),
            exceptions=chain,
            raised_at=raised_at,
            path=path or self.phases.path(),
            context=_plain(context),
            metadata=_plain(metadata),
            address_limit=self.address_limit(),
        )

    def address_limit(self) -> int | None:
        limit = self.address_limits()[0]
        return limit if 0 <= limit < 1 << 62 else None

    def send_report(self, via: str, suspect: bool, **fields: Any) -> None:
        self.introduce()
        if suspect:
            _quietly(self.sample)
        since = monotonic() - self.profiles[-1] if self.profiles else 3600.0
        due = since > 5 if self.reported_fatal else since > 60 and len(self.profiles) < 5
        # The report goes first, in case the profile is more than the process can still do.
        self.send("oom", via=via, profile_follows=suspect and due, **fields)
        if suspect and due and not self.link.gone:
            self.profiles.append(monotonic())
            self.send("oom_profile", **self.snapshot())

    def end(self) -> None:
        if self.link.is_open():
            if not self.reported_fatal and not hasattr(sys, "ps1"):
                # The job has replaced our excepthook.
                _quietly(self.report, "atexit", getattr(sys, "last_value", None))
            _quietly(self.sample)
            self.send("bye")
            self.link.drain(1.0 if self.reported_fatal else 0.2)
            # The sampler must not be inside a framework when the interpreter is torn down.
            self.link.socket.shutdown(_socket.SHUT_RD)
            self.sampling.acquire(timeout=0.2)
        self.link.gone = True


def _innermost_site(traceback: Any) -> Json | None:
    frames = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        frames.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    own_frames = [frame for frame in reversed(frames) if frame[0] != __file__]
    return next(iter(_largest_sites([(0, own_frames)])), None)


def _empty_cache(backend: str, index: int, aggressive: bool) -> None:
    api = sys.modules[f"torch.{backend}"]
    if backend != "mps":
        # A new thread's current device is 0, where these calls would open a context.
        api.set_device(index)
    if aggressive and backend == "cuda":
        api.ipc_collect()
        (_loaded("torch.accelerator", "empty_host_cache") or (lambda: None))()
    api.empty_cache()


def _trim_heap() -> None:
    """glibc keeps freed small blocks until it is asked."""
    if sys.platform == "linux":
        import ctypes

        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(ctypes.c_size_t(0))


def _shared_probe() -> _Probe | None:
    """The process's one probe, also where a project's own copy of this module is imported."""
    shared = sys.modules.get("_stormlog_probe_shared")
    if shared is None:
        shared = sys.modules["_stormlog_probe_shared"] = type(sys)("_stormlog_probe_shared")
        probe = _Probe(os.environ["STORMLOG_PROBE_SOCKET"])
        probe.start()
        shared.__dict__["probe"] = None if probe.link.gone else probe
    return shared.__dict__.get("probe")


_probe: _Probe | None = None
if os.environ.get("STORMLOG_PROBE_SOCKET") and os.name == "posix":
    import _signal  # type: ignore[import-not-found]

    # Bound now, since gevent and its like replace them later.
    _start_thread, _block_signals = _thread.start_new_thread, _signal.pthread_sigmask
    _probe = _quietly(_shared_probe)
