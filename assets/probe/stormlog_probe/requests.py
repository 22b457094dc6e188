"""Answering the recorder."""

from __future__ import annotations

from _thread import allocate_lock
from collections import deque

from .cleanup import _cleanup_must_wait_for
from .hints import Callable, Json, Send
from .process import _on_probe_thread, _spawn
from .quietly import _quietly


class _Requests:
    """Runs requests one at a time, away from the sampler, since the job's callbacks run."""

    def __init__(
        self,
        send: Send,
        clean_up: Callable[[bool], Json],
        snapshot: Callable[[], Json],
        alert: Callable[[Json], None],
    ) -> None:
        self.send, self.clean_up, self.snapshot, self.alert = send, clean_up, snapshot, alert
        self.queue: deque[Json] = deque(maxlen=256)
        self.working = allocate_lock()
        # The level of a cleanup that waits for a safe moment.
        self.postponed: str | None = None

    def submit(self, request: Json) -> None:
        self.queue.append(request)
        if not self.working.locked():
            _spawn(self.work)

    def resume_cleanup(self) -> None:
        """Runs a postponed cleanup, if it is now safe on this thread."""
        if self.postponed and not _cleanup_must_wait_for():
            request = {"type": "cleanup", "id": 0, "level": self.postponed}
            self.postponed = None
            if _on_probe_thread():
                self.submit(request)
            else:
                self.answer(request)

    def work(self) -> None:
        while self.queue and self.working.acquire(False):
            try:
                while self.queue:
                    _quietly(self.answer, self.queue.popleft())
            finally:
                self.working.release()

    def answer(self, request: Json) -> None:
        kind = request.pop("type")
        if kind == "cleanup":
            level = "aggressive" if self.postponed == "aggressive" else request["level"]
            outcome = self.clean_up(level == "aggressive")
            self.postponed = level if "waits_for" in outcome else None
            self.send("cleanup_result", id=request["id"], level=level, **outcome)
        elif kind == "snapshot":
            self.send("snapshot_result", id=request["id"], **self.snapshot())
        elif kind == "alert":
            self.alert(request)
