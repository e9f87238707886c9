"""Starts the native `torchrepro` program with this environment's libtorch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _versions


def _refuse(problem: str) -> NoReturn:
    print(f"torchrepro: {problem}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    # Importing torch takes seconds, and finding it does not.
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        _refuse(f"torch is not installed for {sys.executable}")
    if problem := _versions.mismatch(_versions.version_in(Path(torch.origin).parent)):
        _refuse(problem)
    package = Path(__file__).parent
    environment = dict(os.environ, TORCHREPRO_PYTHON=sys.executable, TORCHREPRO_HOME=str(package))
    # The program puts the old search path back, so that a recorded job never sees ours.
    paths = [str(Path(torch.origin).with_name("lib"))]
    if (old := os.environ.get("LD_LIBRARY_PATH")) is not None:
        environment["TORCHREPRO_OLD_LIBRARY_PATH"] = old
        paths += [old] if old else []
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    # Python ignores these two signals, and a job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(package / "bin" / "torchrepro", ["torchrepro", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
