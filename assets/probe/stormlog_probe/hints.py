"""Type names. Importing `typing` would slow the start of every Python in the job."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterable, Iterator, TypeVar

    Json = Dict[str, Any]
    Function = TypeVar("Function", bound=Callable[..., Any])
    Send = Callable[..., None]

    __all__ = ["Any", "Callable", "Function", "Iterable", "Iterator", "Json", "Send"]
else:
    Any = Callable = Function = Iterable = Iterator = Json = Send = None
