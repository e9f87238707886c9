"""Provides `when_imported`, which patches a module as soon as the job imports it.

_activate.py loads this module when Python starts, so it must import little.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # Importing typing would slow down every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class _Watcher:
    """An import finder that lets the later finders find one module, and then runs an action."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        # Ask only the later finders: an earlier watcher of the same module may be the caller.
        others = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        finders = (finder for finder in others if hasattr(finder, "find_spec"))
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        run_module = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            run_module(module)
            self.action(module)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    """Calls `action` with the module after its import, or at once if it is already imported."""
    if name in sys.modules:
        action(sys.modules[name])
        return

    def once(module: ModuleType) -> None:
        # Replace the list instead of changing it, since another thread may be iterating over it.
        if watcher in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not watcher]
            action(module)

    watcher = _Watcher(name, once)
    sys.meta_path = [watcher, *sys.meta_path]
