"""The one probe of a process, which every copy of this module shares."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock
from functools import partial
from time import monotonic, sleep

from .breakdown import _Breakdown
from .census import _Census, _CensusTools
from .cleanup import _clean_up
from .connection import _Connection
from .devices import _Devices
from .exceptions import _exception_report, _mentions_memory
from .hints import Any, Callable, Json
from .hooks import _hide_fork_warning, _Hooks
from .host_tracing import _HostTracing
from .imports import _loaded
from .jax_steps import _JaxSteps
from .model_state import _ModelState
from .phases import _identity_of, _Phases
from .printed import _PrintedErrors
from .process import (
    _call_with_job_mask,
    _count_mappings,
    _origin,
    _probe_threads,
    _signal_mask,
    _spawn,
)
from .quietly import _quietly
from .requests import _Requests
from .snapshots import _take_snapshot
from .stalls import _Stalls
from .torch_state import _torch_state
from .training import _Training
from .values import _describe, _plain


class _Probe:
    """Copies of any release call `start`, `stop`, `report`, `phases.enter` and `phases.leave`,
    and add to the two lists of callbacks. Any release's `inspect` calls the method of that name.
    Those must not change.
    """

    def __init__(self, load: Callable[[str], Any] = __import__) -> None:
        # Only here, where a project's own copy of this module does not come: by then these names
        # may be the project's, or gevent's.
        resource, self.poll = load("resource"), load("select").poll
        self.children_usage = partial(resource.getrusage, resource.RUSAGE_CHILDREN)
        self.limits = {
            "address_limit": partial(resource.getrlimit, resource.RLIMIT_AS),
            "locked_limit": partial(resource.getrlimit, resource.RLIMIT_MEMLOCK),
        }
        # Under `inspect` the job has a past, and the probe stays only as long as its recorder.
        self.is_inspecting, self.changing = False, allocate_lock()
        self.first_mask = _signal_mask()
        self.alert_callbacks: list[Callable[..., Any]] = []
        self.cleanup_callbacks: list[Callable[..., Any]] = []
        self.hooks: _Hooks | None = None
        self.tracing: _HostTracing | None = None
        self.spare: bytes | None = None
        self.observes_cuda = False
        self.training = _Training()
        self.wants_census = os.environ.get("STORMLOG_PROBE_CENSUS") != "0"
        self.census_tools: _CensusTools | None = None
        os.register_at_fork(
            before=lambda: self.hooks and _quietly(_hide_fork_warning),
            after_in_child=lambda: self.hooks and _quietly(self.after_fork),
        )

    def start(self, path: str) -> None:
        if self.hooks:
            return
        self.interval = float(os.environ.get("STORMLOG_PROBE_INTERVAL", "0.5"))
        self.is_inspecting = False
        self.connect(path)

    def inspect(self, path: str, interval: float, wants_census: bool, mask: Any) -> bool:
        """On a thread of its own. False if another recorder has this probe."""
        # The last recorder may have gone a moment ago.
        deadline = monotonic() + 2
        while self.hooks and self.connection.link.is_open():
            if self.connection.link.path == path or monotonic() > deadline:
                return self.connection.link.path == path
            sleep(0.01)
        with self.changing:
            if self.hooks and not self.connection.link.gone and self.connection.link.path == path:
                return True
            self.stop()
            self.interval, self.wants_census, self.first_mask = interval, wants_census, mask
            self.is_inspecting = True
            self.connect(path)
        return True

    def connect(self, path: str) -> None:
        if self.wants_census and not self.census_tools:
            self.census_tools = _quietly(_CensusTools)
        age, is_fork = _origin() if self.is_inspecting else (0.0, False)
        self.reset(path, is_fork)
        if is_fork:
            self.devices.leave_inherited_runtimes()
        if self.census and self.is_inspecting:
            self.census.note_age(age)
        self.connection.greet()
        if self.connection.link.gone:
            return self.connection.link.close()
        hooks = self.hooks = _Hooks()
        hooks.on_error(self.report)
        hooks.on_write(lambda text: self.printed.note_write(text))
        hooks.on_main_end(self.report_exit)
        hooks.on_exit(self.end)
        hooks.on_training(self.training)
        hooks.on_jax_call(lambda *args: self.jax_steps.after_call(*args))
        hooks.on_cuda_start(self.prepare_cuda)
        _torch_state.after_each_capture = self.after_capture
        if self.has_option("PROFILE"):
            hooks.before_exit(self.send_last_profile)
        if self.has_option("TRACE"):
            self.tracing = _HostTracing()
            hooks.imports.listener = self.tracing.note_import
            hooks.undo.append(self.tracing.stop)
        hooks.imports.start()
        self.start_sampler()

    def has_option(self, name: str) -> bool:
        return not self.is_inspecting and os.environ.get(f"STORMLOG_PROBE_{name}") == "1"

    def stop(self) -> None:
        hooks, self.hooks = self.hooks, None
        if hooks:
            self.stop_census()
            self.end_training()
            _quietly(self.sample)
            _quietly(self.connection.end)
            self.tracing = self.spare = None
            hooks.remove()
            # Last, so that the recorder knows when the probe has left.
            self.connection.link.close()

    def stop_census(self) -> None:
        if self.census:
            _quietly(self.census.stop)

    def end_training(self) -> None:
        _quietly(self.stalls.end)
        if self.training.breakdown:
            _quietly(self.training.breakdown.end)

    def reset(self, path: str, is_fork: bool = False) -> None:
        self.connection = _Connection(path)
        self.send = self.connection.send
        self.devices = _Devices(self.send)
        self.phases = _Phases(self.send, self.read_on_job_thread)
        tools = self.census_tools if self.wants_census else None
        self.census = tools and _Census(tools, self.send, self.devices, is_fork)
        if self.census:
            self.census.address_limit = self.limits["address_limit"]
        state = _ModelState()
        breakdown = _Breakdown(tools, self.send, self.devices, state) if tools else None
        if breakdown:
            breakdown.shares_history = self.has_option("TRACE")
        if breakdown and self.is_inspecting:
            breakdown.do_without_trace("only a job that `run` has started shows its first steps")
        self.training.reset(self.phases, state, breakdown, self.after_step)
        self.jax_steps = _JaxSteps(self.send, self.devices, self.after_step)
        self.jax_steps.wants_breakdown = bool(tools)
        self.stalls = _Stalls(self.send, self.phases)
        self.last_oom_census = -3600.0
        self.requests = _Requests(self.send, self.clean_up, self.take_request, self.pass_on_alert)
        self.printed = _PrintedErrors(self.phases, self.describe_printed)
        self.reported_fatal = self.reported_exit = False
        self.last_shown: object = None
        self.sampled_at = 0.0
        self.profiles: list[float] = []
        # Let go of before a report is built, when there may be no other memory.
        self.spare = bytes(1 << 20)

    def after_fork(self) -> None:
        link, named_by_job = self.connection.link, self.phases.named_by_job
        was_gone = link.gone
        link.close()
        if self.changing.locked():
            self.changing = allocate_lock()
        _probe_threads.clear()
        _torch_state.users.clear()
        if self.census_tools:
            self.census_tools.main.resume()
            self.census_tools.main.requested.clear()
        if self.training.calls:
            self.training.calls.stop()
        if self.training.breakdown and self.training.breakdown.trace:
            self.training.breakdown.trace.release()
        self.reset(link.path, is_fork=True)
        self.connection.link.gone, self.phases.named_by_job = was_gone, named_by_job
        self.devices.leave_inherited_runtimes()
        if self.is_inspecting:
            # Or it would not hear that the inspection has ended.
            self.connection.greet()
        if self.is_inspecting or not was_gone:
            self.start_sampler()

    def start_sampler(self) -> None:
        def receive(line: bytes) -> None:
            request = self.connection.link.messages.decode(line)
            if request["type"] == "alert" and self.census:
                self.census.note_alert(request)
            if request["type"] != "alert" or self.alert_callbacks:
                self.requests.submit(request)

        def listen(connection: _Connection) -> None:
            _quietly(connection.listen, self.poll, self.interval, self.tick, receive)
            with self.changing:
                if self.is_inspecting and self.connection is connection and not connection.is_over:
                    self.stop()

        _spawn(partial(listen, self.connection))

    def tick(self) -> None:
        # For a framework that imports nothing after the awaited module.
        if self.hooks and self.hooks.imports.awaited:
            self.hooks.imports.act()
        self.sample()
        self.requests.resume_cleanup()
        if self.census:
            self.census.tick()
        if not self.reported_exit:
            work = self.training.activity + self.jax_steps.activity + self.devices.cuda.allocations
            self.stalls.tick(work)
        # A notebook's kernel shows errors on streams of its own, and keeps the last one here.
        if hasattr(sys, "ps1"):
            error = getattr(sys, "last_value", None)
            shown, self.last_shown = self.last_shown, None if error is None else _identity_of(error)
            if self.last_shown not in (shown, self.printed.identity):
                self.report("printed", error)

    def after_step(self, optimizer: int) -> None:
        steps = self.phases.steps
        self.phases.after_step(optimizer)
        if self.census and self.phases.steps > steps and not self.connection.link.gone:
            self.census.after_step(self.phases.steps)

    def sample(self, key: str = "", **exact: int) -> None:
        devices, link = self.devices.read(thorough=True), self.connection.link
        for counters in devices:
            if counters["key"] == key:
                counters.update(exact)
        if devices or link.socket is not None:
            # In KiB on Linux, where alone the kernel's OOM kills are counted.
            child_peak = self.children_usage().ru_maxrss << 10
            step = self.phases.steps or None
            self.send(
                "sample", dropped=link.dropped, devices=devices, child_peak=child_peak, step=step
            )

    def read_on_job_thread(self) -> list[Json]:
        """At the edge of a phase. It also does what is unsafe on the probe's threads."""
        if self.connection.link.gone:
            return []
        self.requests.resume_cleanup()
        if _torch_state.pool_threads and monotonic() >= self.sampled_at + self.interval:
            self.sampled_at = monotonic()
            self.sample()
        return self.devices.read()

    def after_capture(self) -> None:
        if _torch_state.pool_threads and not self.connection.link.gone:
            self.sample()

    def prepare_cuda(self) -> None:
        # An observer cannot be taken away again.
        if self.hooks and not self.observes_cuda:
            self.observes_cuda = True
            attach = _loaded("torch._C", "_cuda_attach_out_of_memory_observer")
            _quietly(attach, lambda *args: _quietly(self.observe, *args[:4]))
        if self.hooks and self.tracing:
            self.hooks.record_cuda_history()

    def clean_up(self, aggressive: bool) -> Json:
        callbacks = [partial(self.call_back, callback) for callback in self.cleanup_callbacks]
        outcome = _clean_up(self.devices, callbacks, aggressive)
        self.sample()
        return outcome

    def take_request(self) -> Json:
        if self.census:
            _quietly(self.census.on_request)
        return self.snapshot()

    def take_oom_census(self, error: Exception) -> None:
        """A job that catches OOMs may have many, so only one in a while gets a census."""
        if self.census and (self.reported_fatal or monotonic() > self.last_oom_census + 30):
            self.last_oom_census = monotonic()
            _quietly(self.census.at_oom, error, self.reported_fatal)

    def snapshot(self) -> Json:
        return _take_snapshot(self.connection.link, self.devices, self.tracing)

    def pass_on_alert(self, alert: Json) -> None:
        for callback in self.alert_callbacks:
            try:
                self.call_back(callback, dict(alert))
            except (Exception, SystemExit) as error:
                self.send("health", key="on_alert", error=_describe(error))

    def call_back(self, callback: Callable[..., Any], *args: Any) -> None:
        _call_with_job_mask(self.first_mask, callback, *args)

    def observe(self, device: int, requested: int, allowed: int, free: int) -> None:
        """CUDA's allocator is about to raise, whether or not the job will catch it."""
        if not self.connection.link.gone:
            self.devices.cuda.note_failure(device, allowed)
            _quietly(partial(self.sample, f"torch:cuda:{device}", free=free))
            _quietly(self.training.at_oom, device, requested)
            place = self.phases.place()
            self.send_oom(
                "observer", True, None, device=device, requested=requested, free=free, **place
            )

    def report(self, via: str, error: Any, context: Any = None, metadata: Any = None) -> None:
        """Sends an exception for the recorder to classify."""
        if not isinstance(error, Exception) or self.connection.link.gone:
            return
        self.spare = None
        # An interactive interpreter goes on after an uncaught exception.
        via = "printed" if via == "excepthook" and hasattr(sys, "ps1") else via
        self.reported_fatal |= via in ("excepthook", "atexit")
        report, about_memory = self.describe(error)
        self.send_oom(
            via, about_memory, error, context=_plain(context), metadata=_plain(metadata), **report
        )

    def describe(self, error: Exception) -> tuple[Json, bool]:
        """An exception's report, and whether it may be about memory."""
        report = _exception_report(error, self.phases)
        about_memory = _mentions_memory(report)
        if about_memory:
            _quietly(self.sample)
            limits = {name: read()[0] for name, read in self.limits.items()}
            report.update({name: limit for name, limit in limits.items() if 0 <= limit < 1 << 62})
            report.update(_quietly(_count_mappings) or {})
        return report, about_memory

    def describe_printed(self, error: Exception) -> tuple[Json, bool]:
        """One that may be about memory is sent at once. Any other matters only at an exit."""
        if isinstance(error, MemoryError):
            self.spare = None
        report, about_memory = self.describe(error)
        if about_memory and not self.reported_fatal:
            self.send_oom("printed", True, error, **report)
        return report, about_memory

    def send_oom(self, via: str, about_memory: bool, error: Any, **fields: Any) -> None:
        since = monotonic() - self.profiles[-1] if self.profiles else 3600.0
        due = since > 5 if self.reported_fatal else since > 60 and len(self.profiles) < 5
        # The report goes first, in case the profile is more than the process can still do.
        self.send("oom", via=via, profile_follows=about_memory and due, **fields)
        if about_memory and error is not None:
            self.take_oom_census(error)
        if about_memory and due and not self.connection.link.gone:
            self.send("oom_profile", **self.snapshot())
            self.profiles.append(monotonic())

    def send_last_profile(self) -> None:
        if self.connection.link.is_open() and not self.reported_fatal:
            self.send("snapshot_result", id=None, **self.snapshot())

    def report_exit(self) -> None:
        """The job's main code has ended. What follows, such as saving logs, can take long."""
        if self.connection.link.is_open() and not (self.reported_fatal or self.reported_exit):
            self.reported_exit = True
            self.end_training()
            self.send("exit", **self.printed.at_exit())

    def end(self) -> None:
        self.stop_census()
        if self.hooks:
            self.hooks.release_streams()
        if self.connection.link.is_open():
            _quietly(self.report_exit)
            if not self.reported_fatal and not hasattr(sys, "ps1"):
                # The job has replaced our excepthook.
                _quietly(self.report, "atexit", getattr(sys, "last_value", None))
            _quietly(self.sample)
        self.connection.end()
