"""Starts the recorder in a process of the job as soon as that process has imported torch.

torchrepro.pth or _boot/sitecustomize.py imports this module when Python starts, if
TORCHREPRO_SOCKET is set. Under `torchrepro scan`, the module starts _scan.py instead of the
recorder. Every Python process of the job runs this code, so it must import little and must never
raise.
"""

import os
import sys
from types import ModuleType

from ._import_hooks import when_imported


def _debug_log(text: str) -> None:
    """Prints a line in the format of base/debug_log.h, whose code cannot load before torch."""
    if os.environ.get("TORCHREPRO_DEBUG", "") not in ("", "0"):
        print(f"[torchrepro {os.getpid()}] {text}", file=sys.stderr)


def _report_not_recorded(reason: str) -> None:
    """Sends `torchrepro record` the reason why this process is not recorded."""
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
            _report_not_recorded(str(problem))
            return
        if "TORCHREPRO_SCAN" in os.environ:
            from . import _scan

            _scan.start()
        else:
            from . import _record_process

            _record_process.start()
    except Exception as error:
        _report_not_recorded(f"the recorder did not load in {sys.executable}: {error!r}")


_debug_log(f"{sys.executable!r} has started, and is recorded if it imports torch")
when_imported("torch", _start)
