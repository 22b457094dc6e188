"""One process's connection to the recorder: its greeting, its sampler thread and its end."""

from __future__ import annotations

import _socket
import os
import sys
from _thread import allocate_lock
from time import monotonic, sleep

from .hints import Any, Callable, Json
from .link import _Link
from .quietly import _quietly
from .values import _plain


class _Connection:
    LAUNCHERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "OMPI_COMM_", "SLURM_")

    def __init__(self, path: str) -> None:
        self.link = _Link(path)
        self.connecting, self.listening = allocate_lock(), allocate_lock()
        self.greeted: Json | None = None
        self.introduced = self.is_over = False

    def greet(self) -> None:
        """Connects, and says who this is."""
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
            self.link.send(
                "hello",
                v=1,
                pid=os.getpid(),
                ppid=os.getppid(),
                python="{}.{}.{}".format(*sys.version_info),
                launcher=launcher,
                unsent=self.link.unsent,
            )

    def send(self, kind: str, **fields: Any) -> None:
        # A rank may learn its number only after it has started.
        is_first_report = not self.introduced and kind in ("device", "phase", "oom")
        self.introduced |= is_first_report
        # A forked worker connects only once it has something to tell.
        if is_first_report or self.link.socket is None:
            self.greet()
        self.link.send(kind, **fields)

    def listen(
        self, poll: Any, interval: float, tick: Callable[[], None], receive: Callable[[bytes], None]
    ) -> None:
        """Calls `tick` at each interval and `receive` with each line, until the link is gone."""
        link, due, received, poller = self.link, monotonic(), b"", None
        with self.listening:
            while not link.gone:
                if monotonic() >= due:
                    _quietly(tick)
                    due = max(due + interval, monotonic() + interval / 2)
                wait = max(0.0, min(due - monotonic(), 0.02 if link.queue else 60.0))
                if link.socket is None or link.gone:
                    sleep(0 if link.gone else wait)
                    continue
                if poller is None:
                    poller = poll()
                    poller.register(link.socket.fileno(), 1)  # POLLIN
                if poller.poll(wait * 1000) and link.is_open():
                    chunk = _quietly(link.socket.recv, 1 << 16)
                    link.gone |= not chunk
                    *lines, received = (received + (chunk or b"")).split(b"\n")
                    for line in filter(None, lines):
                        _quietly(receive, line)
                if link.queue:
                    link.flush()

    def end(self) -> None:
        link, self.is_over = self.link, True
        if link.is_open():
            link.send("bye", dropped=link.dropped)
            _quietly(link.drain, 0.2)
            # The sampler must not be inside a framework when the interpreter is torn down.
            link.socket.shutdown(_socket.SHUT_RD)
            link.gone = True
            if self.listening.acquire(timeout=0.2):
                self.listening.release()
        link.gone = True
