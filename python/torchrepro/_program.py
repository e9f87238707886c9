"""The native `torchrepro` program, and what it needs to run with this environment's torch."""

import os
import sys
from pathlib import Path

from . import _builds


def path() -> Path:
    return _builds.folder() / "bin" / "torchrepro"


def environment() -> dict[str, str]:
    variables = dict(
        os.environ, TORCHREPRO_PYTHON=sys.executable, TORCHREPRO_HOME=str(_builds.PACKAGE)
    )
    # The program puts the old search path back, so that a recorded job never sees ours.
    library = _builds.torch_folder() / "lib" / "libtorch_cpu.so"
    paths = [str(library.resolve().parent)]  # In conda it is a link.
    if (old := os.environ.get("LD_LIBRARY_PATH")) is not None:
        variables["TORCHREPRO_OLD_LIBRARY_PATH"] = old
        paths += [old] if old else []
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    return variables
