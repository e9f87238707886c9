"""Finds and runs the native `torchrepro` program, with the libraries of this Python's torch.

__main__.py and _commands.py load this module. It does not import torch.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from . import _builds


def path() -> Path:
    return _builds.folder() / "bin" / "torchrepro"


def environment() -> dict[str, str]:
    """Returns the environment variables that the program needs, added to the current ones."""
    variables = dict(
        os.environ, TORCHREPRO_PYTHON=sys.executable, TORCHREPRO_HOME=str(_builds.PACKAGE)
    )
    # The program restores the old LD_LIBRARY_PATH, so a recorded job never sees the changed one.
    library = _builds.torch_folder() / "lib" / "libtorch_cpu.so"
    paths = [str(library.resolve().parent)]  # In conda, the library is a symbolic link.
    if (old := os.environ.get("LD_LIBRARY_PATH")) is not None:
        variables["TORCHREPRO_OLD_LIBRARY_PATH"] = old
        paths += [old] if old else []
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    return variables


def run(arguments: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Runs the program to its end, on all the CPUs of this process, and captures its output."""
    command, variables = [str(path()), *arguments], environment()
    results = []

    def start() -> None:
        results.append(subprocess.run(command, env=variables, capture_output=True, check=False))

    # torch loads OpenMP, which may have bound this thread to one CPU. A child would inherit that.
    call_unbound = None
    if "torch" in sys.modules:
        with contextlib.suppress(_builds.TorchreproError):
            call_unbound = _builds.import_native("_native").call_unbound
    call_unbound(start) if call_unbound else start()
    return results[0]
