"""Each thread's open phases, and the steps and their parts in a job that names none itself."""

from __future__ import annotations

import threading
from time import monotonic

from .hints import Any, Callable, Json, Send
from .process import _resident
from .values import _plain, _shortened


def _raised_where(error: BaseException) -> tuple[int, int, int]:
    """Tells an exception from a later one at the same address, without keeping it alive."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    return (id(type(error)), id(traceback), traceback.tb_lasti if traceback else -1)


def _identity_of(error: BaseException) -> object:
    return (id(error), _raised_where(error))


def _codes_in(traceback: Any) -> list[Any]:
    codes = []
    while traceback is not None:
        codes.append(traceback.tb_frame.f_code)
        traceback = traceback.tb_next
    return codes


def _part_shown_by(codes: list[Any]) -> str | None:
    """For a fast step, whose parts are not followed. The outermost code comes first."""
    calls = {(code.co_filename.rpartition("/torch/")[2], code.co_name) for code in codes}
    parts = {
        "data": ("utils/data/dataloader.py", "__next__"),
        "backward": ("autograd/graph.py", "_engine_run_backward"),
        "forward": ("nn/modules/module.py", "_call_impl"),
        "optimizer": ("optim/optimizer.py", "wrapper"),
    }
    return next((part for part, call in parts.items() if call in calls), None)


class _Phases:
    # After the first few thousand, a hot loop is sampled: this many a second for a path and in all.
    FREE, EACH_PATH, IN_ALL = 2000, 20, 200
    # A `step` is one step. Faster ones share a `step group`, which lasts this long.
    GROUP_SECONDS = 0.25
    # The parts of one step are recorded in each of the first groups, and then in one in so many.
    FIRST_GROUPS, DETAIL_EVERY = 4, 16
    MOST_ERRORS = 64

    def __init__(self, send: Send, read_devices: Callable[[], list[Json]]) -> None:
        self.send, self.read_devices = send, read_devices
        # By thread: the owner, the path, the number, and whether the recorder was told.
        self.stacks: dict[int, list[tuple[object, list[str], int, bool]]] = {}
        self.numbers = iter(range(1, 1 << 62))
        self.latest = self.second = self.entries = self.readings = 0
        self.by_path: dict[tuple[str, ...], int] = {}
        # By the id of each exception that left a phase: where it was raised, the latest phase's
        # number at that time, and the innermost path.
        self.errors: dict[int, tuple[object, int, list[str]]] = {}
        self.named_by_job = False
        self.steps = self.first_step = 0
        self.step_name = "step"
        self.step_began = 0.0
        self.step_thread: int | None = None
        # The id of the optimiser whose steps are the job's, and of those that have stepped since.
        self.main_optimizer: int | None = None
        self.other_optimizers: set[int] = set()
        # The part of a step that the job is in, recorded or not, and the last that an error left.
        self.part: str | None = None
        self.failed_part: tuple[object, str | None] = (None, None)
        self.groups = 0
        self.has_begun = False
        # One reading serves all the marks of one moment.
        self.shared_reading: Json | None = None

    def path(self) -> list[str]:
        return self.path_on(threading.get_ident())

    def path_on(self, thread: int | None) -> list[str]:
        stack = self.stacks.get(thread or 0)
        return stack[-1][1] if stack else []

    def place(self, path: list[str] | None = None, error: Any = None) -> Json:
        """Where the job is, for the report of an error."""
        steps = (self.steps + 1, self.steps + 1) if self.has_begun else None
        where, part = self.failed_part
        part = part if error is not None and where == _raised_where(error) else self.part
        if part is None and error is not None and self.has_begun:
            part = _part_shown_by(_codes_in(error.__traceback__))
        if part and not self.named_by_job:
            path = [self.step_name, part]
        return {"path": path or self.path(), "steps": steps}

    def note_failed_part(self, error: BaseException | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            self.failed_part = (_raised_where(error), self.part)

    def path_of(self, error: BaseException) -> list[str] | None:
        """The innermost phase that the exception has left."""
        where, _, path = self.errors.get(id(error), (None, 0, None))
        return path if where == _raised_where(error) else None

    def enter(self, owner: object, name: str, attributes: Json) -> None:
        if not self.named_by_job and not isinstance(owner, str):
            self.named_by_job = True
            self.leave("part", None)
            self.leave("step", None)
        # The first step has parts, but no phase of its own: nothing tells when it began.
        outer = self.path()[:31] or ([self.step_name] if owner == "part" else [])
        path = [*outer, _shortened(name, 200)]
        number = self.latest = next(self.numbers)
        told = self.allows(tuple(path)) or number <= self.FREE
        stack = self.stacks.setdefault(threading.get_ident(), [])
        stack.append((owner, path, number, told))
        if told:
            self.tell(
                "enter",
                id=number,
                parent_id=stack[-2][2] if len(stack) > 1 and stack[-2][3] else None,
                path=path,
                thread=threading.get_ident(),
                thread_name=_plain(threading.current_thread().name),
                attributes=_plain(attributes) or None,
            )

    def leave(self, owner: object, error: BaseException | None) -> None:
        stack = self.stacks.get(threading.get_ident(), [])
        for at in reversed(range(len(stack))):
            if stack[at][0] == owner:
                _, path, number, told = stack.pop(at)
                if not stack:
                    self.stacks.pop(threading.get_ident(), None)
                if told:
                    self.tell("exit", id=number)
                if isinstance(error, Exception):
                    self.note_error(error, number, path)
                return

    def note_error(self, error: Exception, number: int, path: list[str]) -> None:
        # A phase that began after the note was made is being left by a new exception.
        if self.path_of(error) is None or number > self.errors[id(error)][1]:
            self.errors.pop(id(error), None)
            self.errors[id(error)] = (_raised_where(error), self.latest, path)
            if len(self.errors) > self.MOST_ERRORS:
                self.errors.pop(next(iter(self.errors)))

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
        reading = {} if self.shared_reading is None else self.shared_reading
        self.readings += not reading
        if not reading and (self.readings <= 100 or int(monotonic()) != self.second):
            reading["devices"] = self.read_devices()
            resident = None if reading["devices"] else _resident()
            reading["anonymous"] = resident and resident[1]
        self.send("phase", action=action, step=self.steps or None, **fields, **reading)

    def is_detailed(self) -> bool:
        """Whether the parts of this step are recorded."""
        is_due = self.groups < self.FIRST_GROUPS or self.groups % self.DETAIL_EVERY == 0
        return not self.named_by_job and (
            self.step_name == "step" or is_due and self.steps == self.first_step
        )

    def set_part(self, part: str | None) -> None:
        self.part, self.shared_reading = part, {}
        self.leave("part", None)
        is_rare = part in ("evaluation", "checkpoint") and not self.named_by_job
        if part and (is_rare or self.is_detailed()):
            self.enter("part", part, {})
        self.shared_reading = None

    def before_step(self) -> None:
        self.set_part("optimizer")

    def after_step(self, optimizer: int = 0) -> None:
        thread = threading.get_ident()
        is_on_its_thread = thread == (self.step_thread or thread)
        # Of several, the one that steps most often counts.
        if optimizer != self.main_optimizer:
            if self.main_optimizer is not None and optimizer not in self.other_optimizers:
                self.other_optimizers.add(optimizer)
                if is_on_its_thread:
                    self.set_part(None)
                return
            self.main_optimizer, self.has_begun = optimizer, True
        self.other_optimizers.clear()
        self.steps += 1
        if is_on_its_thread:
            self.step_thread = thread
            if self.step_name == "step" or monotonic() - self.step_began >= self.GROUP_SECONDS:
                self.part, self.shared_reading = None, {}
                self.next_step()
                self.shared_reading = None
            elif self.part:
                self.set_part(None)

    def next_step(self) -> None:
        self.leave("part", None)
        self.leave("step", None)
        if not self.named_by_job:
            now = monotonic()
            each = (now - self.step_began) / max(1, self.steps - self.first_step)
            # Two thresholds, so that steps near either keep one name.
            fast = each < self.GROUP_SECONDS / (2 if self.step_name == "step" else 1)
            self.step_name = "step group" if fast and self.first_step else "step"
            self.step_began, self.first_step = now, self.steps
            self.groups += 1
            self.enter("step", self.step_name, {"step": self.steps})
