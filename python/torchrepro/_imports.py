"""Acts on a module once it has been imported, without importing it."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # Importing typing would slow down every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class _Watcher:
    """An import finder that finds nothing of its own."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        # Another watcher of this module may come before this one, and have asked it.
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
    if name in sys.modules:
        action(sys.modules[name])
        return

    def once(module: ModuleType) -> None:
        # Another thread may be walking the list, so it is not changed in place.
        if watcher in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not watcher]
            action(module)

    watcher = _Watcher(name, once)
    sys.meta_path = [watcher, *sys.meta_path]
