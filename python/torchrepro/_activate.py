"""Starts the recorder as soon as a process under `torchrepro record` has imported torch.

Any Python may import this at start-up, so it must stay light and must never raise.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # Importing typing would slow down every start.
if TYPE_CHECKING:
    from collections.abc import Sequence


def _excuse(reason: str) -> None:
    """Tells `torchrepro record` why this process is not recorded."""
    import contextlib
    import socket

    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX) as harvester:
        harvester.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
        harvester.sendall(b"X" + reason.encode(errors="replace"))


def _start(torch: ModuleType) -> None:
    try:
        from . import _versions

        if problem := _versions.mismatch(torch.__version__):
            _excuse(problem)
            return
        from . import _process

        _process.start()
    except Exception as error:
        _excuse(f"the recorder did not load in {sys.executable}: {error!r}")


class _TorchWatcher:
    """An import finder that finds nothing of its own, and learns when torch has been imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        run_module = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            run_module(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            _start(module)

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


if "torch" in sys.modules:
    _start(sys.modules["torch"])
else:
    sys.meta_path.insert(0, _TorchWatcher())
