"""What the job has imported, and hearing of each import as it begins."""

from __future__ import annotations

import sys

from .hints import Any, Callable
from .quietly import _quietly


def _loaded(module: str, name: str) -> Any:
    """An attribute of a module that the job has imported, at least that far."""
    return getattr(sys.modules.get(module), name, None)


def _is_imported(name: str) -> bool:
    """Whether the module's code has run to its end."""
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def _is_compiling() -> bool:
    """torch.compile folds this to True, and so traces none of the probe."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


class _ImportWatcher:
    """A finder that finds nothing. It acts on the job's thread, before the job can use a module."""

    def __init__(self) -> None:
        self.awaited: dict[str, Callable[[], None]] = {}
        self.listener: Callable[[str], None] | None = None

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        self.act()

    def stop(self) -> None:
        # A new list, since an import that is under way would skip a finder in a changed one.
        if self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if self.awaited and name.startswith(("torch.", "jax.")):
            _quietly(self.act)
        if self.listener:
            _quietly(self.listener, name)

    def act(self) -> None:
        """Runs the actions whose modules have been imported."""
        for module in list(self.awaited):
            action = self.awaited.pop(module, None) if _is_imported(module) else None
            if action:
                _quietly(action)
                # JAX can also be prepared late, from the probe's thread.
                if not self.listener and not any(it.startswith("torch") for it in self.awaited):
                    self.stop()
