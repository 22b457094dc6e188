"""The allocator's snapshot."""

from __future__ import annotations

from typing import Any

blocks: list[dict[str, Any]] = []
recording = False


def _record_memory_history(**_: object) -> None:
    global recording
    recording = True


def _snapshot() -> dict[str, Any]:
    return {"segments": [{"blocks": list(blocks)}], "device_traces": []}
