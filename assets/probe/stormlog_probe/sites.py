"""Call sites: the line of the user's own code behind an allocation or an exception."""

from __future__ import annotations

from .hints import Any, Iterable, Json
from .values import _plain, _shortened


def _is_library(file: str) -> bool:
    return any(part in file for part in ("-packages/", "/lib/python3", "<frozen ", __file__))


def _largest_sites(blocks: Iterable[tuple[int, Iterable[tuple[str, int, str]]]]) -> list[Json]:
    """Sums sizes by the innermost frame in the user's own code, or else the innermost of all."""
    held: dict[tuple[str, int, str], int] = {}
    for size, frames in blocks:
        stack = list(frames)
        own = (frame for frame in stack if not _is_library(frame[0]))
        site = next(own, stack[0] if stack else None)
        if site and site[0] not in (__file__, "<unknown>"):
            held[site] = held.get(site, 0) + size
    largest = sorted(held.items(), key=lambda item: -item[1])[:200]
    return [
        {"file": _shortened(file, 500), "line": line or 0, "function": _plain(name), "bytes": size}
        for (file, line, name), size in largest
    ]


def _innermost_site(traceback: Any) -> Json | None:
    frames = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        frames.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    job_frames = [frame for frame in reversed(frames) if frame[0] != __file__]
    return next(iter(_largest_sites([(0, job_frames)])), None)
