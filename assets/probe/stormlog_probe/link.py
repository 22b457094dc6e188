"""The socket to the recorder."""

from __future__ import annotations

import _socket
import os
import sys
from _thread import allocate_lock
from collections import deque
from time import monotonic, sleep, time_ns

from .hints import Any
from .messages import _Messages
from .quietly import _debug, _pass_on_if_the_jobs, _quietly


class _Socket(_socket.socket):
    def __del__(self) -> None:
        """Stays open, with no ResourceWarning, so that its closing marks the process's end."""


class _Link:
    """Sending never waits: what does not fit is queued or dropped."""

    QUEUE = 4096
    LONGEST = 256 << 10

    def __init__(self, path: str) -> None:
        self.path = path
        # The file beside the socket where the recorder looks for what was left to send.
        self.unsent = f"{os.getpid()}-{time_ns()}.unsent"
        self.socket: Any = None
        self.gone = False
        self.dropped = 0
        self.queue: deque[bytes] = deque()
        self.writing = allocate_lock()
        self.flags = getattr(_socket, "MSG_NOSIGNAL", 0)
        self.messages = _Messages()

    def connect(self) -> None:
        self.socket = _Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self.identity = os.fstat(self.socket.fileno())[1:3]
        self.socket.setblocking(False)
        if sys.platform == "darwin":
            self.socket.setsockopt(_socket.SOL_SOCKET, 0x1022, 1)  # SO_NOSIGPIPE
        try:
            self.socket.connect(self.path)
            _debug(f"connected to {self.path}")
        except OSError as error:
            _debug(f"cannot connect to {self.path}: {error}")
            self.close()
            _pass_on_if_the_jobs(error)

    def has_its_descriptor(self) -> bool:
        """A job that closes every descriptor may have opened a file of its own under our number."""
        status = _quietly(os.fstat, self.socket.fileno())
        return status is not None and bool(status[1:3] == self.identity)

    def is_open(self) -> bool:
        if not self.gone and self.socket is not None and not self.has_its_descriptor():
            self.gone = True
        return not self.gone and self.socket is not None

    def close(self) -> None:
        self.gone = True
        if self.socket is not None and self.socket.fileno() >= 0 and self.has_its_descriptor():
            self.socket.close()

    def send(self, kind: str, **fields: Any) -> None:
        line = self.messages.encode({"type": kind, "ts_ns": time_ns(), **fields})
        room = self.QUEUE if kind in ("sample", "phase") else self.QUEUE + 64
        if self.gone or len(self.queue) >= room or len(line) > self.LONGEST:
            self.dropped += 1
            _debug(f"dropped a message of type {kind}")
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
        """Waits this long for the recorder, and leaves the rest in a file."""
        deadline = monotonic() + seconds
        while self.queue and not self.gone and monotonic() < deadline:
            sleep(0.002)
            self.flush()
        if self.queue and not self.gone and self.writing.acquire(timeout=0.1):
            try:
                rest, self.queue = self.queue, deque()
                self.save(self.unsent, b"".join(rest))
            finally:
                self.writing.release()

    def save(self, name: str, content: bytes) -> None:
        """Writes a file beside the socket."""
        with open(os.path.join(os.path.dirname(self.path), name), "wb") as file:
            file.write(content)
