"""Finds the native `torchrepro` program, and what it needs to run with this environment's torch."""

import importlib.util
import os
import sys
from pathlib import Path

from . import _versions

PATH = Path(__file__).with_name("bin") / "torchrepro"


class TorchreproError(Exception):
    """A file that cannot be read, a bad option, or an installation that cannot work."""


def torch_folder() -> Path:
    """Checks that it is the torch that we were built for."""
    # Importing torch takes seconds, and finding it does not.
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise TorchreproError(f"torch is not installed for {sys.executable}")
    folder = Path(torch.origin).parent
    if problem := _versions.mismatch(_versions.version_in(folder)):
        raise TorchreproError(problem)
    return folder


def environment() -> dict[str, str]:
    variables = dict(
        os.environ, TORCHREPRO_PYTHON=sys.executable, TORCHREPRO_HOME=str(Path(__file__).parent)
    )
    # The program puts the old search path back, so that a recorded job never sees ours.
    library = (torch_folder() / "lib" / "libtorch_cpu.so").resolve()  # In conda it is a link.
    paths = [str(library.parent)]
    if (old := os.environ.get("LD_LIBRARY_PATH")) is not None:
        variables["TORCHREPRO_OLD_LIBRARY_PATH"] = old
        paths += [old] if old else []
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    return variables
