"""Errors that the job catches and prints, which no hook of the interpreter's sees."""

from __future__ import annotations

import sys
from collections import deque
from time import monotonic

from .hints import Any, Callable, Json
from .phases import _identity_of, _Phases
from .quietly import _quietly


class _WatchedStream:
    """Stands in for a stream's `write`. A bound method, like the original, never binds again."""

    def __init__(self, stream: Any, note: Callable[[str], None]) -> None:
        self.stream, self.original, self.note = stream, stream.write, note
        stream.write = self.write

    def write(self, *args: Any) -> Any:
        try:
            written = self.original(*args)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        _quietly(self.note, *args)
        return written

    def restore(self) -> None:
        if vars(self.stream).get("write") == self.write:
            del self.stream.write
            if self.stream.write != self.original:
                self.stream.write = self.original


class _PrintedErrors:
    """Remembers the last error during whose handling the job printed, and what it printed since."""

    # An exit this soon after an error is because of it, unless this many lines came between.
    PROMPT_SECONDS, PROMPT_LINES = 1.5, 20
    # A job that has printed nothing since may have been cleaning up for this long.
    SILENT_SECONDS = 60

    def __init__(self, phases: _Phases, describe: Callable[[Exception], tuple[Json, bool]]) -> None:
        """`describe` gives an error's report, and whether that may be about memory."""
        self.phases, self.describe = phases, describe
        self.identity: object = None
        self.report: Json | None = None
        self.is_shown = False
        self.printed_at = 0.0
        self.steps_then = self.lines_since = 0
        self.recent: deque[tuple[float, str]] = deque(maxlen=64)

    def note_write(self, text: str) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, SystemExit):
            error = error.__context__
        if isinstance(error, Exception):
            self.note_error(error, text)
        else:
            self.lines_since += text.count("\n")
            self.recent.append((monotonic(), text[-4000:]))

    def note_error(self, error: Exception, text: str) -> None:
        identity = _identity_of(error)
        if identity != self.identity:
            # First, since an error's `__str__` may print.
            self.identity, self.report = identity, None
            self.report, self.is_shown = self.describe(error)
        if self.report:
            # A whole program can run inside a handler, so printing alone does not show the error.
            first = self.report["exceptions"][0]
            self.is_shown |= first["type"] in text or (first["message"][:40] or "\0") in text
        self.printed_at, self.steps_then, self.lines_since = monotonic(), self.phases.steps, 0
        self.recent.clear()

    def at_exit(self) -> Json:
        """The error that the job ends with, if any, and its very last output."""
        now = monotonic()
        is_prompt = now - self.printed_at <= self.PROMPT_SECONDS
        went_on = (
            self.phases.steps != self.steps_then
            or self.lines_since > (self.PROMPT_LINES if is_prompt else 0)
            or now - self.printed_at > self.SILENT_SECONDS
        )
        last = (text for time, text in list(self.recent) if now - time <= self.PROMPT_SECONDS)
        return {
            "error": self.report if self.is_shown and not went_on else None,
            "is_prompt": is_prompt,
            "output": "".join(last)[-8000:].encode("utf-8", "replace").decode(),
        }
