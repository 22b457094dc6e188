"""Turning the job's values into short JSON."""

from __future__ import annotations

from .hints import Any
from .quietly import _quietly


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {_shortened(_quietly(str, error) or '', 500)}"


def _shortened(text: str, length: int) -> str:
    end = min(length // 2, 2000)
    text = text if len(text) <= length else f"{text[: length - end]}\n...\n{text[-end:]}"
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
