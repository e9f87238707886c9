"""Starts the recorder as soon as a process under `torchrepro record` has imported torch.

Under `torchrepro scan`, it starts to look for the loader instead.

Any Python may import this at start-up, so it must stay light and must never raise.
"""

import os
import sys
from types import ModuleType

from ._imports import when_imported


def _debug_log(text: str) -> None:
    """As base/debug_log.h, which cannot be loaded before torch."""
    if os.environ.get("TORCHREPRO_DEBUG", "") not in ("", "0"):
        print(f"[torchrepro {os.getpid()}] {text}", file=sys.stderr)


def _say_why_not_recorded(reason: str) -> None:
    """Tells `torchrepro record` why this process is not recorded."""
    import contextlib
    import socket

    _debug_log(f"not recorded: {reason}")
    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX) as collector:
        collector.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
        collector.sendall(b"X" + reason.encode(errors="replace"))


def _start(torch: ModuleType) -> None:
    try:
        from . import _builds

        try:
            _builds.import_native("_native")
        except _builds.TorchreproError as problem:
            _say_why_not_recorded(str(problem))
            return
        if "TORCHREPRO_SCAN" in os.environ:
            from . import _scan

            _scan.start()
        else:
            from . import _process

            _process.start()
    except Exception as error:
        _say_why_not_recorded(f"the recorder did not load in {sys.executable}: {error!r}")


_debug_log(f"{sys.executable!r} has started, and is recorded if it imports torch")
when_imported("torch", _start)
